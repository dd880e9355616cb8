"""One draw of a Python test, by record and replay.

Tests can only run one at a time, on the main thread. So a call that has no answer yet is handed to
the pool and ends the pass, and the test runs again from the top once the answer is there.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pytest

from pytest_skillopt._bench import Draw, Rollout
from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import CaseError, SkilloptError
from pytest_skillopt._core.redaction import redact
from pytest_skillopt._core.text import shown
from pytest_skillopt._modes.plain import NoCaseError
from pytest_skillopt._rollouts.model import Call
from pytest_skillopt._rollouts.runner import Runner, transcript_of
from pytest_skillopt._session.pytest_private import Failed
from skillopt_graders import Grade
from skillopt_graders._parse import SpecError

T = TypeVar("T")

PLAY = pytest.StashKey["Play"]()
_MOST_PASSES = 25
_MISSES = (AssertionError, pytest.fail.Exception)
_UNREADABLE_REPLY = (ValueError, LookupError, SyntaxError)
_REPLY_OF_ANOTHER_SHAPE = re.compile(
    r"""
      '(NoneType|bool|int|float|str|list|dict)'\ object
        \ (has\ no\ attribute | is\ not\ (subscriptable|iterable))
    | (list|string)\ indices\ must\ be
    """,
    re.VERBOSE,
)
_WHOLE_TABLE = re.compile(r"\n *\+ +(?:where|and) +<built-in method \w+ of dict object> = .*")
"""How pytest explains `ANSWERS.get(task)`: with every other case's task and answer."""
_FEEDBACK = 4000
_WHOLE_VALUES = 3


class _PendingError(Failed):
    """Ends a pass. Any other BaseException would break the fixture that it passed through."""


class Play:
    def __init__(self, runner: Runner, draw: Draw, item: pytest.Item, blocking: bool) -> None:
        self.runner = runner
        self.draw = draw
        self.item = item
        self.blocking = blocking
        """Wait for each call in place, at the price of overlapping with no other test."""
        self.future: Future[Rollout] = Future()
        self._fetched: dict[Hashable, Future[Any]] = {}
        self._passes = 0
        self._lock = threading.Lock()
        self.begin_pass()

    def begin_pass(self) -> None:
        self.waiting: list[Future[Any]] = []
        self.raised: dict[str, BaseException] = {}
        """What each phase of the test raised."""
        self.excused = False
        """It missed under `xfail`, in a run that any other miss would fail."""
        self.scratch: list[Path] = []
        self._passes += 1
        self._unused = set(self._fetched)
        self._repeats: Counter[str] = Counter()
        self._exchanges: list[tuple[str, Call]] = []
        self._error: SkilloptError | None = None

    def ask_target(self, request: Request) -> Response:
        __tracebackhide__ = True
        target = self.runner.target
        with self._lock:
            repeat = self._repeats[first := target.key(request)]
            self._repeats[first] += 1
        key = target.key(request, repeat) if repeat else first
        stored = None if key in self._fetched else self.guarded(partial(target.stored, key))
        call = stored or self._obtain(key, partial(target.call, request, repeat))
        self._exchanges.append((request.prompt, call))
        if redact(call.response.text) != call.response.text:
            # For this pass. pytest shortens long values, and half a key would escape redaction.
            self.item.config.option.verbose = _WHOLE_VALUES
        return call.response

    def ask_judge(
        self, system: str, prompt: str, schema: dict[str, Any], read: Callable[[str], T]
    ) -> T:
        ask = partial(self.runner.ask_judge, self.draw.trial, system, prompt, schema, read)
        return self._obtain((system, prompt), ask)

    def guarded(self, action: Callable[[], T]) -> T:
        """Remember an error here, where a test that catches it cannot turn it into a score."""
        try:
            return action()
        except SkilloptError as error:
            self._error = self._error or error
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    def rollout(self) -> Rollout:
        """The result of a pass that waited for nothing."""
        return Rollout(self.draw, transcript_of(self._exchanges), self._error or self._outcome())

    def _obtain(self, name: Hashable, fetch: Callable[[], T]) -> T:
        __tracebackhide__ = True
        if self.waiting and threading.current_thread() is threading.main_thread():
            # The test caught the end of its pass, and is going on without the reply.
            raise _PendingError("waiting for the model", pytrace=False)
        with self._lock:
            self._unused.discard(name)
            if name not in self._fetched:
                # A new request while an old answer goes unused: the prompts differ on every pass.
                self.blocking |= bool(self._unused) or self._passes > _MOST_PASSES
                self._fetched[name] = self.guarded(partial(self.runner.shared.pool.submit, fetch))
                self.waiting += [] if self.blocking else [self._fetched[name]]
            future: Future[T] = self._fetched[name]
        if future in self.waiting:
            raise _PendingError("waiting for the model", pytrace=False)
        return self.guarded(future.result)

    def _outcome(self) -> Grade | SkilloptError:
        name = self.item.nodeid
        for phase, raised in self.raised.items():
            why = self._explain(raised)
            not_run = phase == "setup" and isinstance(raised, pytest.xfail.Exception)
            if not_run or isinstance(raised, pytest.skip.Exception):
                return NoCaseError(f"{name} skipped itself ({why}). `exclude` leaves it out.")
            if phase != "call":
                return CaseError(f"a fixture of {name} failed in {phase}: {why}")
            if not self._exchanges:
                return CaseError(f"{name} failed before it called the agent: {why}")
            if not _is_a_miss(raised, self.scratch):
                fix = "mend the test, or if the reply is to blame, use assert or pytest.fail()"
                return CaseError(f"{name} raised what is no failed check: {why}\n    fix: {fix}")
        if not self._exchanges:
            return NoCaseError(f"{name} never called the agent. `exclude` leaves it out.")
        if (miss := self.raised.get("call")) is None:
            return Grade(1, 1.0)
        if self.excused:
            return NoCaseError(f"{name} is expected to fail")
        grade = getattr(miss, "grade", None)
        if isinstance(grade, Grade):
            return grade
        return Grade(0, 0.0, self._explain(miss) or "an assert failed")

    def _explain(self, raised: BaseException) -> str:
        """pytest's explanation, less what differs from run to run and would defeat the store."""
        text = str(raised) if isinstance(raised, _MISSES) else f"{type(raised).__name__}: {raised}"
        for folder in self.scratch:
            text = text.replace(str(folder), ".")
        text = re.sub(r"\x1b\[[\d;]*m| at 0x[0-9a-f]+", "", text)
        text = re.sub(r"(?<![^\s'\"])[^\s'\"]*/pytest-of-[^/]+/pytest-\d+/[^/\s'\"]+", ".", text)
        return shown(_WHOLE_TABLE.sub("", text), _FEEDBACK)


def _is_a_miss(raised: BaseException, scratch: list[Path]) -> bool:
    """A failed check, or what ordinary code raises on reading a reply that is not as it expects."""
    if isinstance(raised, SpecError):
        return False
    if isinstance(raised, FileNotFoundError):
        return any(map(Path(str(raised.filename)).is_relative_to, scratch))
    if isinstance(raised, TypeError | AttributeError):
        return _REPLY_OF_ANOTHER_SHAPE.match(str(raised)) is not None
    timed_out = isinstance(raised, pytest.fail.Exception) and "pytest-timeout" in str(raised)
    return isinstance(raised, _MISSES + _UNREADABLE_REPLY) and not timed_out
