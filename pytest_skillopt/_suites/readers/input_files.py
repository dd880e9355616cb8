"""A case's `files`, expanded to what its workspace starts with."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath

from pytest_skillopt._case_files import is_case_file_name, suite_folder_of
from pytest_skillopt._core import limits
from pytest_skillopt._core.files import File
from pytest_skillopt._suites.readers.record import ReadContext, all_that_lacks, brief
from pytest_skillopt._suites.skill import MARKS_NAME, SPLITS_NAME, without_backup_ending
from skillopt_graders.internal import SpecError

_NEVER_COPIED = {
    MARKS_NAME,
    SPLITS_NAME,
    ".git",
    "__pycache__",
    ".skillopt",
    ".skillopt-sleep",
    "skillopt-out",
    "skillopt.yaml",
}


class InputFiles:
    """Finds the input files of one case file's cases, in the first of `folders` that has them."""

    def __init__(self, case_file: Path, context: ReadContext, folders: Sequence[Path]) -> None:
        self._case_file = case_file.resolve()
        self._root = context.root.resolve()
        self._skill_dir = context.skill_dir.resolve()
        self._folders = folders
        self._known: dict[tuple[tuple[str, str], ...], tuple[dict[str, Path], str]] = {}

    def expand(self, entries: Sequence[str] | Mapping[str, str]) -> tuple[dict[str, Path], str]:
        """Each file's source by its path in the workspace, and what the case lacks."""
        key = tuple(entries.items() if isinstance(entries, Mapping) else ((e, e) for e in entries))
        if key not in self._known:
            try:
                self._known[key] = self._expand(key)
            except OSError as error:
                cause = f"cannot read {brief(error.filename)} for `files`: {error.strerror}"
                raise SpecError((cause, "check its path and permissions")) from None
        return self._known[key]

    def laid_over(self, places: Sequence[tuple[str, str]]) -> tuple[dict[str, Path], str]:
        """For pairs of a place in the workspace and a source. Later files replace earlier ones."""
        parts = [self.expand({place: source}) for place, source in places]
        files = {name: path for each, _ in parts for name, path in each.items()}
        _check_no_file_is_a_folder(files)
        return files, all_that_lacks(*(lacks for _, lacks in parts))

    def with_written(
        self, files: Mapping[str, Path], written: Mapping[str, File]
    ) -> dict[str, Path | File]:
        """With files whose content the case itself holds."""
        all_files: dict[str, Path | File] = dict(files)
        for name, file in written.items():
            path = PurePosixPath(name.replace("\\", "/"))
            if "\0" in name or path.is_absolute() or ".." in path.parts:
                raise SpecError((f"{brief(name)} is not a path in the workspace", "correct it"))
            all_files[str(path)] = file
        _check_no_file_is_a_folder(all_files)
        return all_files

    def _expand(self, entries: Sequence[tuple[str, str]]) -> tuple[dict[str, Path], str]:
        files: dict[str, Path] = {}
        missing = []
        size = count = 0
        _check_limits(len(entries), size)
        for shown, entry in entries:
            path = PurePosixPath(shown.replace("\\", "/"))
            if "\0" in shown + entry:
                raise SpecError((f"{brief(entry)} in `files` is not a path", "correct the path"))
            source = self._find(entry, PurePosixPath(entry.replace("\\", "/")))
            if source is None:
                missing.append(brief(entry))
                continue
            for name, file, status in self._walk(self._workspace_path(path, source), source, 0):
                count += 1
                if stat.S_ISREG(status.st_mode):
                    size += status.st_size
                    if files.setdefault(str(name), file) != file:
                        cause = f"two of `files` would both be {brief(str(name))} in the workspace"
                        raise SpecError((cause, "rename one of them"))
                _check_limits(count, size)
        _check_no_file_is_a_folder(files)
        if not missing:
            return files, ""
        return files, f"its input {', '.join(missing)} does not exist: add it, or correct `files`"

    def _find(self, entry: str, path: PurePosixPath) -> Path | None:
        places = [folder / path for folder in self._folders]
        found = next((place for place in places if os.path.lexists(place)), places[0])
        source = self._inside_root(found, entry)
        if not source.exists():
            return None
        if source == self._case_file or self._is_of_this_suite(source):
            cause = f"{brief(entry)} in `files` would show the target the answers"
            raise SpecError((cause, "remove it from `files`"))
        return source

    def _is_of_this_suite(self, source: Path) -> bool:
        folders = (self._skill_dir, self._skill_dir / "evals")
        return is_case_file_name(source.name) and source.parent in folders

    def _inside_root(self, path: Path, name: str) -> Path:
        source = Path(os.path.realpath(path))
        if not source.is_relative_to(self._root):
            cause = f"{brief(name)} in `files` leads outside the rootdir"
            raise SpecError((cause, f"copy it into {self._root}, and name the copy"))
        return source

    def _workspace_path(self, path: PurePosixPath, source: Path) -> PurePosixPath:
        if Path(path).anchor:
            return PurePosixPath(source.relative_to(self._root).as_posix())
        return PurePosixPath(*(p for p in Path(os.path.normpath(path)).parts if p != ".."))

    def _walk(
        self, name: PurePosixPath, source: Path, depth: int
    ) -> Iterator[tuple[PurePosixPath, Path, os.stat_result]]:
        """Folders are given too, so that links between empty ones still meet the limit."""
        if self._is_withheld(source, named=depth == 0):
            return
        status = source.stat()
        yield name, source, status
        if stat.S_ISREG(status.st_mode):
            return
        if not stat.S_ISDIR(status.st_mode):
            cause = f"{brief(str(name))} in `files` is neither a file nor a folder"
            raise SpecError((cause, "remove it"))
        if depth >= limits.NESTING:
            cause = f"{brief(str(name))} in `files` is more than {limits.NESTING} folders deep"
            raise SpecError((cause, "remove the link that loops, or flatten the folders"))
        with os.scandir(source) as listing:
            children = [
                source / entry.name for entry in islice(listing, limits.WORKSPACE_FILES + 1)
            ]
        _check_limits(len(children), 0)
        for child in sorted(children):
            inner = name / child.name
            yield from self._walk(inner, self._inside_root(child, str(inner)), depth + 1)

    def _is_withheld(self, source: Path, named: bool) -> bool:
        # A copy of the skill on disk would stand beside every candidate that is tried in its place.
        if source.parent == self._skill_dir and source.name.lower() == "skill.md":
            return True
        if named:
            return False
        if source == self._case_file or source.name in _NEVER_COPIED:
            return True
        if source.name in ("graders", "case.yaml") and source.parent == self._case_file.parent:
            return True
        # Many projects have a tasks.json that has nothing to do with cases.
        if source.name.endswith("tasks.json") and suite_folder_of(source) is None:
            return False
        return is_case_file_name(without_backup_ending(source.name))


def _check_limits(count: int, size: int) -> None:
    if count > limits.WORKSPACE_FILES:
        cause = f"`files` has more than the limit of {limits.WORKSPACE_FILES:,} files and folders"
        raise SpecError((cause, "name only what the task needs"))
    if size > limits.WORKSPACE_BYTES:
        cause = f"`files` has more than the limit of {limits.WORKSPACE_BYTES:,} bytes"
        raise SpecError((cause, "name only what the task needs"))


def _check_no_file_is_a_folder(files: Mapping[str, object]) -> None:
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents}
    if both := sorted(files.keys() & {".", *folders}):
        cause = f"{brief(both[0])} in `files` would be both a file and a folder in the workspace"
        raise SpecError((cause, "rename one of them"))
