"""The private folder of one call, and clearing away those that a killed run left."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_skillopt._backends.agents import worktree

PREFIX = "skillopt-ws-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder, locked while it is in use. The system drops the lock however we die."""
    while True:
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=_parent()))
        # Another run's sweep can take the folder before it is locked.
        with _claim(folder) as ours:
            if ours:
                try:
                    yield folder
                finally:
                    _remove(folder)
                return


def sweep() -> None:
    """Remove this user's workspaces and worktrees that no live run holds."""
    for folder in _parent().glob(f"{PREFIX}*"):
        with suppress(OSError), _claim(folder) as abandoned:
            if abandoned and folder.stat().st_uid == os.getuid():
                _remove(folder)


def _parent() -> Path:
    """Agents read the folders above their own, so it must lie outside the user's home."""
    home = Path.home().resolve()
    choices = [Path(name).resolve() for name in (tempfile.gettempdir(), "/tmp", "/var/tmp")]
    usable = (p for p in choices if not p.is_relative_to(home) and os.access(p, os.W_OK))
    return next(usable, choices[0])


@contextmanager
def _claim(folder: Path) -> Iterator[bool]:
    descriptor = None
    claimed = False
    try:
        with suppress(FileNotFoundError, BlockingIOError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            claimed = folder.exists()
        yield claimed
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _remove(folder: Path) -> None:
    """What cannot be removed now is left for the next sweep, so that no finished call is lost."""
    with suppress(OSError):
        worktree.unregister(folder)
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)  # An agent may leave folders read-only.
        shutil.rmtree(folder)
