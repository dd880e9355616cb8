"""A probe of several skills ends with one table, which retires a skill only on evidence."""

import pytest

from pytest_skillopt import BackendError
from support.project import SEED, TOPICS, topic_cases, topic_model
from support.repository import TRAINED

WORDS = list("abcdefg")


def knows_anyway(request):
    return TOPICS[request.prompt.split()[-1]]


def advice(project, **settings):
    result = project.run("--skillopt-probe", **settings)
    return project.report()["probe"]["advice"], result.stdout.str()


def test_one_row_for_each_skill_with_or_without_cases(project):
    def model(request):
        if "outage" in request.prompt:
            raise BackendError("the service is down")
        return knows_anyway(request) if "easy" in request.prompt else topic_model(request)

    def reworded(number, word):
        return [case | {"task": f"{word} {case['task']}"} for case in topic_cases(number)]

    project.model = model
    project.suite("skills/weak", topic_cases(12))
    project.suite("skills/good", topic_cases(12), skill=TRAINED)
    project.suite("skills/needless", reworded(48, "easy"))
    project.suite("skills/thin", reworded(12, "easy"))
    project.suite("skills/down", reworded(1, "outage"))
    project.suite("skills/bare", skill=SEED + "x" * 4000)
    result = project.run("--skillopt-probe")
    rows = [
        "*skillopt probe: 6 skills*",
        "skill * advice * cases * with * without * always * body * why",
        "skills/needless * retire * 32 * 1.00 * 1.00 * 6 * 7 * adds at most 9 points",
        "skills/weak * train * 8 * 0.00 * 0.00 *",
        "skills/good * keep * 8 * 1.00 * 0.00 * helps",
        "skills/bare * needs cases * 0 * 6 * 1,007 *",
        "skills/thin * needs cases * may add up to 32 points",
        "skills/down * incomplete *",
        "retire 1, train 1, keep 1, needs cases 2, incomplete 1. * 30 tokens of every request.",
    ]
    result.stdout.fnmatch_lines(rows, consecutive=True)
    result.stdout.fnmatch_lines(["*the service is down*", "Next: skillopt train skills/weak"])
    assert "check by eye" not in result.stdout.str()
    assert result.ret == 1


@pytest.mark.parametrize(("cases", "finding"), [(3, "probably helps"), (12, "helps")])
def test_partial_credit_is_an_effect(project, cases, finding):
    grader = {"type": "contains_all", "expect": WORDS}
    project.suite(cases=topic_cases(cases, grader=grader))
    project.model = lambda request: " ".join(WORDS[: 5 if request.system else 1])
    given, text = advice(project)
    assert given["action"] == ("keep" if cases == 3 else "train")
    assert f"the skill {finding}" in text
    assert "0.71 against 0.14 with partial credit" in text


def test_a_skill_that_does_harm_is_retired(project):
    project.suite(cases=topic_cases(12))
    project.model = lambda request: "unknown" if request.system else knows_anyway(request)
    assert advice(project)[0]["action"] == "retire"


def test_a_skill_that_a_few_of_many_cases_need_is_not_retired(project):
    project.suite(cases=topic_cases(48), skill=TRAINED, split="1:1:0")
    project.model = lambda r: topic_model(r) if r.prompt.split()[1] < "02" else knows_anyway(r)
    assert advice(project)[0]["action"] == "needs_cases"
