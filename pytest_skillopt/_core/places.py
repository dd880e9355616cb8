"""The folders that we make in a rootdir, and how a path is shown."""

import os
from pathlib import Path

STORE_FOLDER = ".skillopt"
OUT_FOLDER = "skillopt-out"


def absolute(path: Path) -> Path:
    """Without `..`, and with its links left as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def near(path: Path) -> str:
    """From the current folder if it lies there, and never so that it reads as an option."""
    path = absolute(path)
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return f"./{text}" if text.startswith("-") else text
