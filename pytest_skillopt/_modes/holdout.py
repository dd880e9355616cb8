"""A suite's splits, given what earlier trainings used, and the record of what this one uses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.places import OUT_FOLDER
from pytest_skillopt._core.text import redacted
from pytest_skillopt._evaluator import Rollout
from pytest_skillopt._modes.job import Job
from pytest_skillopt._reports.folder import TRAINING_REPORT, read_report
from pytest_skillopt._reports.report import Report
from pytest_skillopt._suites.case import Case, Split
from pytest_skillopt._suites.recorded_splits import Entry, RecordedSplits, record_splits
from pytest_skillopt._suites.skill import SPLITS_NAME
from pytest_skillopt._suites.splits import ORDER, input_key, input_keys, same_task_key
from pytest_skillopt._suites.suite import Suite, slug_of

_TASK_TEXT_IN_REPORTS = 4000


class Holdout:
    def __init__(self, job: Job) -> None:
        self._job, self._suite = job, job.suite
        self._has_recorded = False
        self._earlier = _earlier_splits(job.suite, job.out)
        self.splits = job.suite.splits_after(self._earlier)
        self._split_of = {c.id: name for name in ORDER for c in getattr(self.splits, name)}

    def record(self) -> None:
        cases = [case for case in self._suite.cases if case.id in self._split_of]
        keys = input_keys(cases)
        entries = [Entry.of(case, keys[case.id], self._split_of[case.id]) for case in cases]
        self._add([*self._earlier.lines, *entries])

    def record_sent(self, rollouts: Sequence[Rollout]) -> None:
        """A Python test's task shows only once it has run, and is all that outlasts a renaming."""
        self._add(self._sent([rollout for rollout in rollouts if rollout.case.python]))

    def used_elsewhere(self, rollouts: Sequence[Rollout], split: Split) -> set[str]:
        """The cases of a split that turned out to send a task of an earlier split, in any run."""
        entries = dict.fromkeys([*self._earlier.lines, *self._sent(rollouts)])
        known = RecordedSplits(self._earlier.path, entries)
        return {
            r.case.id
            for r in rollouts
            if self._split_of[r.case.id] == split
            and known.split_of_task(r.case, r.transcript.input_key) in ORDER[: ORDER.index(split)]
        }

    def notes(self) -> list[str]:
        notes = []
        if self._job.model("optimizer").backend.spec.service == "handoff" and self.splits.selection:
            notes.append(
                "With handoff, nothing can prove that the held-out cases were unseen: whoever "
                "answered could have read them."
            )
        if self._has_recorded:
            notes.append(
                f"Commit {SPLITS_NAME}, in the suite's folder: it keeps the cases that this "
                "run used out of later test splits."
            )
        return notes

    def _sent(self, rollouts: Sequence[Rollout]) -> list[Entry]:
        return [
            Entry.of(r.case, r.transcript.input_key, self._split_of[r.case.id])
            for r in rollouts
            if r.transcript.input_key and self._split_of[r.case.id] != "test"
        ]

    def _add(self, entries: Sequence[Entry]) -> None:
        if path := self._suite.splits_file:
            self._has_recorded |= record_splits(path, entries)


def used_by_trainings(job: Job, reports: Sequence[Report]) -> RecordedSplits:
    """The suite's own record, with that of these further trainings."""
    earlier = _earlier_splits(job.suite, job.out)
    more = dict.fromkeys(entry for each in reports for entry in _entries_in(each, job.suite))
    return RecordedSplits(earlier.path, {**more, **earlier.lines})


def _earlier_splits(suite: Suite, out: Path | None) -> RecordedSplits:
    """Where there is no file yet, the last training's report tells which cases it used."""
    if suite.splits_file and not suite.splits_file.exists():
        for folder in filter(None, (out, suite.root / OUT_FOLDER / slug_of(suite.name))):
            try:
                report = read_report(path := folder / TRAINING_REPORT)
            except InputError:
                continue
            if report.suite == suite.name:
                return RecordedSplits(path, dict.fromkeys(_entries_in(report, suite)))
    return suite.recorded_splits


def _entries_in(report: Report, suite: Suite) -> Iterator[Entry]:
    """A report lacks input files and the middle of a long task, so today's cases supply them."""
    trigger = report.training is not None and report.training.part == "description"
    cases = {case.id: case for case in suite.all_cases if case.trigger == trigger}
    keys = input_keys(list(cases.values()))
    by_text: dict[str, list[str]] = {}
    for case in cases.values():
        text = same_task_key(redacted(case.task, _TASK_TEXT_IN_REPORTS))
        by_text.setdefault(text, []).append(case.id)
    gone = Case(id="", task="", grader=None, source=suite.folder, trigger=trigger)
    for split in ORDER:
        for name in report.tasks.keys() & report.splits.get(split, ()):
            task = report.tasks[name]
            alike = by_text.get(same_task_key(task), []) if task else []
            inputs = [keys[each] for each in ([name] if name in alike else alike)]
            for key in inputs or [input_key(task)]:
                yield Entry.of(cases.get(name) or replace(gone, id=name), key, split)
