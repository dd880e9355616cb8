"""How a change moved the target's tokens, cost and time, and whether that is over a limit."""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from statistics import fmean, stdev
from typing import Literal

from pydantic import BaseModel

from pytest_skillopt._core.calls import RolloutUsage
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._evaluator import Evaluator, Rollout, RolloutSpec
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.skill import Subject

Measure = Literal["tokens", "cost", "latency"]
SETTING_OF: dict[Measure, str] = {
    "tokens": "max_token_increase",
    "cost": "max_cost_increase",
    "latency": "max_latency_increase",
}
_CRITICAL_T = {3: 11.2, 5: 5.4, 8: 3.9}
"""After so many rounds, Student's t at 0.4%, 0.3% and 0.3%: a limit's error rate is 1%."""
_MOST_ROUNDS = max(_CRITICAL_T)
SAME_TIME = 900
"""Calls that finished within this many seconds of each other count as timed together."""
_FORMATS = {"tokens": "{}", "cost": "${}", "latency": "{} s"}

_Round = list[tuple[RolloutUsage, RolloutUsage]]
"""Draws of every case, at the base and at the head."""


class UsageChange(BaseModel):
    """The mean for one rollout on each side, in tokens, US dollars or seconds."""

    measure: Measure
    base: float
    head: float
    timed_apart: bool = False
    """The two latencies are from different times, so the service's load may be the difference."""
    estimated: bool = False
    """A backend counted no tokens, so they are estimated from the length of the text."""
    limit: float | None = None
    exceeded: bool = False
    """The increase is over the limit, beyond noise. This fails the gate."""

    @property
    def over_limit(self) -> bool:
        return self.limit is not None and self.head > self.base * (1 + self.limit + 1e-9)

    def __str__(self) -> str:
        base, head = (_FORMATS[self.measure].format(_rounded(n)) for n in (self.base, self.head))
        text = f"{self.measure} per rollout: {base} to {head}"
        if self.base:
            text += f" ({self.head / self.base - 1:+z.0%})"
        if self.over_limit:
            text += f", over `{SETTING_OF[self.measure]}: {self.limit:g}`"
            text += "" if self.exceeded else " but within noise"
        text += ", estimated from the text's length" * self.estimated
        return text + ", timed in different runs" * self.timed_apart


def _rounded(amount: float) -> str:
    """At least two significant digits, and never an exponent."""
    decimals = max(0, 1 - math.floor(math.log10(amount))) if amount > 0 else 0
    return f"{amount:,.{decimals}f}"


def planned_usage_draws(cases: int, settings: Settings) -> int:
    """The most rollouts that `compare_usage` adds."""
    limited = any(getattr(settings, name) is not None for name in SETTING_OF.values())
    return 2 * cases * _MOST_ROUNDS * limited


def compare_usage(
    evaluator: Evaluator,
    base: Subject,
    head: Subject,
    cases: Sequence[Case],
    trials: int,
    usage_of: Callable[[Rollout], RolloutUsage],
    settings: Settings,
) -> list[UsageChange]:
    """A measure that is unknown on either side, and has no limit, is left out."""

    def draw(numbers: Iterable[int]) -> _Round:
        specs = [RolloutSpec(s, case, n) for n in numbers for case in cases for s in (base, head)]
        used = list(map(usage_of, evaluator.run(specs)))
        return list(zip(used[::2], used[1::2], strict=True))

    # No other change uses these trial numbers. So both sides are drawn together, and only once.
    start = 1000 * (1 + zlib.crc32(f"{base.digest} {head.digest}".encode()) % 100_000)

    @cache
    def round_(number: int) -> _Round:
        return draw([start + number] if number else range(trials))

    exact = evaluator.is_deterministic(base) and evaluator.is_deterministic(head)
    changes = []
    for measure, setting in SETTING_OF.items():
        if (limit := getattr(settings, setting)) is not None:
            rounds = map(round_, range(_MOST_ROUNDS + 1))
            changes.append(_check(measure, limit, rounds, exact and measure != "latency"))
        elif means := _means(measure, round_(0)):
            apart = measure == "latency" and not _timed_together(round_(0))
            changes.append(_change(measure, [means], timed_apart=apart))
    for change in changes:
        if change.measure != "latency":
            change.estimated = any(side.estimated for pair in round_(0) for side in pair)
    return [change for change in changes if change.base or change.head or change.limit is not None]


def _check(measure: Measure, limit: float, rounds: Iterable[_Round], exact: bool) -> UsageChange:
    """Draws rounds while their mean is over the limit, until a t-test on the rounds decides.

    A round's mean is one observation, so cases that share a call, or a slow minute, count once.
    """
    seen: list[tuple[float, float]] = []
    change = None
    for pairs in rounds:
        means = _means(measure, pairs)
        if means is None and measure == "cost":
            cause = "the target did not say what a call cost, so this cannot be checked"
            fix = "give it a `price`, or have it return a `usage` with a `cost`"
            raise InputError(Problem(SETTING_OF[measure], cause, fix))
        if means is None or (measure == "latency" and not _timed_together(pairs)):
            continue
        seen.append(means)
        change = _change(measure, seen, limit=limit)
        if change.over_limit:
            change.exceeded = exact or _beyond_noise([h - b * (1 + limit) for b, h in seen])
        if change.exceeded or not change.over_limit or len(seen) == _MOST_ROUNDS:
            break
    if change is None:
        cause, fix = "the two sides could not be timed together", "run with --skillopt-fresh"
        raise InputError(Problem(SETTING_OF[measure], cause, fix))
    return change


def _beyond_noise(excesses: Sequence[float]) -> bool:
    critical = _CRITICAL_T.get(rounds := len(excesses))
    return critical is not None and fmean(excesses) > critical * stdev(excesses) / math.sqrt(rounds)


def _means(measure: Measure, pairs: _Round) -> tuple[float, float] | None:
    base, head = ([getattr(pair[side], measure) for pair in pairs] for side in (0, 1))
    return None if None in base + head else (fmean(base), fmean(head))


def _timed_together(pairs: _Round) -> bool:
    return all(abs(base.finished - head.finished) <= SAME_TIME for base, head in pairs)


def _change(
    measure: Measure,
    means: Sequence[tuple[float, float]],
    limit: float | None = None,
    timed_apart: bool = False,
) -> UsageChange:
    base, head = map(fmean, zip(*means, strict=True))
    return UsageChange(measure=measure, base=base, head=head, limit=limit, timed_apart=timed_apart)
