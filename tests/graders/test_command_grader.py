import tempfile

import pytest

from skillopt_graders import GraderError, Reply, command
from skillopt_graders._reply import Context
from support.sandbox import needs_sandbox

pytestmark = pytest.mark.posix("needs the command grader")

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


@either_way
def test_without_a_workspace_it_gets_an_empty_one(tmp_path, monkeypatch, sandbox):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert command('test -z "$(ls -A {workspace})" && touch {workspace}/a', sandbox=sandbox)(
        "a"
    ).hard
    assert not list(tmp_path.iterdir())


@either_way
@pytest.mark.parametrize("name", ["plain", "with space"])
def test_the_detail_has_the_output_without_temporary_paths(tmp_path, name, sandbox):
    grader = command("echo {response_file} {workspace}/a; pwd >&2; exit 3", sandbox=sandbox)
    assert grader(reply_in(tmp_path / name)).detail == (
        "the command exited with 3: {response_file} {workspace}/a\n{suite_dir}/evals"
    )


@either_way
@pytest.mark.parametrize(
    ("pass_env", "passed"),
    [((), ""), (("DATABASE_URL",), "DATABASE_URL"), (("MY_*",), "MY_A"), (("MY_KEY",), "MY_KEY")],
)
def test_it_gets_only_the_allowed_variables(tmp_path, monkeypatch, pass_env, passed, sandbox):
    for name in ("ANTHROPIC_API_KEY", "DATABASE_URL", "MYSQL_PWD", "NPM_AUTH", "MY_A", "MY_KEY"):
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setenv("LC_PAPER", "dummy")
    reply = reply_in(tmp_path, secret_env=("MY_KEY",), pass_env=pass_env, sandbox=sandbox)
    detail = command("env | sed -n 's/=dummy$//p' | sort; exit 1")(reply).detail
    assert detail.partition(": ")[2].split() == sorted(["LC_PAPER", *passed.split()])


def test_a_grader_that_lacks_a_variable_is_told_of_pass_env(monkeypatch):
    monkeypatch.setenv("DATASET", "rows")
    with pytest.raises(GraderError, match=r"(?s)DATASET.*pass_env"):
        command(': "${DATASET?is required}"', sandbox=False)("a")
    assert "pass_env" in command('test -n "$DATASET"', sandbox=False)("a").detail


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
        command("kill -s KILL $$", sandbox=False)("a")
