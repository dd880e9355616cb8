"""Output folders that only the user can read, and that git ignores."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from pytest_skillopt._core.files import make_private_folder, write_atomically
from pytest_skillopt._core.places import OUT_FOLDER
from pytest_skillopt._reports.runs import KEPT_PATTERN, RUNS

PRIVATE = 0o600
_OUR_FILES = (
    *("report.json", "report.md", "report.html", "training.json", "best_skill.md", "skill.diff"),
    *("audit.json", "audit_report.md", "best_skill/", KEPT_PATTERN, f"{RUNS}/*.scratch"),
)
_OUR_IGNORE_FILE = b"/.gitignore\n"


def make_out_folder(folder: Path, root: Path) -> None:
    """In a folder that was there already, git ignores our files alone."""
    if folder.is_relative_to(default := root / OUT_FOLDER):
        default.mkdir(parents=True, exist_ok=True)
        if not any(default.iterdir()):  # Later, a missing .gitignore is the user's choice.
            make_private_folder(default)
        with suppress(PermissionError):
            default.chmod(0o700)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    elif not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        make_private_folder(folder)
    else:
        ignore = folder / ".gitignore"
        old = ignore.read_bytes() if ignore.exists() else _OUR_IGNORE_FILE
        if old.startswith(_OUR_IGNORE_FILE):
            if missing := _missing_patterns(old, ""):
                write_atomically(ignore, old + missing, PRIVATE)
        elif not old.startswith(b"*\n"):
            _exclude_in_this_clone(folder)


def _exclude_in_this_clone(folder: Path) -> None:
    """The folder's `.gitignore` is the user's own file, which stays as it is."""
    command = ["git", "rev-parse", "--git-path", "info/exclude", "--show-prefix"]
    try:
        said = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        return  # No git, or no repository.
    place, prefix = os.fsdecode(said.stdout).split("\n")[:2]
    exclude = folder / place
    old = exclude.read_bytes() if exclude.exists() else b""
    if missing := _missing_patterns(old, re.sub(r"[\\*?\[]", r"\\\g<0>", prefix)):
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("ab") as file:
            file.write(b"\n" + missing)


def _missing_patterns(old: bytes, prefix: str) -> bytes:
    patterns = (f"/{prefix}{name}\n".encode() for name in _OUR_FILES)
    return b"".join(pattern for pattern in patterns if pattern not in old)
