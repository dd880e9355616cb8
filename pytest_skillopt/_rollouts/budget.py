"""Caps on a run's calls, tokens and cost. Each call reserves its worst case before it starts."""

import json
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from filelock import FileLock

from pytest_skillopt._core.errors import BudgetError
from pytest_skillopt._core.files import write_atomically


@dataclass(frozen=True)
class Spend:
    calls: float = 0
    tokens: float = 0
    cost: float = 0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.calls + other.calls, self.tokens + other.tokens, self.cost + other.cost)

    def __sub__(self, other: "Spend") -> "Spend":
        return self + other * -1

    def __mul__(self, factor: float) -> "Spend":
        return Spend(self.calls * factor, self.tokens * factor, self.cost * factor)

    def at_least(self, other: "Spend") -> "Spend":
        return Spend(*map(max, astuple(self), astuple(other)))


NO_CAPS = Spend(math.inf, math.inf, math.inf)


class Account:
    """One suite's claim on the budget."""

    def __init__(self) -> None:
        self.kept = Spend()
        """What no call may touch."""
        self.held = Spend()
        """What other suites may not touch: also what was kept, until its owner has spent it."""


class Budget:
    def __init__(self, caps: Spend = NO_CAPS, shared: Path | None = None) -> None:
        """`shared` is a file through which several processes keep to one set of caps."""
        self.caps = caps
        self._shared = shared if caps != NO_CAPS else None
        self._committed = Spend()
        self._in_flight = 0
        self._accounts: set[Account] = set()
        self._changed = threading.Condition()

    def keep_back(self, account: Account, amount: Spend) -> None:
        with self._changed:
            account.kept = amount
            account.held = account.held.at_least(amount)
            self._accounts.add(account)

    def close(self, account: Account) -> None:
        with self._changed:
            account.kept = account.held = Spend()
            self._changed.notify_all()

    def reserve(self, account: Account, amount: Spend) -> None:
        """Calls in flight mostly use less than they reserved, so wait for them before refusing."""
        with self._changed:
            while True:
                others = (other.held for other in self._accounts if other is not account)
                kept = sum(others, account.kept)
                with self._books():
                    if (cap := self.cap_passed_by(self._committed + kept + amount)) is None:
                        self._committed += amount
                        break
                if not self._in_flight:
                    raise BudgetError(self._refusal(cap, amount, kept))
                self._changed.wait()
            self._in_flight += 1
            if account in self._accounts:
                account.held = (account.held - amount).at_least(account.kept)

    def settle(self, reserved: Spend, spent: Spend) -> None:
        with self._changed:
            self._in_flight -= 1
            self._changed.notify_all()
            with self._books():
                self._committed += spent - reserved

    def cap_passed_by(self, total: Spend) -> str | None:
        names = (name for name, cap in vars(self.caps).items() if vars(total)[name] > cap + 1e-9)
        return next(names, None)

    def _refusal(self, cap: str, amount: Spend, kept: Spend) -> str:
        message = f"max_{cap} ({vars(self.caps)[cap]:,.10g}) is reached"
        if cap != "calls":
            message += f": the next call could take up to {vars(amount)[cap]:,.6g}"
        if vars(kept)[cap]:
            message += f", with {vars(kept)[cap]:,.6g} kept back for final scores"
        return f"{message}. Finished calls are stored: run again to go on, or raise the cap."

    @contextmanager
    def _books(self) -> Iterator[None]:
        if self._shared is None:
            yield
            return
        with FileLock(self._shared.with_suffix(".lock")):
            if self._shared.exists():
                self._committed = Spend(*json.loads(self._shared.read_bytes()))
            yield
            write_atomically(self._shared, json.dumps(astuple(self._committed)).encode())
