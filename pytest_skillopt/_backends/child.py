"""A backend in a process of its own, so that its modules are those of one tree and no other."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pytest_skillopt._backends.base import Backend
from pytest_skillopt._backends.function import describe_error
from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.child import (
    GRACE_SECONDS,
    ChildProcess,
    Remote,
    portable,
    wait_for_the_end,
)
from pytest_skillopt._core.errors import BackendError, FatalError, SkilloptError


class Child:
    """Started at its first use."""

    def __init__(
        self, name: str, build: Callable[[], Backend], root: Path, path: Sequence[str]
    ) -> None:
        """`build` is pickled, and called there with `path` as the import path."""
        self._name = name
        env = dict(os.environ)  # Tests change the real one while calls are in flight.
        main = f"{__name__}:serve"
        self._start = partial(ChildProcess, name, main, (name, build), root, list(path), env)
        self._process: ChildProcess | None = None
        self._closed = False
        self._lock = threading.Lock()

    def traits(self, timeout: float) -> dict[str, Any]:
        """The backend's class attributes, with its identity and credential, once it is built."""
        return self._built(timeout)[0]

    def complete(self, request: Request, timeout: float) -> Response:
        call = self._built(timeout)[1].submit(request)
        response: Response = self._result(call, timeout, BackendError)
        return response

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._process:
            self._process.close()

    def _built(self, timeout: float) -> tuple[dict[str, Any], Remote]:
        with self._lock:
            if self._closed:
                raise BackendError(f"{self._name} was interrupted")
            self._process = self._process or self._start()
        traits, complete = self._result(self._process.offered, max(timeout, 60), FatalError)
        return traits, complete

    def _result(self, future: Future[Any], timeout: float, kind: type[BackendError]) -> Any:
        if not wait([future], timeout + GRACE_SECONDS).done:
            raise kind(f"{self._name} did not finish within {timeout:g} s")
        if isinstance(outcome := future.result(), SkilloptError):
            raise outcome
        return outcome


def serve(setup: tuple[str, Callable[[], Backend]], offer: Remote) -> None:
    """The child's side."""
    name, build = setup

    def complete(request: Request) -> Response:
        started = time.perf_counter()
        try:
            response = backend.complete(request)
        except BaseException as error:
            raise _as_ours(error, f"{name} raised", BackendError) from None
        return replace(response, seconds=response.seconds or time.perf_counter() - started)

    try:
        backend = build()
        traits = {trait: getattr(backend, trait) for trait in Backend.__annotations__}
        traits |= {"identity": backend.identity(), "credential": backend.credential()}
    except BaseException as error:
        offer(portable(_as_ours(error, f"{name} cannot be loaded:", FatalError)))
        os._exit(1)
    try:
        offer((traits, partial(complete)))
        wait_for_the_end()
    finally:
        backend.close()


def _as_ours(error: BaseException, start: str, kind: type[BackendError]) -> SkilloptError:
    return error if isinstance(error, SkilloptError) else kind(f"{start} {describe_error(error)}")
