"""Tests that may be checked after every draw, and the interval on a gain."""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist, fmean

from pydantic import BaseModel

ALPHA = 0.05
FEWEST_TO_SHOW_A_GAIN = math.ceil(-math.log2(ALPHA))
MOST_DRAWS = 15
"""New draws of one case on each side."""
WEIGHTS = (0.15, 0.55, 0.9)
"""A small weight finds a slight difference soonest, and a large one a great difference."""
_BROKEN_RATES = ((0.97, 0.03), (0.95, 0.35), (0.65, 0.05))
"""A case's pass rates before and after it broke. These affect only how soon a break is found."""
_LARGEST_LOG = 100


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


class Agreement(BaseModel):
    """How often a judge gave the verdict that the user did."""

    agreed: int
    marks: int
    low: float
    high: float

    @classmethod
    def of(cls, agreed: Sequence[bool]) -> "Agreement":
        """With Wilson's interval."""
        hits, size, z = sum(agreed), len(agreed), NormalDist().inv_cdf(1 - ALPHA / 2)
        centre = (hits + z * z / 2) / (size + z * z)
        margin = z * math.sqrt(hits * (size - hits) / size + z * z / 4) / (size + z * z)
        low, high = max(0, centre - margin), min(1, centre + margin)
        return cls(agreed=hits, marks=size, low=low, high=high)

    def __str__(self) -> str:
        share, interval = self.agreed / self.marks, f"{self.low:.0%} to {self.high:.0%}"
        return f"{self.agreed:,} of {self.marks:,}, {share:.0%} (95% interval {interval})"


class Evidence:
    """An e-value for the claim that a series of values, each at least -1, has a mean above zero.

    It is a mean of products of `1 + weight * value`. If the claim is false, a batch of independent
    values multiplies each product by at most 1 in expectation, whatever came before. So by Ville's
    inequality the chance that it ever reaches 1 / alpha is at most alpha. That holds after any
    number of batches, and however the next draws are chosen in the light of the earlier ones.
    """

    def __init__(self) -> None:
        self._logs = dict.fromkeys(WEIGHTS, 0.0)

    def add(self, values: Iterable[float]) -> None:
        for value in filter(None, values):
            for weight in WEIGHTS:
                self._logs[weight] += math.log1p(weight * value)

    @property
    def value(self) -> float:
        return _mean_exp(self._logs.values())


def case_evidence(first: int, second: int, draws: int) -> float:
    """An e-value for the claim that one case passes more often on the first side than the second.

    Each side had `draws` draws, and passed `first` and `second` of them. It is the likelihood of
    two rates over that of their midpoint on both sides. For one pair of draws, that ratio has an
    expectation of at most 1 at any true rates where the first is not the higher, so the bound
    of `Evidence` holds for it too.
    """

    def log_ratio(passes: int, rate: float, middle: float) -> float:
        misses = draws - passes
        return passes * math.log(rate / middle) + misses * math.log((1 - rate) / (1 - middle))

    return _mean_exp(
        log_ratio(first, high, (high + low) / 2) + log_ratio(second, low, (high + low) / 2)
        for high, low in _BROKEN_RATES
    )


def _mean_exp(logs: Iterable[float]) -> float:
    return fmean([math.exp(min(log, _LARGEST_LOG)) for log in logs])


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
