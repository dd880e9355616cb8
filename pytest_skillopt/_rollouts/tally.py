"""What one role has used."""

import threading
from dataclasses import replace

from pytest_skillopt._rollouts.budget import UNKNOWN_COST, Spend
from skillopt_graders import Usage


class Tally:
    def __init__(self) -> None:
        self.calls = 0
        self.reused: dict[str, float] = {}
        """When each result that came from an earlier run was stored, by key."""
        self.input_tokens = self.output_tokens = self.cached_tokens = 0
        self.estimated = False
        """Some call's tokens were estimated from the length of its text."""
        self.cost: float | None = 0.0
        self.largest = Spend()
        self._lock = threading.Lock()

    def add(self, usage: Usage, cost: float | None, *, estimated: bool = False) -> Spend:
        spend = Spend(1, usage.input_tokens + usage.output_tokens, cost or 0)
        with self._lock:
            self.calls += 1
            self.input_tokens += usage.input_tokens
            self.output_tokens += usage.output_tokens
            self.cached_tokens += usage.cache_read_tokens
            self.estimated |= estimated
            self.cost = None if cost is None or self.cost is None else self.cost + cost
            self.largest = self.largest.at_least(spend)
        return replace(spend, cost=UNKNOWN_COST) if cost is None else spend
