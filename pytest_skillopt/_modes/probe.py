"""Is training worth paying for? The test split stays shut."""

import re
from collections.abc import Sequence
from functools import partial

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.text import count
from pytest_skillopt._evaluator import Rollout, by_case, draws_of, pass_rate
from pytest_skillopt._gate.comparison import gain_between
from pytest_skillopt._gate.difference import Difference
from pytest_skillopt._modes.advice import advice_for, effect_note
from pytest_skillopt._modes.few_cases import offer_to_grow
from pytest_skillopt._modes.holdout import Holdout
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.mode import Mode, Plan, metric_notes
from pytest_skillopt._modes.split_advice import (
    FEWEST_TO_SELECT,
    split_line,
    split_warnings,
    why_untrainable,
)
from pytest_skillopt._reports.folder import TRAINING_REPORT, read_report
from pytest_skillopt._reports.report import Probing, Verdict
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import NO_SKILL, Subject
from pytest_skillopt._training.loop import HEADROOM, has_headroom
from pytest_skillopt._training.selection import mean_score

_CARRIES_OVER_WITHIN = 0.1
_OTHERS = {"no_skill": "no skill at all", "own_skill": "the suite's own"}
_OTHER_METHODS = (
    "If the skill says little, one rewrite by a strong model can get most of training's gain. "
    "On some tasks `preset: paper` or GEPA gains more than our defaults (docs/figures.md)."
)


class Probe(Mode):
    name = "probe"

    def __init__(self, job: Job, own_skill: Subject | None = None) -> None:
        """`own_skill` is the suite's, when another is probed in its place."""
        super().__init__(job)
        self.splits = Holdout(job).splits
        self._versions = {"seed": self.suite.subject}
        if own_skill and own_skill.prompt != self.suite.subject.prompt:
            self._versions["own_skill"] = own_skill
        if self.settings.train == "body":
            self._versions["no_skill"] = NO_SKILL
        self.labels = {s.digest: name.replace("_", " ") for name, s in self._versions.items()}
        self.report.splits = self.splits.ids()

    def cases(self) -> Sequence[Case]:
        return (*self.splits.train, *self.splits.selection)

    def plan(self) -> Plan:
        if problems := self.job.obstacles(self.cases()):
            return Plan([split_line(self.splits), *map(str, problems)])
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
                self.score(self.suite.subject, cases)
            finally:
                runs = {name: runner.run(group) for name, group in draws.items()}
            report.scores = {name: self._scores(rollouts) for name, rollouts in runs.items()}
            report.probe = self._findings(runs)
            report.notes += [
                effect_note(Difference.between(runs[name], runs["seed"]), other)
                for name, other in _OTHERS.items()
                if name in runs
            ]
            report.notes += split_warnings(self.splits)
            report.notes += metric_notes(self.settings.metric)
            if not any(rollout.grade.soft for each in runs.values() for rollout in each):
                report.notes.append(
                    "No reply earned any credit. Check that the failure shown is the skill's "
                    "fault, and not the grader's, before you pay for training."
                )
        report.verdict, report.summary = self._verdict()
        report.probe = report.probe or Probing(skill=self.suite.subject.digest)
        report.probe.advice = advice_for(self.suite.subject, report.verdict, report.probe.effect)
        report.notes += [_OTHER_METHODS] * (report.verdict == "worth_training")
        if report.verdict != "too_few_cases":
            report.summary += self._carry_over(report.probe)

    def _scores(self, rollouts: Sequence[Rollout]) -> dict[str, float | None]:
        scores: dict[str, float | None] = {}
        for split in ("train", "selection"):
            names = set(self.report.splits[split])
            own = [rollout for rollout in rollouts if rollout.case.id in names]
            scores[split] = mean_score(own, self.settings.metric) if own else None
        return scores

    def _findings(self, runs: dict[str, list[Rollout]]) -> Probing:
        score = partial(mean_score, metric=self.settings.metric)
        gains = {name: gain_between(each, runs["seed"], score) for name, each in runs.items()}
        bare = by_case(runs.get("no_skill", []))
        return Probing(
            skill=self.suite.subject.digest,
            over_no_skill=gains.get("no_skill"),
            over_own_skill=gains.get("own_skill"),
            pass_without_skill=[name for name, trials in bare.items() if pass_rate(trials) == 1],
            give_away=_giving_away(self.cases()),
            effect=Difference.between(runs["no_skill"], runs["seed"]) if bare else None,
        )

    def _carry_over(self, probe: Probing) -> str:
        """For a skill that was trained on another target, or that stands in for the suite's."""
        now, kept = self.report.score("seed", "selection") or 0, None
        if trained := self._training_elsewhere():
            other, then = trained
            kept = now >= then - _CARRIES_OVER_WITHIN
            self.report.notes.append(
                f"It scored {then:.2f} on selection where it was trained ({other}), and scores "
                f"{now:.2f} here."
            )
        elif not probe.over_own_skill:
            return ""
        gain = probe.over_own_skill or probe.over_no_skill
        helps = gain is not None and gain.beyond_noise
        if kept or self.report.verdict == "no_headroom" or (helps and kept is None):
            return " It carries over to this target."
        if helps:
            return " It carries over only in part: retrain on this target to gain the rest."
        return " Nothing shows that it carries over: retrain on this target."

    def _training_elsewhere(self) -> tuple[str, float] | None:
        """The target and selection score of the training that wrote this skill."""
        try:
            report = read_report((self.job.out or self.suite.folder) / TRAINING_REPORT)
        except InputError:
            return None
        score, target = report.score("best", "selection"), report.usage["target"].model
        same_skill = report.training and report.training.is_best(self.suite.subject.prompt)
        if not same_skill or score is None or target == self.job.usage()["target"].model:
            return None
        return target, score

    def _verdict(self) -> tuple[Verdict, str]:
        if problem := why_untrainable(self.suite, self.splits):
            return (
                "too_few_cases",
                f"It cannot be trained: {problem.cause}. To fix that, {problem.fix}.",
            )
        train, selection = (self.report.score("seed", s) or 0 for s in ("train", "selection"))
        if not self.splits.selection:
            offer = offer_to_grow(self.job, self.splits.train)
            return "too_few_cases", (
                f"The skill scores {train:.2f} on {count(len(self.splits.train), 'case')}. "
                f"Training can fix those, but can show nothing of any other request. {offer}"
            )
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


def _giving_away(cases: Sequence[Case]) -> list[str]:
    """Those where all that the grader looks for stands in the task, but for a choice of labels."""
    wanted = {case.id: case.grader._wanted() if case.grader else () for case in cases}
    labelled = {case.id for case in cases if case.grader and case.grader.type == "exact"}
    labels = {wanted[name][0].strip().lower() for name in labelled}

    def offers_a_choice(case: Case) -> bool:
        own = wanted[case.id][0].lower()
        return any(label not in own and _holds(case.task, label) for label in labels)

    return [
        case.id
        for case in cases
        if wanted[case.id]
        and all(_holds(case.task, text) for text in wanted[case.id])
        and not (case.id in labelled and offers_a_choice(case))
    ]


def _holds(task: str, words: str) -> bool:
    task, words = task.lower(), words.strip().lower()
    return words in task and bool(re.search(rf"(?<!\w){re.escape(words)}(?!\w)", task))
