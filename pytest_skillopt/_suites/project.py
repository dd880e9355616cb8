"""What counts as the user's project, and as a file of its own."""

import os
import sys
from pathlib import Path

from pytest_skillopt._core.places import OUT_FOLDER, STORE_FOLDER, relative_path

_NOT_OWN = {".git", "__pycache__", "node_modules", "site-packages", STORE_FOLDER, OUT_FOLDER}


def project_top(root: Path) -> Path:
    """The top of the repository, or else the rootdir."""
    root = root.resolve()
    return next((each for each in (root, *root.parents) if (each / ".git").exists()), root)


def is_installed_or_generated(path: Path, top: Path) -> bool:
    """Whether it lies in a virtual environment, a cache or our own output."""
    below = [each for each in (path, *path.parents) if not top.is_relative_to(each)]
    return any(each.name in _NOT_OWN or is_environment(each) for each in below)


def is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110


def import_folders(root: Path) -> list[str]:
    """Where this process imports the project's modules from, relative to the rootdir."""
    top = project_top(root)
    inside = (path for each in sys.path if (path := Path(each).resolve()).is_relative_to(top))
    own = (path for path in inside if not is_installed_or_generated(path, top))
    return list(dict.fromkeys([".", "src", *(relative_path(p, root.resolve()) for p in own)]))
