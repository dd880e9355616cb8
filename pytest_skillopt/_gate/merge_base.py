"""The repository as it was at the merge base, read without touching the checkout or its index."""

import os
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem

_FLAG = "--skillopt-base"
_PULL_REQUEST_BASE = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
_DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


class MergeBase:
    def __init__(self, root: Path, ref: str | None) -> None:
        self.repository = root
        if (top := self._ask("rev-parse", "--show-toplevel")) is None:
            cause = "the gate compares with an earlier commit, and git finds no repository here"
            raise InputError(Problem(root, cause, "check that `git status` works in this folder"))
        self.repository = Path(top).resolve()
        self.ref = self._resolve(
            ref or next(filter(None, map(os.getenv, _PULL_REQUEST_BASE)), None)
        )
        if (commit := self._ask("merge-base", "--end-of-options", self.ref, "HEAD")) is None:
            cause = f"this clone has no commit that {self.ref} and HEAD share"
            raise InputError(Problem(_FLAG, cause, self._mend_history() or "name another ref"))
        self.commit = commit
        self._scratch = tempfile.TemporaryDirectory(prefix="skillopt-base-")
        self._copy = Path(self._scratch.name).resolve() / "tree" / self.repository.name
        self._copied: set[str] = set()
        self._lock = threading.Lock()

    @cached_property
    def files(self) -> list[str]:
        return _names(self._git("ls-tree", "-rz", "--name-only", self.commit))

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path.parent.resolve() / path.name, self.repository)).as_posix()

    def place_of(self, path: Path) -> Path:
        """Where `copy` puts the base's version of a path in the working tree."""
        return Path(os.path.normpath(self._copy / self.name_of(path)))

    def copy(self, paths: Iterable[Path]) -> None:
        """Write out these files and folders as git would check them out, and what they link to."""
        wanted = {self.name_of(path) for path in paths}
        with self._lock:
            while names := [name for name in self._under(wanted) if name not in self._copied]:
                self._copied.update(names)
                stdin = b"\0".join(map(os.fsencode, names))
                prefix = f"--prefix={self._copy}/"
                self._git("checkout-index", "-z", "--stdin", prefix, stdin=stdin, index=self._index)
                links = [self._copy / name for name in names if (self._copy / name).is_symlink()]
                wanted = {os.path.relpath(link.resolve(), self._copy) for link in links}

    def ignored_under(self, folder: Path) -> set[Path]:
        options = ("-z", "--others", "--ignored", "--exclude-standard")
        names = _names(self._git("ls-files", *options, "--", self.name_of(folder)))
        return {self.repository / name for name in names}

    @cached_property
    def marked_tests(self) -> list[Path]:
        found = self._ask("grep", "-lzF", "mark.skill", self.commit) or ""
        names = (name.partition(":")[2] for name in found.split("\0"))
        return [self.repository / name for name in names if name.endswith(".py")]

    def close(self) -> None:
        self._scratch.cleanup()

    @cached_property
    def _index(self) -> Path:
        index = Path(self._scratch.name) / "index"
        self._git("-c", "core.splitIndex=false", "read-tree", self.commit, index=index)
        return index

    def _under(self, wanted: set[str]) -> list[str]:
        folders = tuple("" if name == "." else f"{name}/" for name in wanted)
        return [name for name in self.files if name in wanted or name.startswith(folders)]

    def _resolve(self, ref: str | None) -> str:
        for name in (ref, f"origin/{ref}") if ref else _DEFAULT_BRANCHES:
            if self._ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"):
                return name
        cause = f"this clone has no {ref!r}" if ref else "this clone has no default branch"
        branch = (ref or "main").removeprefix("origin/")
        refspec = shlex.quote(f"+refs/heads/{branch}:refs/remotes/origin/{branch}")
        fix = self._mend_history() or f"run `git fetch origin {refspec}`, or name another ref"
        raise InputError(Problem(_FLAG, cause, fix))

    def _mend_history(self) -> str | None:
        if self._ask("rev-parse", "--is-shallow-repository") != "true":
            return None
        return (
            "it is shallow: run `git fetch --unshallow origin "
            "'+refs/heads/*:refs/remotes/origin/*'`, or give actions/checkout `fetch-depth: 0`"
        )

    def _ask(self, *arguments: str) -> str | None:
        try:
            return self._git(*arguments).removesuffix("\n")
        except InputError:
            return None

    def _git(self, *arguments: str, stdin: bytes = b"", index: Path | None = None) -> str:
        env = {**os.environ, "GIT_LITERAL_PATHSPECS": "1", "GIT_OPTIONAL_LOCKS": "0"}
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        command = ["git", "-c", f"core.hooksPath={os.devnull}", *arguments]
        try:
            done = subprocess.run(
                command, cwd=self.repository, env=env, input=stdin, capture_output=True, check=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            why = os.fsdecode(getattr(error, "stderr", b"")).strip() or error
            raise InputError(Problem("git", str(why), "check that `git status` works")) from None
        return os.fsdecode(done.stdout)


def _names(listing: str) -> list[str]:
    return listing.split("\0")[:-1]
