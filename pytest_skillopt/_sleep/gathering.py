"""Where a night's cases come from: transcripts and the archive, or a tasks file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import count, listing
from pytest_skillopt._sleep import proposals
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.mining import Exchange, grouped, read_requests, recurring
from pytest_skillopt._sleep.outlet import Outlet
from pytest_skillopt._sleep.state import State, load_state
from pytest_skillopt._sleep.tasks import GRADER_TYPES, Task, with_splits
from pytest_skillopt._sleep.transcripts.harvest import Harvest
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers import ReadContext, case_from_task, read_cases
from pytest_skillopt._suites.readers.document import read_document


@dataclass
class Gathered:
    cases: list[Case] = field(default_factory=list)
    """What is worth replaying. Each has `corrections`, `time` and `commit` as metadata."""
    tasks: list[Task] = field(default_factory=list)
    """What the archive is to keep: also the tasks that have not recurred yet."""
    notes: list[str] = field(default_factory=list)


def harvest_tasks(config: Config, outlet: Outlet) -> tuple[list[Task], Harvest]:
    """Every task in the recent transcripts, with the checks and split that a night gave it."""
    state, harvest = load_state(config), Harvest(config, outlet)
    archive = {task.id: task for task in state.archive}
    requests = read_requests(harvest)
    found = [archive[e.task.id] if is_known(e, archive) else e.task for e in requests.exchanges]
    tasks = grouped([task for task in found if task.is_checkable])
    if past := requests.cut + max(0, len(tasks) - config.max_tasks_per_night):
        harvest.skipped["tasks past max_tasks"] = past
    return with_splits(tasks[: config.max_tasks_per_night], state.splits, config.shares), harvest


def is_known(exchange: Exchange, archive: dict[str, Task]) -> bool:
    known = archive.get(exchange.task.id)
    return known is not None and set(exchange.task.corrections) <= set(known.corrections)


def gather(mined: Sequence[Task], config: Config, state: State) -> Gathered:
    """Tonight's tasks, those that waited for a recurrence or for room, and those recalled."""
    tasks = {task.id: task for task in [*state.archived(state.waiting), *mined]}
    due = recurring(with_splits(grouped([*tasks.values()]), state.splits, config.shares))
    if mined or due:
        # A newer proposal takes the place of one that is still staged, so it must cover it.
        tasks = {task.id: task for task in state.archived(_unadopted(config, state))} | tasks
    own = list(tasks.values())
    recalled = state.recall(own, config.recall_k) if mined or due else []
    everything = with_splits(grouped(own + recalled), state.splits, config.shares)
    gathered = Gathered(tasks=[task for task in everything if task.id in tasks])
    replayed = {task.id for task in recurring(everything)}
    if replayed & tasks.keys():
        replayed |= {task.id for task in recalled}
        gathered.cases = [_case(task, config) for task in everything if task.id in replayed]
    if lone := len(tasks.keys() - replayed):
        gathered.notes.append(f"Waiting for the correction to recur: {count(lone, 'task')}.")
    return gathered


def _unadopted(config: Config, state: State) -> list[str]:
    for folder in proposals.proposals(config, state)[-1:]:
        night = next(night for night in state.nights if night.name == folder.name)
        if not night.undone and not proposals.is_adopted(folder):
            return night.tasks
    return []


def _case(task: Task, config: Config) -> Case:
    return Case(
        id=task.id,
        task=task.request,
        grader=task.grader(),
        source=config.folder / "tasks",
        task_type=task.group,
        reference_text=task.reference_text,
        split=task.split,
        metadata=task.model_dump(include={"corrections", "time", "commit"}),
    )


def read_tasks_file(path: Path, config: Config, outlet: Outlet) -> Gathered:
    as_written = read_cases(path, ReadContext(config.project, path.parent, "", GRADER_TYPES))
    document = read_document(path)
    if document.head.get("reviewed", True) is not True and not config.is_mock:
        cause = "nobody has reviewed this tasks file, so it is not sent to a model"
        raise InputError(Problem(path, cause, 'read it, then set "reviewed": true'))
    cases = [
        replace(case_from_task(outlet.clean_all(keys), path), id=outlet.clean(case.id), line=line)
        for case, (line, keys) in zip(as_written, document.records, strict=True)
    ]
    notes = []
    if unchecked := [case.id for case in cases if case.lacks]:
        notes.append(f"Left out, for having no checks: {listing(unchecked)}.")
    cases = [replace(case, task_type=_first_tag(case)) for case in cases if not case.lacks]
    given = {case.id: case.split for case in cases if case.split}
    tasks = with_splits(
        [Task(id=case.id, request=case.task) for case in cases], given, config.shares
    )
    cases = [replace(case, split=task.split) for case, task in zip(cases, tasks, strict=True)]
    return Gathered(cases, notes=notes)


def _first_tag(case: Case) -> str:
    tags = case.metadata.get("tags")
    return str(tags[0]) if isinstance(tags, list) and tags else ""
