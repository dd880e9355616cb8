"""Temporary folders that do not outlast a killed run.

Whatever is in use is locked, and the system drops a lock however its holder dies. So what is not
locked has been abandoned, and the next run that needs its kind removes it.
"""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from skillopt_graders._locks import lock, lock_if_abandoned

Release = Callable[[Path], None]
"""Undoes what a folder's user made outside it."""

_SUFFIX = ".scratch"
_ROOM_BYTES = 65_536


class Scratch:
    """A new private folder, until it is closed or its `with` ends."""

    def __init__(
        self,
        kind: str,
        parent: Path | None = None,
        release: Release | None = None,
        former_name: str = "",
    ) -> None:
        """It gets the name of an earlier one of its kind, unless that is in use."""
        parent = parent or Path(tempfile.gettempdir())
        _sweep_once(kind, parent, release)
        held = None
        if former_name.startswith(f"skillopt-{kind}-") and former_name.endswith(_SUFFIX):
            with suppress(FileExistsError):
                self.path = parent.resolve() / former_name
                self.path.mkdir(0o700)
                held = hold(self.path)
        while held is None:
            self.path = Path(tempfile.mkdtemp(_SUFFIX, f"skillopt-{kind}-", parent)).resolve()
            held = hold(self.path)
        self.close = weakref.finalize(self, _close, self.path, held, release)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def check_room(folder: Path) -> None:
    """Raise if the disk is full, since a program that failed for that reason does not say so."""
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(bytes(_ROOM_BYTES))


def sweep(kind: str, parent: Path, release: Release | None = None) -> None:
    for folder in abandoned(parent.glob(f"skillopt-{kind}-*{_SUFFIX}")):
        _remove(folder, release)


_sweep_once = cache(sweep)


def hold(path: Path) -> ExitStack | None:
    """Lock a new file or folder until the result is closed. None if a sweep came first."""
    with suppress(FileNotFoundError):
        held = lock(path)
        if path.exists():
            return held
        held.close()
    return None


def abandoned(paths: Iterable[Path]) -> Iterator[Path]:
    """Those of the user's own that nobody holds. Each is held while the caller removes it."""
    for path in paths:
        if held := lock_if_abandoned(path):
            with held:
                yield path


def _close(folder: Path, held: ExitStack, release: Release | None) -> None:
    with held:
        _remove(folder, release)


def _remove(folder: Path, release: Release | None) -> None:
    """What cannot be removed now is left for the next sweep, so that no finished call is lost."""
    with suppress(OSError):
        if release:
            release(folder)
        for parent, names, files in os.walk(folder.resolve()):
            names[:] = _without_links(parent, names)
            # An agent or a command may leave folders read-only. On Windows, files count too.
            for name in names + (_without_links(parent, files) if sys.platform == "win32" else []):
                Path(parent, name).chmod(0o700)
        shutil.rmtree(folder)


def _without_links(parent: str, names: list[str]) -> list[str]:
    """A junction on Windows is no symlink, but it leads elsewhere too."""
    return [name for name in names if Path(os.path.realpath(p := Path(parent, name))) == p]
