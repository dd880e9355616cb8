"""Suites share one pool, and none waits for another. Nothing here is timed."""

import threading
import time

import pytest

from support.project import SEED, topic_cases, topic_model

SUITES = [f"suite{number}" for number in range(6)]
MODES = [["--skillopt"], ["--skillopt-probe"], ["--skillopt-train"]]
MODES += [["--skillopt-gate", "--skillopt-base=HEAD"]]
PATIENCE = 60

every_mode = pytest.mark.parametrize("mode", MODES, ids=lambda flags: flags[0])


@pytest.fixture(autouse=True)
def _changed_suites(project):
    for name in SUITES:
        cases = [case | {"task": f"{name} {case['task']}"} for case in topic_cases(4)]
        project.suite(name, cases=cases, min_score=0)
    project.git("init")
    project.git("add", ".")
    project.git("commit", "-m", "Add the suites")
    for name in SUITES:
        project.suite(name, skill=f"{SEED}This is {name}.\n")


def suite_of(request):
    return request.prompt.split()[0] if request.purpose == "target" else None


@every_mode
def test_all_suites_have_calls_in_flight_at_once(project, mode):
    arrived, together = set(), threading.Condition()

    def model(request):
        with together:
            arrived.add(suite_of(request))
            together.notify_all()
            assert together.wait_for(lambda: arrived >= set(SUITES), PATIENCE)
        return topic_model(request)

    project.model = model
    assert project.run(*mode, workers=64).ret == 0


@every_mode
def test_the_pool_is_filled_across_suites_and_never_overfilled(project, mode):
    """No suite alone has 10 calls to make at a time."""
    seen, full = {"now": 0, "peak": 0}, threading.Condition()

    def model(request):
        with full:
            seen["now"] += 1
            seen["peak"] = max(seen.values())
            full.notify_all()
            assert full.wait_for(lambda: seen["peak"] >= 10, PATIENCE)
            full.wait(0.005)
            seen["now"] -= 1
        return topic_model(request)

    project.model = model
    assert project.run(*mode, workers=10).ret == 0
    assert seen["peak"] == 10


@pytest.mark.parametrize("mode", MODES[1:], ids=lambda flags: flags[0])
def test_a_slow_suite_holds_no_other_up(project, mode):

    def model(request):
        for _ in range(PATIENCE * 20 if suite_of(request) == SUITES[0] else 0):
            if all(project.report(name)["verdict"] != "incomplete" for name in SUITES[1:]):
                break
            time.sleep(0.05)
        else:
            assert suite_of(request) != SUITES[0]
        return topic_model(request)

    project.model = model
    assert project.run(*mode, workers=16).ret == 0
