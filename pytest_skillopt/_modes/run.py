"""One run: the pool, store, budget and services that all of its suites share."""

import math
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pytest_skillopt._backends.registry import BUILT_IN, BackendFactory, build_backend
from pytest_skillopt._core.env_references import written_secrets
from pytest_skillopt._core.errors import FatalError, StoppedError
from pytest_skillopt._core.secret_search import treat_as_secret, treat_values_as_secret
from pytest_skillopt._rollouts.budget import CEILING, NO_CAPS, Account, Budget, Spend
from pytest_skillopt._rollouts.dask import Cluster, Remote
from pytest_skillopt._rollouts.fresh import Freshness
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._rollouts.pool import Halt, Pool
from pytest_skillopt._rollouts.service import Service
from pytest_skillopt._rollouts.shared import KeyLocks, RunResources
from pytest_skillopt._rollouts.store import Store
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.settings import Settings
from skillopt_graders.internal import end_all_processes

_GRACE_SECONDS = 1.5


@dataclass(frozen=True)
class WorkerGroup:
    """Where the processes of one run, such as xdist's workers, keep their locks and budget."""

    folder: Path
    started: float


class Run:
    def __init__(
        self,
        root: Path,
        settings: Sequence[Settings],
        *,
        fresh: bool = False,
        attended: bool | None = None,
        default_caps: bool = False,
        worker_group: WorkerGroup | None = None,
    ) -> None:
        """Where suites disagree on a setting for the whole run, the lowest holds.

        A run that is not `attended`, by default one without a terminal, gets the ceiling unless it
        has a cap. With `default_caps`, its caps are none that the user chose.
        """
        self.root = root
        key_variables = hide_keys_of(settings)
        chosen = [each.workers for each in settings if "workers" in each.model_fields_set]
        self.workers = min(chosen, default=Settings().workers)
        caps = Spend(*(_lowest(settings, f"max_{name}") for name in ("calls", "tokens", "cost")))
        watched = at_a_terminal() if attended is None else attended
        ceiling = CEILING if not watched and (default_caps or caps == NO_CAPS) else None
        halt, store = Halt(), Store(root, key_variables)
        started = worker_group.started if worker_group else time.time()
        self.shared = RunResources(
            store=store,
            pool=Pool(self.workers, halt),
            halt=halt,
            budget=Budget(
                caps, worker_group.folder / "budget.json" if worker_group else None, ceiling
            ),
            key_locks=KeyLocks(worker_group.folder if worker_group else None),
            started=started,
            freshness=Freshness(store, started, fresh),
        )
        self._models: list[Model] = []
        self._told: set[str] = set()
        self._services: dict[str, Service] = {}
        self._clusters: dict[str, Cluster] = {}
        self._interrupted = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(interrupted=kind is KeyboardInterrupt)

    def model(
        self,
        spec: ModelSpec,
        settings: Settings,
        *,
        account: Account | None = None,
        backends: Mapping[str, BackendFactory] = BUILT_IN,
        executor: str = "threads",
        scope: tuple[str, ...] = (),
    ) -> Model:
        name = repr(
            (spec, backends.get(spec.service), settings.timeout, settings.retries, executor)
        )
        with self._lock:
            if name not in self._services:
                self._services[name] = self._service(spec, settings, backends, executor)
        service = self._services[name]
        self._models.append(
            model := Model(service, self.shared, account or Account(), settings.revision, scope)
        )
        return model

    def notes(self, models: Iterable[Model] | None = None) -> list[str]:
        """What these models, or all, have to tell. Each note is given once in a run."""
        with self._lock:
            notes = (note for model in models or self._models for note in model.notes())
            new = [note for note in dict.fromkeys(notes) if note not in self._told]
            self._told.update(new)
        return new

    def stop(self, interrupted: bool = False) -> None:
        """Start no more calls. Those in flight are paid for, so wait for them, or only briefly."""
        self._interrupted |= interrupted
        reason = "interrupted" if interrupted else "the run ended before this was done"
        self.shared.halt.set(StoppedError(reason))
        try:
            if not self._interrupted:
                self.shared.pool.close()
        finally:
            # A script may have other runs going on, whose programs are not ours to end.
            end_all_processes(None if self._interrupted else self.shared.pool.threads)
            for service in list(self._services.values()):
                service.backend.close()
            self.shared.pool.close(_GRACE_SECONDS)

    def close(self, interrupted: bool = False) -> None:
        try:
            self.stop(interrupted)
            self.shared.freshness.stopped |= self._interrupted
            # The store's failure has been told, and a `--fresh` run then counts as unfinished.
            with suppress(FatalError):
                self.shared.freshness.close()
        finally:
            self.shared.store.close()

    def _service(
        self,
        spec: ModelSpec,
        settings: Settings,
        backends: Mapping[str, BackendFactory],
        executor: str,
    ) -> Service:
        backend = build_backend(spec, backends, root=self.root, timeout=settings.timeout)
        # A handoff's requests must be written where someone will answer them.
        if executor != "threads" and spec.service != "handoff":
            cluster = self._clusters.setdefault(executor, Cluster(executor, self.workers))
            backend = Remote(backend, backends[spec.service], cluster)
        return Service(backend, settings.retries, self.shared.halt)


def hide_keys_of(settings: Sequence[Settings]) -> set[str]:
    """Returns the variables that hold their keys."""
    key_variables = {name for each in settings for name in each.key_variables}
    treat_as_secret(key_variables)
    for role in (role for each in settings for role in each.roles):
        treat_values_as_secret(written_secrets(role.headers))
    return key_variables


def at_a_terminal() -> bool:
    """With its output in a pipe or a file, a run would wait on a question that no one sees."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())


def _lowest(settings: Sequence[Settings], name: str) -> float:
    values = (getattr(each, name) for each in settings)
    return min((value for value in values if value is not None), default=math.inf)
