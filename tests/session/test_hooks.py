"""Extending it from a conftest."""

import re
from pathlib import Path

import pytest

from support.project import topic_cases

GRADER = """
from skillopt_graders import Grade, Grader

class Longer(Grader):
    type: str = "longer"
    than: int

    def grade(self, reply):
        return Grade(1, 1.0) if len(reply.text) > self.than else Grade(0, 0.25, "too short")

def pytest_skillopt_graders():
    return [Longer]
"""


def longer(*lengths):
    return [{"task": "about refund", "grader": {"type": "longer", "than": n}} for n in lengths]


@pytest.mark.parametrize("folder", [".", "triage", "triage/evals"])
def test_a_conftest_adds_a_grader(project, folder):
    project.suite(cases=longer(1, 99))
    project.write(f"{folder}/conftest.py", GRADER)
    project.write(
        "a_first/test_it.py",
        "import pytest\n@pytest.mark.skill('triage')\ndef test_it(agent): agent('about refund')",
    )
    result = project.run("--skillopt")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["too short"])


def test_an_added_graders_keys_are_checked(project):
    project.suite(cases=[{"task": "t", "grader": {"type": "longer", "then": 1}}])
    project.write("conftest.py", GRADER)
    project.run("--skillopt").stdout.fnmatch_lines(["*cases.jsonl:1: *", "*did you mean 'than'?"])


def test_the_nearest_conftest_wins_even_over_a_built_in(project):
    for name, length in (("a", 1), ("b", 99)):
        project.suite(name, cases=[{"task": "about refund", "grader": {"type": "exact"}}])
        source = GRADER.replace('"longer"', '"exact"').replace("than: int", f"than: int = {length}")
        project.write(f"{name}/conftest.py", source)
    result = project.run("--skillopt", "-v")
    result.stdout.fnmatch_lines(["a/cases.jsonl::case-0 PASSED*", "b/cases.jsonl::case-0 FAILED*"])


@pytest.mark.parametrize("grade", ["1 / 0", "True", "Grade(1, 7.0)"])
def test_a_broken_grader_is_an_error(project, grade):
    project.suite(cases=longer(1))
    project.write("conftest.py", GRADER.replace("Grade(1, 1.0)", grade))
    project.run("--skillopt").assert_outcomes(errors=1)


@pytest.mark.parametrize(
    "source",
    [
        GRADER.replace("[Longer]", "Longer"),
        GRADER.replace("[Longer]", "[Longer(than=1)]"),
        GRADER.replace('type: str = "longer"', ""),
        GRADER.replace("def grade(", "def score("),
        "def pytest_skillopt_backends(): return ['mine']",
        "from pytest_skillopt import Backend\n"
        "def pytest_skillopt_backends(): return {'mine': Backend}",
    ],
    ids=range(6),
)
def test_a_hook_that_returns_the_wrong_thing_is_told_so(project, source):
    project.suite(cases=topic_cases(1))
    project.write("conftest.py", source)
    result = project.run("--skillopt")
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["pytest_skillopt_*: it returned *", "    fix: return a *"])


def test_a_conftest_watches_each_step(project):
    project.suite(cases=topic_cases(12))
    project.write(
        "conftest.py",
        "def pytest_skillopt_step(suite, step): print('\\nsaw', suite, step['accepted'])",
    )
    result = project.run("--skillopt-train")
    steps = [f"saw triage {step['accepted']}" for step in project.report()["steps"]]
    assert [line for line in result.outlines if line.startswith("saw")] == steps
    assert "saw triage True" in steps


def test_a_broken_step_hook_loses_no_call(project):
    project.suite(cases=topic_cases(12))
    conftest = project.write("conftest.py", "def pytest_skillopt_step(): 1 / 0")
    result = project.run("--skillopt-train")
    assert result.ret != 0
    result.stdout.fnmatch_lines(["*ZeroDivisionError*"])
    paid = project.requests
    conftest.unlink()
    assert project.run("--skillopt-train").ret == 0
    assert not [request for request in project.requests if request in paid]


def test_the_manuals_examples_work(project):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    project.write("conftest.py", "\n".join(re.findall(r"(?s)```python\n(.*?)```", page)))
    project.suite()
    project.write("triage/cases.jsonl", re.search(r"(?s)```jsonl\n(.*?)```", page)[1])
    project.write("canned.json", '{"Offer more help.": "Anything else?"}')
    result = project.run("--skillopt", "--skillopt-target=canned:canned.json")
    result.assert_outcomes(passed=1)
    project.write("canned.json", '{"Offer more help.": "Goodbye."}')
    project.run("--skillopt", "--skillopt-target=canned:canned.json").assert_outcomes(failed=1)
