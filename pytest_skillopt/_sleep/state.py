"""What Sleep remembers of a project between nights.

It lives in the user's home, so neither a cloned repository nor an agent's workspace can forge it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.files import read_file
from pytest_skillopt._core.live_files import make_folders
from pytest_skillopt._sleep.config import AGENTS, Config
from pytest_skillopt._sleep.places import state_file_of
from pytest_skillopt._sleep.redactor import Redactor, write_json
from pytest_skillopt._sleep.tasks import Task, most_used, same_task_digest, similarity, words
from pytest_skillopt._suites.case import Split

MOST_ARCHIVED = 500
MOST_NIGHTS = 365
_TEXTS = ("request", "earlier", "follow_ups", "corrections", "criteria")

Outcome = Literal[
    "proposed",
    "nothing_learned",
    "no_tasks",
    "too_few_tasks",
    "planned",
    "paused",
    "failed",
    "unfinished",
]
"""A night is `unfinished` while it runs, and stays so if it is killed."""


class PastNight(BaseModel):
    name: str
    """Its time, which is also its folder's name."""
    outcome: Outcome
    tasks: list[str] = []
    lines: int = 0
    tokens: int = 0
    files: dict[str, Path] = {}
    """The live files that it was configured for, by kind."""
    undone: bool = False


class State(BaseModel):
    format: Literal["skillopt.sleep-state/1"]
    project: Path
    nights: list[PastNight] = []
    done: dict[str, int] = {}
    """The size of each transcript when it was last mined."""
    archive: list[Task] = []
    waiting: list[str] = []
    """Archived tasks that no night has trained on yet."""
    splits: dict[str, Split] = {}
    """Of every task so far. It outlasts the archive, so that no task ever changes sides."""
    ids: dict[str, str] = {}
    """For each `same_task_digest`, the one id that all its spellings go by."""

    def identified(self, task: Task) -> Task:
        """The task under the id that it had, however its request was typed this time."""
        id = self.ids.setdefault(same_task_digest(task.request), task.id)
        if earlier := [self.splits[k] for k in (id, task.id, *task.spellings) if k in self.splits]:
            self.splits[id] = most_used(*earlier)
        return task.model_copy(update={"id": id, "split": self.splits.get(id), "spellings": []})

    def keep_splits(self, splits: Mapping[str, Split]) -> None:
        self.splits |= {id: most_used(split, self.splits.get(id)) for id, split in splits.items()}

    def without_held_out(self, tasks: Sequence[Task]) -> list[Task]:
        """The optimizer reads a train task's conversation, so that holds no held-out request."""
        splits = self.splits | {task.id: task.split for task in tasks}

        def may_be_read(typed: str) -> bool:
            return splits.get(self.ids.get(same_task_digest(typed), ""), "train") == "train"

        return [
            task.model_copy(update={"earlier": [t for t in task.earlier if may_be_read(t[0])]})
            if task.split == "train"
            else task
            for task in tasks
        ]

    def archived(self, ids: Iterable[str], sources: Iterable[str] = AGENTS) -> list[Task]:
        """Only what came from `sources`, since tonight's models may not see the others."""
        wanted, allowed = set(ids), set(sources)
        return [t for t in self.archive if t.id in wanted and allowed.issuperset(t.sources)]

    def recall(
        self, tonight: Sequence[Task], count: int, sources: Iterable[str] = AGENTS
    ) -> list[Task]:
        """The archived tasks most like tonight's. Each comes back in the split that it had."""
        present = {task.id: _words(task) for task in tonight}
        candidates = self.archived((task.id for task in self.archive if count), sources)
        likeness = {
            task.id: max((similarity(_words(task), other) for other in present.values()), default=0)
            for task in candidates
            if task.id not in present
        }
        nearest = sorted(filter(likeness.get, likeness), key=lambda key: -likeness[key])
        return self.archived(nearest[:count])

    def remember(self, tasks: Sequence[Task], waiting: Iterable[str]) -> None:
        self.keep_splits({task.id: task.split for task in tasks if task.split})
        fresh = {task.id for task in tasks}
        self.archive = [*tasks, *(t for t in self.archive if t.id not in fresh)][:MOST_ARCHIVED]
        still_waiting = set(self.waiting) - fresh
        self.waiting = [task.id for task in self.archived(still_waiting.union(waiting))]

    def mark_done(self, sizes: dict[str, int]) -> None:
        self.done = {path: n for path, n in (self.done | sizes).items() if Path(path).exists()}


def _words(task: Task) -> set[str]:
    return words(task.request) | words(" ".join(task.corrections))


def load_state(config: Config) -> State:
    state = _read_state(config.project)
    state = _state_before_move(config, state) or state
    _update_archive(state, Redactor(config.redact_secrets))
    return state


class _ReportHead(BaseModel):
    project: Path


def _state_before_move(config: Config, state: State) -> State | None:
    """The state of the place that the project was moved or copied from, with its paths moved.

    The folder's last report only says where to look: that state must list the same night.
    """
    reports = config.folder.glob("*/*/report.json")
    last = max(reports, key=lambda path: path.parent.name, default=None)
    if last is None or any(night.name == last.parent.name for night in state.nights):
        return None
    with suppress(InputError, ValidationError):
        old = _read_state(_ReportHead.model_validate_json(read_file(last).data).project)
        if any(night.name == last.parent.name for night in old.nights):
            for night in old.nights:
                inside = {k: p for k, p in night.files.items() if p.is_relative_to(old.project)}
                night.files |= {
                    kind: config.project / path.relative_to(old.project)
                    for kind, path in inside.items()
                }
            return old.model_copy(update={"project": config.project})
    return None


def _update_archive(state: State, redactor: Redactor) -> None:
    """Apply today's rules on secrets and on same tasks to what an earlier release stored."""
    ids: dict[str, str] = {}
    tasks: dict[str, Task] = {}
    for stored in state.archive:
        task = stored.model_copy(update={"sources": stored.sources or [_source_of(stored, state)]})
        texts = task.model_dump(include=set(_TEXTS))
        if (redacted := redactor.redacted(texts)) != texts:
            # A check or a group's name may hold the secret without the words that gave it away.
            checks = task.checks if redacted["corrections"] == task.corrections else []
            task = task.model_copy(update=redacted | {"checks": checks, "group": ""})
        task = state.identified(task)
        ids[stored.id] = tasks.setdefault(task.id, task).id
    state.archive = list(map(state.identified, tasks.values()))
    for listed in (state.waiting, *(night.tasks for night in state.nights)):
        listed[:] = dict.fromkeys(ids.get(id, id) for id in listed)


def _source_of(task: Task, state: State) -> str:
    """Release 0.1.0 kept only the session's name."""
    if task.session.startswith("rollout-"):
        return "codex"
    is_copilots = any(path.endswith(f"/{task.session}/events.jsonl") for path in state.done)
    return "copilot" if is_copilots else "claude"


def _read_state(project: Path) -> State:
    path = state_file_of(project)
    if not path.exists():
        return State(format="skillopt.sleep-state/1", project=project)
    try:
        return State.model_validate_json(read_file(path).data)
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format",) and first["type"] == "literal_error":
            cause, fix = "a newer release wrote this state", "upgrade pytest-skillopt"
        else:
            cause = f"the state is damaged ({first['msg']})"
            fix = "move it away to start afresh; adopted lines and backups are not in it"
        raise InputError(Problem(path, f"{cause}, so it is left as it is", fix)) from None


def save_state(state: State, config: Config) -> None:
    state.nights = state.nights[-MOST_NIGHTS:]
    with_split = {digest: id for digest, id in state.ids.items() if id in state.splits}
    kept = state.model_copy(update={"ids": with_split})
    write_json(config.state_file, kept.model_dump(mode="json", exclude_defaults=True))


@contextmanager
def locked(config: Config) -> Iterator[None]:
    """One night, adoption or undoing at a time. The system frees the lock of a killed process."""
    path = config.state_file.with_suffix(".lock")
    lock = FileLock(path, blocking=False, mode=0o600)
    try:
        make_folders(path.parent)
        path.touch(mode=0o600)
        lock.acquire()
    except Timeout:
        raise SkilloptError(f"Sleep is already running on {config.project}") from None
    except OSError as error:
        raise SkilloptError(f"cannot lock {path}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
