"""A fault in a Python test, or in the machine that it runs on, is never the skill's miss."""

import pytest

TEST = """
import pathlib, subprocess, pytest

@pytest.mark.skill("triage")
def test_it(agent, graders, tmp_path):
    reply = agent("about refund")
    {}
"""


def status_of(project, line):
    project.suite()
    project.write("test_it.py", TEST.format(line))
    assert project.run("--skillopt").ret == 1
    [case] = project.report()["cases"]
    return case["status"], case["hard"]


@pytest.mark.parametrize(
    "line",
    [
        "graders.regex_all(['(']).check(reply)",
        "graders.contains_all([]).check(reply)",
        "subprocess.run(['a-checker-that-is-not-installed'])",
        "pathlib.Path(__file__).with_name('expected.txt').read_text()",
    ],
)
def test_a_bad_grader_or_a_missing_tool_is_an_error(project, line):
    assert status_of(project, line) == ("error", None)


@pytest.mark.parametrize("folder", ["tmp_path", "agent.workspace"])
def test_a_file_that_the_agent_did_not_write_is_a_miss(project, folder):
    assert status_of(project, f"({folder} / 'out.txt').read_text()") == ("failed", 0)
