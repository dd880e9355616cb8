"""Files in a skill's `evals/` that nothing reads. Their author probably takes them to be run."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from pytest_skillopt._case_layouts import is_harbor_task
from pytest_skillopt._core import limits
from pytest_skillopt._core.text import count, listing
from pytest_skillopt._suites.case import Case

_NO_CASES_IN = (".*", "__pycache__", "node_modules", "README*", "Thumbs.db", "desktop.ini")
_REPORTS_OF_CLAUDE = ("aggregate-result.json", "report.html")
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_NAME = re.compile(r"[\w.*-]+(?:/[\w.*-]*)*")
_QUOTED = re.compile(r"""["']([^"'\n]{1,300})["']""")
_MOST_NAMED = 20


def unread_files(folder: Path, cases: Sequence[Case]) -> list[str]:
    """By path in `folder`. A file is used if a command, a test or a script of theirs names it."""
    if not (found := list(islice(_files_in(folder / "evals"), limits.WORKSPACE_FILES))):
        return []
    used = {case.source for case in cases} | {p for case in cases for p in case.input_paths}
    used = {path.resolve() for path in used}
    folders = {case.own_folder for case in cases}
    left = [p for p in found if p.resolve() not in used and folders.isdisjoint(p.parents)]
    commands = {text for case in cases for text in _commands(case)}
    scripts = {case.source for case in cases if case.source.suffix == ".py"}
    scripts |= {path for path in left if _is_pytests(path)}
    scripts |= {folder / name.lstrip("/") for text in commands for name in _names(text)}
    texts = [*commands, *map(_script, scripts)]
    left = [path for path in left if path not in scripts]
    while left and texts:
        names = {name for text in texts for name in _names(text)}
        patterns = [name for name in names if "*" in name and name.strip("*./")]
        named = {p for p in left if _is_named(p.relative_to(folder), names, patterns)}
        left, texts = [path for path in left if path not in named], list(map(_script, named))
    return [path.relative_to(folder).as_posix() for path in left]


def unread_note(names: Sequence[str]) -> str:
    return (
        f"Not read, so no case in {'it' if len(names) == 1 else 'them'} was run: "
        f"{listing(names, _MOST_NAMED)} ({count(len(names), 'file')}). Cases are read from "
        "files directly in evals/, with names such as evals.json or NAME.cases.jsonl."
    )


def _files_in(evals: Path) -> Iterator[Path]:
    def may_hold_cases(name: str) -> bool:
        return not any(fnmatch(name, pattern) for pattern in _NO_CASES_IN + _REPORTS_OF_CLAUDE)

    for parent, folders, files in os.walk(evals):
        if is_harbor_task(Path(parent, "task.toml")):  # The search for suites names these.
            folders[:] = files = []
        folders[:] = sorted(filter(may_hold_cases, folders))
        yield from (Path(parent, name) for name in sorted(filter(may_hold_cases, files)))


def _commands(case: Case) -> Iterator[str]:
    """Each command, and the folder that it runs in."""
    waiting = [case.all_graders] if case.all_graders else []
    for grader in waiting:
        waiting += getattr(grader, "graders", ())
        if "shell" in grader._needs() and not hasattr(grader, "graders"):
            yield " ".join([*grader._internals(), getattr(grader, "cwd", "")])


def _is_pytests(path: Path) -> bool:
    return path.name in ("conftest.py", "__init__.py") or "mark.skill" in _script(path)


def _script(path: Path) -> str:
    if path.suffix not in _SCRIPTS:
        return ""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.read(limits.SKILL_BYTES)
    except (OSError, ValueError):
        return ""


def _names(text: str) -> set[str]:
    words = [*_NAME.findall(text), *_QUOTED.findall(text)]
    return {posixpath.normpath(word).lstrip("./") for word in words} - {""}


def _is_named(path: Path, names: set[str], patterns: Sequence[str]) -> bool:
    """By the end of its path or of a folder's that holds it, or as a module. `evals` is no name."""
    places = [path, *path.parents[:-2], *([path.with_suffix("")] if path.suffix == ".py" else [])]
    ends = ["/".join(place.parts[start:]) for place in places for start in range(len(place.parts))]
    return not names.isdisjoint(ends) or any(fnmatch(e, p) for e in ends for p in patterns)
