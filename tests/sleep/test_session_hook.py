import json
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_skillopt._sleep.hook import answer
from support.sleeping import sleep, write_corrections
from support.transcripts import write_session


def event(name, project, transcript=""):
    keys = {"hook_event_name": name, "cwd": str(project), "transcript_path": str(transcript)}
    return json.dumps(keys).encode()


def test_the_next_session_is_told_once_of_the_last_ones_corrections(project, monkeypatch):
    answer(event("SessionEnd", project, write_session(project, "Write the release notes")))
    assert not (Path.home() / ".skillopt-sleep").exists()
    answer(event("SessionEnd", project, write_corrections(project)[0]))
    assert answer(event("SessionStart", project.parent)) == ""
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "sdk-cli")
    assert answer(event("SessionStart", project)) == ""
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "cli")
    said = json.loads(answer(event("SessionStart", project)))["systemMessage"]
    assert said.startswith("You corrected 1 request")
    assert answer(event("SessionStart", project)) == ""


def test_nothing_is_said_once_a_night_has_run(project):
    answer(event("SessionEnd", project, write_corrections(project)[0]))
    sleep("run", project)
    assert answer(event("SessionStart", project)) == ""


@pytest.mark.parametrize("given", [b"", b"[]", b"\xff", event("SessionEnd", "/", "/no/such/file")])
def test_bad_input_is_no_error_in_the_users_session(given):
    assert answer(given) == ""


def test_the_command_imports_nothing_slow(project):
    script = "import sys, pytest_skillopt._cli.main as m; m.main(); print(*sys.modules)"
    given = event("SessionEnd", project, write_corrections(project)[0])
    out = subprocess.check_output([sys.executable, "-c", script, "sleep", "hook"], input=given)
    assert b"You corrected 1 request" in out
    assert not {b"pydantic", b"jinja2", b"pytest"} & set(out.split())
