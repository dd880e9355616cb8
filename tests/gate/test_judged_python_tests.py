"""Only running a Python test shows that it needs the judge. The judge's rules hold all the same."""

import json

from support.repository import REWORDED, branch_off

CONFTEST = """
import json
from pytest_skillopt import Backend, Response

class Judge(Backend):
    def complete(self, request):
        unlucky = request.trial == 0 and "reworded" in request.prompt
        verdict = {"criterion": 1, "reason": "So it seems.", "passed": not unlucky}
        return Response(json.dumps({"verdicts": [verdict]}))

def pytest_skillopt_backends():
    return {"moody": Judge}
"""
TEST = """
import pytest

@pytest.mark.skill("triage")
def test_it(agent, graders):
    graders.rubric("It is polite").check(agent("Hello"))
"""


def test_one_unlucky_verdict_is_no_regression(project):
    project.traits = {"deterministic": True}
    project.model = lambda request: "reworded" if request.system == REWORDED else "as it was"
    project.suite(judge="moody")
    project.write("conftest.py", CONFTEST)
    project.write("test_it.py", TEST)
    branch_off(project)
    project.write("triage/SKILL.md", REWORDED)
    assert project.run("--skillopt-gate").ret == 0
    assert project.report()["gate"]["noisy"] == ["test_it.py::test_it"]


def test_a_small_model_judges_a_test_only_if_it_is_named(project):
    project.traits = {"small": True}
    verdict = {"criterion": 1, "reason": "So it seems.", "passed": True}
    project.model = lambda request: json.dumps({"verdicts": [verdict]})
    project.suite()
    project.write("test_it.py", TEST)
    project.run("--skillopt").assert_outcomes(errors=1)
    assert not project.asked("judge")
    project.run("--skillopt", judge="fake").assert_outcomes(passed=1)


def test_calling_the_target_deterministic_says_nothing_of_another_judge(project):
    project.model = lambda request: "reworded" if request.system == REWORDED else "as it was"
    case = {"id": "polite", "task": "Hello", "grader": {"type": "rubric", "criteria": "Is polite"}}
    project.suite(cases=[case], judge="moody", deterministic=True)
    project.write("conftest.py", CONFTEST)
    branch_off(project)
    project.write("triage/SKILL.md", REWORDED)
    assert project.run("--skillopt-gate").ret == 0
    assert project.report()["gate"]["noisy"] == ["polite"]
