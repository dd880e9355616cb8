"""Which rules of the skill do its cases guard? It runs every case, as a test or a gate does."""

from collections.abc import Sequence
from itertools import groupby

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import count, listing
from pytest_skillopt._coverage.opinion import exercised_rules, most_questions
from pytest_skillopt._coverage.rules import Rule, on_trial_without, rules_of, text_around
from pytest_skillopt._coverage.search import Guards, find_guards, planned_rollouts
from pytest_skillopt._evaluator import pass_rate
from pytest_skillopt._modes.holdout import Holdout
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.mode import Mode, Plan
from pytest_skillopt._reports.report import CoverageDetails, CoveredFile, RuleCoverage
from pytest_skillopt._suites.case import Case

DRAFTED_FOR = "drafted_for_rule"
"""The key under which a case that `grow --untested` wrote has its rule's text."""
MOST_RULES = 2000


class Coverage(Mode):
    name = "coverage"

    def __init__(self, job: Job, no_model: bool = False) -> None:
        super().__init__(job)
        self._skill = self.suite.subject
        self._rules = rules_of(self._skill)
        self._no_opinion = "--no-model was given" if no_model else _why_no_opinion(job)
        splits = Holdout(job).splits
        held_out = {case.id for case in (*splits.selection, *splits.test)}
        self._readable = [c for c in self.cases() if held_out.isdisjoint((c.id, c.variant_of))]
        self.labels = {self._skill.digest: "whole skill"}
        self.report.splits = splits.ids()

    def cases(self) -> Sequence[Case]:
        """A trigger case tries the description, which holds no rule."""
        return [case for case in self.suite.cases if not case.trigger]

    def plan(self) -> Plan:
        try:
            self._refuse_what_cannot_work()
        except InputError as error:
            return Plan([str(error)])
        rules, cases = len(self._rules), len(self.cases())
        exact = self.job.runner.is_known_deterministic
        most, usual = planned_rollouts(rules, cases, self.settings.trials, exact)
        files = count(len({rule.file for rule in self._rules}), "file")
        line = (
            f"{count(rules, 'rule')} in {files}, and {count(cases, 'case')}: about {usual:,} "
            "rollouts if one rule in five is guarded"
        )
        questions = 0 if self._no_opinion else most_questions(rules, len(self._readable))
        return Plan([line], most, usual, questions)

    def work(self) -> None:
        self._refuse_what_cannot_work()
        job, report, cases = self.job, self.report, self.cases()
        report.scores = {"skill": pass_rate(self.score(self._skill, cases))}
        guards = find_guards(
            job.runner, self._skill, cases, self._rules, self.settings.trials, self._show_progress
        )
        bare = on_trial_without(self._skill, guards.unguarded)
        self.labels.setdefault(bare.digest, "guarded rules only")
        exercised = {} if self._no_opinion else self._exercised(guards)
        report.coverage = [
            RuleCoverage(
                file=rule.file,
                line=rule.line,
                text=rule.shown,
                status="guarded" if names else "redundant" if rule in exercised else "untested",
                cases=names or exercised.get(rule, []),
            )
            for rule, names in guards.cases.items()
        ]
        report.coverage_details = CoverageDetails(
            files=[
                CoveredFile(file=name, around=text_around(self._skill.texts[name], list(rules)))
                for name, rules in groupby(self._rules, lambda rule: rule.file)
            ],
            backed_up=[n for n, rule in enumerate(self._rules) if rule in guards.backed_up],
            failing=[case.id for case in cases if case.id not in guards.passes],
            unexplained=guards.unexplained,
            has_opinion=not self._no_opinion,
        )
        report.notes += self._notes(guards)
        report.verdict, report.summary = "measured", self._summary(guards, len(exercised))

    def _refuse_what_cannot_work(self) -> None:
        if not self._rules:
            cause, fix = "it has no rule to take out", "write its instructions under the headings"
        elif len(self._rules) > MOST_RULES:
            cause = f"it has {len(self._rules):,} rules, and coverage takes {MOST_RULES:,}"
            fix = "move long tables of data out of its documents"
        elif not self.cases():
            cause, fix = "no case of its suite checks a reply", "add some with `skillopt init`"
        else:
            return self.job.refuse_obstacles(self.cases())
        raise InputError(Problem(self.suite.skill_path, cause, fix))

    def _show_progress(self, guarded: int) -> None:
        self.job.progress = f"taking rules out; {guarded:,} guarded so far"

    def _exercised(self, guards: Guards) -> dict[Rule, list[str]]:
        """A case that was drafted for a rule is a model's opinion too, and need not be read."""
        self.job.progress = "asking which other rules the cases exercise"
        found = exercised_rules(self.job.model("optimizer"), self._skill, guards, self._readable)
        passing = [rollout.case for rollout in guards.passing_whole.values()]
        for rule in guards.unguarded:
            if drafts := [c.id for c in passing if c.metadata.get(DRAFTED_FOR) == rule.shown]:
                found[rule] = sorted({*found.get(rule, ()), *drafts})
        return found

    def _summary(self, guards: Guards, redundant: int) -> str:
        if not guards.passes:
            return "No case passes with the whole skill, so none can guard a rule."
        total, unguarded = len(self._rules), len(guards.unguarded)
        summary = f"Cases guard {total - unguarded:,} of {count(total, 'rule')}."
        if self._no_opinion or not unguarded:
            return summary
        return (
            f"{summary} In a model's opinion, the rest are {redundant:,} redundant and "
            f"{unguarded - redundant:,} untested."
        )

    def _notes(self, guards: Guards) -> list[str]:
        if not (guards.unguarded and guards.passes):
            return []
        notes = ["With all unguarded rules out at once, no case was found to break."]
        if guards.unexplained:
            notes = [
                "Do not delete the unguarded rules. With all of them out, these cases break, "
                f"though no one rule was confirmed as the cause: {listing(guards.unexplained)}."
            ]
        if self._no_opinion:
            notes.append(f"Some untested rules may be redundant: {self._no_opinion}.")
        elif hidden := len(self.cases()) - len(self._readable):
            notes.append(
                f"The opinion is on the {count(len(self._readable), 'train case')}. The optimizer "
                f"never reads the {hidden:,} held out, which may exercise some untested rules."
            )
        return notes


def _why_no_opinion(job: Job) -> str:
    try:
        small = job.model("optimizer").small
    except InputError:
        if job.settings.optimizer:
            raise
        return "to tell, name a model as `optimizer`"
    return "to tell, name a larger model as `optimizer`" if small else ""
