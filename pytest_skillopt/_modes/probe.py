"""Is training worth paying for? The test split stays shut."""

import re
from collections.abc import Sequence
from contextlib import suppress

from pytest_skillopt._bench import Rollout, by_case, draws_of, pass_rate
from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.text import count
from pytest_skillopt._gate.comparison import gain_between
from pytest_skillopt._gate.statistics import Gain
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.mode import Mode, Plan
from pytest_skillopt._modes.split_advice import (
    FEWEST_TO_SELECT,
    split_line,
    split_warnings,
    why_untrainable,
)
from pytest_skillopt._reports.folder import TRAINING_REPORT, read_report
from pytest_skillopt._reports.report import Probing, Verdict
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import NO_SKILL, Skill
from pytest_skillopt._training.loop import HEADROOM, has_headroom
from pytest_skillopt._training.selection import mean_score

_CARRIES_OVER_WITHIN = 0.1


class Probe(Mode):
    name = "probe"

    def __init__(self, job: Job, own_skill: Skill | None = None) -> None:
        """`own_skill` is the suite's, when another is probed in its place."""
        super().__init__(job)
        self.splits = self.suite.splits
        self._versions = {"seed": self.suite.skill}
        if own_skill and own_skill.prompt != self.suite.skill.prompt:
            self._versions["own_skill"] = own_skill
        if self.settings.train == "body":
            self._versions["no_skill"] = NO_SKILL
        self.labels = {s.digest: name.replace("_", " ") for name, s in self._versions.items()}
        self.report.splits = self.splits.ids()

    def cases(self) -> Sequence[Case]:
        return (*self.splits.train, *self.splits.selection)

    def plan(self) -> Plan:
        rollouts = len(self.cases()) * self.settings.trials * len(self._versions)
        return Plan([split_line(self.splits)], rollouts, rollouts)

    def work(self) -> None:
        report, cases, runner = self.report, self.cases(), self.job.runner
        self.job.refuse_obstacles(cases)
        if cases:
            draws = {n: draws_of(s, cases, self.settings.trials) for n, s in self._versions.items()}
            for draw in (draw for group in draws.values() for draw in group):
                runner.start(draw)
            try:
                self.score(self.suite.skill, cases)
            finally:
                runs = {name: runner.run(group) for name, group in draws.items()}
            report.scores = {name: self._scores(rollouts) for name, rollouts in runs.items()}
            report.probe = self._findings(runs)
            report.notes += [*self._what_the_skill_adds(report.probe), *split_warnings(self.splits)]
        report.verdict, report.summary = self._verdict()

    def _scores(self, rollouts: Sequence[Rollout]) -> dict[str, float | None]:
        scores: dict[str, float | None] = {}
        for split in ("train", "selection"):
            names = set(self.report.splits[split])
            own = [rollout for rollout in rollouts if rollout.case.id in names]
            scores[split] = mean_score(own, self.settings.metric) if own else None
        return scores

    def _findings(self, runs: dict[str, list[Rollout]]) -> Probing:
        gains = {name: gain_between(rollouts, runs["seed"]) for name, rollouts in runs.items()}
        bare = by_case(runs.get("no_skill", []))
        return Probing(
            skill=self.suite.skill.digest,
            over_no_skill=gains.get("no_skill"),
            over_own_skill=gains.get("own_skill"),
            pass_without_skill=[name for name, trials in bare.items() if pass_rate(trials) == 1],
            give_away=[case.id for case in self.cases() if _gives_away(case)],
        )

    def _what_the_skill_adds(self, probe: Probing) -> list[str]:
        notes = []
        if gain := probe.over_no_skill:
            notes.append(f"Against no skill at all, the skill {_effect(gain)}.")
        if gain := probe.over_own_skill:
            advice = "It carries over to this target."
            if not gain.beyond_noise:
                advice = "That does not show that it carries over: retrain on this target."
            notes.append(f"Against the suite's own skill, it {_effect(gain)}. {advice}")
        return notes + self._against_its_training()

    def _against_its_training(self) -> list[str]:
        """If this skill came from a training on another target, say how it does on this one."""
        now, target = self.report.score("seed", "selection"), self.job.usage()["target"].model
        with suppress(InputError):
            trained = read_report((self.job.out or self.suite.folder) / TRAINING_REPORT)
            then, other = trained.score("best", "selection"), trained.usage["target"].model
            same_skill = trained.training and trained.training.best_text == self.suite.skill.prompt
            if same_skill and other != target and then is not None and now is not None:
                advice = (
                    "it carries over"
                    if now >= then - _CARRIES_OVER_WITHIN
                    else "retrain for this target"
                )
                return [
                    f"It scored {then:.2f} on selection where it was trained ({other}), and "
                    f"scores {now:.2f} here: {advice}."
                ]
        return []

    def _verdict(self) -> tuple[Verdict, str]:
        if problem := why_untrainable(self.suite):
            return (
                "too_few_cases",
                f"It cannot be trained: {problem.cause}. To mend that, {problem.fix}.",
            )
        train, selection = (self.report.score("seed", s) or 0 for s in ("train", "selection"))
        scores = f"The skill scores {train:.2f} on train and {selection:.2f} on selection"
        if len(self.splits.selection) < FEWEST_TO_SELECT:
            few = count(len(self.splits.selection), "selection case")
            return (
                "too_few_cases",
                f"{scores}, but {few} cannot tell a good edit from luck. Add cases.",
            )
        if has_headroom(train, selection, self.splits):
            return "worth_training", f"{scores}, so training has room to work."
        return "no_headroom", (
            f"{scores}. Training stops above {HEADROOM} or at a perfect selection score, so it has "
            "nothing to gain on these cases."
        )


def _effect(gain: Gain) -> str:
    if gain.beyond_noise:
        return f"helps: {gain}"
    return f"does harm: {gain}" if gain.high < 0 else f"shows no effect beyond noise: {gain}"


def _gives_away(case: Case) -> bool:
    """Everything that the grader looks for stands, as whole words, in the task."""
    wanted = case.grader._wanted() if case.grader else ()
    patterns = (rf"(?<!\w){re.escape(text.strip())}(?!\w)" for text in wanted)
    return bool(wanted) and all(re.search(each, case.task, re.IGNORECASE) for each in patterns)
