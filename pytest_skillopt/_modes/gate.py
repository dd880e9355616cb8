"""Did this change make the skill worse? The merge base against the working tree."""

from collections.abc import Mapping, Sequence

from pytest_skillopt._bench import by_case, draws_of, pass_rate
from pytest_skillopt._core.text import count, listing
from pytest_skillopt._gate.baseline import baseline_of
from pytest_skillopt._gate.comparison import LOOKS, SCREENING_PAIRS, Comparison, compare
from pytest_skillopt._gate.merge_base import MergeBase
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.mode import Mode, Plan
from pytest_skillopt._reports.records import unified_diff
from pytest_skillopt._reports.report import Gating
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import Skill
from skillopt_graders import Grader


class Gate(Mode):
    name = "gate"

    def __init__(self, job: Job, base: MergeBase, types: Mapping[str, type[Grader]]) -> None:
        super().__init__(job)
        suite = self.suite.with_skill_files()
        self.head = suite.skill
        self.baseline = baseline_of(suite, base, types)
        old = self.baseline.skill
        self._skill_changed = old is None or old.digest != self.head.digest
        self.labels = ({old.digest: "base"} if old else {}) | {self.head.digest: "head"}
        self.report.scores = {"base": None, "head": None}
        self._gating = self.report.gate = Gating(
            ref=base.ref,
            commit=base.commit,
            base=old.digest if old else None,
            head=self.head.digest,
            diff=unified_diff(old.prompt, self.head.prompt, self.report.skill) if old else "",
            changes=self.baseline.changes,
        )

    def cases(self) -> Sequence[Case]:
        touched = {*self.baseline.changes.new, *self.baseline.changes.altered}
        return [case for case in self.job.cases if self._skill_changed or case.id in touched]

    def plan(self) -> Plan:
        cases = len(self.cases())
        first = cases * self.settings.trials
        if self.baseline.skill and self._skill_changed:
            new_draws = 2 * cases * (2 * LOOKS[-1][0] + SCREENING_PAIRS)
            most = 2 * first + (0 if self.job.runner.deterministic else new_draws)
            return Plan(
                [f"the skill changed: {count(cases, 'case')} run on both sides"], most, 3 * first
            )
        if not cases:
            return Plan()
        return Plan([f"{count(cases, 'new or altered case')} run once"], first, first)

    def work(self) -> None:
        report, cases, old = self.report, self.cases(), self.baseline.skill
        self._note_limits(old)
        self.job.refuse_obstacles(cases)
        if old and self._skill_changed and cases:
            self._compare(old, cases)
            return
        if not cases:
            fewer = self.baseline.changes.removed
            report.verdict = "no_regression_found" if fewer else "unchanged"
            report.summary = "The skill and its cases are as they were, so nothing was run."
            if fewer:
                report.summary = "The skill is as it was, but cases were removed. Nothing was run."
            return
        rollouts = self.score(self.head, cases)
        report.scores["head"] = pass_rate(rollouts)
        passing = [name for name, trials in by_case(rollouts).items() if pass_rate(trials) == 1]
        tally = (
            f"{len(passing)} of {count(len(cases), 'new or altered case' if old else 'case')} pass"
        )
        if old is None:
            report.verdict = "new_skill"
            report.summary = f"The skill is new, so there is nothing to compare it with. {tally}."
            return
        report.scores["base"] = report.scores["head"]
        self._gating.failing_on_both = [n for n, t in by_case(rollouts).items() if not pass_rate(t)]
        report.verdict, report.summary = "no_regression_found", f"The skill is as it was. {tally}."

    def _compare(self, old: Skill, cases: Sequence[Case]) -> None:
        report, runner, trials = self.report, self.job.runner, self.settings.trials
        try:
            found = compare(runner, old, self.head, cases, trials)
        finally:
            self.job.results = by_case(runner.finished(draws_of(self.head, cases, trials)))
        for side, skill in (("base", old), ("head", self.head)):
            report.scores[side] = pass_rate(runner.run(draws_of(skill, cases, trials)))
        gating = self._gating
        gating.broke, gating.fixed, gating.noisy = found.broke, found.fixed, found.noisy
        gating.failing_on_both = found.failing_on_both
        report.verdict, report.summary = found.verdict, self._sentence(found, len(cases))

    def _sentence(self, found: Comparison, cases: int) -> str:
        if found.verdict == "worse":
            if not any(flip.confirmed or flip.head_passes == 0 for flip in found.broke):
                return "The change made the skill worse: its cases pass less often than they did."
            names = listing(flip.case for flip in found.broke)
            return f"The change broke {count(len(found.broke), 'case')}: {names}."
        if found.verdict == "better":
            return f"The change fixed {count(len(found.fixed), 'case')}, and none was found broken."
        unseen = "what they do not cover"
        if not self.job.runner.deterministic:
            unseen += ", and would likely miss a slight, even decline: --skillopt-trials buys power"
        return (
            f"No regression was found on {count(cases, 'case')}. This run could not see {unseen}."
        )

    def _note_limits(self, old: Skill | None) -> None:
        notes = self.report.notes
        if why := self.baseline.changes.unreadable:
            notes.append(f"The base's cases could not be read, so all count as new: {why}.")
        if len(self.job.cases) < len(self.suite.cases):
            notes.append(
                f"Only {len(self.job.cases)} of {len(self.suite.cases)} cases were selected."
            )
        if old and (
            names := [
                n
                for n in {*old.files, *self.head.files}
                if old.files.get(n) != self.head.files.get(n)
            ]
        ):
            chat = not self.job.model("target").backend.agentic
            blind = " A chat target sees only SKILL.md, so that was not tested." * chat
            notes.append(f"Files of the skill changed: {listing(sorted(names))}.{blind}")
