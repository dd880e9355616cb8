"""Which commit a change is compared with."""

import json
import os
from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import command_line
from pytest_skillopt._gate.git import Git

_FLAG = "--skillopt-base"
_PULL_REQUEST_BASE = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
_DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


def choose_base(git: Git, named: str | None) -> tuple[str, str]:
    """The base's name, and its commit. Before the first commit, that is the empty tree."""
    if (head := git.commit("HEAD")) is None:
        cause = "the gate compares with an earlier commit, and this branch has none"
        raise InputError(Problem(git.top, cause, "commit the skill and its cases first"))
    if not named and (before := pushed_after()) is not None:
        return _before_push(git, before)
    ref = _resolve(git, named)
    if (commit := git.ask("merge-base", "--end-of-options", ref, "HEAD")) is None:
        cause = f"this clone has no commit that {ref} and HEAD share"
        fix = _how_to_fetch(git, ref) if git.is_shallow else "name another ref"
        raise InputError(Problem(_FLAG, cause, fix))
    own = git.ask("symbolic-ref", "--quiet", "--short", "HEAD")
    on_base_branch = _branch_of(git, ref) == own and ref != "HEAD" if own else not named
    if ref == "origin/HEAD" and not named and _may_not_be_default(git):
        cause = f"this clone's only branch is {_branch_of(git, ref)}, so it has no other to compare"
        raise InputError(Problem(_FLAG, f"{cause} with", _how_to_fetch(git, None)))
    if commit == head and on_base_branch and not git.run("status", "--porcelain", "-uno"):
        return _commit_before(git, head)
    return ref, commit


def pushed_after() -> str | None:
    """In a CI job for a push to the default branch, the commit that the branch was at before."""
    env = os.environ
    if env.get("GITHUB_EVENT_NAME") == "push" and (path := env.get("GITHUB_EVENT_PATH")):
        event = json.loads(Path(path).read_bytes()) if Path(path).is_file() else {}
        default = event.get("repository", {}).get("default_branch")
        return event.get("before") if env.get("GITHUB_REF") == f"refs/heads/{default}" else None
    on_default = env.get("CI_COMMIT_BRANCH", "") == env.get("CI_DEFAULT_BRANCH")
    is_push = env.get("CI_PIPELINE_SOURCE") == "push"
    return env.get("CI_COMMIT_BEFORE_SHA") if is_push and on_default else None


def _before_push(git: Git, before: str) -> tuple[str, str]:
    if not before.strip("0"):  # The push made the branch.
        return _nothing(git)
    if (commit := git.commit(before)) is None:
        cause = f"this clone lacks {before}, where the branch was before this push"
        fetch = f"run `{command_line(['git', 'fetch', 'origin', before])}`"
        raise InputError(Problem(_FLAG, cause, f"{fetch}, or name another commit"))
    return "the commit before the push", commit


def _commit_before(git: Git, head: str) -> tuple[str, str]:
    """Of a merge, the first parent: the branch as it was before."""
    if parent := git.commit("HEAD~1"):
        return "HEAD~1", parent
    # A shallow clone hides the parents that the commit itself names.
    if "\nparent " in git.run("cat-file", "commit", "HEAD").partition("\n\n")[0]:
        cause = "the change is already committed, and this clone lacks the commit before it"
        raise InputError(Problem(_FLAG, cause, _how_to_fetch(git, "HEAD~1")))
    # Against nothing, a file that is not yet added would not be compared at all.
    return ("HEAD", head) if git.run("status", "--porcelain") else _nothing(git)


def _nothing(git: Git) -> tuple[str, str]:
    return "an empty repository", git.run("hash-object", "-t", "tree", "--stdin").strip()


def _resolve(git: Git, named: str | None) -> str:
    if named:
        ref, choices = named, [named, f"origin/{named}"]
    else:
        ref = next(filter(None, map(os.getenv, _PULL_REQUEST_BASE)), "")
        choices = [f"origin/{ref}", ref] if ref else list(_DEFAULT_BRANCHES)
    if found := next(filter(git.commit, choices), None):
        return found
    cause = f"this clone has no {ref!r}" if ref else "this clone has no default branch"
    raise InputError(Problem(_FLAG, cause, _how_to_fetch(git, ref)))


def _branch_of(git: Git, ref: str) -> str:
    return (git.ask("rev-parse", "--abbrev-ref", ref) or "").removeprefix("origin/")


def _may_not_be_default(git: Git) -> bool:
    """A shallow clone of one branch can call that branch `origin/HEAD`, whichever it is."""
    if not git.is_shallow or _branch_of(git, "origin/HEAD") in _DEFAULT_BRANCHES:
        return False
    return len(git.run("for-each-ref", "refs/remotes/origin").splitlines()) <= 2


def _how_to_fetch(git: Git, ref: str | None) -> str:
    remotes = git.run("remote").split()
    remote = next((name for name in remotes if (ref or "").startswith(f"{name}/")), "origin")
    if remote not in remotes:
        return f"name a branch or commit that it has, as {_FLAG}=REF"
    deepen = ["--unshallow"] if git.is_shallow else []
    refspec = f"+refs/heads/*:refs/remotes/{remote}/*"
    command = command_line(["git", "fetch", *deepen, "--tags", remote, refspec])
    if not ref:
        command += " && git remote set-head origin --auto"
    if deepen:
        return f"it is shallow: run `{command}`, or give actions/checkout `fetch-depth: 0`"
    return f"run `{command}`, or name another ref"
