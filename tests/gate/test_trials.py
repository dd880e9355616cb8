"""Several draws of each case, and a pass mark for the suite."""

import pytest

from pytest_skillopt import BackendError
from support.project import topic_cases, topic_model
from support.repository import TRAINED, WITHOUT_REFUNDS


@pytest.fixture
def flaky(project):
    """Of four cases, the first passes three trials in five."""

    def slips(request):
        return (
            "unknown" if "refund" in request.prompt and request.trial % 2 else topic_model(request)
        )

    project.model = slips
    project.suite(cases=topic_cases(4), skill=TRAINED)
    return project


def test_each_case_has_its_pass_rate_and_the_flaky_are_named(flaky):
    result = flaky.run("--skillopt", "--skillopt-trials=5")
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(["*passed 3 of 5 trials*", "flaky: c00 (3/5)"])
    cases = [(case["hard"], case["flaky"], case["trials"]) for case in flaky.report()["cases"]]
    assert cases == [(0.6, True, 5), *[(1, False, 5)] * 3]


def test_a_case_that_always_fails_is_not_flaky(project):
    project.suite(cases=topic_cases(4), skill=WITHOUT_REFUNDS)
    assert "flaky:" not in project.run("--skillopt", "--skillopt-trials=3").stdout.str()


def test_two_trials_are_never_one_draw_and_more_pay_only_for_the_new(flaky):
    flaky.run("--skillopt", "--skillopt-trials=2")
    assert len(flaky.asked()) == 8
    flaky.run("--skillopt", "--skillopt-trials=3")
    assert [request.trial for request in flaky.asked()] == [2] * 4


@pytest.mark.parametrize(("min_score", "verdict"), [(0.9, "passed"), (0.91, "failed")])
def test_min_score_is_held_against_the_mean_pass_rate(flaky, min_score, verdict):
    result = flaky.run("--skillopt", "--skillopt-trials=5", min_score=min_score)
    outcomes = {"passed": 3, "xfailed": 1}
    result.assert_outcomes(**outcomes | {verdict: outcomes.get(verdict, 0) + 1})
    assert (flaky.report()["verdict"], result.ret) == (verdict, verdict == "failed")


def test_one_failed_trial_leaves_no_score_to_meet_min_score(flaky):
    def fails_once(request):
        if request.trial == 2 and "login" in request.prompt:
            raise BackendError("the service is down")
        return topic_model(request)

    flaky.model = fails_once
    result = flaky.run("--skillopt", "--skillopt-trials=3", min_score=0)
    report = flaky.report()
    assert (result.ret, report["verdict"], report["cases"][2]["hard"]) == (1, "incomplete", None)


@pytest.mark.parametrize("trials", ["0", "many"])
def test_a_bad_number_of_trials_is_refused(flaky, trials):
    result = flaky.run("--skillopt", f"--skillopt-trials={trials}")
    assert (result.ret, flaky.asked()) == (2, [])
    result.stdout.fnmatch_lines(["*--skillopt-trials*"])
