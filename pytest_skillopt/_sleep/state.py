"""What Sleep remembers of a project between nights.

It lives in the user's home, so neither a cloned repository nor an agent's workspace can forge it.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.files import read_file
from pytest_skillopt._core.live_files import make_folders
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.outlet import Outlet
from pytest_skillopt._sleep.tasks import Task, similarity, words
from pytest_skillopt._suites.case import Split

MOST_ARCHIVED = 500
MOST_NIGHTS = 365

Outcome = Literal[
    "proposed", "nothing_learned", "no_tasks", "too_few_tasks", "planned", "failed", "unfinished"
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

    def archived(self, ids: Iterable[str]) -> list[Task]:
        wanted = set(ids)
        return [task for task in self.archive if task.id in wanted]

    def recall(self, tonight: Sequence[Task], count: int) -> list[Task]:
        """The archived tasks most like tonight's. Each comes back in the split that it had."""
        present = {task.id: _words(task) for task in tonight}
        likeness = {
            task.id: max((similarity(_words(task), other) for other in present.values()), default=0)
            for task in (self.archive if count else ())
            if task.id not in present
        }
        nearest = sorted(filter(likeness.get, likeness), key=lambda key: -likeness[key])
        return self.archived(nearest[:count])

    def remember(self, tasks: Sequence[Task], waiting: Iterable[str]) -> None:
        self.splits |= {task.id: task.split for task in tasks if task.split}
        fresh = {task.id for task in tasks}
        self.archive = [*tasks, *(t for t in self.archive if t.id not in fresh)][:MOST_ARCHIVED]
        self.waiting = [task.id for task in self.archived(waiting)]

    def mark_done(self, sizes: dict[str, int]) -> None:
        self.done = {path: n for path, n in (self.done | sizes).items() if Path(path).exists()}


def _words(task: Task) -> set[str]:
    return words(task.request) | words(" ".join(task.corrections))


def load_state(config: Config) -> State:
    path = config.state_file
    if not path.exists():
        return State(format="skillopt.sleep-state/1", project=config.project)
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


def save_state(state: State, config: Config, outlet: Outlet) -> None:
    state.nights = state.nights[-MOST_NIGHTS:]
    outlet.write_json(config.state_file, state.model_dump(mode="json", exclude_defaults=True))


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
