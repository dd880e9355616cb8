"""Where a night's cases come from: transcripts and the archive, or a tasks file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.messages import Message
from pytest_skillopt._core.text import count, listing
from pytest_skillopt._sleep import proposals, skills
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.mining import Exchange, Requests, grouped, read_requests, recurring
from pytest_skillopt._sleep.redactor import Redactor
from pytest_skillopt._sleep.state import State, load_state
from pytest_skillopt._sleep.tasks import (
    GRADER_TYPES,
    Task,
    most_used,
    request_of,
    task_id,
    with_splits,
)
from pytest_skillopt._sleep.transcripts.harvest import Harvest
from pytest_skillopt._suites.case import Case, Split
from pytest_skillopt._suites.readers import ReadContext, case_from_task, read_cases, read_dicts
from pytest_skillopt._suites.readers.document import read_document


@dataclass
class CollectedTasks:
    cases: list[Case] = field(default_factory=list)
    """What is worth replaying. Its metadata has the task's other fields."""
    tasks: list[Task] = field(default_factory=list)
    """What the archive is to keep: also the tasks that have not recurred yet."""
    splits: dict[str, Split] = field(default_factory=dict)
    """What the state is to keep, by task id."""
    notes: list[str] = field(default_factory=list)


def harvest_tasks(config: Config, redactor: Redactor) -> tuple[list[Task], Harvest]:
    """Every task in the recent transcripts, with the checks and split that a night gave it."""
    state, harvest = load_state(config), Harvest(config, redactor)
    archive = {task.id: task for task in state.archived(state.splits, config.sources)}
    requests = identified_requests(harvest, state)
    found = [archive[e.task.id] if is_known(e, archive) else e.task for e in requests.exchanges]
    tasks = grouped([task for task in found if task.is_checkable])
    if past := requests.cut + max(0, len(tasks) - config.max_tasks_per_night):
        harvest.skipped["tasks past max_tasks"] = past
    tasks = with_splits(tasks[: config.max_tasks_per_night], state.splits, config.shares)
    return state.without_held_out(tasks), harvest


def identified_requests(harvest: Harvest, state: State) -> Requests:
    requests = read_requests(harvest)
    exchanges = []
    for each in requests.exchanges:
        skill = {"skill_path": skills.stored_path(each.task.skill_path, harvest.config)}
        exchanges.append(replace(each, task=state.identified(each.task).model_copy(update=skill)))
    return Requests(exchanges, requests.cut)


def is_known(exchange: Exchange, archive: dict[str, Task]) -> bool:
    known = archive.get(exchange.task.id)
    return known is not None and set(exchange.task.corrections) <= set(known.corrections)


def gather(mined: Sequence[Task], config: Config, state: State) -> CollectedTasks:
    """Tonight's tasks, those that waited for a recurrence or for room, and those recalled."""
    tasks = {task.id: task for task in [*state.archived(state.waiting, config.sources), *mined]}
    due = recurring(with_splits(grouped([*tasks.values()]), state.splits, config.shares))
    if mined or due:
        # A newer proposal takes the place of one that is still staged, so it must cover it.
        staged = state.archived(_unadopted(config, state), config.sources)
        tasks = {task.id: task for task in staged} | tasks
    own = list(tasks.values())
    recalled = state.recall(own, config.recall_k, config.sources) if mined or due else []
    everything = with_splits(grouped(own + recalled), state.splits, config.shares)
    everything = state.without_held_out(everything)
    gathered = CollectedTasks(tasks=[task for task in everything if task.id in tasks])
    gathered.splits = {task.id: task.split for task in everything if task.split}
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
    *earlier, (_, last) = task.conversation
    kept = task.model_dump(include={"corrections", "time", "commit", "skill_path"})
    return Case(
        id=task.id,
        task=last,
        messages=tuple(Message(role, text) for role, text in earlier),
        grader=task.grader(),
        source=config.folder / "tasks",
        task_type=task.group,
        reference_text=task.reference_text,
        split=task.split,
        metadata=kept | {"first_request": task.request},
    )


def read_tasks_file(path: Path, config: Config, redactor: Redactor, state: State) -> CollectedTasks:
    """It may also be a file of cases, as `harvest` writes them, with a plugin's graders."""
    document = read_document(path)
    holds_cases = any("grader" in keys for _, keys in document.records)
    graders = config.extensions.graders if holds_cases else GRADER_TYPES
    context = ReadContext(config.project, path.parent, "", graders)
    as_written = read_cases(path, context)
    if document.head.get("reviewed", True) is not True and not config.is_mock:
        cause = "nobody has reviewed this tasks file, so it is not sent to a model"
        raise InputError(Problem(path, cause, 'read it, then set "reviewed": true'))
    _refuse_commands(as_written)
    records = [_redacted(keys, redactor) for _, keys in document.records]
    redacted = (
        read_dicts(records, path, context)
        if holds_cases
        else [case_from_task(keys, path) for keys in records]
    )
    cases = [
        replace(case, id=written.id, line=written.line)
        for case, written in zip(redacted, as_written, strict=True)
    ]
    notes = []
    if unchecked := [case.id for case in cases if case.lacks]:
        notes.append(f"Left out, for having no checks: {listing(unchecked)}.")
    cases = [replace(case, task_type=_group_of(case)) for case in cases if not case.lacks]
    gathered = _with_lasting_splits(cases, config, state)
    gathered.notes += notes
    return gathered


def _refuse_commands(cases: Sequence[Case]) -> None:
    for case in cases:
        if case.grader and "shell" in case.grader._needs():
            cause = f"the grader of {case.id} runs a command, which Sleep never does"
            raise InputError(Problem(case.source, cause, "use `skillopt train`", case.line))


def _redacted(keys: dict[str, Any], redactor: Redactor) -> Any:
    """A rule is acted on, so only a real secret is taken out of it."""
    exact = {
        name: keys[name]
        for name in ("judge", "tags", "grader", "files", "skill_path")
        if name in keys
    }
    return redactor.redacted(keys) | redactor.without_secrets(exact)


def _with_lasting_splits(cases: Sequence[Case], config: Config, state: State) -> CollectedTasks:
    """The file's splits hold, except that a task which training has used is never a test task."""
    same: dict[str, list[Case]] = {}
    for case in cases:
        id = case.id if case.id in state.splits else task_id(request_of(case))
        same.setdefault(state.identified(Task(id=id, request=request_of(case))).id, []).append(case)
    settled: dict[str, Split] = {}
    for id, group in same.items():
        named, earlier = [case.split for case in group if case.split], state.splits.get(id)
        if named and most_used(*named) != "test":
            settled[group[0].id] = most_used(*named)
        elif named or earlier:
            settled[group[0].id] = most_used(*named, earlier)
    firsts = [Task(id=group[0].id, request=group[0].task) for group in same.values()]
    placed = zip(same, with_splits(firsts, settled, config.shares), strict=True)
    splits = {id: most_used(task.split) for id, task in placed}
    of_case = {case.id: splits[id] for id, group in same.items() for case in group}
    gathered = CollectedTasks(
        [replace(case, split=of_case[case.id]) for case in cases], splits=splits
    )
    if moved := [case.id for case in cases if case.split not in (None, of_case[case.id])]:
        gathered.notes.append(f"Not held out, since training uses that task: {listing(moved)}.")
    return gathered


def _group_of(case: Case) -> str:
    tags = case.metadata.get("tags")
    return str(tags[0]) if isinstance(tags, list) and tags else case.task_type
