"""Which cases guard each rule. docs/coverage.md has the method.

The search starts with every rule out, and puts back those that a case is shown to need. So the
rules that it leaves out have been tried all together, and of two that cover for each other, the
first is put back.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, count
from typing import TypeVar

from pytest_skillopt._core.errors import SkilloptError
from pytest_skillopt._coverage.rules import Rule, on_trial_without, rules_of
from pytest_skillopt._evaluator import Evaluator, Rollout, RolloutSpec, draws_of
from pytest_skillopt._gate.comparison import WORSE_ALPHA
from pytest_skillopt._gate.statistics import ALPHA, MOST_DRAWS, case_evidence
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import Subject

T = TypeVar("T")

_Removed = int
"""A set of rules, with a bit for each."""
_Draw = tuple[_Removed, Case, int]
_Work = Generator[list[_Draw], None, T]
"""It yields the draws that it needs next, so that those of several cases are made together."""

_WHOLE: _Removed = 0
_FIRST_JUDGING_TRIAL = 2_000_000
"""No draw that chose a suspect has such a number."""
_NO_SUSPECT_BELOW, _CLEARED_BELOW = 0.3, 0.2
"""The evidence at which drawing stops. These affect the cost and the misses, not false findings."""
_MOST_SUSPECTS = 3
"""For one case, in one round."""
_LIKELY_ENOUGH = 0.85
_MOST_DRAWS_PER_HALVING = 8
_LOG_OF_A_FIRST_SLIP = -20
_USUAL, _UNUSUAL = 2, 0.2
"""Before any draw, a case is expected to pass with its rule, and fail without, ten times to one."""


@dataclass(kw_only=True)
class Guards:
    cases: dict[Rule, list[str]]
    """Every rule, with the cases that break without it."""
    passes: dict[str, Rollout] = field(default_factory=dict)
    """For each case that passes with the whole skill, a rollout that does. No other can guard.

    If it always fails but meets some of its criteria, passing means meeting those.
    """
    backed_up: set[Rule] = field(default_factory=set)
    """Guarded rules whose case breaks only if some unguarded ones go too."""
    unexplained: list[str] = field(default_factory=list)
    """Cases that break when all unguarded rules go, though no one rule could be confirmed.

    If there are none, the unguarded rules can all go together, as far as the cases show.
    """

    @property
    def passing_whole(self) -> dict[str, Rollout]:
        """Only these can show a rule to be redundant: another may miss that very rule."""
        return {n: r for n, r in self.passes.items() if r.grade.hard and n not in self.unexplained}

    @property
    def unguarded(self) -> list[Rule]:
        return [rule for rule, names in self.cases.items() if not names]


def find_guards(
    evaluator: Evaluator,
    subject: Subject,
    cases: Sequence[Case],
    rules: Sequence[Rule] | None = None,
    trials: int = 1,
    on_round: Callable[[int], None] = lambda guarded: None,
) -> Guards:
    """Only `rules` are taken out: by default, all of the subject's."""
    rules = rules_of(subject) if rules is None else rules
    return _Search(evaluator, subject, cases, rules, trials).run(on_round)


def planned_rollouts(rules: int, cases: int, trials: int, deterministic: bool) -> tuple[int, int]:
    """The most that a search makes, and the likely number if one rule in five is guarded."""
    halvings, guarded = rules.bit_length(), min(cases, math.ceil(rules / 5))
    if deterministic:
        return 2 * (rules + 2) * (cases + halvings + 1), 5 * cases + guarded * halvings
    most = 2 * (rules + 2) * (cases * trials + halvings + MOST_DRAWS) + 2 * cases * MOST_DRAWS
    return most, (5 * trials + 2) * cases + guarded * (halvings + MOST_DRAWS)


@dataclass(frozen=True)
class _Needed:
    """A rule that was put back."""

    shown_by: Case
    others: Sequence[Case]
    """The cases that were broken at the time, and so may need it too."""


class _Search:
    def __init__(
        self,
        evaluator: Evaluator,
        subject: Subject,
        cases: Sequence[Case],
        rules: Sequence[Rule],
        trials: int,
    ) -> None:
        self._evaluator, self._cases, self._rules = evaluator, cases, rules
        self._skill = cache(
            lambda out: on_trial_without(subject, (rules[n] for n in _members(out)))
        )
        # First, since whether a Python test uses a noisy judge shows only once it has run.
        evaluator.run(draws_of(subject, cases))
        self._exact = evaluator.deterministic
        self._trials = 1 if self._exact else trials
        self._most, _ = planned_rollouts(len(rules), len(cases), trials, self._exact)
        self._made = 0
        self._has_varied = False
        """Whether any case has both passed and failed under one skill."""
        self._seen: dict[tuple[_Removed, str], dict[int, Rollout]] = defaultdict(dict)
        self._judging_trials = count(_FIRST_JUDGING_TRIAL)
        self._removed: _Removed = (1 << len(rules)) - 1
        self._needed: dict[int, _Needed] = {}
        self._met: dict[str, list[str]] = {}
        """For a case that fails with the whole skill, the criteria that it meets all the same."""

    def run(self, on_round: Callable[[int], None]) -> Guards:
        passing = self._chosen(self._cases, self._can_pass)
        unexplained: list[Case] = []
        tried = None
        while self._removed and tried != self._removed:
            tried = self._removed
            unexplained = self._put_back_for(passing, on_round)
        guarding = self._guarding_cases(unexplained)
        unexplained = self._chosen(unexplained, lambda c: self._confirms(c, _WHOLE, self._removed))
        backed_up = self._chosen(self._needed, self._is_backed_up)
        return Guards(
            cases={rule: guarding.get(index, []) for index, rule in enumerate(self._rules)},
            passes={
                case.id: max(self._seen[_WHOLE, case.id].values(), key=self._passed)
                for case in passing
            },
            backed_up={self._rules[index] for index in backed_up},
            unexplained=[case.id for case in unexplained],
        )

    def _put_back_for(self, cases: Sequence[Case], on_round: Callable[[int], None]) -> list[Case]:
        """Go on until none of these is broken, and return those for which no rule was found.

        Many cases may need one rule, so few are followed at first, and more as that finds more.
        """
        unexplained, width = [], 1
        while self._removed and (cases := self._chosen(cases, self._fails)):
            on_round(len(self._needed))
            followed, cases = cases[:width], cases[width:]
            broken = self._chosen(followed, lambda c: self._breaks(c, _WHOLE, self._removed))
            found = self._together(map(self._rule_for, broken))
            before = len(self._needed)
            for case, index in zip(broken, found, strict=True):
                if index is None:
                    unexplained.append(case)
                else:
                    self._needed.setdefault(index, _Needed(case, [*broken, *cases]))
                    self._removed &= ~(1 << index)
            cases = [case for case in broken if case not in unexplained] + cases
            width = min(2 * (len(self._needed) - before), len(self._needed)) or width
        return unexplained if self._removed else []

    def _can_pass(self, case: Case) -> _Work[bool]:
        """One unlucky draw must not hide a rule's only guard."""
        yield from self._at_least(self._trials, case, _WHOLE)
        if not (self._exact or any(self._results(_WHOLE, case))):
            yield from self._at_least(2, case, _WHOLE)
        if not any(self._results(_WHOLE, case)):
            parts = [each.grade.parts for each in self._seen[_WHOLE, case.id].values()]
            self._met[case.id] = [name for name in parts[0] if all(p.get(name) for p in parts)]
        return any(self._results(_WHOLE, case))

    def _fails(self, case: Case) -> _Work[bool]:
        yield from self._at_least(self._trials, case, self._removed)
        return not all(self._results(self._removed, case))

    def _breaks(self, case: Case, before: _Removed, after: _Removed) -> _Work[bool]:
        """By all draws, the first too. That is enough to pick a suspect, but not to judge one."""
        for draws in range(self._trials, self._trials + MOST_DRAWS):
            yield from self._at_least(draws, case, before, after)
            old, new = (sum(self._results(side, case)[:draws]) for side in (before, after))
            evidence = case_evidence(old, new, draws)
            if self._exact or evidence >= 1 / ALPHA or evidence < _NO_SUSPECT_BELOW:
                return old > new and evidence > 1
        return False

    def _rule_for(self, case: Case) -> _Work[int | None]:
        """Put the rules back in order, and halve to find the one at which the case passes again."""
        out = _members(self._removed)
        steps = [self._removed >> index << index for index in out] + [_WHOLE]
        draws_left = _MOST_DRAWS_PER_HALVING * len(out).bit_length()
        for _ in range(_MOST_SUSPECTS):
            chances = self._chances(case, steps)
            while max(chances) < _LIKELY_ENOUGH and draws_left:
                below = list(accumulate(chances))
                step = steps[1 + min(range(len(out) - 1), key=lambda n: abs(below[n] - 0.5))]
                yield from self._at_least(len(self._results(step, case)) + 1, case, step)
                chances, draws_left = self._chances(case, steps), draws_left - 1
            at = chances.index(max(chances))
            if self._exact or (yield from self._confirms(case, steps[at + 1], steps[at])):
                return out[at]
        return None

    def _chances(self, case: Case, steps: Sequence[_Removed]) -> list[float]:
        """For each step but the last, that the case fails up to it and passes after it.

        This is halving that a wrong answer cannot lead astray for good. The more the draws have
        disagreed, the less each one counts.
        """
        results = [self._results(step, case) for step in steps]
        *passes, all_passes = accumulate(map(sum, results))
        *fails, all_fails = accumulate(each.count(0) for each in results)
        logs = [
            self._log_likelihood(failed, passed)
            + self._log_likelihood(all_passes - passed, all_fails - failed)
            for passed, failed in zip(passes, fails, strict=True)
        ]
        top = max(logs)
        weights = [math.exp(log - top) for log in logs]
        total = sum(weights)
        return [weight / total for weight in weights]

    def _log_likelihood(self, usual: int, unusual: int) -> float:
        if not self._has_varied:
            return unusual * _LOG_OF_A_FIRST_SLIP
        first, second = usual + _USUAL, unusual + _UNUSUAL
        return math.lgamma(first) + math.lgamma(second) - math.lgamma(first + second)

    def _confirms(self, case: Case, before: _Removed, after: _Removed) -> _Work[bool]:
        """By new draws alone."""
        old = new = 0
        for draws in range(1, MOST_DRAWS + 1):
            trial = next(self._judging_trials)
            yield [(before, case, trial), (after, case, trial)]
            old += self._passed(self._seen[before, case.id][trial])
            new += self._passed(self._seen[after, case.id][trial])
            evidence = case_evidence(old, new, draws)
            if not _CLEARED_BELOW < evidence < 1 / WORSE_ALPHA:
                return evidence > 1
        return False

    def _guarding_cases(self, unexplained: Sequence[Case]) -> dict[int, list[str]]:
        """Each needed rule is taken out of the skill that holds only those."""

        def guards(pair: tuple[int, Case]) -> _Work[bool]:
            index, case = pair
            if case is self._needed[index].shown_by:
                return True
            yield from self._at_least(1, case, after := self._removed | 1 << index)
            if case in unexplained or self._results(after, case)[0]:
                return False
            return not self._has_varied or (yield from self._breaks(case, self._removed, after))

        pairs = [(index, case) for index, needed in self._needed.items() for case in needed.others]
        guarding = defaultdict(list)
        for index, case in self._chosen(pairs, guards):
            guarding[index].append(case.id)
        return {index: sorted(names) for index, names in guarding.items()}

    def _is_backed_up(self, index: int) -> _Work[bool]:
        case = self._needed[index].shown_by
        for draws in range(1, 2 if self._exact else 4):
            yield from self._at_least(draws, case, 1 << index)
            if not all(self._results(1 << index, case)):
                return False
        return True

    def _results(self, removed: _Removed, case: Case) -> list[int]:
        return list(map(self._passed, self._seen.get((removed, case.id), {}).values()))

    def _passed(self, rollout: Rollout) -> int:
        grade, met = rollout.grade, self._met.get(rollout.case.id, [])
        return grade.hard or int(bool(met) and all(map(grade.parts.get, met)))

    def _at_least(self, draws: int, case: Case, *sides: _Removed) -> _Work[None]:
        made = {side: len(self._results(side, case)) for side in sides}
        yield [(side, case, trial) for side in sides for trial in range(made[side], draws)]

    def _chosen(self, items: Iterable[T], test: Callable[[T], _Work[bool]]) -> list[T]:
        items = list(items)
        results = self._together(map(test, items))
        return [item for item, result in zip(items, results, strict=True) if result]

    def _together(self, works: Iterable[_Work[T]]) -> list[T]:
        waiting: Mapping[int, _Work[T]] = dict(enumerate(works))
        results: dict[int, T] = {}
        while waiting:
            wanted = []
            for place, work in waiting.items():
                try:
                    wanted += next(work)
                except StopIteration as end:
                    results[place] = end.value
            waiting = {place: work for place, work in waiting.items() if place not in results}
            self._draw(wanted)
        return [results[place] for place in sorted(results)]

    def _draw(self, wanted: Sequence[_Draw]) -> None:
        self._made += len(wanted)
        if self._made > self._most:
            raise SkilloptError(
                f"the cases pass and fail too much by chance to settle in {self._most:,} rollouts\n"
                "    fix: find the flaky ones with `skillopt test --trials 5`, and fix them"
            )
        draws = [RolloutSpec(self._skill(removed), case, trial) for removed, case, trial in wanted]
        for (removed, case, trial), rollout in zip(wanted, self._evaluator.run(draws), strict=True):
            self._seen[removed, case.id][trial] = rollout
            self._has_varied |= len(set(self._results(removed, case))) > 1


def _members(removed: _Removed) -> list[int]:
    return [index for index in range(removed.bit_length()) if removed >> index & 1]
