"""What every model of a run shares."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from pytest_skillopt._rollouts.budget import Budget
from pytest_skillopt._rollouts.pool import Halt, Pool
from pytest_skillopt._rollouts.store import Store


class Turns:
    """Lets one thread at a time work on a key, so that the same call is not paid for twice."""

    def __init__(self, folder: Path | None = None) -> None:
        """With a `folder`, that also holds among the processes that share it."""
        self._folder = folder
        self._busy: set[str] = set()
        self._freed = threading.Condition()

    @contextmanager
    def on(self, key: str) -> Iterator[None]:
        with self._freed:
            self._freed.wait_for(lambda: key not in self._busy)
            self._busy.add(key)
        try:
            with ExitStack() as locks:
                if self._folder:
                    locks.enter_context(FileLock(self._folder / key, poll_interval=0.01))
                yield
        finally:
            with self._freed:
                self._busy.remove(key)
                self._freed.notify_all()


@dataclass(frozen=True, kw_only=True)
class Shared:
    store: Store
    pool: Pool
    halt: Halt
    budget: Budget = field(default_factory=Budget)
    turns: Turns = field(default_factory=Turns)
    started: float = field(default_factory=time.time)
    fresh: bool = False
    """Ignore what was stored before this run."""
    redact_replies: bool = False
    """Redact replies before they are stored or graded."""
