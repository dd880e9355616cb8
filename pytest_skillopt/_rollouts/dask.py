"""Calls on a Dask cluster. Requests and responses are plain data, so no disk is shared."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pytest_skillopt._backends.base import Backend
from pytest_skillopt._backends.registry import BackendFactory
from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import BackendError, FatalError, SkilloptError, TransientError
from pytest_skillopt._suites.model_spec import ModelSpec

_on_this_worker: dict[str, Backend] = {}
_building = threading.Lock()


class Cluster:
    """Connects at the first call, so a run whose results are all stored needs no cluster."""

    def __init__(self, executor: str, workers: int) -> None:
        self._address = executor.removeprefix("dask").removeprefix("://")
        self._workers = workers
        self._executor: Executor | FatalError | None = None
        self._lock = threading.Lock()
        self._open = ExitStack()

    def caller(self, backend: Backend, factory: BackendFactory) -> Callable[[Request], Response]:
        def complete(request: Request) -> Response:
            recipe = (factory, backend.spec, backend.root, backend.timeout)
            future = self._connected().submit(_complete_on_worker, *recipe, request)
            try:
                outcome = future.result()
            except Exception as error:
                raise TransientError(f"the Dask cluster lost a call: {error!r}") from None
            if isinstance(outcome, SkilloptError):
                raise outcome
            return outcome

        return complete

    def close(self) -> None:
        self._open.close()

    def _connected(self) -> Executor:
        with self._lock:
            self._executor = self._executor or self._connect()
        if isinstance(self._executor, FatalError):
            raise self._executor
        return self._executor

    def _connect(self) -> Executor | FatalError:
        try:
            import distributed
        except ImportError:
            return FatalError("Dask is not installed. Install pytest-skillopt with its dask extra.")
        local = {
            "n_workers": 2,
            "threads_per_worker": (self._workers + 1) // 2,
            "dashboard_address": None,
            "host": "127.0.0.1",
        }
        options: dict[str, Any] = {"address": self._address} if self._address else local
        connect: Callable[..., Any] = distributed.Client
        try:
            client = self._open.enter_context(connect(set_as_default=False, **options))
            client.wait_for_workers(1, timeout=60)
        except OSError as error:
            return FatalError(f"cannot use the Dask cluster at {self._address}: {error}")
        # Identical submissions are separate trials, which Dask would otherwise run once.
        executor: Executor = client.get_executor(pure=False)
        return executor


def _complete_on_worker(
    factory: BackendFactory, spec: ModelSpec, root: Path, timeout: float, request: Request
) -> Response | SkilloptError:
    """Errors go back as values, since an SDK's own do not survive pickling."""
    try:
        with _building:
            if (name := repr((spec, root, timeout))) not in _on_this_worker:
                folder = root if root.is_dir() else Path.cwd()
                _on_this_worker[name] = factory(spec, root=folder, timeout=timeout)
        return _on_this_worker[name].complete(request)
    except SkilloptError as error:
        return error
    except Exception as error:
        return BackendError(f"the {spec.service} backend failed: {error!r}")
