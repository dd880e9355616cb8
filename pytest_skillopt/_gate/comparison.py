"""Did a change make the skill worse? First draws find suspects, and new draws decide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from pytest_skillopt._bench import Bench, Draw, Rollout, by_case, draws_of, pass_rate
from pytest_skillopt._gate.statistics import Gain, Table, gain, stratified_p
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import Skill

FIRST_DRAWS_ALPHA = 0.005
LOOKS = ((4, 0.02), (8, 0.0), (12, 0.025))
"""New draws in all, per suspect and skill, and each look's share of the 0.05 error rate.

The middle look only lets go of suspects that have stopped looking changed.
"""
SCREENING_PAIRS = 2
_PROMISING_P = 0.1


class Flip(BaseModel):
    """A case, or some checks of it, that passed under one skill and not the other."""

    case: str
    checks: list[str]
    """The criteria or sub-graders that changed. Empty if it is the case as a whole."""
    base_passes: int
    head_passes: int
    draws: int
    confirmed: bool
    """On its own. Otherwise only the flips together are beyond noise."""
    trial: int
    """A trial whose two replies show the change."""


class Comparison(BaseModel):
    verdict: Literal["worse", "better", "no_regression_found"]
    broke: list[Flip] = []
    fixed: list[Flip] = []
    noisy: list[str] = []
    """Cases that changed in the first draws, where new draws did not bear it out."""
    failing_on_both: list[str] = []


@dataclass
class _Suspect:
    case: Case
    checks: list[str]
    pairs: list[tuple[Rollout, Rollout]]
    """The first draws, under the skill that did better in them and under the other."""
    counted: list[tuple[Rollout, Rollout]] = field(default_factory=list)
    """The new draws."""
    confirmed: bool = False

    def passes(self, rollout: Rollout) -> bool:
        return _passes(rollout, self.checks)

    def table(self, pairs: Sequence[tuple[Rollout, Rollout]]) -> Table:
        first, second = (sum(self.passes(pair[side]) for pair in pairs) for side in (0, 1))
        return Table(first, second, len(pairs))

    @property
    def lead(self) -> float:
        first, second, draws = self.table(self.counted or self.pairs)
        return (first - second) / draws


def compare(
    bench: Bench, base: Skill, head: Skill, cases: Sequence[Case], trials: int
) -> Comparison:
    first = bench.run([*draws_of(base, cases, trials), *draws_of(head, cases, trials)])
    before, after = by_case(first[: len(first) // 2]), by_case(first[len(first) // 2 :])
    falls = _Inquiry(bench, base, head, before, after)
    rises = _Inquiry(bench, head, base, after, before)

    worse = falls.confirm() or falls.plain_from_first_draws
    # Missing a gain costs little, so gains get no new draws that the verdict does not need.
    better = rises.plain_from_first_draws
    if bench.deterministic or not (worse or better):
        better = rises.confirm(screen=True)
    broke = falls.flips(base_leads=True) if worse else []
    fixed = rises.flips(base_leads=False) if better or worse else []

    suspected = {suspect.case.id for suspect in (*falls.suspects, *rises.suspects)}
    return Comparison(
        verdict="worse" if worse else "better" if better else "no_regression_found",
        broke=broke,
        fixed=fixed,
        noisy=sorted(suspected - {flip.case for flip in (*broke, *fixed)}),
        failing_on_both=[
            name
            for name in before
            if not any(
                r.grade.hard or any(r.grade.parts.values()) for r in before[name] + after[name]
            )
        ],
    )


def gain_between(
    before: Sequence[Rollout],
    after: Sequence[Rollout],
    score: Callable[[Sequence[Rollout]], float] = pass_rate,
) -> Gain:
    old, new = by_case(before), by_case(after)
    return gain([round(score(new[name]) - score(old[name]), 9) for name in old])


class _Inquiry:
    """Whether `leader` really does better than `other`, on any case or on all together."""

    def __init__(
        self,
        bench: Bench,
        leader: Skill,
        other: Skill,
        under_leader: dict[str, list[Rollout]],
        under_other: dict[str, list[Rollout]],
    ) -> None:
        self._bench = bench
        self._skills = (leader, other)
        everyone = [_suspect(under_leader[name], under_other[name]) for name in under_leader]
        self.suspects = [suspect for suspect in everyone if suspect.lead > 0]
        tables = [
            Table(sum(r.grade.hard for r in first), sum(r.grade.hard for r in second), len(first))
            for first, second in zip(under_leader.values(), under_other.values(), strict=True)
        ]
        self.plain_from_first_draws = stratified_p(tables) <= FIRST_DRAWS_ALPHA
        self._remaining = self.suspects

    def confirm(self, screen: bool = False) -> bool:
        """The first draws chose the suspects, so only new draws count as evidence."""
        if self._bench.deterministic:
            for suspect in self.suspects:
                suspect.confirmed = True
            return bool(self.suspects)
        if screen:
            self._screen()
        everyone = live = self._remaining
        for draws, alpha in LOOKS:
            if not live:
                break
            self._draw_up_to(live, draws, skipped=SCREENING_PAIRS * screen)
            share = alpha if len(everyone) == 1 else alpha / 2
            for suspect in live:
                p = stratified_p([suspect.table(suspect.counted)])
                suspect.confirmed = p <= share / len(everyone)
            # Once some are let go, the rest are a biased sample, and may not be pooled.
            pooled = 1.0
            if len(live) == len(everyone):
                pooled = stratified_p(suspect.table(suspect.counted) for suspect in live)
            if pooled <= share or any(suspect.confirmed for suspect in live):
                return True
            if pooled > _PROMISING_P:
                live = [suspect for suspect in live if suspect.lead >= 0.5]
        return False

    def flips(self, base_leads: bool) -> list[Flip]:
        clear = [s for s in self._remaining if s.confirmed or s.lead >= 0.5]
        flips = []
        for suspect in clear or [s for s in self._remaining if s.lead > 0]:
            pairs = suspect.pairs + suspect.counted
            first, second, draws = suspect.table(pairs)
            shows_it = max(
                pairs, key=lambda pair: suspect.passes(pair[0]) - suspect.passes(pair[1])
            )
            flips.append(
                Flip(
                    case=suspect.case.id,
                    checks=suspect.checks,
                    base_passes=first if base_leads else second,
                    head_passes=second if base_leads else first,
                    draws=draws,
                    confirmed=suspect.confirmed,
                    trial=shows_it[0].draw.trial,
                )
            )
        return flips

    def _screen(self) -> None:
        """Let a suspect go at its first draw that points the other way."""
        leader, other = self._skills
        for offset in range(SCREENING_PAIRS):
            for skill, should_pass in ((other, False), (leader, True)):
                draws = [Draw(skill, s.case, len(s.pairs) + offset) for s in self._remaining]
                rollouts = zip(self._remaining, self._bench.run(draws), strict=True)
                self._remaining = [s for s, rollout in rollouts if s.passes(rollout) == should_pass]

    def _draw_up_to(self, suspects: Sequence[_Suspect], draws: int, skipped: int) -> None:
        wanted = [
            Draw(skill, suspect.case, len(suspect.pairs) + skipped + number)
            for suspect in suspects
            for number in range(draws)
            for skill in self._skills
        ]
        rollouts = iter(self._bench.run(wanted))
        for suspect in suspects:
            suspect.counted = [(next(rollouts), next(rollouts)) for _ in range(draws)]


def _suspect(leading: list[Rollout], other: list[Rollout]) -> _Suspect:
    """Follow just the checks that changed, so that one which always fails hides nothing."""
    checks = [
        check
        for check in leading[0].grade.parts
        if sum(_passes(r, [check]) for r in leading) > sum(_passes(r, [check]) for r in other)
    ]
    return _Suspect(leading[0].case, checks, list(zip(leading, other, strict=True)))


def _passes(rollout: Rollout, checks: Sequence[str]) -> bool:
    grade = rollout.grade
    if not checks:
        return bool(grade.hard)
    return all(grade.parts.get(check, grade.hard) for check in checks)
