"""Exact tests, and the interval on a gain."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from pydantic import BaseModel

ALPHA = 0.05
FEWEST_TO_SHOW_A_GAIN = math.ceil(-math.log2(ALPHA))


class Table(NamedTuple):
    """One case's draws: `draws` under each of two skills, and how many passed under each."""

    first: int
    second: int
    draws: int


class Gain(BaseModel):
    """How much better one skill is than another on new cases like these."""

    mean: float
    low: float
    high: float
    wins: int
    losses: int
    cases: int
    p: float

    @property
    def beyond_noise(self) -> bool:
        return self.low > 0

    def __str__(self) -> str:
        points = [f"{round(100 * value):+d}" for value in (self.mean, self.low, self.high)]
        return "{} points (95% interval {} to {})".format(*points)


def stratified_p(tables: Iterable[Table]) -> float:
    """The chance that the first skill would lead by this much, if the two were the same.

    Given each case's number of passes, those of the first skill are hypergeometric, and cases are
    independent. With one case this is Fisher's one-sided test.
    """
    chances, observed = [1.0], 0
    for first, second, draws in tables:
        passes = first + second
        least, most = max(0, passes - draws), min(passes, draws)
        if least == most:
            continue
        ways = math.comb(2 * draws, passes)
        summed = [0.0] * (len(chances) + most - least)
        for extra, share in enumerate(range(least, most + 1)):
            chance = math.comb(draws, share) * math.comb(draws, passes - share) / ways
            for index, earlier in enumerate(chances, extra):
                summed[index] += earlier * chance
        chances = summed
        observed += first - least
    return min(1.0, math.fsum(chances[observed:]))


def sign_p(wins: int, losses: int) -> float:
    """The one-sided sign test."""
    ways = term = 1
    for taken in range(losses):
        term = term * (wins + losses - taken) // (taken + 1)
        ways += term
    return ways / (1 << (wins + losses))


def gain(differences: Sequence[float]) -> Gain:
    """The case, not the draw, is the unit: `differences` has one pass-rate change per case.

    The interval is Agresti and Min's for paired proportions, which adds half a case to each of
    the four outcomes. It is stretched to zero where the exact sign test cannot rule zero out.
    """
    wins, losses = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    size = len(differences) + 2
    centre = math.fsum(differences) / size
    variance = (math.fsum(d * d for d in differences) + 1) / size - centre**2
    margin = NormalDist().inv_cdf(1 - ALPHA / 2) * math.sqrt(variance / size)
    low, high = max(-1, centre - margin), min(1, centre + margin)
    p = sign_p(wins, losses)
    return Gain(
        mean=fmean(differences),
        low=low if p <= ALPHA else min(low, 0),
        high=high if sign_p(losses, wins) <= ALPHA else max(high, 0),
        wins=wins,
        losses=losses,
        cases=len(differences),
        p=p,
    )
