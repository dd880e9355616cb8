"""A throw-away git worktree inside a call's scratch folder."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pytest_skillopt._core import limits
from pytest_skillopt._core.calls import Checkout
from pytest_skillopt._core.errors import BackendError
from skillopt_graders.internal import ProcessError, lock, run_process

NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")


def add(checkout: Checkout, scratch: Path, env: Mapping[str, str], timeout: float) -> Path:
    """Check the commit out, and return the worktree's folder."""

    def git(cwd: Path, *arguments: str) -> str:
        argv = ["git", *NO_HOOKS, *arguments]
        try:
            done = run_process(
                argv, cwd=cwd, env=env, timeout=timeout, max_output=limits.REPLY_BYTES
            )
            if done.returncode == 0:
                return os.fsdecode(done.stdout).removesuffix("\n")
            cause = "said: " + done.stderr.decode(errors="replace").strip()
        except ProcessError as error:
            cause = str(error)
        what = f"cannot check out {checkout.commit} of {checkout.repository}"
        raise BackendError(f"{what}: git {cause}")

    repository = Path(checkout.repository).absolute()
    revision = f"{checkout.commit}^{{commit}}"
    commit = git(repository, "rev-parse", "--verify", "--end-of-options", revision)
    git_folder = repository / git(repository, "rev-parse", "--git-common-dir")
    git_folder_link(scratch).symlink_to(git_folder.resolve())
    folder = scratch / scratch.name  # Git names its record after the folder.
    # `git worktree add` fails if it meets another worktree's half-written record.
    with lock(git_folder):
        git(repository, "worktree", "add", "--detach", "--no-checkout", str(folder), commit)
    git(folder, "reset", "--hard", "--quiet", "--no-recurse-submodules")
    return folder


def unregister(scratch: Path) -> None:
    """Drop git's record of this one worktree. `git worktree prune` would drop the user's too."""
    git_folder = git_folder_link(scratch)
    record = git_folder / "worktrees" / scratch.name
    if record.is_dir():
        with lock(git_folder):
            shutil.rmtree(record)
            with suppress(OSError):
                record.parent.rmdir()


def git_folder_link(scratch: Path) -> Path:
    """Points at the repository's `.git`, for whoever has to clean up."""
    return scratch / "git"
