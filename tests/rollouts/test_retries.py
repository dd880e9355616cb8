import threading
import time

import pytest

from pytest_skillopt import FatalError, TransientError
from pytest_skillopt._rollouts import service
from support.project import topic_cases

ANY = {"type": "contains_any", "expect": "ok"}


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(service, "_FIRST_WAIT", 0.002)


def failing(times, error):
    left = iter(range(times))

    def model(request):
        if next(left, None) is not None:
            raise error
        return "ok"

    return model


@pytest.mark.parametrize(("retries", "outcome"), [(3, "passed"), (2, "errors")])
def test_an_outage_is_retried_up_to_a_bound_and_is_one_call(project, retries, outcome):
    project.model = failing(3, TransientError("503"))
    project.suite(cases=topic_cases(1, grader=ANY))
    project.run("--skillopt", retries=retries).assert_outcomes(**{outcome: 1})
    assert len(project.requests) == retries + 1
    assert project.report()["usage"]["target"]["calls"] == 1


@pytest.mark.parametrize(
    ("error", "most"),
    [
        (FatalError("bad key"), 2),
        (TransientError("429", retry_after=3600, rate_limited=True), 2),
        (TransientError("429", rate_limited=True), 42),
        (TransientError("503"), 42),
    ],
)
@pytest.mark.parametrize("mode", ["--skillopt", "--skillopt-train"])
def test_a_service_that_cannot_work_stops_the_run(project, error, most, mode):
    project.model = failing(10_000, error)
    project.suite(cases=topic_cases(100, grader=ANY))
    assert project.run(mode, workers=2).ret == 1
    assert len(project.requests) <= most
    assert project.report()["verdict"] == "incomplete"


def test_concurrency_backs_off_to_what_the_server_allows_and_recovers(project):
    lock, seen = threading.Lock(), {"now": 0, "served": 0, "peak": 0}

    def crowded(request):
        with lock:
            if seen["now"] >= 2 and seen["served"] < 60:
                raise TransientError("429", rate_limited=True)
            seen["now"] += 1
            seen["peak"] = max(seen["peak"], seen["now"])
        time.sleep(0.005)
        with lock:
            seen["now"] -= 1
            seen["served"] += 1
        return "ok"

    project.model = crowded
    project.suite(cases=topic_cases(200, grader=ANY))
    project.run("--skillopt", workers=32, retries=1).assert_outcomes(passed=200)
    assert len(project.requests) < 280
    assert seen["peak"] > 4


def test_a_refusal_while_other_calls_get_through_uses_up_no_retry(project):
    refused, served = [], threading.Semaphore(0)

    def model(request):
        if not refused:
            refused.append(request)
            assert all(served.acquire(timeout=60) for _ in range(2))
            raise TransientError("429", rate_limited=True)
        served.release()
        return "ok"

    project.model = model
    project.suite(cases=topic_cases(3, grader=ANY))
    project.run("--skillopt", workers=2, retries=0).assert_outcomes(passed=3)
    assert len(project.requests) == 4


def test_after_a_refusal_of_everything_concurrency_is_soon_back(project):
    """Adding one call a round would take 120 calls to get back to 16."""
    seen, changed = {"refused": 0, "now": 0, "served": 0, "back_after": None}, threading.Condition()

    def model(request):
        with changed:
            if seen["refused"] < 16:
                seen["refused"] += 1
                changed.notify_all()
                assert changed.wait_for(lambda: seen["refused"] == 16, 60)
                raise TransientError("429", retry_after=0.2, rate_limited=True)
            seen["now"] += 1
            if seen["now"] == 16 and seen["back_after"] is None:
                seen["back_after"] = seen["served"]
            changed.wait_for(lambda: seen["back_after"] is not None, 0.2)
            seen["now"] -= 1
            seen["served"] += 1
        return "ok"

    project.model = model
    project.suite(cases=topic_cases(100, grader=ANY))
    project.run("--skillopt", workers=16).assert_outcomes(passed=100)
    assert 0 < seen["back_after"] < 80


def test_the_timeout_reaches_the_backend(project):
    project.suite(cases=topic_cases(1))
    result = project.run("--skillopt", target="cmd:sleep 30", timeout=0.1, retries=0)
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*0.1 s*"])
