"""What the gate compares for one suite: the two subjects, and the cases that judge them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._gate.baseline import baseline_of, former_cases, with_same_inputs
from pytest_skillopt._gate.changes import FormerCase
from pytest_skillopt._gate.easing import reason_to_retire
from pytest_skillopt._gate.findings import Location
from pytest_skillopt._gate.subject_diff import subject_diff
from pytest_skillopt._modes.base_pytest import BasePytest
from pytest_skillopt._modes.gate_tests import PythonChanges
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.roles import spec_for
from pytest_skillopt._rollouts.runner import needs_judge
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.settings_files import Layer
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.suite import Suite
from skillopt_graders import Grader


class Sides:
    """Making it calls no model."""

    def __init__(
        self,
        job: Job,
        pytest: BasePytest,
        types: Mapping[str, type[Grader]],
        flags: Sequence[Layer],
    ) -> None:
        base, suite = pytest.base, job.suite
        self._job, self._merge_base = job, base
        baseline = baseline_of(suite, base, types, flags)
        self.was, self.rules, self.changes = baseline.was, baseline.rules, baseline.changes
        job.runner.judgments.marks = baseline.marks
        self._old = old = baseline.suite
        self.head = suite.subject
        if self.rules.watch != suite.settings.watch:
            self.head = job.subject_of(replace(suite, settings=self.rules))
        self.unavailable = ""
        """Why the base's target cannot even be set up."""
        self.base = self._subject_of(old) if old else None
        # Siblings reach only trigger cases, so a change to them alone runs no other case.
        alike = self.base and replace(self.base, siblings=self.head.siblings)
        if old and not (old.has_trigger_cases and suite.has_trigger_cases):
            self.base = alike
        self._siblings_differ = bool(self.base and self.base.siblings != self.head.siblings)
        self.differ = bool(self.unavailable) or not alike or alike.digest != self.head.digest
        former = former_cases(baseline, suite, base, bool(old and _judge_changed(old, suite)))
        app_files: list[str] = []
        affected: set[str] = set()
        self.notes: list[str] = []
        if old and self.base:
            python = PythonChanges(job, old, self.changes, pytest)
            app_files, affected = python.app_files, python.affected
            former = [*python.former, *former]
            self.base = replace(self.base, test_sources=dict.fromkeys(app_files, base.commit))
        affected |= {case.id for case in suite.cases if case.trigger and self._siblings_differ}
        if old and (self.differ or app_files or self._siblings_differ):
            lines = (each.case for each in former if each.case not in suite.all_cases)
            job.add_former_cases(replace(old, all_cases=tuple(lines)))
        for name in ("new", "altered", "regraded", "removed"):
            setattr(self.changes, name, list(dict.fromkeys(getattr(self.changes, name))))

        self.cases = [*job.cases, *self._deselected()]
        """Today's cases that this run answers for."""
        self.retired: dict[str, str] = {}
        reached = (case for case in self.cases if self.differ or case.id in affected)
        self.compared = [case for case in reached if not self._retire(case.id, in_use=True)]
        self.former = self._still_held(former)
        """By the id under which each one runs."""
        self.changed: list[str] = []
        self.diff = ""
        if old and self.base:
            both = replace(old, subject=self.base), replace(suite, subject=self.head)
            self.changed, self.diff = subject_diff(*both, app_files)
            self.changed += ["target"] * bool(self.unavailable)
        self.unsent = self._unsent_changes()

    def _unsent_changes(self) -> list[str]:
        """The files of the skill's folder that changed, and that a chat target is not sent."""
        if not self._old or self._job.model("target").backend.agentic or self.head.reads_by_tool:
            return []
        with suppress(InputError):
            new = self._job.suite.with_skill_files()
            was, now = with_same_inputs(self._old.with_skill_files(), new).files, new.subject.files
            names = (name for name in sorted({*was, *now}) if was.get(name) != now.get(name))
            return [name for name in names if not any(c.endswith(name) for c in self.changed)]
        return []

    def location_of(self, case: Case) -> Location:
        """A case of the base is shown where its successor is, or else by its file alone."""
        merge_base, former = self._merge_base, self.former.get(case.id)
        if former and former.today:
            case = next(each for each in self._job.suite.all_cases if each.id == former.today[0])
        if merge_base.holds(case.source):
            top = merge_base.place_of(merge_base.repository)
            return Location(file=case.source.resolve().relative_to(top).as_posix())
        return Location(file=merge_base.name_of(case.source), line=case.line)

    def _subject_of(self, old: Suite) -> Subject:
        job = self._job
        try:
            subject = job.subject_of(old)
        except InputError as error:
            if old.settings.target == job.settings.target:
                raise
            self.unavailable = error.problems[0].cause
            return self.head.with_text(old.subject.text)
        if job.runner.target_of(subject).backend.agentic or subject.reads_by_tool:
            return with_same_inputs(replace(old, subject=subject), job.suite)
        return subject

    def _deselected(self) -> list[Case]:
        """They still run if the change may be what left them out: it hid the whole suite, or it
        touches how pytest is run.
        """
        job = self._job
        chosen = {case.id for case in job.cases}
        if len(chosen) == len(job.suite.cases) or (chosen and not self._merge_base.run_changes):
            return []
        return [c for c in job.suite.cases if c.id not in chosen and not job.obstacle(c)]

    def _still_held(self, former: Sequence[FormerCase]) -> dict[str, FormerCase]:
        """Less those that are retired, that never ran, or that the command line left out."""
        answered = {case.id for case in self.cases}
        unchosen = {case.id for case in self._job.suite.cases} - answered
        chosen = {case.id for case in self._job.cases}
        deselected = [case for case in self.compared if case.id not in chosen]
        held: dict[str, FormerCase] = {}
        for each in [*former, *(FormerCase(c, c.id, "it was deselected") for c in deselected)]:
            left_out = each.today and unchosen >= {*each.today}
            if self._retire(each.id) or left_out or self._never_ran(each.case):
                continue
            reached = self.differ or (each.case.trigger and self._siblings_differ)
            if reached or (each.case.python and self.base and self.base.test_sources):
                held.setdefault(each.case.id, each)
        return held

    def _never_ran(self, case: Case) -> bool:
        was_agent = self.base and self._job.runner.target_of(self.base).backend.agentic
        return bool(case.lacks or (self._job.obstacle(case) and not was_agent))

    def _retire(self, name: str, in_use: bool = False) -> bool:
        """The number of a deleted case may be that of another today, which is not let go."""
        if not self._old or (in_use and name in self.changes.removed):
            return False
        if reason := reason_to_retire(name, self.rules.retired, self._old.settings.retired, in_use):
            self.retired[name] = reason
        return bool(reason)


def _judge_changed(old: Suite, new: Suite) -> bool:
    with suppress(InputError):
        judged = any(map(needs_judge, old.all_cases))
        return judged and spec_for("judge", old.settings) != spec_for("judge", new.settings)
    return False
