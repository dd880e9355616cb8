"""Fitting a night's cases to its caps before any is replayed. The budget then enforces the cap."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_skillopt._backends.base import ANSWER_TOKENS
from pytest_skillopt._core.text import count
from pytest_skillopt._modes.estimate import calls_by_role
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.night_report import Cost
from pytest_skillopt._suites.case import Case, Split

LAST_PROMPT = 8_000
PROOF_ROLLOUTS = 4
AGENT_SERVICES = ("claude-code", "codex", "copilot")


@dataclass(frozen=True)
class NightPlan:
    config: Config
    instructions: int
    """The tokens of the live files, which every rollout carries."""
    on_agent: bool
    longest_reply: int = ANSWER_TOKENS
    """The optimizer's limit."""

    def cost(self, cases: Sequence[Case]) -> Cost:
        """Of a night whose edits prove themselves."""
        train = [case for case in cases if case.split == "train"]
        held_out = [case for case in cases if case.split != "train"]
        one_a_group = list({case.task_type: case for case in train}.values())
        proofs = one_a_group[: self.config.edit_budget] * PROOF_ROLLOUTS
        rollouts = train * self.config.dream_rollouts + proofs + held_out * 2
        usual = calls_by_role(
            rollouts,
            rollouts=len(rollouts),
            optimizer_calls=1,
            skill_tokens=self.instructions,
            minibatch=len(train),
            on_agent=self.on_agent,
        ).values()
        tokens = sum(calls.tokens for calls in usual)
        return Cost(calls=sum(calls.count for calls in usual), tokens=tokens, estimated=True)

    def fits(self, cases: Sequence[Case], tokens: int) -> bool:
        """A call starts only if its worst case fits, so that much of a cap stays unspent."""
        return self.cost(cases).tokens + LAST_PROMPT + self.longest_reply <= tokens

    def fitted(
        self, cases: Sequence[Case], tokens: int, taken: int
    ) -> tuple[list[Case], list[str]]:
        """The cases that fit beside the `taken` ones of other files, and what was cut."""
        most = self.config.max_tasks_per_night
        kept, cut = _by_priority(cases, self.config.shares)[: most - taken], []
        if past := len(cases) - len(kept):
            cut.append(f"{count(past, 'task')} past max_tasks_per_night ({most})")
        within_count = len(kept)
        while kept and not self.fits(kept, tokens):
            kept.pop()
        if past := within_count - len(kept):
            cap = self.config.max_tokens_per_night
            cut.append(f"{count(past, 'task')} past max_tokens_per_night ({cap:,})")
        return kept, cut


def _by_priority(cases: Sequence[Case], shares: Mapping[Split, float]) -> list[Case]:
    """First a train and a held-out case of each group, so that any cut leaves it testable."""
    groups = {name: n for n, name in enumerate(dict.fromkeys(case.task_type for case in cases))}
    seen: Counter[object] = Counter()
    ranks = {}
    for case in cases:
        ahead = seen[case.task_type, case.split] + (case.split == "test")
        seen[case.task_type, case.split] += 1
        rank = ahead / max(shares[case.split or "train"], 0.1)
        ranks[case.id] = (rank, groups[case.task_type], case.split != "train")
    return sorted(cases, key=lambda case: ranks[case.id])
