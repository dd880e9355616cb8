"""The folder that an agent works in: what goes into it, and what the agent changed."""

import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_skillopt._backends.agents import worktree
from pytest_skillopt._core import limits
from pytest_skillopt._core.calls import Request, installed_name
from pytest_skillopt._core.errors import BackendError
from pytest_skillopt._core.files import File, write_files


class Workspace:
    def __init__(
        self,
        request: Request,
        scratch: Path,
        skill_homes: Sequence[str],
        env: Mapping[str, str],
        timeout: float,
    ) -> None:
        """`skill_homes` are where the agent looks for skills. The first gets the request's."""
        self._inputs = request.files
        self.skill_folder = ""
        self.repository_folders: list[Path] = []
        """The user's `.git`, if this is a checkout. Sandboxes let a worktree write to it."""
        if request.checkout:
            self.path = worktree.add(request.checkout, scratch, env, timeout)
            self.repository_folders.append(worktree.git_folder_link(scratch).resolve())
            # The commit may hold an older copy of the skill, under any name. The folders stay,
            # or Claude Code would turn to those of the user's own tree.
            for home in skill_homes:
                self._clear(home)
                (self.path / home).mkdir(parents=True)
            repository = Path(request.checkout.repository).resolve()
            for path in (Path(name).resolve() for name in request.private_paths):
                if repository in path.parents:
                    self._clear(path.relative_to(repository).as_posix())
        else:
            self.path = scratch / "workspace"
            self.path.mkdir()
        write_files(self.path, request.files)
        if request.skill:
            name = installed_name(request.skill.name)
            for home in skill_homes:
                self._clear(f"{home}/{name}")
            self.skill_folder = f"{skill_homes[0]}/{name}"
            write_files(self.path / self.skill_folder, request.skill.files)
            for name, file in request.skill.siblings.items():
                # One that is among the case's own files stays as the case has it.
                if not any(os.path.lexists(self.path / home / name) for home in skill_homes):
                    write_files(self.path / skill_homes[0] / name, {"SKILL.md": file})
        self._before = {name: _stamp(status) for name, status in self._regular_files()}

    def withhold(self, name: str) -> None:
        """Take a file away before the agent starts."""
        self._clear(name)
        self._before.pop(name, None)

    def changes(self) -> tuple[dict[str, File], tuple[str, ...]]:
        """The files made or changed, and the names of those deleted."""
        gone = set(self._before)
        touched = {}
        size = 0
        for name, status in self._regular_files():
            gone.discard(name)
            if _stamp(status) != self._before.get(name):
                touched[name] = status
                size += status.st_size
                _check_limits(len(touched), size)
        files = {name: self._read(name, touched[name]) for name in sorted(touched)}
        changed = {name: file for name, file in files.items() if file != self._inputs.get(name)}
        return changed, tuple(sorted(gone))

    def unreported(self) -> Iterator[Path]:
        """What `changes` leaves out: folders, links, and the files of any `.git`."""
        for parent, folders, files in os.walk(self.path):
            folders[:] = [n for n in folders if Path(parent, n) != self.path / self.skill_folder]
            for path in (Path(parent, name) for name in (*folders, *files)):
                in_git = ".git" in path.relative_to(self.path).parts
                if in_git or path.is_symlink() or path.is_dir():
                    yield path

    def relative(self, value: Any) -> Any:
        """JSON-like data without the workspace's path, which differs in every rollout."""
        match value:
            case str():
                inside = re.sub(re.escape(f"{self.path}/") + r"(?=[\w.])", "", value)
                return inside.replace(str(self.path), ".").replace(str(self.path.parent), "..")
            case dict():
                return {self.relative(key): self.relative(item) for key, item in value.items()}
            case list():
                return [self.relative(item) for item in value]
        return value

    def _regular_files(self) -> Iterator[tuple[str, os.stat_result]]:
        folders = [] if self.path.is_symlink() or not self.path.exists() else [""]
        while folders:
            folder = folders.pop()
            with os.scandir(self.path / folder) as entries:
                for entry in entries:
                    name = folder + entry.name
                    if entry.name == ".git" or name == self.skill_folder:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{name}/")
                    elif entry.is_file(follow_symlinks=False):
                        yield name, entry.stat(follow_symlinks=False)

    def _read(self, name: str, status: os.stat_result) -> File:
        descriptor = os.open(self.path / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with os.fdopen(descriptor, "rb") as stream:
            return File(stream.read(status.st_size), bool(status.st_mode & stat.S_IXUSR))

    def _clear(self, name: str) -> None:
        """Remove a file or folder. A link on the way to it is removed, and not followed."""
        path = self.path
        for part in name.split("/"):
            path /= part
            if path.is_symlink() or path.is_file():
                path.unlink()
        if path.is_dir():
            shutil.rmtree(path)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    """Changes with any write, so that a large checkout need not be read."""
    return status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns, status.st_ctime_ns


def _check_limits(count: int, size: int) -> None:
    if count > limits.WORKSPACE_FILES:
        raise BackendError(f"the agent wrote more than {limits.WORKSPACE_FILES:,} files")
    if size > limits.WORKSPACE_BYTES:
        raise BackendError(f"the agent wrote more than {limits.WORKSPACE_BYTES:,} bytes of files")
