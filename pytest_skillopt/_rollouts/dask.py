"""Calls on a Dask cluster. Requests and responses are plain data, so no disk is shared."""

import logging
import pickle
import threading
from concurrent.futures import CancelledError, Executor, wait
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from pytest_skillopt._backends.base import Backend
from pytest_skillopt._backends.registry import BackendFactory
from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.errors import BackendError, FatalError, SkilloptError, TransientError
from pytest_skillopt._core.redaction import redact

_PATIENCE_SECONDS = 60
"""How long a cluster may be out of reach, or without a worker."""
_CHECK_SECONDS = 2
_INSTALL = "install the same pytest-skillopt[dask] here, on the scheduler and on every worker"

_building = threading.Lock()


class Cluster:
    """Connects at the first call, so a run whose results are all stored needs no cluster."""

    def __init__(self, executor: str, workers: int) -> None:
        self.address = executor.removeprefix("dask").removeprefix("://")
        self._workers = workers
        self._client: Any = None
        self._failure: str | None = None
        self._lock = threading.Lock()
        self._open = ExitStack()

    def call(self, recipe: bytes, request: Request) -> Response | SkilloptError:
        executor = self._executor()
        import distributed

        try:
            # As bytes, so that Dask does not search a workspace's files for tasks.
            future = executor.submit(_complete_on_worker, recipe, pickle.dumps(request))
            while not wait([future], _CHECK_SECONDS).done:
                self._executor()
            return future.result()
        except (distributed.KilledWorker, CancelledError) as error:
            self._executor()
            return TransientError(f"the Dask cluster lost a call: {error!r}")
        except SkilloptError:
            raise
        except Exception as error:
            self._executor()
            return FatalError(f"the Dask cluster cannot run a call: {error!r}\n    fix: {_INSTALL}")

    def close(self) -> None:
        self._failure = "the run has ended"
        self._open.close()

    def _executor(self) -> Executor:
        """Once the cluster has a worker. Dask itself would wait for one for ever."""
        with self._lock:
            self._failure = self._failure or self._why_unusable()
        if self._failure:
            raise FatalError(self._failure)
        # Identical submissions are separate trials, which Dask would otherwise run once.
        executor: Executor = self._client.get_executor(pure=False)
        return executor

    def _why_unusable(self) -> str | None:
        try:
            self._client = self._client or self._connect()
            if self._client.status != "running":
                raise ConnectionError("the scheduler has gone")
            self._client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        except ImportError:
            return f"Dask is not installed\n    fix: {_INSTALL}"
        except Exception as error:
            where = f"at {self.address}" if self.address else "on this machine"
            fix = "check that its scheduler and a worker are running, then run again to go on"
            return f"cannot use the Dask cluster {where}: {error}\n    fix: {fix}"
        return None

    def _connect(self) -> Any:
        import dask.config
        import distributed

        library: Any = distributed
        quiet = {
            "distributed.admin.large-graph-warning-threshold": "1 TB",
            "distributed.nanny.pre-spawn-environ": {},  # It would be set in this process too.
        }
        self._open.enter_context(dask.config.set(quiet))
        cluster: Any = self.address or library.LocalCluster(
            n_workers=2,
            threads_per_worker=(self._workers + 1) // 2,
            memory_limit=None,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        if not self.address:
            self._open.callback(cluster.close)
        client = library.Client(cluster, set_as_default=False, timeout=_PATIENCE_SECONDS / 6)
        self._open.callback(client.close)
        return client


class Remote(Backend):
    """Stands in for a backend of which each worker builds its own."""

    def __init__(self, backend: Backend, factory: BackendFactory, cluster: Cluster) -> None:
        super().__init__(backend.spec, root=backend.root, timeout=backend.timeout)
        for trait in Backend.__annotations__:
            setattr(self, trait, getattr(backend, trait))
        self._backend = backend
        self._factory = factory
        self._cluster = cluster

    def identity(self) -> dict[str, Any]:
        return self._backend.identity()

    def credential(self) -> str:
        if address := self._cluster.address:
            return f"the credentials of the Dask workers at {address}"
        return self._backend.credential()

    def complete(self, request: Request) -> Response:
        outcome = self._cluster.call(self._recipe(), request)
        if isinstance(outcome, SkilloptError):
            raise outcome
        return outcome

    def close(self) -> None:
        self._cluster.close()
        self._backend.close()

    def _recipe(self) -> bytes:
        try:
            return pickle.dumps(
                (self._factory, self.spec, self.root, self.timeout, self.identity())
            )
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise FatalError(_unloadable(error)) from None


def _complete_on_worker(recipe: bytes, request: bytes) -> Response | SkilloptError:
    """Errors go back as values, since an SDK's own do not survive pickling."""
    try:
        with _building:
            backend = _built(recipe)
        return backend.complete(pickle.loads(request))
    except SkilloptError as error:
        return error
    except Exception as error:
        # Only the worker knows its own secrets.
        return BackendError(redact(f"the backend failed on a Dask worker: {error!r}"))


@cache
def _built(recipe: bytes) -> Backend:
    try:
        factory, spec, root, timeout, wanted = pickle.loads(recipe)
    except (ImportError, AttributeError) as error:
        raise FatalError(_unloadable(error)) from None
    try:
        backend: Backend = factory(
            spec, root=root if root.is_dir() else Path.cwd(), timeout=timeout
        )
    except FatalError as error:
        raise FatalError(f"on a Dask worker: {error}") from None
    found = backend.identity()
    # The reply would be stored under the name of a model that did not give it.
    for key in sorted(found.keys() | wanted.keys()):
        if found.get(key) != wanted.get(key):
            cause = f"its {key} is {wanted.get(key)!r} here and {found.get(key)!r} on a Dask worker"
            raise FatalError(redact(f"{spec.model}: {cause}\n    fix: make the two the same"))
    return backend


def _unloadable(error: Exception) -> str:
    fix = "define it at the top level of a module that the workers can import"
    return f"a Dask worker cannot load the backend: {error}\n    fix: {fix}"
