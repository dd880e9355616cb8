"""Where each mark of the score chart goes. Both axes run from 0 to 100, so it fits any width."""

import itertools
import math
from dataclasses import dataclass

from pytest_skillopt._reports.report import Report
from pytest_skillopt._training.history import Decision

_MOST_TICKS = 12
_LATER = 0.35
"""Of a step: how far to the right go later candidates, such as the slow update's."""


@dataclass(frozen=True)
class Point:
    x: float
    y: float


@dataclass(frozen=True)
class Chart:
    ticks: list[tuple[float, str]]
    kept: list[tuple[Point, Point]]
    """The segments of the line that follows the current skill's selection score."""
    batches: list[Point]
    candidates: list[tuple[Point, Decision]]
    seed: Point


def chart_of(report: Report) -> Chart | None:
    seed_score = report.score("seed", "selection")
    if not report.training or not report.steps or seed_score is None:
        return None
    last = report.steps[-1].number

    def point(step: float, score: float) -> Point:
        return Point(round(100 * (step + 0.2) / (last + 0.8), 2), round(100 * (1 - score), 2))

    candidates = []
    for step, group in itertools.groupby(report.training.decisions, lambda d: d.after_step):
        decisions = list(group)
        gap = _LATER / max(1, len(decisions) - 1)
        candidates += [(point(step + gap * n, d.after), d) for n, d in enumerate(decisions)]

    corners = [point(0, seed_score)]
    for place, decision in candidates:
        if decision.accepted:
            corners += [Point(place.x, corners[-1].y), place]
    corners.append(Point(100, corners[-1].y))
    ticks = range(0, last + 1, math.ceil(last / _MOST_TICKS))
    return Chart(
        ticks=[(point(step, 0).x, str(step or "seed")) for step in ticks],
        kept=list(itertools.pairwise(corners)),
        batches=[point(s.number, s.train_score) for s in report.steps if s.train_score is not None],
        candidates=candidates,
        seed=corners[0],
    )
