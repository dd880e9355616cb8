"""One launchd agent for each project. Unlike cron, launchd runs a missed night on waking."""

import os
import plistlib
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.files import write_atomically
from pytest_skillopt._core.live_files import make_folders
from pytest_skillopt._sleep import background
from pytest_skillopt._sleep.config import Config

_PREFIX = "skillopt-sleep."
_LOAD_ATTEMPTS = 8


def job_file(config: Config) -> Path:
    return Path.home() / "Library" / "LaunchAgents" / f"{_PREFIX}{config.key}.plist"


def log_file(config: Config) -> Path:
    """Not in the project: if launchd cannot open the log, the job fails and nothing says why."""
    return config.state_file.with_suffix(".log")


def job_text(config: Config, options: Sequence[str], hour: int, minute: int) -> str:
    command = background.night_command([f"--project={config.project}", *options])
    when = {"Hour": hour, "Minute": minute}
    return _plist(config, job_file(config), command, StartCalendarInterval=when)


def check(config: Config, result: Path) -> None:
    """Only a job that launchd starts shows what the Keychain and macOS allow such a job."""
    path = result.with_name(f"{job_file(config).stem}.check.plist")
    command = background.check_command(config, result)
    try:
        _load(config, path, _plist(config, path, command, RunAtLoad=True))
        deadline = time.monotonic() + background.CHECK_SECONDS
        while not result.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        _unload(path)


def scheduled(config: Config) -> list[str]:
    if not (path := job_file(config)).exists():
        return []
    try:
        when = plistlib.loads(path.read_bytes())["StartCalendarInterval"]
        what = f"every night at {when['Hour']:02}:{when['Minute']:02}, by launchd: {path}"
    except (OSError, ValueError, ExpatError, LookupError, TypeError):
        what = f"{path}, whose time cannot be read"
    return [what if _is_loaded(path) else f"{what} (not loaded: run `schedule` again)"]


def schedule(config: Config, text: str) -> None:
    path = job_file(config)
    former = path.read_bytes() if path.exists() else None
    try:
        _load(config, path, text)
    except SkilloptError:  # The file alone would start the job at the next login.
        path.unlink(missing_ok=True)
        if former:
            write_atomically(path, former)
            _launchctl("bootstrap", _domain(), str(path))
        raise


def unschedule(config: Config, *, every_project: bool) -> int:
    """Returns how many jobs were removed."""
    own = job_file(config)
    paths = list(
        own.parent.glob(f"{_PREFIX}{'[0-9a-f]' * 16}.plist" if every_project else own.name)
    )
    for path in paths:
        _unload(path)
        path.unlink()
    return len(paths)


def _plist(config: Config, path: Path, command: list[str], **start: Any) -> str:
    job = {
        "Label": path.stem,
        "ProgramArguments": command,
        "EnvironmentVariables": background.job_variables(config),
        "StandardOutPath": str(log_file(config)),
        "StandardErrorPath": str(log_file(config)),
        "Umask": 0o077,
    }
    with suppress(ValueError):
        if plistlib.loads(data := plistlib.dumps(job | start)) == job | start:
            return data.decode()
    cause = "a path or an option holds a control character, which a launchd job's file cannot"
    raise InputError(Problem("schedule", cause, "rename it, or run Sleep from your own script"))


def _load(config: Config, path: Path, text: str) -> None:
    make_folders(log_file(config).parent)
    log_file(config).touch(0o600)
    _unload(path)
    make_folders(path.parent)
    write_atomically(path, text.encode())
    _launchctl("enable", f"{_domain()}/{path.stem}")  # A disabled label stays so across restarts.
    for _ in range(_LOAD_ATTEMPTS):  # It fails until the job that it replaces has ended.
        if not (done := _launchctl("bootstrap", _domain(), str(path))).returncode:
            return
        time.sleep(0.25)
    raise SkilloptError(
        f"launchd did not take the job: {done.stderr.strip()}\n"
        "    fix: log in at the Mac's own screen, not only over SSH, and run this again"
    )


def _unload(path: Path) -> None:
    done = _launchctl("bootout", f"{_domain()}/{path.stem}")
    if done.returncode and _is_loaded(path):
        raise SkilloptError(f"launchd did not remove {path.stem}: {done.stderr.strip()}")


def _is_loaded(path: Path) -> bool:
    return not _launchctl("print", f"{_domain()}/{path.stem}").returncode


def _domain() -> str:
    return f"gui/{os.getuid()}"


def _launchctl(*words: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["launchctl", *words],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SkilloptError(f"cannot run `launchctl`: {error}") from None
