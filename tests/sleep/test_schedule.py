import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import schedulers
from support.sleeping import sleep

pytestmark = pytest.mark.posix("needs cron")
OTHERS = b"MAILTO=me\r\n\n# caf\xe9 \x0c\n0 1 * * * backup 100\\%  \n"


@pytest.fixture(autouse=True)
def table(tmp_path_factory, monkeypatch):
    """The file behind a stand-in `crontab`."""
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    return schedulers.install(tmp_path_factory.mktemp("bin"), monkeypatch) / "table"


def made(path):
    path.mkdir()
    return path


def as_cron_reads(line):
    """The command ends at a bare %, and a backslash before % or another backslash is dropped."""
    command = line.split(None, 5)[5]
    return re.sub(r"\\([%\\])|(\\.)|%.*", lambda found: found[1] or found[2] or "", command)


@pytest.mark.parametrize("name", ['it\'s "a b" $(touch x) `touch x`; é', "100% \\%d \\\\ #"])
def test_rule_4_the_line_runs_under_cron_whatever_the_projects_name(tmp_path, table, name):
    project = made(tmp_path / name)
    assert sleep("schedule", project, "--yes", "--json", "--hour", "4").code == 0
    [line] = table.read_text().splitlines()
    assert line.startswith("17 4 * * * ")
    bare = {"PATH": "/usr/bin:/bin", "HOME": str(Path.home())}
    subprocess.run(
        ["/bin/sh", "-c", as_cron_reads(line)], env=bare, cwd=tmp_path, check=True, umask=0
    )
    log = project / ".skillopt-sleep" / "cron.log"
    assert str(project) in log.read_text()
    assert (log.stat().st_mode & 0o777, log.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert json.loads(sleep("status", project, "--json").out)["scheduled"] == [line]
    assert list(tmp_path.rglob("x")) == []


def test_rule_4_a_newline_is_refused(tmp_path, table):
    result = sleep("schedule", made(tmp_path / "a\n* * * * * b"), "--yes")
    assert (result.code, table.exists()) == (2, False)
    assert "cannot hold a newline" in result.err


def test_rules_4_and_5_only_this_projects_line_changes(tmp_path, table):
    app, longer = made(tmp_path / "app"), made(tmp_path / "app-v2")
    table.write_bytes(OTHERS)
    sleep("schedule", longer, "--yes")
    with_longer = table.read_bytes()
    sleep("schedule", app, "--yes")
    sleep("schedule", app, "--yes", "--minute", "5")
    [line] = table.read_bytes().removeprefix(with_longer).splitlines()
    assert line.startswith(b"5 3 ")
    sleep("unschedule", app)
    assert table.read_bytes() == with_longer
    sleep("unschedule", app, "--all")
    assert table.read_bytes() == OTHERS


def test_a_crontab_that_cannot_be_read_is_not_replaced(tmp_path, table):
    table.write_bytes(OTHERS)
    table.with_suffix(".denied").touch()
    result = sleep("schedule", tmp_path, "--yes")
    assert (result.code, table.read_bytes()) == (1, OTHERS)
    assert "not allowed" in result.err


def test_rule_6_without_a_terminal_it_needs_yes(tmp_path, table):
    result = sleep("schedule", tmp_path)
    assert (result.code, table.exists()) == (2, False)
    assert "--yes" in result.err


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 1)])
def test_rule_6_at_a_terminal_it_asks(tmp_path, table, monkeypatch, answer, code):
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer.encode())
    with os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        result = sleep("schedule", tmp_path)
    os.close(keyboard)
    assert (result.code, table.exists()) == (code, code == 0)


def test_print_only_prints_the_line_with_its_options(tmp_path, table):
    result = sleep("schedule", tmp_path, "--print", "--backend", "codex", "--auto-adopt")
    [line] = result.out.splitlines()
    assert "sleep run --backend=codex --auto-adopt >>" in line
    assert list(tmp_path.iterdir()) == []
    assert not table.exists()


def test_mock_is_warned_of(tmp_path):
    assert "will learn nothing" in sleep("schedule", tmp_path, "--print").err


@pytest.mark.parametrize(
    "options", [["--hour", "24"], ["--backend", "cmd:ask --token=" + "a1" * 9]]
)
def test_a_bad_time_or_a_secret_never_reaches_the_crontab(tmp_path, table, options):
    assert sleep("schedule", tmp_path, "--yes", *options).code == 2
    assert not table.exists()


def test_rule_7_the_log_of_a_night_that_cannot_start_is_ignored_by_git(tmp_path, table):
    project = made(tmp_path / "app")
    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    sleep("schedule", project, "--yes", "--tasks-file", tmp_path / "gone.json")
    subprocess.run(["/bin/sh", "-c", as_cron_reads(table.read_text())], check=False)
    assert "gone.json" in (project / ".skillopt-sleep" / "cron.log").read_text()
    assert not subprocess.check_output(["git", "status", "--porcelain"], cwd=project)
