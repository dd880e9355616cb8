"""Nights on the real agent programs, against a simulated model."""

import json
import os
import subprocess

import pytest

from pytest_skillopt._sleep.checkouts import with_checkouts
from pytest_skillopt._suites.case import Case
from support.agent_server import AgentServer, Call
from support.sleeping import RULE, configure, sleep


def git(project, *arguments, day=1):
    date = f"2026-12-{day:02}T00:00:00Z"
    command = ["git", "-c", "user.name=n", "-c", "user.email=n@example.com", *arguments]
    env = os.environ | {"GIT_COMMITTER_DATE": date}
    return subprocess.check_output(command, cwd=project, env=env, text=True).strip()


@pytest.fixture
def commits(project):
    git(project, "init", "-q")
    for day in (1, 10, 25):
        (project / "day.txt").write_text(f"day {day}")
        git(project, "add", ".")
        git(project, "commit", "-qm", "Change", day=day)
    return git(project, "rev-list", "--reverse", "HEAD").split()


def test_a_task_is_replayed_at_the_commit_of_its_day(project, commits):
    known = [{"commit": commits[0]}, {"commit": "f" * 40, "time": "2026-12-20T10:00:00.000Z"}]
    unknown = [{}, {"commit": "--all", "time": "2020-01-01T00:00:00Z"}]
    cases = [
        Case(id="a", task="", grader=None, source=project, metadata=m) for m in known + unknown
    ]
    replayed = [case.checkout.commit for case in with_checkouts(cases, project)]
    assert replayed == [*commits, commits[-1]]


def test_fresh_outside_a_repository_is_refused_before_any_call(project, model, tasks_file):
    configure(backend="anthropic", replay_mode="fresh")
    result = sleep("run", project, "--tasks-file", tasks_file())
    assert (result.code, model.calls) == (2, [])


@pytest.mark.slow
@pytest.mark.parametrize("service", ["claude-code", "codex"])  # One for each memory file.
def test_a_fresh_night_learns_in_worktrees_and_leaves_none(
    project, commits, tasks_file, service, monkeypatch
):
    seen = set()

    def script(turn):
        if "You improve a skill" in turn.text:
            edits = {"patterns": [], "edits": [{"op": "append", "content": RULE}]}
            edits["edits"][0] |= {"why": "", "target": "", "fixes": ""}
            is_tool = "StructuredOutput" in turn.tools and turn.step == 0
            return Call("StructuredOutput", edits) if is_tool else json.dumps(edits)
        seen.add((project / turn.workspace / "day.txt").read_text())
        return "Fix it\n\nRefs: none" if RULE in turn.text else "Fix it"

    with AgentServer(script) as server:
        configure(backend=server.serve(service, monkeypatch), replay_mode="fresh")
        tasks = tasks_file(time="2026-12-20T10:00:00Z")
        night = sleep("run", project, "--tasks-file", tasks, "--auto-adopt")
    assert "1 edit adopted" in night.out
    assert "may overshoot" in night.out
    assert (
        RULE in (project / ("CLAUDE.md" if service == "claude-code" else "AGENTS.md")).read_text()
    )
    assert seen == {"day 10"}
    assert len(git(project, "worktree", "list").splitlines()) == 1
