"""What a change did to a suite's cases and settings."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.files import read_file
from pytest_skillopt._core.text import listing, one_line
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers import ReadContext
from pytest_skillopt._suites.settings_files import SETTINGS_NAME, file_layer
from pytest_skillopt._suites.sources import find_sources
from pytest_skillopt._suites.suite import Suite, read_case_files
from skillopt_graders import Grade, Grader, GraderError, Reply
from skillopt_graders.internal import BUILT_IN, type_name

_Scripts = tuple[tuple[str, str], ...]

_MAY_HOLD_KEYS = re.compile(r"mcp\.|\w+\.headers$")


class SuiteChanges(BaseModel):
    """What a reviewer should know, since any of it can make a gate easier to pass."""

    renamed_from: str | None = None
    new: list[str] = []
    altered: list[str] = []
    regraded: list[str] = []
    """The altered cases whose grader or test changed."""
    removed: list[str] = []
    """Deleted, skipped or excluded by the change."""
    settings: list[str] = []
    marks: list[str] = []
    """The case of each mark on a verdict that was added, removed or reversed."""
    unreadable: str | None = None
    """Why the base's skill, cases or settings could not be compared."""


@dataclass(frozen=True)
class FormerCase:
    """A case as the base had it, which the change removed or may have made easier."""

    case: Case
    """Ready to run. Its id is not that of any other of today's cases: see `former_id`."""
    id: str
    """Its id at the base."""
    how: str
    """What the change did to it, such as "it was deleted"."""
    today: tuple[str, ...] = ()
    """The ids of the cases that took its place."""


def former_id(name: str, today: Suite) -> str:
    taken = any(case.id == name for case in today.all_cases)
    return f"{name} (as it was)" if taken else name


class _UnknownGrader(Grader):
    """Stands for a custom grader that only the base's code defines."""

    model_config = ConfigDict(extra="allow")

    def grade(self, reply: Reply) -> Grade:
        raise GraderError(f"the grader type {self.type!r} is no longer defined")


class _AnyType(dict[str, type[Grader]]):
    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> type[Grader]:
        return _UnknownGrader


def read_lines(paths: Sequence[Path], context: ReadContext) -> tuple[Sequence[Case], str | None]:
    """The cases of the files that can be read, and the first problem with the others."""
    types = _AnyType({type_name(kind): kind for kind in BUILT_IN} | dict(context.grader_types))
    context = replace(context, grader_types=types)
    try:
        return read_case_files(paths, context), None
    except InputError as error:
        broken = {problem.where for problem in error.problems}
        rest = [path for path in paths if path not in broken]
        return read_lines(rest, context)[0] if rest != paths else (), error.problems[0].cause


def compare_settings(old_folders: Iterable[Path], new_folders: Iterable[Path]) -> list[str]:
    """Only the files in these folders count: flags hold for both sides."""
    before, after = (
        {k: v for folder in side for k, v in _flat(file_layer(folder / SETTINGS_NAME).values)}
        for side in (old_folders, new_folders)
    )
    return [
        f"{key}: changed"
        if _MAY_HOLD_KEYS.match(key)
        else f"{key}: {one_line(before.get(key, 'unset'))} -> {one_line(after.get(key, 'unset'))}"
        for key in before | after
        if before.get(key) != after.get(key) and not key.startswith("retired.")
    ]


def compare_exclusions(old: Suite, new: Suite, changes: SuiteChanges) -> list[FormerCase]:
    formerly = replace(new, settings=old.settings)
    moved = [case for case in new.all_cases if new.excludes(case) != formerly.excludes(case)]
    excluded = list(filter(new.excludes, moved))
    changes.new += [case.id for case in moved if not new.excludes(case)]
    changes.removed += [case.id for case in excluded]
    return [FormerCase(case, case.id, "it was excluded") for case in excluded]


def compare_lines(
    old: Suite,
    new: Suite,
    changes: SuiteChanges,
    elsewhere: Collection[str],
    doubts: Mapping[str, str],
) -> list[FormerCase]:
    """Match by content before id, since deleting a line renumbers the default ids after it.

    `elsewhere` holds the tasks that other suites now answer for. `doubts` says, for something that
    a grader needs, how it may have been eased although the line is the same.
    """
    ids: dict[str, list[str]] = {}
    lines: dict[str, Case] = {}
    for case in new.all_cases:
        if case.line_id or not case.python:
            lines[case.line_id or case.id] = case
            ids.setdefault(case.line_id or case.id, []).append(case.id)
    left = {case.id: case for case in old.all_cases}
    was, now = _lines(left, old), _lines(lines, new)
    former = []

    def keep(case: Case, how: str, today: Sequence[str]) -> None:
        if not old.excludes(case) and _UnknownGrader.__name__ not in repr(case.all_graders):
            renamed = replace(case, id=former_id(case.id, new))
            former.append(FormerCase(renamed, case.id, how, tuple(today)))

    def pair_off(likeness: Callable[[str, _Line], object]) -> None:
        waiting: dict[object, list[str]] = {}
        for name in left:
            waiting.setdefault(likeness(name, was[name]), []).append(name)
        for name in list(lines):
            if matches := waiting.get(likeness(name, now[name])):
                case = left.pop(matches.pop(0))
                del lines[name]
                if how := was[case.id].how_changed(now[name]):
                    changes.altered += ids[name]
                    changes.regraded += ids[name] * (was[case.id][1:] != now[name][1:])
                if how := how or next((doubts[need] for need in doubts if need in case.needs), ""):
                    keep(case, how, ids[name])

    pair_off(lambda name, line: (name, line))
    pair_off(lambda _, line: line)
    pair_off(lambda name, line: (name, line.input))
    pair_off(lambda _, line: line.input[0])
    pair_off(lambda name, _: name)
    changes.new += [each for name in lines for each in ids[name]]
    for name, case in left.items():
        if case.task not in elsewhere:
            changes.removed.append(name)
            keep(case, "it was deleted", ())
    return former


class _Line(NamedTuple):
    input: tuple[object, ...]
    grader: tuple[str, str]
    scripts: _Scripts

    def how_changed(self, now: "_Line") -> str:
        parts = ["task"] * (self.input != now.input) + ["grader"] * (self.grader != now.grader)
        if parts:
            return f"its {' and '.join(parts)} {'were' if parts[1:] else 'was'} changed"
        names = sorted({name for name, _ in {*self.scripts} ^ {*now.scripts}})
        return f"its grader runs {listing(names)}, which was changed" if names else ""


def grader_files(case: Case, suite: Suite) -> list[Path]:
    """The scripts and expected answers that a grader's command names."""
    if not (case.all_graders and "shell" in case.needs):
        return []
    words = re.findall(r"[\w./-]+", " ".join(case.all_graders._internals()))
    names = sorted({word.removeprefix("/") for word in words if len(word) < 200})
    homes = (suite.folder, case.source.parent, suite.root)
    paths = dict.fromkeys(Path(os.path.normpath(home / name)) for name in names for home in homes)
    return [path for path in paths if path.is_relative_to(suite.root) and path.is_file()]


def _lines(cases: Mapping[str, Case], suite: Suite) -> dict[str, _Line]:
    inside = f"{suite.name}/"

    @cache
    def scripts(*named: Path) -> _Scripts:
        """With what they import. Those in the suite's folder keep their names if it is renamed."""
        found = find_sources(suite.root, named, skip=suite.own_files).digests if named else {}
        return tuple(sorted((name.removeprefix(inside), digest) for name, digest in found.items()))

    def line(case: Case) -> _Line:
        files = sorted((name, read_file(path).digest) for name, path in case.files.items())
        grader = repr([turn.grader for turn in case.all_turns]), case.reference_text
        sent = (case.task, case.trigger, case.unforced, *files, *case.further_inputs)
        return _Line(sent, grader, scripts(*grader_files(case, suite)))

    return {name: line(case) for name, case in cases.items()}


def _flat(values: dict[str, object]) -> Sequence[tuple[str, str]]:
    """A suite's file may add options to the rootdir's role, so each option stands alone."""
    flat: list[tuple[str, object]] = []
    for key, value in values.items():
        options = value if isinstance(value, dict) else {"model": value}
        flat += [(key if k == "model" else f"{key}.{k}", v) for k, v in options.items()]
    return [(key, json.dumps(value, default=str, ensure_ascii=False)) for key, value in flat]
