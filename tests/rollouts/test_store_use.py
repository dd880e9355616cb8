import sqlite3
import stat

import pytest

from pytest_skillopt import BackendError, Response
from pytest_skillopt._core import limits
from pytest_skillopt._core.files import File
from support.project import SEED, topic_cases


@pytest.fixture
def store(project):
    project.suite(cases=topic_cases(2))
    project.run("--skillopt")
    return project.path / ".skillopt/store.sqlite"


def test_a_second_run_and_a_corrected_grader_are_free(project, store):
    project.suite(cases=topic_cases(2, grader={"type": "exact", "expect": "unknown"}))
    result = project.run("--skillopt")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["target: 0 calls, 2 reused (up to 1 minute old)*"])
    assert project.requests == []


@pytest.mark.parametrize(
    ("flag", "calls"),
    [
        ("--skillopt-fresh", 2),
        ("--skillopt-trials=3", 4),
        ("--skillopt-target=fake:other", 2),
        ("--skillopt-set=revision=2", 2),
        ("--skillopt-set=target.temperature=0.5", 2),
        ("--skillopt-set=max_reply_tokens=9", 2),
        ("--skillopt-set=timeout=9", 0),
    ],
)
def test_the_key_is_what_decides_a_reply(project, store, flag, calls):
    project.run("--skillopt", flag)
    assert len(project.requests) == calls


def test_an_editors_line_ends_are_no_change_but_a_word_is(project, store):
    for skill, calls in (("\ufeff" + SEED.replace("\n", "\r\n"), 0), (f"{SEED}More.", 2)):
        project.suite(skill=skill)
        project.run("--skillopt")
        assert len(project.requests) == calls


def test_the_same_request_in_flight_twice_is_paid_once(project):
    project.suite(cases=topic_cases(8, task="about refund"))
    project.run("--skillopt")
    assert len(project.requests) == 1


def test_an_agents_files_are_graded_again_from_the_store(project):
    project.traits = {"agentic": True}
    project.model = lambda request: Response("", files={"out/a.txt": File(b"made")})
    for expect, outcome in (("other", "failed"), ("made", "passed")):
        project.suite(
            cases=topic_cases(1, grader={"type": "exact", "expect": expect, "file": "out/a.txt"})
        )
        project.run("--skillopt").assert_outcomes(**{outcome: 1})
    assert project.requests == []


def test_an_agent_is_told_what_holds_answers_and_that_is_not_in_the_key(project):
    project.traits = {"agentic": True}
    project.suite(cases=topic_cases(1), pass_env=["APP_*"])
    project.run("--skillopt", "--skillopt-out=reports")
    [request] = project.requests
    hidden = (".skillopt", "reports/triage", "skillopt-out", "triage/cases.jsonl")
    assert {str(project.path / name) for name in hidden} <= set(request.private_paths)
    assert request.pass_env == ("APP_*",)
    project.run("--skillopt", pass_env="OTHER")
    assert project.requests == []


def raise_(error):
    raise error


@pytest.mark.parametrize(
    "model",
    [
        lambda request: raise_(BackendError("no")),
        lambda request: raise_(ZeroDivisionError()),
        lambda request: "x" * (limits.REPLY_BYTES + 1),
    ],
)
def test_an_error_is_no_score_and_is_not_stored(project, model):
    project.model = model
    project.suite(cases=topic_cases(1, grader={"type": "not_contains", "expect": "y"}))
    project.run("--skillopt").assert_outcomes(errors=1)
    report = project.report()
    assert (report["verdict"], report["cases"][0]["hard"]) == ("incomplete", None)
    project.model = lambda request: ""
    project.run("--skillopt").assert_outcomes(passed=1)


def test_a_reply_that_was_cut_off_is_graded_and_marked(project):
    project.model = lambda request: Response("bill\ud800", stop="cut_off")
    project.suite(cases=topic_cases(1))
    for _ in ("drawn", "stored"):
        result = project.run("--skillopt")
        result.assert_outcomes(failed=1)
        result.stdout.fnmatch_lines(["reply (cut off): bill?"])


def test_an_unreadable_verdict_is_an_error_and_a_good_one_is_stored(project):
    verdict = "Looks fine to me."
    project.model = lambda request: verdict
    project.suite(
        cases=topic_cases(1, grader={"type": "rubric", "criteria": "It is polite."}), judge="fake:j"
    )
    project.run("--skillopt").assert_outcomes(errors=1)
    verdict = '{"verdicts": [{"criterion": 1, "reason": "It is.", "passed": true}]}'
    for calls in (1, 0):
        project.run("--skillopt").assert_outcomes(passed=1)
        assert len(project.asked("judge")) == calls
    assert project.report()["usage"]["judge"]["model"] == "fake:j"


@pytest.mark.posix("checks file modes")
def test_the_store_is_private_and_ignored_by_git(project, store):
    assert stat.S_IMODE(store.parent.stat().st_mode) == 0o700
    assert stat.S_IMODE(store.stat().st_mode) == 0o600
    project.git("init")
    assert ".skillopt" not in project.git("status", "--short").stdout


def run_sql(path, sql):
    db = sqlite3.connect(path)
    db.executescript(sql)
    db.close()


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: run_sql(path, "UPDATE calls SET response = '{'"), "damaged"),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "newer"),
    ],
)
def test_a_damaged_or_newer_store_is_named_and_left(project, store, spoil, named):
    spoil(store)
    before = store.read_bytes()
    result = project.run("--skillopt")
    assert result.ret != 0
    result.stdout.fnmatch_lines([f"*store.sqlite*{named}*"])
    assert (store.read_bytes(), project.requests) == (before, [])
