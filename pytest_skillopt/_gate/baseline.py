"""A suite as it was at the merge base, and what the change did to its cases and settings."""

import difflib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel

from pytest_skillopt._case_files import is_case_file_name
from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.files import list_files, read_file, read_files
from pytest_skillopt._core.text import one_line
from pytest_skillopt._gate.merge_base import MergeBase
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers import ReadContext
from pytest_skillopt._suites.settings_files import SETTINGS_NAME, file_layer
from pytest_skillopt._suites.skill import SKILL_NAMES, Skill, read_skill, skill_file_in
from pytest_skillopt._suites.suite import Suite, case_files_in, read_case_files
from skillopt_graders import Grader

_LIKENESS_OF_A_RENAME = 0.5


class SuiteChanges(BaseModel):
    """What a reviewer should know, since any of it can make a gate easier to pass."""

    renamed_from: str | None = None
    new: list[str] = []
    altered: list[str] = []
    regraded: list[str] = []
    """The altered cases whose grader or test changed."""
    removed: list[str] = []
    settings: list[str] = []
    unreadable: str | None = None
    """Why the base's cases or settings could not be compared."""


@dataclass(frozen=True)
class Baseline:
    skill: Skill | None
    """None for a new skill."""
    changes: SuiteChanges = field(default_factory=SuiteChanges)


def baseline_of(suite: Suite, base: MergeBase, types: Mapping[str, type[Grader]]) -> Baseline:
    if (was := _former_folder(suite, base)) is None:
        return Baseline(None, SuiteChanges(new=[case.id for case in suite.cases]))
    inputs = [path for case in suite.all_cases for path in (case.source, *case.files.values())]
    base.copy([was, suite.root / SETTINGS_NAME, *set(inputs)])
    root, folder = base.place_of(suite.root.resolve()), base.place_of(was)
    if (skill_path := skill_file_in(folder)) is None:
        return Baseline(None)
    skill = read_skill(skill_path, suite.folder.name)

    changes = SuiteChanges(
        renamed_from=None if was == suite.folder.resolve() else base.name_of(was)
    )
    cases: Sequence[Case] = ()
    try:
        changes.settings = _altered_settings((root, folder), (suite.root, suite.folder))
        cases = read_case_files(case_files_in(folder), ReadContext(root, folder, skill.name, types))
    except InputError as error:
        changes.unreadable = error.problems[0].cause
    _compare_cases(cases, suite, changes)
    _compare_tests(suite, base, changes)

    old = replace(suite, root=root, folder=folder, all_cases=tuple(cases))
    filters = [each.skill_filter(root, folder, skill) for each in (old, suite)]
    files = read_files(list_files(folder, lambda path: all(keep(path) for keep in filters)))
    # Git has no earlier version of an ignored file, so both sides get today's.
    ignored = base.ignored_under(suite.folder.resolve())
    files |= {n: f for n, f in suite.skill.files.items() if suite.folder.resolve() / n in ignored}
    return Baseline(replace(skill, files=files), changes)


def vanished_case_files(base: MergeBase, baselines: Sequence[Baseline]) -> list[str]:
    """Case files that the change deleted, which may have taken a whole suite out of the gate."""
    moved = tuple(f"{b.changes.renamed_from}/" for b in baselines if b.changes.renamed_from)
    skills = {Path(name).parent for name in base.files if Path(name).name in SKILL_NAMES}
    return [
        name
        for name in base.files
        if is_case_file_name((path := Path(name)).name)
        and (path.parent in skills or (path.parent.name == "evals" and path.parents[1] in skills))
        and not name.startswith(moved)
        and not (base.repository / name).exists()
    ]


def _former_folder(suite: Suite, base: MergeBase) -> Path | None:
    """The same folder or, after a rename, that of the most alike skill that is now gone."""
    skills = [base.repository / name for name in base.files if name.endswith(SKILL_NAMES)]
    skills = [path for path in skills if path.name in SKILL_NAMES]
    if any(path.parent == suite.folder.resolve() for path in skills):
        return suite.folder.resolve()
    gone = [path for path in skills if not path.exists()]
    base.copy(gone)

    def likeness(path: Path) -> float:
        try:
            old = read_skill(base.place_of(path), path.parent.name)
        except InputError:
            return 0
        texts = difflib.SequenceMatcher(None, old.prompt.split(), suite.skill.prompt.split())
        return texts.ratio() + (old.name == suite.skill.name)

    best = max(gone, key=likeness, default=None)
    return best.parent if best and likeness(best) >= _LIKENESS_OF_A_RENAME else None


def _altered_settings(old: Sequence[Path], new: Sequence[Path]) -> list[str]:
    def written(folders: Sequence[Path]) -> dict[str, str]:
        layers = [file_layer(folder / SETTINGS_NAME).values for folder in folders]
        return {k: json.dumps(v, default=str) for layer in layers for k, v in layer.items()}

    before, after = written(old), written(new)
    return [
        f"{key}: {one_line(before.get(key, 'unset'))} -> {one_line(after.get(key, 'unset'))}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def _compare_cases(old: Sequence[Case], suite: Suite, changes: SuiteChanges) -> None:
    """Match by content before id, since deleting a line renumbers the default ids after it."""
    left = list(old)
    unmatched = [case for case in suite.all_cases if case.task]
    for likeness in (_content, lambda case: case.task, lambda case: case.line_id or case.id):
        waiting: dict[object, list[Case]] = {}
        for case in left:
            waiting.setdefault(likeness(case), []).append(case)
        strangers = []
        for case in unmatched:
            if not (matches := waiting.get(likeness(case))):
                strangers.append(case)
                continue
            former = matches.pop(0)
            if likeness is not _content:
                changes.altered.append(case.id)
                changes.regraded += [case.id] if former.grader != case.grader else []
        left, unmatched = [case for group in waiting.values() for case in group], strangers
    known = set(map(_content, old))
    changes.new += [case.id for case in unmatched if _content(case) not in known]
    changes.removed += [case.id for case in left]


def _content(case: Case) -> object:
    files = sorted((name, read_file(path).digest) for name, path in case.files.items())
    return (case.task, repr(case.grader), case.reference_text, case.trigger, *files)


def _compare_tests(suite: Suite, base: MergeBase, changes: SuiteChanges) -> None:
    """A test is its file: a change to a helper or a parameter beside it alters it too."""
    tests = [case for case in suite.all_cases if case.python]
    files = {*base.marked_tests, *(suite.root / case.id.partition("::")[0] for case in tests)}
    base.copy(files)
    for path in sorted(files):
        before, after = (
            p.read_bytes() if p.is_file() else b"" for p in (base.place_of(path), path)
        )
        own = [c.id for c in tests if suite.root / c.id.partition("::")[0] == path]
        if before == after or not (own or suite.name.encode() in before):
            continue
        old, new = ({name.decode() for name in _TEST.findall(text)} for text in (before, after))
        changes.removed += [f"{base.name_of(path)}::{name}" for name in sorted(old - new)]
        for name in (name for name in own if name not in (*changes.new, *changes.altered)):
            is_new = name.partition("[")[0].rpartition("::")[2] not in old
            for listed in (changes.new,) if is_new else (changes.altered, changes.regraded):
                listed.append(name)


_TEST = re.compile(rb"def (test\w*)\([^)]*\bagent\b")
