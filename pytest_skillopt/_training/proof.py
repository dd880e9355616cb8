"""Make a change fix its own train case, before the selection split is paid for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_skillopt._bench import Bench, Draw, Rollout
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import Skill
from pytest_skillopt._training.editor import Change, build
from pytest_skillopt._training.selection import total

PAIRS = 3
MOST_CASES = 3
_LEAD = 2


@dataclass
class _Claim:
    changes: list[Change]
    candidate: Skill
    cases: list[Case]
    lead: int = 0


class Prover:
    def __init__(self, bench: Bench, unused_trials: Iterator[int]) -> None:
        self._bench = bench
        self._unused_trials = unused_trials

    def proven(
        self, skill: Skill, changes: Sequence[Change], failures: Sequence[Case]
    ) -> list[Change]:
        """The changes that work alone or, if none does, all of them if they work together."""
        claims = [_claim(skill, [change], failures) for change in changes]
        winners = self._test(skill, claims)
        if not winners and len(changes) > 1:
            winners = self._test(skill, [_claim(skill, list(changes), failures)])
        for claim in claims:
            names = ", ".join(case.id for case in claim.cases)
            claim.changes[0].mark("unproven", f"it did not fix {names}")
        for claim in winners:
            for change in claim.changes:
                change.mark("pending")
                for edit in change.edits:
                    edit.proven_on = [case.id for case in claim.cases]
        return [change for claim in winners for change in claim.changes]

    def _test(self, skill: Skill, claims: list[_Claim]) -> list[_Claim]:
        if self._bench.deterministic:
            self._run_pair(skill, claims, trial=0, must_gain=True)
            return [claim for claim in claims if claim.lead > 0]
        # The failure that prompted an edit may have been bad luck, so both sides are drawn anew.
        live = claims
        for left in reversed(range(PAIRS)):
            must_gain = left in (PAIRS - 1, 0)
            self._run_pair(skill, live, next(self._unused_trials), must_gain)
            live = [c for c in live if 0 < c.lead < _LEAD and c.lead + left >= _LEAD]
        return [claim for claim in claims if claim.lead >= _LEAD]

    def _run_pair(self, skill: Skill, claims: list[_Claim], trial: int, must_gain: bool) -> None:
        """If only a gain will do, a candidate that scores nothing needs no run to compare with."""
        edited = self._run([(claim.candidate, claim.cases) for claim in claims], trial)
        hopeful = [
            (claim, rollouts)
            for claim, rollouts in zip(claims, edited, strict=True)
            if not must_gain or any(total(rollouts, None))
        ]
        plain = self._run([(skill, claim.cases) for claim, _ in hopeful], trial)
        for (claim, rollouts), others in zip(hopeful, plain, strict=True):
            after, before = total(rollouts, None), total(others, None)
            claim.lead += (after > before) - (after < before)

    def _run(self, groups: list[tuple[Skill, list[Case]]], trial: int) -> list[list[Rollout]]:
        draws = [Draw(skill, case, trial) for skill, cases in groups for case in cases]
        rollouts = iter(self._bench.run(draws))
        return [[next(rollouts) for _ in cases] for _, cases in groups]


def _claim(skill: Skill, changes: list[Change], failures: Sequence[Case]) -> _Claim:
    named = {edit.fixes for change in changes for edit in change.edits}
    cases = [case for case in failures if case.id in named] or list(failures)
    return _Claim(changes, build(skill, changes)[0], cases[:MOST_CASES])
