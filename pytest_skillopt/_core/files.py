"""Reading users' files, and writing ours so that none is ever half-written."""

import codecs
import glob
import hashlib
import os
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import is_reserved_on_windows
from skillopt_graders.internal import abandoned, hold

BOM = "\ufeff"
_MOVE_ATTEMPTS = 40


@dataclass(frozen=True)
class File:
    """A file's content, apart from any disk, so that it can be hashed, stored and sent."""

    data: bytes
    executable: bool = False

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def text(self) -> str | None:
        """With its byte-order mark and line ends. None unless it is UTF-8 text."""
        try:
            return None if b"\0" in self.data else self.data.decode()
        except UnicodeDecodeError:
            return None


Files = Mapping[str, File]
"""Files by relative POSIX path."""


def read_file(path: Path | File, limit: int = limits.FILE_BYTES) -> File:
    if isinstance(path, File):
        return path
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(Problem(path, "this is not a regular file", "name a file"))
        if status.st_size > limit:
            cause = f"the file has {status.st_size:,} bytes, and the limit is {limit:,}"
            raise InputError(Problem(path, cause, "split it or make it smaller"))
        return File(path.read_bytes(), executable=bool(status.st_mode & stat.S_IXUSR))
    except OSError as error:
        cause = f"cannot read the file: {error.strerror}"
        raise InputError(Problem(path, cause, "check its path and permissions")) from None


def read_files(paths: Mapping[str, Path | File]) -> dict[str, File]:
    """Read what goes into one workspace, or refuse at once if that is past the limits."""
    total = 0
    for number, path in enumerate((p for p in paths.values() if isinstance(p, Path)), 1):
        total += path.stat().st_size if path.exists() else 0
        if number > limits.WORKSPACE_FILES or total > limits.WORKSPACE_BYTES:
            cause = (
                f"with this file, a workspace would pass its limit of {limits.WORKSPACE_FILES:,} "
                f"files and {limits.WORKSPACE_BYTES // limits.MB} MB"
            )
            raise InputError(Problem(path, cause, "move what the agent does not need elsewhere"))
    return {name: read_file(path) for name, path in paths.items()}


def list_files(folder: Path, keep: Callable[[Path], bool] = lambda _: True) -> dict[str, Path]:
    """The files under a folder by relative path, stopping just past the workspace limit.

    A linked folder is followed only if `keep` allows it and it does not lead back up.
    """
    found: dict[str, Path] = {}
    waiting: list[tuple[Path, frozenset[Path]]] = [(folder, frozenset())]
    for _ in range(limits.WORKSPACE_FILES):
        if not waiting or len(found) > limits.WORKSPACE_FILES:
            break
        parent, above = waiting.pop()
        above |= {parent.resolve(), *parent.resolve().parents}
        for path in filter(keep, parent.iterdir()):
            if path.is_file():
                found[path.relative_to(folder).as_posix()] = path
            elif path.is_dir() and path.resolve() not in above:
                waiting.append((path, above))
    else:
        cause = f"it holds over {limits.WORKSPACE_FILES:,} folders"
        raise InputError(Problem(folder, cause, "move what the agent does not need elsewhere"))
    return dict(sorted(found.items()))


def read_exact_text(path: Path, limit: int = limits.FILE_BYTES) -> str:
    """A UTF-8 file with its byte-order mark and line ends as they are."""
    data = read_file(path, limit).data
    fix = "save it as UTF-8"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data:
        raise InputError(Problem(path, "the file is UTF-16 or binary, not UTF-8", fix, 1))
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        cause = f"byte 0x{data[error.start]:02X} is not UTF-8"
        raise InputError(Problem(path, cause, fix, data.count(b"\n", 0, error.start) + 1)) from None


def clean(text: str) -> str:
    """Text without a byte-order mark, and with LF line ends."""
    return text.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = limits.FILE_BYTES) -> str:
    """A UTF-8 file, the same whichever editor saved it."""
    return clean(read_exact_text(path, limit))


def write_atomically(path: Path, data: bytes, mode: int = 0o644) -> None:
    with drafted(path, data, mode) as draft:
        move(draft, path)


def move(source: Path, target: Path) -> None:
    """Like `Path.replace`, which Windows refuses while either is open, as for a virus scan."""
    if sys.platform == "win32":
        if target.is_file():  # Nor does it replace a read-only file.
            target.chmod(0o600)
        for _ in range(_MOVE_ATTEMPTS):
            with suppress(PermissionError):
                source.replace(target)
                return
            time.sleep(0.05)
    source.replace(target)


@contextmanager
def drafted(path: Path, data: bytes, mode: int) -> Iterator[Path]:
    """A finished file beside `path`, which is removed unless the caller moves it there."""
    _sweep_drafts(path)
    held = None
    while held is None:
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
        os.close(descriptor)
        held = hold(draft := Path(name))
    try:
        draft.write_bytes(data)
        draft.chmod(mode)
        yield draft
    finally:
        with held:
            _delete(draft)


def remove_drafts(path: Path) -> None:
    """Remove what a killed run left of its own attempt at this file."""
    for draft in abandoned(path.parent.glob(f".{glob.escape(path.name)}.????????.tmp")):
        _delete(draft)


def _delete(draft: Path) -> None:
    with suppress(FileNotFoundError):
        if sys.platform == "win32":  # It does not delete a read-only file.
            draft.chmod(0o600)
        draft.unlink()


_sweep_drafts = cache(remove_drafts)


def write_files(folder: Path, files: Files) -> None:
    for name, file in files.items():
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(Problem(name, "the path leaves its folder", "use a path inside it"))
        if sys.platform == "win32" and is_reserved_on_windows(name):
            raise InputError(Problem(name, "Windows allows no file of this name", "rename it"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.data)
        if file.executable:
            path.chmod(path.stat().st_mode | stat.S_IXUSR)


def make_private_folder(path: Path) -> Path:
    """Create a folder that only the user can read, and that ignores itself in git."""
    path.mkdir(mode=0o700, exist_ok=True)
    if not (path / ".gitignore").exists():
        write_atomically(path / ".gitignore", b"*\n", 0o600)
    return path
