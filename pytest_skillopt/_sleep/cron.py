"""One crontab line for each project. Every other line stays byte for byte."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.files import make_private_folder
from pytest_skillopt._core.limits import MB
from pytest_skillopt._sleep import background
from pytest_skillopt._sleep.config import Config
from skillopt_graders.internal import ProcessError, run_process

TAG = "# skillopt-sleep-project="
OURS = re.compile(rb"\d.* " + TAG.encode() + rb"([0-9a-f]{16})\s*")
NO_CRONTAB = re.compile(r"(?i)no crontab|no such file|^$")
LONGEST_LINE = 990
"""Debian's cron takes commands of up to 1,000 bytes."""


def cron_line(config: Config, options: Sequence[str], hour: int, minute: int) -> str:
    variables = background.job_variables(config)
    folder = config.folder.name
    words = [
        f"{minute} {hour} * * * umask 077 && cd",
        _quoted(str(config.project)),
        f"&& mkdir -p {folder} &&",
        *(f"{name}={_quoted(value)}" for name, value in variables.items()),
        *map(_quoted, background.night_command(options)),
        f">> {folder}/cron.log 2>&1 {TAG}{config.key}",
    ]
    line = " ".join(words)
    if len(os.fsencode(line)) > LONGEST_LINE:
        cause = f"the line would be longer than the {LONGEST_LINE} bytes that cron takes"
        raise InputError(Problem("schedule", cause, "move options into Sleep's config file"))
    return line


def _quoted(word: str) -> str:
    """A word that is safe from both cron and the shell.

    Cron ends a command at a bare `%`, even inside quotes, and some crons halve two backslashes in
    a row. So each of the two stands apart, in a form that every cron and the shell read alike.
    """
    if re.search(r"[\0\r\n]", word):
        cause = "a crontab line cannot hold a newline"
        raise InputError(Problem(repr(word), cause, "rename it, or run Sleep from your own script"))
    pieces = [piece for piece in re.split(r"([%\\])", word) if piece]
    return "".join("\\%" if piece == "%" else shlex.quote(piece) for piece in pieces) or "''"


def check(config: Config, result: Path) -> None:
    """Run the trial job with no more variables than cron gives."""
    env = {"HOME": str(Path.home())} | background.job_variables(config)
    command = background.check_command(config, result)
    with suppress(ProcessError):
        run_process(
            command, cwd=config.project, env=env, timeout=background.CHECK_SECONDS, max_output=MB
        )


def scheduled(config: Config) -> list[str]:
    return [os.fsdecode(line).strip() for line in _read() if _key(line) == config.key]


def schedule(config: Config, line: str) -> None:
    try:  # Or git would see the log of a night that ends before it has made the folder.
        make_private_folder(config.folder)
    except OSError as error:
        raise SkilloptError(f"cannot write in {config.folder}: {error.strerror}") from None
    others = b"".join(old for old in _read() if _key(old) != config.key)
    gap = b"\n" if others and not others.endswith(b"\n") else b""
    _write(others + gap + os.fsencode(line) + b"\n")


def unschedule(config: Config, *, every_project: bool) -> int:
    """Returns how many lines were removed."""
    lines = _read()
    kept = [
        line for line in lines if not (_key(line) if every_project else _key(line) == config.key)
    ]
    if kept != lines:
        _write(b"".join(kept))
    return len(lines) - len(kept)


def _key(line: bytes) -> str:
    match = OURS.fullmatch(line)
    return match[1].decode() if match else ""


def _read() -> list[bytes]:
    result = _crontab("-l")
    complaint = result.stderr.decode(errors="replace").strip()
    if result.returncode and not NO_CRONTAB.search(complaint):
        # Taking this for an empty crontab would wipe the user's lines on the next write.
        raise SkilloptError(f"cannot read the crontab: {complaint}")
    return re.findall(rb"[^\n]*\n|[^\n]+", result.stdout)


def _write(table: bytes) -> None:
    result = _crontab("-", table)
    if result.returncode:
        complaint = result.stderr.decode(errors="replace").strip()
        raise SkilloptError(f"cannot write the crontab: {complaint}")


def _crontab(argument: str, table: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["crontab", argument], input=table, capture_output=True, timeout=30)
    except FileNotFoundError:
        message = (
            "`crontab` is not installed; `schedule --print` gives a line for another scheduler"
        )
        raise SkilloptError(message) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SkilloptError(f"cannot run `crontab`: {error}") from None
