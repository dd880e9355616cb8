"""What the four modes have in common: a plan, the work, and a report whatever happens."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pytest_skillopt._core.errors import (
    BudgetError,
    PausedError,
    SkilloptError,
    StoppedError,
    first_of,
)
from pytest_skillopt._core.places import relative_path
from pytest_skillopt._core.text import count, listing, one_line, redacted
from pytest_skillopt._evaluator import Rollout, by_case, draws_of
from pytest_skillopt._gate.statistics import Agreement
from pytest_skillopt._modes.job import Job
from pytest_skillopt._reports import records
from pytest_skillopt._reports.folder import write_or_fail, write_report
from pytest_skillopt._reports.report import Judging, ModeName, Report, RoleUsage, Version
from pytest_skillopt._rollouts.served import ModelChangedError
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.settings import Metric
from pytest_skillopt._suites.skill import Subject

_TASK_TEXT = 4000
_MOST_STOP_NOTES = 8
PAUSED = "Paused: a handoff request waits for its answer. Then run the same command again."
_WHY_INCOMPLETE = {
    BudgetError: "The budget ran out before the run was done.",
    PausedError: PAUSED,
    ModelChangedError: "The model behind a name changed during the run. Run it again.",
    StoppedError: "The run was interrupted. Run it again to go on.",
}


@dataclass(frozen=True)
class Plan:
    """What a job will do, known before any call."""

    lines: list[str] = field(default_factory=list)
    most_rollouts: int = 0
    usual_rollouts: int = 0
    most_optimizer_calls: int = 0
    further_judge_calls: int = 0
    """Besides those that grade the rollouts."""
    subjects: Sequence[Subject] = ()
    """Those that share the rollouts evenly, if they may have other targets than the suite's."""


class Mode(ABC):
    """One instance does one job."""

    name: ModeName

    def __init__(self, job: Job) -> None:
        self.job = job
        self.suite = job.suite
        self.settings = job.settings
        self.finished = False
        self.labels: dict[str, str] = {}
        """A name for each version of the skill that the report should show, by digest."""
        self.report = Report(
            mode=self.name,
            suite=self.suite.name,
            skill=relative_path(self.suite.skill_path, self.suite.root),
            excluded=[case.id for case in self.suite.all_cases if self.suite.excludes(case)],
        )

    @abstractmethod
    def cases(self) -> Sequence[Case]:
        """The cases whose results the report will list."""

    @abstractmethod
    def plan(self) -> Plan: ...

    @abstractmethod
    def work(self) -> None:
        """Fill in the report, and last of all its verdict."""

    def begin(self) -> None:
        """Replace the last run's report at once, so that it can never pass for this one's."""
        if self.name == "test":  # Its cases start one by one, so the runner sees no batch.
            cases = [case for case in self.cases() if not self.job.obstacle(case)]
            self.job.runner.expect(draws_of(self.suite.subject, cases, self.settings.trials))
        if self.job.out:
            write_report(self.report, self.job.out, self.suite.root)

    def run(self) -> Report:
        try:
            self.work()
        except SkilloptError as error:
            self.fail(error)
        finally:
            self.job.run.shared.budget.close(self.job.account)
        return self.finish()

    def fail(self, error: SkilloptError) -> None:
        report = self.report
        report.verdict = "incomplete"
        report.summary = _WHY_INCOMPLETE.get(type(error), "An error stopped the run.")
        report.paused = isinstance(error, PausedError)
        report.errors.append(redacted(str(error), 20_000))

    def finish(self) -> Report:
        self.complete_report()
        errors = [r.error for trials in self.job.results.values() for r in trials if r.error]
        if errors and self.name == "test" and isinstance(error := first_of(errors), PausedError):
            self.report.errors = []
            self.fail(error)
        if self.job.out:
            self.report = write_or_fail(self.report, self.job.out, self.suite.root, self.job.files)
        self.finished = True
        return self.report

    def score(self, skill: Subject, cases: Sequence[Case]) -> list[Rollout]:
        """Make these the cases' results, keeping those that finish even if others fail."""
        draws = draws_of(skill, cases, self.settings.trials)
        try:
            return self.job.runner.run(draws)
        finally:
            self.job.results = by_case(self.job.runner.finished(draws))

    def complete_report(self) -> None:
        report, job = self.report, self.job
        rollouts = job.runner.finished()
        report.seconds = round(time.time() - report.started.timestamp(), 2)
        if self.name == "test" and (change := job.runner.model_change()):
            for trials in job.results.values():
                trials[:] = [replace(trial, outcome=trial.error or change) for trial in trials]
        report.cases = [records.case_result(trials) for trials in job.results.values()]
        report.task_types = records.scores_by_task_type(report.cases)
        judgments = job.runner.judgments
        report.rollouts = [records.rollout_record(r, judgments.of(r.draw)) for r in rollouts]
        note_marks(report, job)
        report.tasks = {
            r.case.id: redacted(r.transcript.task, _TASK_TEXT) for r in reversed(rollouts)
        }
        used = {record.version for record in report.rollouts}
        report.versions = [
            Version(id=id, label=name) for id, name in self.labels.items() if id in used
        ]
        report.usage = job.usage()
        for role, model in list(job.models.items()):
            report.usage[role].served = sorted(model.used_models)
        report.notes += [*stop_notes(rollouts), *overshoot_notes(job)]
        report.notes += map(redacted, job.run.notes(list(job.models.values())))


def note_marks(report: Report, job: Job) -> None:
    verdicts = [verdict for rollout in report.rollouts for verdict in rollout.verdicts]
    if not (verdicts and (marks := job.runner.judgments.marks).by_verdict):
        return
    judging = report.judge = report.judge or Judging()
    judging.overruled = sum(each["passed"] != each["judged"] for each in verdicts)
    judge = redacted(job.usage().get("judge", RoleUsage()).model)
    if own := [mark for mark in marks.picked("random") if mark.judge == judge]:
        judging.agreement = Agreement.of([mark.passed == mark.judged for mark in own])


def stop_notes(rollouts: Sequence[Rollout]) -> list[str]:
    """The replies that did not end by themselves, by what became of them."""
    cases: dict[tuple[str, str], dict[str, None]] = {}
    limit = " `max_reply_tokens` sets the limit, which thinking counts towards."
    for rollout in rollouts:
        said = rollout.transcript
        if said.stop == "refused":
            why = f" ({one_line(said.stop_detail, 200)})" if said.stop_detail else ""
            kind = f"The target refused{why}", ""
        elif said.stop != "cut_off":
            continue
        elif said.reply.strip() or said.tool_calls:
            kind = "Replies were cut off, and graded as they were,", limit
        else:
            kind = "The target was cut off before any answer", limit
        cases.setdefault(kind, {})[rollout.case.id] = None
    return [
        f"{what} in {count(len(names), 'case')}: {listing(names, 4)}.{fix}"
        for (what, fix), names in list(cases.items())[:_MOST_STOP_NOTES]
    ]


def metric_notes(metric: Metric | None) -> list[str]:
    if metric in (None, "hard"):
        return []
    return [f"`metric: {metric}`: the splits' scores count partial credit, and are no pass rates."]


def overshoot_notes(job: Job) -> list[str]:
    unbounded = [model for model in job.models.values() if model.unbounded]
    if not (unbounded and job.run.shared.budget.caps_size):
        return []
    return [
        f"{unbounded[0].backend.spec.service} cannot be stopped in mid-call. No call starts past "
        f"the cap, but the {job.run.workers} that can be in flight may overshoot it."
    ]
