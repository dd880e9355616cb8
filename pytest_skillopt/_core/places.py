"""The folders that we make in a rootdir, and how a path or a command is shown."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

STORE_FOLDER = ".skillopt"
OUT_FOLDER = "skillopt-out"
_RESERVED = re.compile(r'(?i)^(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\.|$)|[<>:"|?*\\]|[. ]$')


def absolute(path: Path) -> Path:
    """Without `..`, and with its links left as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def near(path: Path) -> str:
    """From the current folder if it lies there, and never so that it reads as an option."""
    path = absolute(path)
    text = (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
    return f"./{text}" if text.startswith("-") else text


def relative_path(path: Path, start: Path) -> str:
    """With `/` on every system. It stays absolute if it is on another drive."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return absolute(path).as_posix()


def is_reserved_on_windows(name: str) -> bool:
    """Whether a relative path has a part that Windows takes for a device, or cannot store."""
    return any(_RESERVED.search(part) for part in name.split("/") if part not in (".", ".."))


def shell_word(word: str) -> str:
    """Quoted so that it can be pasted. `cmd.exe` and PowerShell share only double quotes."""
    if sys.platform == "win32" and not re.fullmatch(r"[\w+=:./\\-]+", word):
        escaped = subprocess.list2cmdline([f" {word}"])  # The space makes it add the quotes.
        return escaped.replace(" ", "", 1)
    return word if sys.platform == "win32" else shlex.quote(word)


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(shell_word, words))
