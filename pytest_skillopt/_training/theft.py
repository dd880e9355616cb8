"""A description must not win requests that are another skill's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_skillopt._core.text import count, listing
from pytest_skillopt._evaluator import Evaluator, Rollout, RolloutSpec, draws_of
from pytest_skillopt._suites.case import Case, leaves_of
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.splits import Splits, same_task_key
from pytest_skillopt._training.parts import Description
from skillopt_graders import skill_triggered

MOST_REQUESTS = 60
"""Of the siblings', for one candidate."""
_DRAWS = 3
_LEAD = 2


class TheftCheck:
    """The optimizer is told whose requests a candidate took, and never their text."""

    def __init__(
        self,
        evaluator: Evaluator,
        seed: Subject,
        splits: Splits,
        sibling_cases: Mapping[str, Sequence[Case]],
    ) -> None:
        self._evaluator, self._seed = evaluator, seed
        self._own = [case for case in (*splits.train, *splits.selection) if _expects(case, False)]
        # Where both suites hold a request, this one's own word on it stands.
        known = {same_task_key(case.task) for case in (*splits.own, *splits.test)}
        refused = {same_task_key(case.task): case.id for case in self._own}
        self._owners: dict[str, str] = {}
        self.requests: list[Case] = []
        for name, cases in sibling_cases.items():
            for case in cases:
                if (case.lacks or case.trigger) and not _expects(case, True):
                    continue
                if (key := same_task_key(case.task)) in refused:
                    self._owners[refused[key]] = name
                elif key not in known:
                    known.add(key)
                    self.requests.append(_as_request(case, f"{name}/{case.id}"))
                    self._owners[self.requests[-1].id] = name

    @property
    def most_rollouts(self) -> int:
        """For one candidate."""
        return (min(len(self.requests), MOST_REQUESTS) + len(self._own)) * 2 * _DRAWS

    def __call__(self, candidate: Subject) -> str:
        """Why it cannot be kept, or nothing."""
        run = self._evaluator.run
        for rollout in run(draws_of(self._seed, self._own)):
            if others := [n for n in rollout.transcript.skills or () if n in self._seed.siblings]:
                self._owners[rollout.case.id] = others[0]
        cases = [*self._closest(candidate), *(c for c in self._own if c.id in self._owners)]
        taken = [rollout.case for rollout in run(draws_of(candidate, cases)) if _took(rollout)]
        draws, lead = (1, 1) if self._evaluator.deterministic else (_DRAWS, _LEAD)
        leads = dict.fromkeys((case.id for case in taken), 0)
        sides = (candidate, self._seed)
        for each in run([RolloutSpec(s, c, n) for c in taken for s in sides for n in range(draws)]):
            sign = 1 if each.draw.subject.digest == candidate.digest else -1
            leads[each.case.id] += sign * _took(each)
        if not (stolen := [self._owners[name] for name in leads if leads[name] >= lead]):
            return ""
        return f"it took {count(len(stolen), 'request')} from {listing(dict.fromkeys(stolen), 4)}"

    def _closest(self, candidate: Subject) -> list[Case]:
        words = _words(Description().read(candidate.text))

        def shared(case: Case) -> float:
            own = _words(case.task)
            return len(own & words) / (len(own) or 1)

        return sorted(self.requests, key=shared, reverse=True)[:MOST_REQUESTS]


def _as_request(case: Case, name: str) -> Case:
    """Its opening, on which the skill in training must not load."""
    alone = replace(case, turns=(), simulated_user=None, tools=(), reference_text="", variant_of="")
    return replace(alone, id=name, grader=skill_triggered(False), trigger=True, task_type="")


def _expects(case: Case, loads: bool) -> bool:
    graders = leaves_of(case.all_graders) if case.all_graders and not case.lacks else ()
    return any(g.type == "skill_triggered" and getattr(g, "expect", 0) == loads for g in graders)


def _took(rollout: Rollout) -> bool:
    return rollout.draw.subject.name in (rollout.transcript.skills or ())


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower()))
