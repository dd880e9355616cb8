"""Which of a run's verdicts to show: the doubtful ones, and then some at random."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256

from pytest_skillopt._reports.report import Judging, Report, RolloutRecord
from pytest_skillopt._rollouts.judgments import Judgment
from pytest_skillopt._suites.marks import Picked

_HEDGES = re.compile(
    r"\b(partial(ly)?|partly|arguably|unclear|ambiguous|borderline|implicit(ly)?|implie[sd]"
    r"|seems|somewhat|presumably|probably|likely|cannot (be )?(verif|confirm|tell)\w*)\b",
    re.IGNORECASE,
)
_DOUBTS = (
    _CONTRADICTS := "the judge gave this very reply both verdicts",
    _LAX := "this criterion also passes an empty reply",
    _HEDGED := "the judge's reason hedges",
    _ALONE := "most other replies to this case got the other verdict",
)
"""The strongest first."""


@dataclass
class RunVerdict:
    rollout: RolloutRecord
    judgment: Judgment
    doubts: list[str] = field(default_factory=list)

    @property
    def name(self) -> tuple[str, str]:
        return self.judgment.reply, self.judgment.criterion


def verdicts_in(report: Report) -> list[RunVerdict]:
    """One for each reply and criterion, in a random order that is the same every time."""
    alike, fellows = defaultdict(list), defaultdict(list)
    for rollout in report.rollouts:
        for each in (RunVerdict(rollout, Judgment(**keys)) for keys in rollout.verdicts):
            alike[each.name].append(each)
            fellows[_fellowship(each)].append(each.judgment.judged)
    checks = report.judge or Judging()
    inconsistent = {(each.reply, each.criterion) for each in checks.inconsistent}
    lax = {each.criterion for each in checks.pass_empty}
    for name, (verdict, *twins) in alike.items():
        judged, others = verdict.judgment.judged, fellows[_fellowship(verdict)]
        holds = {
            _CONTRADICTS: name in inconsistent or any(t.judgment.judged != judged for t in twins),
            _LAX: judged and verdict.judgment.criterion in lax,
            _HEDGED: _HEDGES.search(verdict.judgment.reason),
            _ALONE: others.count(judged) < len(others) / 2,
        }
        verdict.doubts = [doubt for doubt in _DOUBTS if holds[doubt]]
    shuffled = sorted(alike, key=lambda name: sha256(ascii(name).encode()).digest())
    return [alike[name][0] for name in shuffled]


def sample_of(verdicts: list[RunVerdict], size: int) -> Iterator[tuple[RunVerdict, Picked]]:
    """Up to half are doubtful. The rest are drawn from all, so a doubtful one can come again.

    Wherever the user stops, those that came as `random` are a fair sample of the run.
    """
    by_doubt: dict[str, list[RunVerdict]] = defaultdict(list)
    for verdict in filter(lambda each: each.doubts, verdicts):
        by_doubt[verdict.judgment.criterion + verdict.doubts[0]].append(verdict)
    # One of each criterion before a second of any, or one lax criterion would fill the sample.
    turns = ((turn, each) for group in by_doubt.values() for turn, each in enumerate(group))
    ranked = sorted(turns, key=lambda pair: (pair[0], _DOUBTS.index(pair[1].doubts[0])))
    doubtful = [verdict for _, verdict in ranked[: size // 2]]
    yield from ((verdict, "doubtful") for verdict in doubtful)
    rest = size if len(verdicts) <= size else size - len(doubtful)
    yield from ((verdict, "random") for verdict in verdicts[:rest])


def _fellowship(verdict: RunVerdict) -> tuple[str, str, str]:
    return verdict.rollout.case, verdict.rollout.version, verdict.judgment.criterion
