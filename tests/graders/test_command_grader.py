import socket
import sys
import tempfile

import pytest

from skillopt_graders import GraderError, Reply, command
from skillopt_graders._reply import Context
from skillopt_graders._sandbox import sandbox_problem

PROBLEM = sandbox_problem()
needs_sandbox = pytest.mark.skipif(PROBLEM is not None, reason=str(PROBLEM))
either_way = pytest.mark.parametrize("sandbox", [False, pytest.param(True, marks=needs_sandbox)])


def reply_in(folder, **context):
    for name in ("suite/evals", "work"):
        (folder / name).mkdir(parents=True)
        (folder / name / "here").write_text(name)
    context = Context(suite_dir=folder / "suite", case_dir=folder / "suite/evals", **context)
    return Reply("<think>hm</think>yes", workspace=folder / "work", _context=context)


@either_way
@pytest.mark.parametrize(
    "cmd",
    [
        "grep -qx yes {response_file} && grep -q work {workspace}/here",
        'grep -qx yes "{response_file}" && grep -q work "{workspace}/here"',
        "grep -qx yes '{response_file}' && grep -q evals '{suite_dir}/evals/here'",
        'test "$(cat {workspace}/here)" = work',
        "sh -c 'test -f {workspace}/here'",
        "sh <<'END'\ntest -f {workspace}/here\nEND",
        "find {workspace} -name here | grep -q here",
        'workspace=1; test "${workspace}" = 1',
    ],
)
def test_placeholders_survive_any_folder_name(tmp_path, monkeypatch, cmd, sandbox):
    folder = tmp_path / 'it\'s "a" $(touch ran) `touch ran`; {workspace}'
    reply = reply_in(folder, sandbox=sandbox)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert command(cmd).check(reply).hard
    assert not list(tmp_path.rglob("ran"))


@either_way
@pytest.mark.parametrize(
    ("cwd", "here"), [(".", "suite/evals"), ("{workspace}", "work"), ("../../work", "work")]
)
def test_where_it_runs(tmp_path, cwd, here, sandbox):
    assert command(f"grep -qx {here} here", cwd=cwd, sandbox=sandbox)(reply_in(tmp_path)).hard


def test_without_a_workspace_it_gets_an_empty_one_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert command('test -z "$(ls -A {workspace})" && touch {workspace}/a')("a").hard
    assert not list(tmp_path.iterdir())


@either_way
@pytest.mark.parametrize("name", ["plain", "with space"])
def test_the_detail_has_the_output_without_temporary_paths(tmp_path, name, sandbox):
    grader = command("echo {response_file} {workspace}/a; pwd >&2; exit 3", sandbox=sandbox)
    assert grader(reply_in(tmp_path / name)).detail == (
        "the command exited with 3: {response_file} {workspace}/a\n{suite_dir}/evals"
    )


def test_secrets_are_not_in_its_environment(tmp_path, monkeypatch):
    names = ["ANTHROPIC_API_KEY", "GH_TOKEN", "db_password", "ANTHROPIC_CUSTOM_HEADERS", "MINE"]
    for name in names:
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:dummy@localhost/db")
    monkeypatch.setenv("ODD", "sk-dummy")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "kept")
    reply = reply_in(tmp_path, secret_env=("MINE",))
    assert command('! env | grep dummy && test "$GIT_AUTHOR_NAME" = kept').check(reply).hard


@either_way
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cmd": "./no-such-program"}, "not found"),
        ({"cmd": "./here"}, "could not be executed"),
        ({"cmd": "sleep 60", "timeout": 0.1}, "within 0.1 s"),
        ({"cmd": "sh -c 'kill -s KILL $$' && true"}, "killed from outside"),
        ({"cmd": "sh -c 'kill -s TERM $$' && true"}, "ended from outside"),
        ({"cmd": "yes"}, "more than 8,000,000 bytes"),
        ({"cmd": "true", "cwd": "missing"}, "could not start"),
    ],
)
def test_no_verdict_is_an_error(tmp_path, keys, message, sandbox):
    with pytest.raises(GraderError, match=message):
        command(**keys, sandbox=sandbox)(reply_in(tmp_path))


def test_being_killed_is_an_error():
    with pytest.raises(GraderError, match="killed from outside"):
        command("kill -s KILL $$")("a")


@either_way
def test_the_sandbox_has_no_network(tmp_path, sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        grade = command(f'"{sys.executable}" -c "{connect}"')(reply_in(tmp_path, sandbox=sandbox))
    assert grade.hard != sandbox
    assert ("ConnectionRefusedError" in grade.detail) == sandbox


@needs_sandbox
def test_the_sandbox_writes_to_the_workspace_alone(tmp_path):
    reply = reply_in(tmp_path)
    assert not command("touch {workspace}/new {suite_dir}/new new", sandbox=True)(reply).hard
    assert list(tmp_path.rglob("new")) == [tmp_path / "work/new"]


@pytest.mark.parametrize("message", ["not on PATH", "no permission"])
def test_a_missing_or_broken_sandbox_is_refused(tmp_path, monkeypatch, message):
    if message == "no permission":
        (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no permission' >&2; exit 1\n")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert message in sandbox_problem()
    with pytest.raises(GraderError, match=message):
        command(": > {workspace}/ran", sandbox=True)(Reply("a", workspace=tmp_path))
    assert not (tmp_path / "ran").exists()
