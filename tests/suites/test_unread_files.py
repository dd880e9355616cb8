"""A file in `evals/` that is not read is named."""

import pytest

from support.project import topic_cases

UNREAD = ["evals/routing.json", "evals/late-refund/checks.yaml", "evals/more/cases.jsonl"]


def write(project, names, folder="triage"):
    for name in names:
        project.write(f"{folder}/{name}", "{}")


@pytest.mark.parametrize("mode", ["--skillopt", "--skillopt-probe", "--skillopt-train"])
def test_they_are_named_before_the_run_and_in_its_report(project, mode):
    project.suite(cases=topic_cases(4))
    write(project, UNREAD)
    planned = project.run(mode, "--skillopt-dry-run").stdout.str()
    project.run(mode)
    assert all(name in planned and name in str(project.report()["notes"]) for name in UNREAD)


@pytest.mark.parametrize("beside_a_suite", [True, False])
def test_they_are_named_for_a_skill_with_no_case_file(project, beside_a_suite):
    project.suite("desk")
    write(project, UNREAD, "desk")
    if beside_a_suite:
        project.suite(cases=topic_cases(1))
    result = project.run("--skillopt")
    assert all(name in result.stdout.str() for name in UNREAD)
    assert ("no skill suite was found" in result.stdout.str()) != beside_a_suite


def test_files_that_cases_commands_and_tests_use_are_not_named(project):
    commands = [
        {"type": "command", "cmd": "python {suite_dir}/evals/check.py {response_file}"},
        {"type": "command", "cmd": "grep -f evals/words/*.txt {response_file}"},
        {"type": "command", "cmd": "make", "cwd": "evals/build"},
    ]
    first, second = topic_cases(2)
    cases = [
        first | {"files": ["evals/in"]},
        second | {"grader": {"type": "all", "graders": commands}},
    ]
    project.suite(cases=cases)
    used = [
        "in/deep/a.csv",
        "words/a.txt",
        "build/Makefile",
        "helper.py",
        "wanted.json",
        "rows.csv",
    ]
    write(project, [f"evals/{name}" for name in (*used, ".gitkeep", "README.md", "stray.yaml")])
    project.write("triage/evals/check.py", "import helper\nopen('wanted.json')")
    test = "import pytest\nROWS = 'rows.csv'\n@pytest.mark.skill\ndef test_it(agent): pass"
    project.write("triage/evals/test_it.py", test)
    project.traits = {"agentic": True}
    result = project.run("--skillopt", "--skillopt-dry-run")
    result.stdout.fnmatch_lines(["skillopt triage: Not read*: evals/stray.yaml (1 file).*"])
