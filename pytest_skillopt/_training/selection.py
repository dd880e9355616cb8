"""The rule that nothing is accepted unless its selection score is strictly higher."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from pytest_skillopt._evaluator import Evaluator, Rollout, RolloutSpec, by_case, draws_of, pass_rate
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.settings import Metric, Settings
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._training.history import Decision
from skillopt_graders import Grade

_FEWEST_WAVES = 4
"""Early stopping takes at most about this many rounds of waiting more than it must."""


def value(grade: Grade, metric: Metric | None) -> float:
    values = {"soft": grade.soft, "mixed": (grade.hard + grade.soft) / 2}
    return values.get(metric or "hard", grade.hard)


def mean_score(rollouts: Sequence[Rollout], metric: Metric | None) -> float:
    return math.fsum(value(rollout.grade, metric) for rollout in rollouts) / len(rollouts)


def total(rollouts: Iterable[Rollout], metric: Metric | None, plus: int = 0) -> tuple[float, float]:
    """A score to compare, and what breaks its ties, with `plus` more perfect draws."""
    grades = [rollout.grade for rollout in rollouts]
    score = math.fsum(value(grade, metric) for grade in grades) + plus
    soft = math.fsum(grade.soft for grade in grades) + plus
    return round(score, 9), 0 if metric else round(soft, 9)


class Selection:
    """Holds the current skill and its scores on the selection split.

    Nothing can beat a perfect score. With `tie_break` cases, a candidate then wins if it is
    perfect too, and scores strictly higher on those.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        cases: Sequence[Case],
        settings: Settings,
        seed: Subject,
        tie_break: Sequence[Case] = (),
        objection_to: Callable[[Subject], str] | None = None,
    ) -> None:
        self._objection_to = objection_to
        self.skill = seed
        self.rollouts = evaluator.run(draws_of(seed, cases, settings.trials))
        self._evaluator = evaluator
        self._settings = settings
        self._metric = settings.metric
        self._tie_break_cases = tie_break

    @property
    def score(self) -> float:
        return mean_score(self.rollouts, self._metric)

    @property
    def unbeatable(self) -> bool:
        return self._tie_break.unbeatable if self._breaks_ties else self._perfect

    @property
    def draws(self) -> list[RolloutSpec]:
        """As many as one challenge can take."""
        more = self._tie_break_cases if self._breaks_ties else ()
        return [r.draw for r in self.rollouts] + draws_of(self.skill, more, self._settings.trials)

    def challenge(
        self,
        candidate: Subject,
        after_step: int,
        shown_beside: Sequence[Rollout] = (),
        wins_ties: bool = False,
    ) -> Decision:
        """Score the current skill's failures first, and stop once the candidate cannot win.

        The decision compares it with `shown_beside`, which are by default the current rollouts.
        """
        earlier, ties = shown_beside or self.rollouts, wins_ties or self._breaks_ties
        hardest_first = sorted(self.rollouts, key=lambda rollout: total([rollout], self._metric))
        waiting = [RolloutSpec(candidate, r.case, r.draw.trial) for r in hardest_first]
        scored: list[Rollout] = []
        while waiting and self._can_win(scored, len(waiting), ties):
            size = self._wave(scored, len(waiting))
            scored += self._evaluator.run(waiting[:size])
            del waiting[:size]

        before = {name: pass_rate(group) for name, group in by_case(earlier).items()}
        gains = {name: pass_rate(group) - before[name] for name, group in by_case(scored).items()}
        decision = Decision(
            after_step=after_step,
            version=candidate.digest,
            accepted=not waiting and self._can_win(scored, 0, ties),
            before=mean_score(earlier, self._metric),
            after=total(scored, self._metric, len(waiting))[0] / len(self.rollouts),
            cut_short=bool(waiting),
            fixed=sorted(name for name, gain in gains.items() if gain > 0),
            broke=sorted(name for name, gain in gains.items() if gain < 0),
        )
        if decision.accepted and self._objection_to:
            decision.objection = self._objection_to(candidate)
            decision.accepted = not decision.objection
        if decision.accepted and self._breaks_ties:
            second = self._tie_break.challenge(candidate, after_step, wins_ties=wins_ties)
            decision.accepted, decision.train = second.accepted, (second.before, second.after)
        if decision.accepted:
            self.skill, self.rollouts = candidate, scored
        return decision

    @property
    def _perfect(self) -> bool:
        return total(self.rollouts, self._metric) >= total([], self._metric, len(self.rollouts))

    @property
    def _breaks_ties(self) -> bool:
        return bool(self._tie_break_cases) and self._perfect

    @cached_property
    def _tie_break(self) -> "Selection":
        """First needed once the score is perfect. From then on, every winner passes through it."""
        return Selection(self._evaluator, self._tie_break_cases, self._settings, self.skill)

    def _can_win(self, scored: Sequence[Rollout], left: int, ties: bool) -> bool:
        most, current = total(scored, self._metric, left), total(self.rollouts, self._metric)
        return most > current or (most == current and ties)

    def _wave(self, scored: Sequence[Rollout], left: int) -> int:
        """The fewest draws whose failure would settle it: those are needed whatever they give."""
        lead = total(scored, self._metric, left)[0] - total(self.rollouts, self._metric)[0]
        return max(1, math.ceil(lead), len(self.rollouts) // _FEWEST_WAVES)
