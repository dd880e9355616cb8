"""The threads that all suites of a run share, and the signal that stops them."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from pytest_skillopt._core.errors import SkilloptError, first_of

T = TypeVar("T")


class Halt:
    """Once it is set, no new call starts."""

    def __init__(self) -> None:
        self.reason: SkilloptError | None = None
        self._event = threading.Event()

    def set(self, reason: SkilloptError) -> None:
        self.reason = self.reason or reason
        self._event.set()

    def check(self) -> None:
        if self.reason:
            raise type(self.reason)(*self.reason.args)

    def sleep(self, seconds: float) -> None:
        self._event.wait(seconds)
        self.check()


class Pool:
    """Like ThreadPoolExecutor, whose threads would hold Ctrl-C up until a hung call timed out."""

    def __init__(self, size: int, halt: Halt) -> None:
        self._size = size
        self._halt = halt
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self.threads: list[threading.Thread] = []
        self._unfinished: set[Future[Any]] = set()
        self._closed = False
        self._lock = threading.Lock()

    def submit(self, task: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                self._halt.check()
            self._unfinished.add(future)
            self._tasks.put((future, task))
            if len(self.threads) < self._size:
                self.threads.append(threading.Thread(target=self._work, daemon=True))
                self.threads[-1].start()
        return future

    def run_all(self, tasks: Iterable[Callable[[], T]]) -> list[T]:
        """It waits for all, and then raises the error that stands for those that failed."""
        wait(futures := list(map(self.submit, tasks)))
        if errors := [e for f in futures if isinstance(e := f.exception(), SkilloptError)]:
            raise first_of(errors)
        return [future.result() for future in futures]

    def close(self, patience: float | None = None) -> None:
        """After a halt, wait up to `patience` seconds for calls in flight, then fail the rest."""
        assert self._halt.reason is not None
        with self._lock:
            self._closed = True
        deadline = None if patience is None else time.monotonic() + patience
        for _ in self.threads:
            self._tasks.put(None)
        for thread in self.threads:
            thread.join(None if deadline is None else max(0, deadline - time.monotonic()))
        for future in self._unfinished.copy():
            with suppress(InvalidStateError):
                future.set_exception(self._halt.reason)

    def _work(self) -> None:
        while entry := self._tasks.get():
            future, task = entry
            fulfil(future, task)
            self._unfinished.discard(future)


def fulfil(future: Future[T], task: Callable[[], T]) -> None:
    """Run a task for its future, which an interrupt may have failed in the meantime."""
    with suppress(InvalidStateError):
        try:
            result = task()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
