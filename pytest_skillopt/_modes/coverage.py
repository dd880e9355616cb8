"""Which rules of the skill do its cases guard? The test split stays shut."""

from collections.abc import Sequence

from pytest_skillopt._core.text import count
from pytest_skillopt._coverage.rules import rules_of, without
from pytest_skillopt._gate.comparison import compare
from pytest_skillopt._modes.holdout import Holdout
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.mode import Mode, Plan
from pytest_skillopt._reports.report import RuleCoverage
from pytest_skillopt._suites.case import Case


class Coverage(Mode):
    name = "coverage"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.splits = Holdout(job).splits
        self._rules = rules_of(self.suite.subject)
        self.labels = {self.suite.subject.digest: "skill"}
        self.report.splits = self.splits.ids()

    def cases(self) -> Sequence[Case]:
        return (*self.splits.train, *self.splits.selection)

    def plan(self) -> Plan:
        rollouts = len(self.cases()) * (len(self._rules) + 1)
        return Plan([count(len(self._rules), "rule")], rollouts, rollouts)

    def work(self) -> None:
        skill, cases, found = self.suite.subject, self.cases(), []
        self.job.refuse_obstacles(cases)
        self.score(skill, cases)
        for rule in self._rules:
            broke = compare(self.job.runner, skill, without(skill, [rule]), cases, 1).broke
            found.append(
                RuleCoverage(
                    file=rule.file,
                    line=rule.line,
                    text=rule.text,
                    status="guarded" if broke else "untested",
                    cases=[flip.case for flip in broke],
                )
            )
        self.report.coverage = found
        guarded = sum(each.status == "guarded" for each in found)
        self.report.summary = f"Cases guard {guarded} of {count(len(found), 'rule')}."
        self.report.verdict = "measured"
