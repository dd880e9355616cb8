"""Changing the user's own files: only if they are as expected, with a backup, and never halfway."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.files import drafted, move, read_file, remove_drafts, write_atomically

RECORD = "backup.json"
_UNDER_WAY = "under-way"
"""Lies beside the record while files are being changed, by `apply` or by `restore`."""
_PRIVATE = 0o600


@dataclass(frozen=True)
class FileChange:
    path: Path
    expected: str | None
    """The `digest` of the file that the change was made for."""
    data: bytes | None
    """None removes the file."""
    mode: int = _PRIVATE
    """If the file is new. Any other keeps its own."""
    name: str = ""
    """What the caller calls the file. `names_in` gives it back."""


class _Entry(BaseModel):
    path: Path
    before: str | None
    after: str | None
    new_folders: int
    """How many of the file's parents had to be made."""
    mode: int = _PRIVATE
    name: str = ""


class _BackupFile(BaseModel):
    format: Literal["skillopt.backup/1"]
    files: list[_Entry]


def digest(data: bytes | None) -> str | None:
    """What identifies a file's content. None stands for no file."""
    return None if data is None else hashlib.sha256(data).hexdigest()


def content(path: Path) -> bytes | None:
    return read_file(path).data if path.exists() else None


def has_backup(backup: Path) -> bool:
    return (backup / RECORD).exists()


def is_applied(backup: Path) -> bool:
    return has_backup(backup) and not (backup / _UNDER_WAY).exists()


def is_interrupted(backup: Path) -> bool:
    """Whether the files may be part old and part new. `restore` makes them all old."""
    return has_backup(backup) and not is_applied(backup)


def names_in(backup: Path) -> list[str]:
    return [entry.name for entry in _read_record(backup) if entry.name]


def make_folders(path: Path, mode: int = 0o700) -> Path:
    """Create a folder and its parents, each with this mode from the first instant."""
    for folder in reversed(_missing(path)):
        folder.mkdir(mode=mode, exist_ok=True)
    return path


def apply(changes: Sequence[FileChange], backup: Path) -> None:
    """Make every change or none. The folder `backup` then holds what `restore` needs."""
    if is_applied(backup):
        raise InputError(Problem(backup.parent, "this is already adopted", "undo it first"))
    if has_backup(backup):  # The last attempt was killed.
        restore(backup, [change.path for change in changes])
    originals = [content(change.path) for change in changes]
    cause = "the file has changed since the proposal was made, so nothing was written"
    stale = [c for c, old in zip(changes, originals, strict=True) if digest(old) != c.expected]
    if stale:
        fix = "run again for a new proposal, or copy its lines over by hand"
        raise InputError(*(Problem(change.path, cause, fix) for change in stale))
    entries = [
        _Entry(
            path=change.path,
            before=change.expected,
            after=digest(change.data),
            new_folders=len(_missing(change.path.resolve().parent)),
            mode=_mode_of(change.path, change.mode),
            name=change.name,
        )
        for change in changes
    ]
    try:
        make_folders(backup)
        (backup / _UNDER_WAY).touch(0o600)
        for number, original in enumerate(originals):
            if original is not None:
                write_atomically(backup / f"{number}.orig", original, 0o600)
        record = _BackupFile(format="skillopt.backup/1", files=entries)
        write_atomically(backup / RECORD, record.model_dump_json(indent=1).encode(), 0o600)
        _put(entries, [change.data for change in changes])
        (backup / _UNDER_WAY).unlink()
    except OSError as error:
        raise SkilloptError(f"nothing was changed, since writing failed: {error}") from None
    finally:
        if is_interrupted(backup):  # Ctrl-C too.
            restore(backup, [change.path for change in changes])


def restore(backup: Path, allowed: Collection[Path]) -> list[Path]:
    """Put the files back byte for byte, and return them. A later edit is never overwritten."""
    entries = _read_record(backup)
    for entry in entries:
        if (path := present_path(entry.path, allowed, backup)) is None:
            cause = f"the backup names {entry.path}, which this command does not manage"
            raise InputError(Problem(backup, cause, "give the options that it was adopted with"))
        entry.path = path
    originals = [content(backup / f"{n}.orig") if e.before else None for n, e in enumerate(entries)]
    for number, (entry, original) in enumerate(zip(entries, originals, strict=True)):
        copy = backup / f"{number}.orig"
        if digest(original) != entry.before:
            raise InputError(Problem(copy, "the backup is damaged", "restore the file by hand"))
        if digest(content(entry.path)) not in (entry.before, entry.after):
            cause = "the file has changed since the adoption, so nothing was restored"
            fix = f"edit it by hand; the original is {copy}" if entry.before else "edit it by hand"
            raise InputError(Problem(entry.path, cause, fix))
    adopted = [content(entry.path) for entry in entries] if is_applied(backup) else None
    try:
        (backup / _UNDER_WAY).touch(0o600)
        _put(entries, originals)
        (backup / RECORD).unlink()
        (backup / _UNDER_WAY).unlink()
    except OSError as error:
        raise SkilloptError(f"cannot restore the backup in {backup}: {error}") from None
    finally:
        if adopted and is_interrupted(backup):  # Ctrl-C too.
            with contextlib.suppress(OSError):
                _put(entries, adopted)
                (backup / _UNDER_WAY).unlink()
    return [entry.path for entry in entries]


def present_path(recorded: Path, allowed: Collection[Path], folder: Path) -> Path | None:
    """Which allowed file a record in `folder` means, though the project may have moved since.

    A file that moved along with the folder keeps its path below the parent that the two share.
    """
    if recorded in allowed:
        return recorded
    near = [path for path in allowed if path.drive == folder.resolve().drive]
    below = {p.relative_to(os.path.commonpath([p, folder.resolve()])).parts: p for p in near}
    matches = [parts for parts in below if recorded.parts[-len(parts) :] == parts]
    return below[max(matches, key=len)] if matches else None


def _read_record(backup: Path) -> list[_Entry]:
    try:
        return _BackupFile.model_validate_json(read_file(backup / RECORD).data).files
    except ValidationError:
        cause = "the backup's record is damaged, or from a newer release"
        fix = "upgrade, or copy the .orig files beside it back by hand"
        raise InputError(Problem(backup / RECORD, cause, fix)) from None


def _missing(folder: Path) -> list[Path]:
    return [path for path in (folder, *folder.parents) if not path.exists()]


def _mode_of(path: Path, otherwise: int) -> int:
    return stat.S_IMODE(path.stat().st_mode) if path.exists() else otherwise & 0o777


def _put(entries: Sequence[_Entry], contents: Sequence[bytes | None]) -> None:
    """All that a full disk or a read-only folder can stop is done before the first file changes."""
    # Replacing a symlink itself would turn it into a file.
    files = [(e.path.resolve(), e, data) for e, data in zip(entries, contents, strict=True)]
    with contextlib.ExitStack() as drafts:
        steps: list[Callable[[], object]] = []
        for path, entry, data in files:
            remove_drafts(path)
            if content(path) == data:
                continue
            mode = _mode_of(path, entry.mode)
            make_folders(path.parent, 0o700 | mode | (mode & 0o044) >> 2)
            draft = drafts.enter_context(drafted(path, data or b"", mode))
            steps.append(path.unlink if data is None else partial(move, draft, path))
        for step in steps:
            step()
    made = {folder for path, e, _ in files for folder in path.parents[: max(0, e.new_folders)]}
    for folder in sorted(made, reverse=True):
        with contextlib.suppress(OSError):  # A folder that holds something stays.
            folder.rmdir()
