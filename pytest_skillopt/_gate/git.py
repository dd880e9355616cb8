"""Run git in a way that changes nothing in the user's repository."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem

_SETTINGS = (f"core.hooksPath={os.devnull}", "core.splitIndex=false", "core.fsmonitor=false")


class Git:
    def __init__(self, folder: Path) -> None:
        self.top = folder
        if (top := self.ask("rev-parse", "--show-toplevel")) is None:
            cause = "the gate compares with an earlier commit, and git finds no repository here"
            fix = "run `git init` and commit the skill, or check that `git status` works here"
            raise InputError(Problem(folder, cause, fix))
        self.top = Path(top).resolve()

    @property
    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def commit(self, ref: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")

    def names(self, *arguments: str, index: Path | None = None) -> list[str]:
        return self.run(*arguments, index=index).split("\0")[:-1]

    def ask(self, *arguments: str, stdin: Iterable[str] = ()) -> str | None:
        """None if the command fails."""
        try:
            return self.run(*arguments, stdin=stdin).removesuffix("\n")
        except InputError:
            return None

    def run(self, *arguments: str, stdin: Iterable[str] = (), index: Path | None = None) -> str:
        env = os.environ | {"GIT_OPTIONAL_LOCKS": "0"}
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        command = ["git", *(word for each in _SETTINGS for word in ("-c", each)), *arguments]
        names = b"".join(os.fsencode(name) + b"\0" for name in stdin)
        try:
            done = subprocess.run(
                command, cwd=self.top, env=env, input=names, capture_output=True, check=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            why = os.fsdecode(getattr(error, "stderr", b"")).strip() or error
            raise InputError(Problem("git", str(why), "check that `git status` works")) from None
        return os.fsdecode(done.stdout)
