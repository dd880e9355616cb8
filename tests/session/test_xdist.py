"""Plain runs under `pytest -n`."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.project import topic_cases

pytest.importorskip("xdist")

CONFTEST = """
import time
from pytest_skillopt import Backend, Response

class Logged(Backend):
    def complete(self, request):
        with open(self.root / "calls", "a") as log:
            log.write(request.prompt + "\\n")
        time.sleep(0.02)
        return Response("billing")

def pytest_skillopt_backends():
    return {"fake": Logged}
"""
TESTS = """
import os, pytest
pytestmark = pytest.mark.skill("triage")

@pytest.mark.parametrize("n", range(4))
def test_two_calls(agent, n):
    assert agent(f"{n} " + agent(str(n)).text).text == "billing"

def test_skips(agent):
    pytest.skip()
"""
XDIST = ("-p", "xdist.plugin", "-n2")


@pytest.fixture
def project(project):
    project.write("conftest.py", CONFTEST)
    project.suite(cases=topic_cases(16))
    return project


def run(project, *flags):
    return project.pytester.runpytest_subprocess("--skillopt", *XDIST, *flags)


def calls(project):
    return (project.path / "calls").read_text().splitlines()


def test_each_case_is_paid_for_once_and_each_report_is_whole(project):
    project.write("calls", "")
    project.write("test_it.py", TESTS)
    project.suite(".claude/skills/b", cases=topic_cases(20)[16:], min_score=0.25)
    result = run(project, "--junitxml=out.xml")
    result.assert_outcomes(passed=4 + 4 + 1 + 1, failed=12, xfailed=3, skipped=1)
    assert len(calls(project)) == len(set(calls(project))) == 16 + 8 + 4
    result.stdout.fnmatch_lines(["skillopt target: fake*", "8 of 20 cases passed*"])
    said = ElementTree.parse(project.path / "out.xml").findall("testsuite/properties/property")
    assert {p.get("name"): p.get("value") for p in said}["skillopt.triage.score.skill"] == "0.4"

    spread = project.report()
    assert (spread["usage"]["target"]["calls"], spread["usage"]["target"]["reused"]) == (24, 0)
    project.run("--skillopt")
    alone = project.report()
    for key in ("verdict", "summary", "scores", "cases", "task_types", "notes"):
        assert spread[key] == alone[key]


@pytest.mark.slow
def test_a_verdict_covers_tests_that_other_workers_ran(project):
    project.write("test_it.py", TESTS)
    assert run(project, "--skillopt-set=min_score=0.4").ret == 0
    assert (project.report()["verdict"], len(calls(project))) == ("passed", 24)


@pytest.mark.slow
def test_a_lost_worker_gives_no_pass(project):
    project.write("test_it.py", TESTS + "def test_dies(agent): os._exit(1)")
    assert run(project, "--skillopt-set=min_score=0", "--max-worker-restart=1").ret != 0
    assert project.report()["verdict"] == "incomplete"


@pytest.mark.slow
def test_bad_input_in_one_suite_stops_all_spending(project):
    project.write("test_it.py", TESTS)
    project.suite("broken", cases=[{"task": "no grader"}])
    result = run(project)
    result.assert_outcomes(errors=1, skipped=21)
    result.stdout.fnmatch_lines(["broken/cases.jsonl:1: *"])
    assert not (project.path / "calls").exists()


@pytest.mark.slow
def test_at_a_terminal_a_large_run_needs_a_yes(project):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "pytest", "--skillopt", "--skillopt-trials=20", *XDIST]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as process:
        os.close(theirs)
        said = b""
        while b"--skillopt-yes" not in said:
            said += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode != 0
    assert not (project.path / "calls").exists()


@pytest.mark.parametrize("mode", ["train", "gate", "probe", "dry-run"])
def test_the_other_modes_refuse_it(project, mode):
    result = project.run(f"--skillopt-{mode}", *XDIST)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*--skillopt-{mode} cannot run with -n. Pass -n0*"])
