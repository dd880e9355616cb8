"""The file in which trainings record their splits, so that no used case becomes a test case."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, cast

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import read_text, write_atomically
from pytest_skillopt._suites.case import Case, Split
from pytest_skillopt._suites.splits import ORDER, input_keys

_HEADER = """\
# skillopt.splits/1: the split of each case that was trained on, by a hash of its task and its id.
# Commit this file. To merge two versions of it, keep the lines of both.
"""
_LINE = re.compile(r"([0-9a-f]{12}|-) +([0-9a-f]{12}) +(train|selection|test)")
_CONFLICT_MARKERS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")
_ID_BY_POSITION = re.compile(r"(.+:)?case-\d+")
_NO_TASK = "-"


class Entry(NamedTuple):
    """One line. Ids are hashed too, since that of a parametrized test may hold its task."""

    task: str
    id: str
    split: Split

    @classmethod
    def of(cls, case: Case, input_key: str, split: Split = "test") -> Self:
        """Training the body uses up no trigger case, nor the reverse."""
        kind = "trigger" if case.trigger else "body"
        task = _hash(f"{kind}:{input_key}") if input_key else _NO_TASK
        return cls(task, _hash(f"{kind}:{case.line_id or case.id}"), split)


class RecordedSplits:
    """Where entries disagree, as after a merge, train outranks selection, and that test."""

    def __init__(self, path: Path, lines: Mapping[Entry, int | None]) -> None:
        self.path = path
        self.lines = lines
        """Each entry's line in the file."""
        weakest_first = sorted(lines, key=lambda entry: -ORDER.index(entry.split))
        self._by_task = {entry.task: entry for entry in weakest_first if entry.task != _NO_TASK}
        self._by_id: dict[str, list[Entry]] = {}
        for entry in reversed(weakest_first):
            self._by_id.setdefault(entry.id, []).append(entry)

    @classmethod
    def read(cls, path: Path) -> Self:
        lines: dict[Entry, int | None] = {}
        for number, raw in enumerate(read_text(path).split("\n") if path.exists() else (), 1):
            refuse_conflict_marker(path, raw, number)
            if match := _LINE.fullmatch(line := raw.strip()):
                lines[Entry(match[1], match[2], cast(Split, match[3]))] = number
            elif line and not line.startswith("#"):
                cause = "this line is not two hashes and a split"
                raise InputError(Problem(path, cause, "restore the file from git", number))
        return cls(path, lines)

    def splits_of(self, cases: Sequence[Case]) -> dict[str, Split]:
        """By case id. A case is known by its task or, if that is new, by its id."""
        keys = input_keys(cases)
        own = {case.id: Entry.of(case, keys[case.id]) for case in cases}
        tasks = {entry.task for entry in own.values()} - {_NO_TASK}
        found: dict[str, Split] = {}
        problems = []
        for case in cases:
            entries = self._by_id.get(own[case.id].id, [])
            if _ID_BY_POSITION.fullmatch(case.line_id or case.id):
                # Such an id passes to another case when a line is added, so it is weak evidence.
                entries = [] if case.split else [e for e in entries if e.task not in tasks]
            if entry := self._by_task.get(own[case.id].task) or next(iter(entries), None):
                found[case.id] = entry.split
                if case.split and ORDER.index(case.split) > ORDER.index(entry.split):
                    problems.append(self._contradiction(case, entry, own[case.id]))
        if problems:
            raise InputError(*problems)
        return found

    def split_of_task(self, case: Case, input_key: str) -> Split | None:
        entry = self._by_task.get(Entry.of(case, input_key).task)
        return entry.split if entry else None

    def _contradiction(self, case: Case, entry: Entry, own: Entry) -> Problem:
        where = self.path.name + (f", line {line}" if (line := self.lines[entry]) else "")
        cause = (
            f"{case.id!r} has `split: {case.split}`, but a training has used it in {entry.split} "
            f"({where}), so it is not held out"
        )
        fix = "remove its `split`, and write a new case to hold out"
        if entry.task != own.task:
            fix = "remove its `split` or, if it is another case than the one used, give it a new id"
        return Problem(case.source, cause, fix, case.line)


def refuse_conflict_marker(path: Path, line: str, number: int) -> None:
    if line.lstrip().startswith(_CONFLICT_MARKERS):
        cause = "the file has git's conflict markers"
        fix = "delete the marker lines, and keep the lines of both sides"
        raise InputError(Problem(path, cause, fix, number))


def record_splits(path: Path, entries: Iterable[Entry]) -> bool:
    """Add entries, and say if any was new. None is removed: a deleted case may come back."""
    known = RecordedSplits.read(path).lines.keys()
    if not (new := set(entries) - known):
        return False
    # In the order of their hashes, two branches' new lines seldom meet.
    text = _HEADER + "".join(f"{' '.join(entry)}\n" for entry in sorted(known | new))
    try:
        write_atomically(path.resolve(), text.encode())
    except OSError as error:
        cause = f"cannot record which cases this training uses: {error.strerror}"
        raise InputError(Problem(path, cause, "make the suite's folder writable")) from None
    return True


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
