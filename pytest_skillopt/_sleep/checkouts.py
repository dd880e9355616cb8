"""`replay_mode: fresh`: the commit that each task is replayed at."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from pytest_skillopt._core.calls import Checkout
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._suites.case import Case


def head_of(project: Path) -> str:
    if head := _git(project, "rev-parse", "--verify", "HEAD"):
        return head
    cause = "replay_mode is fresh, but this is not a git repository with a commit"
    raise InputError(Problem(str(project), cause, "set replay_mode to scratch"))


def with_checkouts(cases: Sequence[Case], project: Path) -> list[Case]:
    """The commit that the transcript names, else the last one before the request, else HEAD."""
    head = head_of(project)
    commits = [_named(case, project) or _of_its_day(case, project) or head for case in cases]
    return [
        replace(case, checkout=Checkout(repository=str(project), commit=commit))
        for case, commit in zip(cases, commits, strict=True)
    ]


def _named(case: Case, project: Path) -> str:
    commit = str(case.metadata.get("commit"))
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit):
        return ""
    return _git(project, "rev-parse", "--verify", f"{commit}^{{commit}}")


def _of_its_day(case: Case, project: Path) -> str:
    try:
        time = datetime.fromisoformat(str(case.metadata.get("time"))).timestamp()
    except ValueError:
        return ""
    return _git(project, "rev-list", "-1", "--first-parent", f"--before=@{time:.0f}", "HEAD")


def _git(project: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=project, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.decode().strip()
