import os
import sqlite3
from contextlib import closing

import pytest

from support.project import topic_cases


def change_store(project, statement):
    with closing(sqlite3.connect(project.path / ".skillopt/store.sqlite")) as db, db:
        db.execute(statement)


def test_the_store_is_found_from_a_subfolder(project, run_mode, skillopt, monkeypatch):
    run_mode("test", topic_cases(3))
    monkeypatch.chdir(project.path / "triage")
    status, printed = skillopt("cache")
    assert status == 0
    assert f"{project.path}/.skillopt/store.sqlite: 0.0 MB, 3 calls" in printed
    assert printed.endswith("  fake\n")


def test_no_store_is_made_and_an_outer_projects_is_left(project, run_mode, skillopt):
    run_mode("test", topic_cases(1))
    inner = project.write("inner/.git", "").parent
    status, printed = skillopt("cache", inner, "--prune", "0")
    assert status == 0
    assert "no store yet" in printed
    assert not (inner / ".skillopt").exists()
    assert "1 call" in skillopt("cache")[1]


def test_pruning_deletes_old_calls_and_frees_their_space(project, run_mode, skillopt):
    project.model = lambda request: "x" * 500_000
    run_mode("test", topic_cases(4))
    assert "2.0 MB, 4 calls" in skillopt("cache")[1]
    change_store(project, "UPDATE calls SET created = 0 WHERE request NOT LIKE '%refund%'")
    printed = skillopt("cache", "--prune", "30")[1]
    assert "Deleted 3 calls." in printed
    assert "0.5 MB, 1 call" in printed
    project.run("--skillopt")
    assert len(project.asked()) == 3


def test_pruning_clears_old_answered_handoffs(project, run_mode, skillopt):
    run_mode("test", topic_cases(1))
    for name in ("old.request", "old.answer", "waiting.request"):
        os.utime(project.write(f".skillopt/handoff/{name}.md", "text"), (0, 0))
    project.write(".skillopt/handoff/new.answer.md", "text")
    assert "and 1 answered handoff request." in skillopt("cache", "--prune", "1")[1]
    left = {path.name for path in project.path.glob(".skillopt/handoff/*")}
    assert left == {"waiting.request.md", "new.answer.md"}


@pytest.mark.parametrize("fault", ["damaged", "newer"])
def test_a_store_that_cannot_be_read_is_named_and_left(project, run_mode, skillopt, fault):
    run_mode("test", topic_cases(1))
    store = project.path / ".skillopt/store.sqlite"
    if fault == "newer":
        change_store(project, "PRAGMA user_version = 99")
    else:
        store.write_bytes(b"not a database" * 100)
    before = store.read_bytes()
    for command in (["cache", "--prune=0"], ["show", project.out(""), "--case=c00"]):
        status, printed = skillopt(*command)
        assert status == 1
        assert str(store) in printed
        assert fault in printed
    assert store.read_bytes() == before


@pytest.mark.parametrize("days", ["-1", "nan", "soon"])
def test_days_must_be_a_number(skillopt, capsys, days):
    with pytest.raises(SystemExit):
        skillopt("cache", f"--prune={days}")
    assert "give a number of days" in capsys.readouterr().err
