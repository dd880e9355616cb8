"""Scheduling on macOS, and the keys and logins of a night that no shell starts."""

import platform
import plistlib
import shutil
import sys
from pathlib import Path

import pytest

from support import schedulers
from support.sleeping import sleep, write_corrections
from support.transcripts import write_session

pytestmark = pytest.mark.posix("needs launchd or cron")
TOKEN = "dummy-token-0123456789abcdef"


@pytest.fixture(autouse=True)
def mac(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr("pytest_skillopt._sleep.launchd._LOAD_ATTEMPTS", 1)
    return schedulers.install(tmp_path_factory.mktemp("bin"), monkeypatch)


def jobs():
    return sorted(Path.home().glob("Library/LaunchAgents/*"))


def loaded(mac):
    return [path.read_bytes() for path in sorted(mac.glob("loaded/*"))]


def save_variables(text, mode=0o600):
    path = Path.home() / ".skillopt-sleep" / "env"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    path.chmod(mode)


def test_the_job_runs_a_night_with_the_saved_token_which_it_does_not_hold(tmp_path, mac):
    (project := tmp_path / "it's <a> & $(b) é").mkdir()
    write_corrections(project)
    save_variables(f"# For nights\r\nexport MY_TOKEN='{TOKEN}'\r\n")
    backend = "cmd:printenv MY_TOKEN > seen; exit 127"
    result = sleep("schedule", project, "--yes", "--hour", "4", "--backend", backend)
    [path] = jobs()
    assert (result.code, loaded(mac)) == (0, [path.read_bytes()])
    job = plistlib.loads(path.read_bytes())
    assert (job["Label"], job["StartCalendarInterval"]) == (path.stem, {"Hour": 4, "Minute": 17})
    assert "RunAtLoad" not in job
    assert schedulers.start_as_launchd(path) == 1
    log = Path(job["StandardOutPath"])
    assert (project / "seen").read_text() == f"{TOKEN}\n"
    assert "status 127" in log.read_text()
    assert TOKEN not in path.read_text() + log.read_text() + result.out + result.err
    assert log.stat().st_mode & 0o777 == 0o600


def test_scheduling_again_replaces_the_job_and_unschedule_takes_only_ours(tmp_path, mac):
    (other := tmp_path / "other").mkdir()
    sleep("schedule", other, "--yes")
    [theirs] = jobs()
    (users := theirs.with_name("skillopt-sleep.mine.plist")).touch()
    sleep("schedule", tmp_path, "--yes")
    sleep("schedule", tmp_path, "--yes", "--minute", "5")
    assert "Scheduled: every night at 03:05, by launchd" in sleep("status", tmp_path).out
    assert sleep("unschedule", tmp_path).out == "Removed 1 launchd job.\n"
    assert (set(jobs()), loaded(mac)) == ({theirs, users}, [theirs.read_bytes()])
    assert "Scheduled: no" in sleep("status", tmp_path).out
    (mac / "loaded" / theirs.stem).unlink()
    assert "not loaded" in sleep("status", other).out
    sleep("unschedule", tmp_path, "--all")
    assert jobs() == [users]


@pytest.mark.parametrize("verb", ["schedule", "unschedule"])
def test_a_crontab_line_from_before_is_shown_and_then_removed(tmp_path, mac, monkeypatch, verb):
    (mac / "table").write_text(others := "0 1 * * * backup\n")
    with monkeypatch.context() as patch:
        patch.setattr(platform, "system", lambda: "Linux")
        sleep("schedule", tmp_path, "--yes")
    assert "Scheduled: 17 3 * * * " in sleep("status", tmp_path).out
    assert "crontab line" in sleep(verb, tmp_path, "--yes").out
    assert ((mac / "table").read_text(), len(jobs())) == (others, verb == "schedule")


def test_a_job_that_launchd_refuses_leaves_the_former_one(tmp_path, mac):
    sleep("schedule", tmp_path, "--yes")
    former = loaded(mac)
    (mac / "refused").write_text("--auto-adopt\n")
    result = sleep("schedule", tmp_path, "--yes", "--auto-adopt")
    assert (result.code, loaded(mac), [job.read_bytes() for job in jobs()]) == (1, former, former)
    assert "Bootstrap failed" in result.err


def test_nothing_is_loaded_or_written_without_a_yes(tmp_path, mac):
    printed = sleep("schedule", tmp_path, "--print", "--backend", "codex").out
    assert plistlib.loads(printed.encode())["ProgramArguments"][-1] == "--backend=codex"
    assert sleep("schedule", tmp_path).code == 2
    assert (
        sleep("schedule", tmp_path, "--yes", "--backend", "cmd:ask\x1b", "--source=auto").code == 2
    )
    assert (loaded(mac), list(Path.home().iterdir())) == ([], [])


@pytest.mark.skipif(not shutil.which("claude"), reason="needs Claude Code")
@pytest.mark.skipif(sys.platform == "darwin", reason="it would ask the developer's Keychain")
def test_a_login_that_only_the_shell_has_is_noticed(tmp_path, mac, monkeypatch):
    (mac / "real").touch()
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", TOKEN)
    result = sleep("schedule", tmp_path, "--yes", "--backend", "claude")
    assert (result.code, jobs(), loaded(mac)) == (1, [], [])
    assert "cannot reach your Claude Code login\n    fix: run `claude setup-token`" in result.err
    save_variables(f"CLAUDE_CODE_OAUTH_TOKEN={TOKEN}")
    assert sleep("schedule", tmp_path, "--yes", "--backend", "claude").code == 0
    assert len(loaded(mac)) == 1


def test_under_cron_a_missing_login_is_a_warning(tmp_path, mac, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    (mac / "codex").touch(0o755)
    result = sleep("schedule", tmp_path, "--yes", "--backend", "codex")
    assert (result.code, (mac / "table").exists()) == (0, True)
    assert "cannot reach your Codex login" in result.err


def test_an_apis_key_and_address_must_be_saved_for_the_night(tmp_path, monkeypatch):
    assert "has no key" in sleep("schedule", tmp_path, "--print", "--backend", "anthropic").err
    monkeypatch.setenv("ANTHROPIC_API_KEY", TOKEN)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    result = sleep("schedule", tmp_path, "--yes", "--backend", "anthropic")
    assert (result.code, jobs()) == (1, [])
    assert "needs ANTHROPIC_API_KEY" in result.err
    assert "needs ANTHROPIC_BASE_URL" in result.err
    save_variables(f"ANTHROPIC_API_KEY={TOKEN}\nANTHROPIC_BASE_URL=http://127.0.0.1:9\n")
    assert sleep("schedule", tmp_path, "--yes", "--backend", "anthropic").code == 0


@pytest.mark.parametrize(
    ("text", "mode", "error"),
    [(f"KEY={TOKEN}", 0o644, "chmod 600"), (f"\n{TOKEN}", 0o600, "env:2: this line sets no")],
)
def test_a_bad_file_of_variables_is_refused_and_not_quoted(tmp_path, text, mode, error):
    save_variables(text, mode)
    result = sleep("run", tmp_path)
    assert (result.code, error in result.err, TOKEN in result.err) == (2, True, False)


def test_on_windows_the_command_for_task_scheduler_is_given(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    result = sleep("schedule", tmp_path, "--yes")
    assert result.code == 2
    assert "have Task Scheduler run `skillopt sleep run --project=" in result.err


def test_harvest_hides_a_saved_key_even_if_the_shell_has_another(project, monkeypatch):
    secret = "q7Zk2" + "Lw9Xv4Tb"
    save_variables(f"SHOP_TOKEN={secret}\n")
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    write_session(project, f"Deploy with {secret} today", 'No, always end it with "Done"')
    shown = sleep("harvest", project).out
    assert ("Deploy with" in shown, secret in shown) == (True, False)
