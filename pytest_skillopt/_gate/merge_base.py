"""The repository as it was at the merge base, read without touching the checkout or its index."""

import difflib
import os
import posixpath
import shutil
import sys
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import OUT_FOLDER, STORE_FOLDER, relative_path
from pytest_skillopt._gate.base_commit import choose_base, pushed_after
from pytest_skillopt._gate.git import Git
from skillopt_graders.internal import Scratch

_MOST_PATTERNS = 200
_LINK, _SUBMODULE = "120000", "160000"
_NEVER_LENT = ("__pycache__", STORE_FOLDER, OUT_FOLDER)
"""Today's bytecode could pass for that of a base's file of the same size."""
_RUN_FILES = (
    *("*.ini", "*.toml", "*.cfg", "*.yml", "*.yaml", "*.sh", "*conftest.py", "*noxfile.py"),
    *("*Makefile", "*justfile", "*Jenkinsfile", "*package.json", ":!*skillopt.yaml"),
)


class MergeBase:
    """Paths are those of the working tree. `place_of` gives each one's path in a scratch copy."""

    def __init__(self, root: Path, ref: str | None) -> None:
        self.root = root
        self._git = Git(root)
        self.repository = self._git.top
        self.ref, self.commit = choose_base(self._git, ref)
        try:
            self._scratch = Scratch("base")
        except OSError as error:
            cause = f"cannot make a folder for the merge base's files: {error}"
            raise InputError(Problem("TMPDIR", cause, "free some space there")) from None
        self._copy = self._scratch.path / "tree" / self.repository.name
        self._copied: set[str] = set()
        self._whole = False
        self._links: set[Path] = set()
        (self._copy / ".git").mkdir(parents=True)  # It marks the top of the project.

    @cached_property
    def files(self) -> dict[str, str]:
        """Each file's git mode, by its name from the top of the repository."""
        return {name: mode for name, mode in self._entries.items() if mode != _SUBMODULE}

    @cached_property
    def changed(self) -> set[str]:
        """The files that are altered, gone or new, less the new ones that git ignores."""
        return set(self._ls_files("-mo", "--exclude-standard"))

    @cached_property
    def run_changes(self) -> str:
        """The lines added to or removed from files that can set pytest's options or selection."""
        lines = []
        for name in dict.fromkeys(self._ls_files("-mo", "--exclude-standard", "--", *_RUN_FILES)):
            self.copy([path := self.repository / name])
            before, after = [
                side.read_text("utf-8", errors="replace").splitlines() if side.is_file() else []
                for side in (self.place_of(path), path)
            ]
            lines += list(difflib.unified_diff(before, after, n=2))[2:]
        return "\n".join(lines)

    @property
    def is_push(self) -> bool:
        """Whether a CI job is judging a push to the default branch."""
        return pushed_after() is not None

    @property
    def is_head(self) -> bool:
        return self.commit == self._git.commit("HEAD")

    @cached_property
    def marked_tests(self) -> list[Path]:
        return self.grep("mark.skill")

    def grep(self, word: str) -> list[Path]:
        """The base's Python files that hold the word."""
        found = self._git.ask("grep", "-lzF", "--no-color", "-e", word, self.commit, "--", "*.py")
        names = (found or "").split("\0")[:-1]
        return [self.repository / name.partition(":")[2] for name in names]

    def name_of(self, path: Path) -> str:
        """Links below the rootdir are not followed: at the base they may have led elsewhere."""
        if path.is_relative_to(self.root):
            path = self.root.resolve() / path.relative_to(self.root)
        return relative_path(path, self.repository)

    def place_of(self, path: Path) -> Path:
        name = self.name_of(path)
        return self._copy / ("../outside" if _leaves(name) else name)

    def holds(self, place: Path) -> bool:
        """Whether a place is really in the copy, where a link may lead out of the repository."""
        return place.resolve().is_relative_to(self._copy)

    def copy(self, paths: Iterable[Path]) -> None:
        """Write out these files and folders as they were, and what they linked to."""
        wanted = {self.name_of(path) for path in paths}
        while names := [name for name in self._under(wanted) if name not in self._copied]:
            self._copied.update(names)
            links = {name for name in names if self.files[name] == _LINK}
            differing = links | self._modified(names)
            if differing:
                prefix = f"--prefix={self._copy.as_posix()}/"
                self._git.run(
                    "checkout-index", "-z", "--stdin", prefix, stdin=differing, index=self._index
                )
            # Git calls a file unchanged whatever its line ends, so a new checkout could differ.
            for name in set(names) - differing:
                _copy(self.repository / name, self._copy / name)
            wanted = {self._relink(name) for name in links}

    def copy_all(self) -> None:
        """Write out the whole base, so that its code can run.

        Git has no earlier version of an ignored file or a submodule, so the copy gets today's.
        """
        if self._whole:
            return
        self._whole = True
        self.copy([self.repository])
        ignored = self._ls_files("-oi", "--exclude-standard", "--directory")
        for name in (*ignored, *(self._entries.keys() - self.files.keys())):
            source, place = self.repository / name, self._copy / name
            is_free = place.parent.is_dir() and not os.path.lexists(place) and self.holds(place)
            if not is_free or place.name in _NEVER_LENT or place.suffix == ".pyc":
                continue
            if source.is_file() and source.stat().st_size <= limits.FILE_BYTES:
                # A copy, so that what the base's program writes stays out of the checkout.
                with suppress(InputError):
                    _copy(source, place)
            elif _link(source, place):
                self._links.add(place)
            else:
                _copy(source, place)

    def lend(self, path: Path, place: Path) -> None:
        """Put today's version of an untracked file in the copy, where a link would be refused."""
        for link in self._links & {place, *place.parents}:
            self._links.remove(link)
            source = link.readlink()
            link.unlink()
            _copy(source, link)
        if not place.exists() and self.holds(place):
            _copy(path, place)

    def has_changed(self, paths: Iterable[Path]) -> bool:
        """Whether a file that the base had under these paths is altered or gone."""
        return bool(self._modified(self._under({self.name_of(path) for path in paths})))

    def beyond_git(self, paths: Iterable[Path]) -> set[Path]:
        """Those that this repository cannot track: ignored, outside it, or in a submodule."""
        names = {path: self.name_of(path.resolve()) for path in paths}
        own = {
            name
            for name in names.values()
            if not _leaves(name)
            and not any((self.repository / p / ".git").exists() for p in Path(name).parents[:-1])
        }
        asked = [f"./{name}" for name in own - self.files.keys()]
        ignored = (asked and self._git.ask("check-ignore", "-z", "--stdin", stdin=asked)) or ""
        own -= {name.removeprefix("./") for name in ignored.split("\0")}
        return {path for path, name in names.items() if name not in own}

    def close(self) -> None:
        self._scratch.close()

    def _under(self, wanted: set[str]) -> list[str]:
        """The files at or under these names, and the links on the way to them."""
        names = self._sorted_names
        if "." in wanted:
            return names
        ways = wanted | {str(parent) for name in wanted for parent in PurePosixPath(name).parents}
        found = {name for name in ways if name in self.files}
        for name in wanted:  # "0" is the character after "/".
            found.update(names[bisect_left(names, f"{name}/") : bisect_left(names, f"{name}0")])
        return sorted(found)

    @cached_property
    def _entries(self) -> dict[str, str]:
        entries = (line.partition("\t") for line in self._git.names("ls-tree", "-rz", self.commit))
        return {name: about[:6] for about, _, name in entries}

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self.files)

    def _modified(self, names: Sequence[str]) -> set[str]:
        if not names:
            return set()
        asked = names if len(names) <= _MOST_PATTERNS else [posixpath.commonpath(names) or "."]
        patterns = (f":(literal){name}" for name in asked)
        return set(self._ls_files("--modified", "--", *patterns)) & set(names)

    def _relink(self, name: str) -> str:
        """Keep a link inside the copy if it led into the repository. Returns where it led."""
        link = self._copy / name
        if not link.is_symlink():
            return name
        target = Path(os.path.normpath((self.repository / name).parent / link.readlink()))
        link.unlink()
        link.symlink_to(target if _leaves(self.name_of(target)) else self.place_of(target))
        return self.name_of(target)

    @cached_property
    def _index(self) -> Path:
        """An index of our own, which holds the base."""
        index = self._scratch.path / "index"
        self._git.run("read-tree", self.commit, index=index)
        return index

    def _ls_files(self, *arguments: str) -> list[str]:
        """The working tree against the base."""
        return self._git.names("ls-files", "-z", *arguments, index=self._index)


def _link(source: Path, place: Path) -> bool:
    """Whether it could. On Windows a symlink needs special rights, which a junction does not."""
    if sys.platform == "win32":
        from _winapi import CreateJunction

        with suppress(OSError):  # Only NTFS has junctions, and only to folders.
            if source.is_dir():
                CreateJunction(str(source), str(place))
                return True
        return False
    place.symlink_to(source)
    return True


def _copy(source: Path, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)
    except OSError as error:
        cause = f"cannot copy it beside the merge base's files: {error.strerror}"
        raise InputError(Problem(source, cause, "check its permissions and the disk")) from None


def _leaves(name: str) -> bool:
    return name.partition("/")[0] == ".." or Path(name).is_absolute()
