"""Two versions on the same cases: which is ahead, and how large a gap could have gone unseen."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, Self

from pydantic import BaseModel

from pytest_skillopt._core.text import count
from pytest_skillopt._evaluator import Rollout, pass_rate
from pytest_skillopt._gate.comparison import gain_between
from pytest_skillopt._gate.statistics import ALPHA, Gain

MARGIN = 0.1
"""One version may stand in for another once a larger loss than this is ruled out."""
_CLEAR_LEAD = 0.25


class Scored(BaseModel):
    before: float
    after: float
    gain: Gain

    @classmethod
    def of(cls, before: Sequence[Rollout], after: Sequence[Rollout], credit: bool) -> Self:
        score = partial_credit if credit else pass_rate
        return cls(
            before=score(before), after=score(after), gain=gain_between(before, after, score)
        )


class Difference(BaseModel):
    passes: Scored
    credit: Scored | None = None
    """With partial credit, if any reply earned some."""

    @classmethod
    def between(cls, before: Sequence[Rollout], after: Sequence[Rollout]) -> Self:
        scored = partial(Scored.of, before, after)
        in_part = any(each.grade.soft != each.grade.hard for each in (*before, *after))
        return cls(passes=scored(credit=False), credit=scored(credit=True) if in_part else None)

    @property
    def finding(self) -> Literal["better", "probably_better", "worse", "mixed", "none"]:
        """The interval is made for passes, and is too wide for small steady gains of credit."""
        gains = self._gains
        better, worse = any(g.beyond_noise for g in gains), any(g.high < 0 for g in gains)
        if better or worse:
            return "mixed" if better and worse else "better" if better else "worse"
        leads = (g.mean >= _CLEAR_LEAD and g.wins > 2 * g.losses + 1 for g in gains)
        ahead = any(leads) or any(g.p <= ALPHA for g in gains)
        return "probably_better" if ahead and min(g.mean for g in gains) >= 0 else "none"

    @property
    def most_gained(self) -> float:
        return max(_bound(g.mean, g.high, g.cases) for g in self._gains)

    @property
    def most_lost(self) -> float:
        return max(_bound(-g.mean, -g.low, g.cases) for g in self._gains)

    @property
    def _gains(self) -> list[Gain]:
        return [each.gain for each in (self.passes, self.credit) if each]


def partial_credit(rollouts: Sequence[Rollout]) -> float:
    return math.fsum(each.grade.soft for each in rollouts) / len(rollouts)


def points(share: float) -> str:
    """Rounded up, since it is a bound."""
    return count(math.ceil(round(100 * share, 6)), "point")


def _bound(mean: float, end: float, cases: int) -> float:
    """Where few cases differ the interval is too narrow: a rare kind may not be among them."""
    return min(1, max(0, end, mean + 1 - math.pow(ALPHA, 1 / cases)))
