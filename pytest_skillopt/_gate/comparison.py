"""Did a change make the subject worse? docs/gating.md has the method."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from pytest_skillopt._evaluator import Evaluator, Rollout, RolloutSpec, by_case, pass_rate
from pytest_skillopt._gate.sensitivity import Sensitivity, sensitivity_of
from pytest_skillopt._gate.statistics import MOST_DRAWS, Evidence, Gain, case_evidence, gain
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import Subject

WORSE_ALPHA = 0.01
"""For the pooled test, and again for all suspects together. So false alarms are at most 2%."""
BETTER_ALPHA = 0.025
MOST_FIX_ROLLOUTS = 24
"""A missed fix does little harm, so confirming fixes has a small cap of its own."""
_CLEAR_LEAD = 0.5
_CLEAR_FIX = 0.75
_FIRST_BAR, _LAST_BAR = 0.4, 2.0
"""All cases are drawn again while the votes' z-score is over a bar that rises between these."""

_Pair = tuple[Rollout, Rollout]
"""One trial of one case, at the base and at the head."""


class Flip(BaseModel):
    """A case, or some checks of it, that passed on one side and not the other."""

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


@dataclass(frozen=True, kw_only=True)
class Comparison:
    verdict: Literal["worse", "better", "no_regression_found"]
    broke: list[Flip]
    fixed: list[Flip]
    noisy: list[str]
    """Cases that changed in the first draws, where new draws did not bear it out."""
    failing_on_both: list[str]
    evidence: list[RolloutSpec]
    """The draws on which `worse` rests."""
    sensitivity: Sensitivity | None = None


def planned_draws(cases: int, trials: int, deterministic: bool) -> tuple[int, int]:
    """The most rollouts that `compare` makes, and the likely number if the change is harmless."""
    first = 2 * cases * trials
    return (first, first) if deterministic else (first + 2 * cases * MOST_DRAWS, first + 2 * cases)


def compare(
    evaluator: Evaluator, base: Subject, head: Subject, cases: Sequence[Case], trials: int
) -> Comparison:
    draws = _Draws(evaluator, base, head, cases, trials)
    falls, rises = _Test(draws, 1, WORSE_ALPHA), _Test(draws, -1, BETTER_ALPHA)
    if not draws.exact:
        _look_for_harm(draws, falls)
        _look_for_fixes(draws, rises)
    worse, better = falls.found, rises.found
    broke, fixed = falls.flips() if worse else [], rises.flips() if better else []
    doubted = {s.case.id for s in (*falls.suspects, *rises.suspects) if s.lead < 1}
    return Comparison(
        verdict="worse" if worse else "better" if better else "no_regression_found",
        broke=broke,
        fixed=fixed,
        noisy=sorted(doubted - {flip.case for flip in (*broke, *fixed)}),
        failing_on_both=[
            name
            for name, pairs in draws.pairs.items()
            if not any(r.grade.hard or any(r.grade.parts.values()) for pair in pairs for r in pair)
        ],
        evidence=falls.evidence() if worse else [],
        sensitivity=draws.sensitivity,
    )


def gain_between(
    before: Sequence[Rollout],
    after: Sequence[Rollout],
    score: Callable[[Sequence[Rollout]], float] = pass_rate,
) -> Gain:
    """The variants of a case are no separate evidence, so they count as one."""
    old, new = by_case(before), by_case(after)
    changes: dict[str, list[float]] = {}
    for name, unit in units_of([*before, *after]).items():
        original = old[name][0].case.variant_of
        changes.setdefault(original or unit, []).append(score(new[name]) - score(old[name]))
    return gain([round(fmean(each), 9) for each in changes.values()])


def units_of(rollouts: Sequence[Rollout]) -> dict[str, str]:
    """For each case, the one that stands for all that share a call or a task with it.

    Cases that send the same task get the same stored reply, so one lucky draw moves them all. Tasks
    that differ only in form are no separate evidence either.
    """
    stands_for = {rollout.case.id: rollout.case.id for rollout in rollouts}

    def unit_of(name: str) -> str:
        while stands_for[name] != name:
            name = stands_for[name]
        return name

    senders: dict[str, str] = {}
    for rollout in rollouts:
        sent = rollout.transcript.input_key
        for key in (*rollout.transcript.keys, *([f"{rollout.case.trigger}:{sent}"] * bool(sent))):
            stands_for[unit_of(rollout.case.id)] = unit_of(senders.setdefault(key, rollout.case.id))
    return {name: unit_of(name) for name in stands_for}


class _Draws:
    """Both sides' rollouts. Each trial of a unit casts one vote, for the side that passed more.

    One vote covers all the unit's cases and criteria, so their correlation does not matter.
    """

    def __init__(
        self, evaluator: Evaluator, base: Subject, head: Subject, cases: Sequence[Case], trials: int
    ) -> None:
        self._evaluator = evaluator
        self._sides = [(base, False), (head, False)]
        """Each with whether it is deterministic, so that its first draw stands for every other."""
        self.cases, self.trials = cases, trials
        self.pairs: dict[str, list[_Pair]] = {case.id: [] for case in cases}
        self.votes: list[int] = []
        """1 for the base, -1 for the head, 0 for a tie."""
        self._made: Counter[str] = Counter()
        first = self._run([(case, trial) for trial in range(trials) for case in cases])
        # Asked only now: whether a Python test uses a noisy judge shows once it has run.
        self._sides = [(side, evaluator.is_deterministic(side)) for side in (base, head)]
        self.exact = all(deterministic for _, deterministic in self._sides)
        self._units = units_of([rollout for pair in first for rollout in pair])
        by_criteria = [
            bool(_vote(ballot)) and not _vote(ballot, criteria=False)
            for start in range(0, len(first), len(cases))
            for ballot in self._record(first[start : start + len(cases)])
        ]
        base_rate = pass_rate(base for base, _ in first)
        self.sensitivity = (
            Sensitivity(pass_rate=base_rate, decline=0)
            if self.exact
            else sensitivity_of(len(self._made), trials, base_rate, fmean(by_criteria))
        )

    def new_draws(self, case: Case) -> int:
        return self._made[self._units[case.id]] - self.trials

    def draw(self, cases: Iterable[Case]) -> None:
        """A unit never uses a trial's number twice, so no vote rests on a reply already seen."""
        self._record(self._run([(case, self._made[self._units[case.id]]) for case in cases]))

    def _run(self, wanted: Sequence[tuple[Case, int]]) -> list[_Pair]:
        """The sides alternate, so that a slow minute of the service slows both."""
        rollouts = self._evaluator.run(
            [
                RolloutSpec(side, case, 0 if deterministic else trial)
                for case, trial in wanted
                for side, deterministic in self._sides
            ]
        )
        return list(zip(rollouts[::2], rollouts[1::2], strict=True))

    def _record(self, pairs: Iterable[_Pair]) -> Iterable[list[_Pair]]:
        by_unit: dict[str, list[_Pair]] = {}
        for pair in pairs:
            self.pairs[pair[0].case.id].append(pair)
            by_unit.setdefault(self._units[pair[0].case.id], []).append(pair)
        self._made.update(by_unit.keys())
        self.votes += map(_vote, by_unit.values())
        return by_unit.values()


@dataclass
class _Suspect:
    """A case, or one criterion or sub-grader of it, that did better on one side at first."""

    case: Case
    check: str | None
    pairs: list[_Pair]
    """All the case's draws. It grows as more are made."""
    direction: int
    """1 if the base did better, -1 if the head did."""

    def passes(self, start: int = 0) -> list[int]:
        """From that draw on: at the side that did better, then at the other."""
        counts = [sum(_passed(p[side], self.check) for p in self.pairs[start:]) for side in (0, 1)]
        return counts[:: self.direction]

    @property
    def lead(self) -> float:
        better, other = self.passes()
        return (better - other) / len(self.pairs)


class _Test:
    """Whether one side does better than the other: on all cases pooled, or on one suspect."""

    def __init__(self, draws: _Draws, direction: int, alpha: float) -> None:
        self._draws, self._direction, self._alpha = draws, direction, alpha
        self._pooled, self._counted = Evidence(), 0
        self._found = False
        self.suspects = self._leading()

    @property
    def found(self) -> bool:
        self._pooled.add(self._direction * vote for vote in self._draws.votes[self._counted :])
        self._counted = len(self._draws.votes)
        self._found |= self._pooled.value >= 1 / self._alpha
        self._found = self._found or any(map(self.confirms, self.suspects))
        return self._found

    def confirms(self, suspect: _Suspect) -> bool:
        """The first draws chose the suspect, so only new draws count, at its share of alpha."""
        if self._draws.exact:
            return True
        first = self._draws.trials
        better, other = suspect.passes(first)
        evidence = case_evidence(better, other, len(suspect.pairs) - first)
        return evidence >= len(self.suspects) / self._alpha

    def evidence(self) -> list[RolloutSpec]:
        confirmed = list(filter(self.confirms, self.suspects))
        first = 0 if self._draws.exact else self._draws.trials
        pairs = [s.pairs[first:] for s in confirmed] or self._draws.pairs.values()
        return [rollout.draw for each in pairs for pair in each for rollout in pair]

    def flips(self) -> list[Flip]:
        clear = [s for s in self.suspects if self.confirms(s) or s.lead > _CLEAR_LEAD]
        named: dict[str, list[_Suspect]] = {}
        for suspect in clear or self._leading():
            named.setdefault(suspect.case.id, []).append(suspect)
        return [
            _flip(each, bool(clear) and any(map(self.confirms, each))) for each in named.values()
        ]

    def _leading(self) -> list[_Suspect]:
        """Each check is followed apart, so a flaky or always failing one hides nothing."""
        candidates = (
            _Suspect(pairs[0][0].case, check, pairs, self._direction)
            for pairs in self._draws.pairs.values()
            for check in (None, *_checks(pairs))
        )
        return [suspect for suspect in candidates if suspect.lead > 0]


def _look_for_harm(draws: _Draws, falls: _Test) -> None:
    """Suspects first, since they are few. What is drawn affects the power, never the error rate."""

    def is_open(suspect: _Suspect) -> bool:
        new = draws.new_draws(suspect.case)
        if found:  # What is left is to keep a flaky case from being named.
            return new < (2 if suspect.lead == 1 else 6) and not falls.confirms(suspect)
        return new < MOST_DRAWS

    suspects = falls.suspects
    while suspects:
        found = falls.found
        if suspects := [s for s in suspects if s.lead >= _CLEAR_LEAD and is_open(s)]:
            draws.draw(_cases_of(suspects))
    for done in range(MOST_DRAWS):
        bar = max(_FIRST_BAR, _LAST_BAR * done / (done + 1))
        if falls.found or sum(draws.votes) <= bar * math.sqrt(sum(map(abs, draws.votes))):
            return
        draws.draw(case for case in draws.cases if draws.new_draws(case) <= done)


def _look_for_fixes(draws: _Draws, rises: _Test) -> None:
    """Each suspect gets one draw. The rest go to a few, since one confirmed fix is enough."""
    width = pairs_left = MOST_FIX_ROLLOUTS // 2
    while pairs_left and not rises.found:
        likely = (s for s in rises.suspects if s.lead >= _CLEAR_FIX)
        cases = [case for case in _cases_of(likely) if draws.new_draws(case) < MOST_DRAWS]
        if not cases:
            return
        draws.draw(cases := cases[:width])
        pairs_left -= len(cases)
        width = max(1, pairs_left // 4)


def _cases_of(suspects: Iterable[_Suspect]) -> list[Case]:
    return list({suspect.case.id: suspect.case for suspect in suspects}.values())


def _checks(pairs: Iterable[_Pair]) -> Iterable[str]:
    return dict.fromkeys(name for pair in pairs for side in pair for name in side.grade.parts)


def _passed(rollout: Rollout, check: str | None) -> bool:
    grade = rollout.grade
    return bool(grade.hard if check is None else grade.parts.get(check, grade.hard))


def _vote(pairs: Sequence[_Pair], criteria: bool = True) -> int:
    """Criteria decide only between sides that passed as many cases."""
    lead = sum(base.grade.hard - head.grade.hard for base, head in pairs)
    if criteria and not lead:
        lead = sum(_passed(p[0], c) - _passed(p[1], c) for p in pairs for c in _checks([p]))
    return (lead > 0) - (lead < 0)


def _flip(suspects: list[_Suspect], confirmed: bool) -> Flip:
    clearest = max(suspects, key=lambda suspect: suspect.lead)
    base, head = clearest.passes()[:: clearest.direction]

    def change(pair: _Pair) -> int:
        lead = _passed(pair[0], clearest.check) - _passed(pair[1], clearest.check)
        return clearest.direction * lead

    return Flip(
        case=clearest.case.id,
        checks=[suspect.check for suspect in suspects if suspect.check is not None],
        base_passes=base,
        head_passes=head,
        draws=len(clearest.pairs),
        confirmed=confirmed,
        trial=max(side.draw.trial for side in max(clearest.pairs, key=change)),
    )
