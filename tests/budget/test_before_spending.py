"""The dry run, and the question before a large run."""

import os
import random
import re
import subprocess
import sys

import pytest

from support.project import topic_cases, topic_model
from support.repository import REWORDED, branch_off, trained_suite

MODES = ["--skillopt", "--skillopt-probe", "--skillopt-gate", "--skillopt-train"]


@pytest.mark.parametrize("mode", MODES)
def test_a_dry_run_calls_and_writes_nothing_and_the_real_run_stays_within_it(project, mode):
    def tosses_a_coin(request):
        heads = random.Random(repr(request)).random() < 0.5
        return topic_model(request) if heads or request.purpose != "target" else "unknown"

    project.settings(target={"model": "fake", "price": {"input": 3, "output": 15}})
    project.model = tosses_a_coin
    project.suite(cases=topic_cases(12), trials=2)
    branch_off(project)
    if mode != "--skillopt-train":
        project.write("triage/SKILL.md", REWORDED)
    result = project.run(mode, "--skillopt-dry-run")
    assert (result.ret, project.requests) == (0, [])
    assert not {"skillopt-out", ".skillopt"} & {path.name for path in project.path.iterdir()}

    line = re.search(r"nothing was called.*", result.stdout.str())[0].replace(",", "")
    most = {role: int(number) for number, role in re.findall(r"(\d+) (\w+) call", line)}
    project.run(mode)
    usage = project.report()["usage"]
    assert 0 < usage["target"]["calls"] <= most["target"]
    assert usage["optimizer"]["calls"] <= most.get("optimizer", 0)
    assert sum(used["cost"] for used in usage.values()) <= float(re.search(r"\$(\S+)", line)[1])


def test_it_shows_the_splits_and_the_schedule(project):
    project.suite(cases=topic_cases(60))
    project.run("--skillopt-train", "--skillopt-dry-run").stdout.fnmatch_lines(
        [
            "  splits: train 20, selection 20, test 20",
            "  schedule: 4 epochs of 1 step; edits per step at most 4, 4, 4, 4 (constant)*",
            "*at most * target calls, * optimizer calls; cost unknown",
        ]
    )


def test_it_leaves_the_last_report_and_runs_no_ordinary_test(project):
    trained_suite(project)
    project.run("--skillopt")
    project.write("test_other.py", "def test_other(): assert False")
    assert project.run("--skillopt-dry-run").ret == 0
    assert project.report()["verdict"] == "passed"


def test_it_does_not_guess_what_an_agent_costs(project):
    project.traits = {"agentic": True}
    project.settings(target={"model": "fake", "price": {"input": 3, "output": 15}})
    trained_suite(project)
    project.run("--skillopt-dry-run").stdout.fnmatch_lines(["*8 target calls; cost unknown"])


@pytest.mark.parametrize("mode", MODES)
def test_it_names_a_case_that_can_never_run(project, mode):
    branch_off(project)
    needs_tools = {"grader": {"type": "file_exists", "path": "a.txt"}, "split": "train"}
    project.suite(cases=[*topic_cases(6), {"id": "tools", "task": "x", **needs_tools}])
    project.run(mode, "--skillopt-dry-run").stdout.fnmatch_lines(["*case tools cannot run*"])


class TestTheQuestion:
    @pytest.fixture
    def asks(self, project, monkeypatch):
        """Whether a run at a terminal asks. The answer is no."""
        monkeypatch.setattr("pytest_skillopt._session.execution.at_a_terminal", lambda: True)
        monkeypatch.setattr("pytest_skillopt._library.execution.LARGE_RUN", 10)
        project.write("conftest.py", "import io, sys\nsys.stdin = io.StringIO()")
        trained_suite(project, cases=12)

        def asks(*flags, **settings):
            result = project.run("--skillopt", "-s", *flags, **settings)
            asked = "Go on?" in result.stdout.str()
            assert result.ret == (2 if asked else 0)
            return asked

        return asks

    def test_a_large_run_is_asked_about_until_it_is_stored(self, project, asks):
        assert asks()
        assert not project.asked()
        assert not asks("--skillopt-yes")
        assert not asks()
        assert asks("--skillopt-fresh")

    def test_a_capped_run_is_not(self, asks):
        assert not asks(max_calls=100)

    def test_a_free_model_is_not(self, project, asks):
        project.traits = {"paid": False}
        assert not asks()

    def test_an_agent_is_asked_about_sooner(self, project, asks):
        assert not asks("-k", "refund")
        project.traits = {"agentic": True}
        assert asks("-k", "parcel")

    @pytest.mark.parametrize(
        ("answer", "shown_there", "called"),
        [("y", True, True), ("", True, False), ("n", False, True)],
        ids=["yes", "enter", "output in a pipe"],
    )
    @pytest.mark.slow
    def test_at_a_real_terminal(self, project, answer, shown_there, called):
        project.settings(target="cmd:touch called; exit 127")
        project.suite(cases=topic_cases(1), trials=201)
        keyboard, terminal = os.openpty()
        os.write(keyboard, f"{answer}\n".encode())
        command = [sys.executable, "-m", "pytest", "--skillopt", "-qq", "--tb=no", "-rN"]
        screen = terminal if shown_there else subprocess.DEVNULL
        with subprocess.Popen(command, cwd=project.path, stdin=terminal, stdout=screen):
            os.close(terminal)
            shown = read_to_the_end(keyboard)
        assert (b"at most 201 target calls" in shown) == shown_there
        assert (project.path / "called").exists() == called


def read_to_the_end(descriptor):
    shown = b""
    with os.fdopen(descriptor, "rb", buffering=0) as terminal:
        try:
            while chunk := terminal.read(4096):
                shown += chunk
        except OSError:  # How Linux says that the other end has closed.
            pass
    return shown


def test_the_estimate_says_that_it_cannot_bound_a_python_test(project):
    project.suite(cases=topic_cases(2))
    assert "Python test" not in project.run("--skillopt-dry-run").stdout.str()
    source = "import pytest\n@pytest.mark.skill('triage')\ndef test_it(agent): agent('a')"
    project.write("test_it.py", source)
    project.run("--skillopt-dry-run").stdout.fnmatch_lines(["*3 target calls*each Python test*"])
