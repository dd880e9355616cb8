"""Reading users' files, and writing ours so that none is ever half-written."""

import codecs
import os
import stat
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem

BOM = "\ufeff"


@dataclass(frozen=True)
class File:
    """A file's content, apart from any disk, so that it can be hashed, stored and sent."""

    data: bytes
    executable: bool = False


Files = Mapping[str, File]
"""Files by relative POSIX path."""


def read_file(path: Path, limit: int = limits.FILE_BYTES) -> File:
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
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(data)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_files(folder: Path, files: Files) -> None:
    for name, file in files.items():
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(Problem(name, "the path leaves its folder", "use a path inside it"))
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
