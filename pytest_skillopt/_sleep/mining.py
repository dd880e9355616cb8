"""From sessions to tasks, by heuristics: requests, their corrections, and which of them recur."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pytest_skillopt._sleep.conversations import SHORTEST_REQUEST, Thread, threads_of
from pytest_skillopt._sleep.corrections import CORRECTION_CHARS, checks_in
from pytest_skillopt._sleep.tasks import Task, same_task_digest, similarity, task_id, words
from pytest_skillopt._sleep.transcripts.session import Session, Turn

MOST_REQUESTS = 500
"""Of each kind, corrected and not. The newest are kept."""
MOST_CORRECTIONS = 5
EARLIER_TURNS = 3
ALIKE = 0.34
FILLER = {"the", "for", "and", "this", "that", "please", "with", "you", "can"}


@dataclass(frozen=True)
class Exchange:
    """A request, with what a model that mines it needs to see besides."""

    task: Task
    reply: str
    next_typed: str
    """What the user typed next, where the heuristics took it for no correction."""


@dataclass
class Requests:
    exchanges: list[Exchange] = field(default_factory=list)
    """The corrected ones first, and within each kind the newest."""
    cut: int = 0


def checkable(exchanges: Iterable[Exchange]) -> list[Task]:
    """The tasks that the heuristics alone give."""
    return [exchange.task for exchange in exchanges if exchange.task.is_checkable]


def read_requests(sessions: Iterable[Session]) -> Requests:
    corrected: dict[str, Exchange] = {}
    others: dict[str, Exchange] = {}
    cut = 0
    for session in sessions:
        for exchange in reversed(list(_exchanges(session))):
            task = exchange.task
            kept, key = corrected if task.corrections else others, same_task_digest(task.request)
            if key in kept:
                first = kept[key]
                kept[key] = Exchange(merged(first.task, task), first.reply, first.next_typed)
            elif len(kept) < MOST_REQUESTS:
                kept[key] = exchange
            else:
                cut += bool(task.corrections)
    rest = [exchange for key, exchange in others.items() if key not in corrected]
    return Requests([*map(_with_checks, corrected.values()), *rest], cut)


def _exchanges(session: Session) -> Iterator[Exchange]:
    threads = threads_of(list(session.turns))
    earlier: deque[Turn] = deque(maxlen=EARLIER_TURNS)
    with_skill: Thread | None = None
    for number, thread in enumerate(threads):
        with_skill = thread if thread.skill else with_skill
        if not (request := thread.request):
            continue
        follow_ups = [(turn.reply, after.typed) for turn, after in pairwise(thread.turns)]
        task = Task(
            id=task_id(request),
            request=request,
            earlier=[(turn.typed, turn.reply) for turn in earlier if turn.reply],
            follow_ups=follow_ups[-EARLIER_TURNS:],
            skill_path=with_skill.skill if with_skill and _goes_on(with_skill, thread) else "",
            corrections=thread.corrections[:MOST_CORRECTIONS],
            session=session.id,
            time=thread.turns[0].time,
            commit=session.commit,
            sources=[session.agent],
        )
        said = "" if thread.corrections else _typed_next(threads[number + 1 : number + 3])
        yield Exchange(task, thread.turns[-1].reply, said)
        # Without the corrections, which would tell the target the rule that it is tested on.
        earlier.extend(thread.turns)


def _goes_on(loading: Thread, thread: Thread) -> bool:
    """An agent loads a skill once, and still follows it on the next request of that kind."""
    is_alike = similarity(words(loading.request), words(thread.request)) >= ALIKE
    return loading is thread or is_alike or "same" in words(thread.request[:60])


def _typed_next(following: Sequence[Thread]) -> str:
    """After a word or two, also the message after that."""
    texts = [thread.turns[0].typed for thread in following]
    is_brief = texts and len(texts[0]) < SHORTEST_REQUEST and len("".join(texts)) < CORRECTION_CHARS
    return "\n".join(texts if is_brief else texts[:1])


def _with_checks(exchange: Exchange) -> Exchange:
    corrections = exchange.task.corrections
    checks = list(dict.fromkeys(check for text in corrections for check in checks_in(text)))
    criteria = [f"The reply would not need this correction: {text}" for text in corrections]
    task = exchange.task.model_copy(update={"checks": checks, "criteria": criteria})
    return Exchange(task, exchange.reply, exchange.next_typed)


def merged(newer: Task, older: Task) -> Task:
    """One task for a request that was typed twice."""
    corrections = list(dict.fromkeys(newer.corrections + older.corrections))[:MOST_CORRECTIONS]
    update = {
        "corrections": corrections,
        "skill_path": newer.skill_path or older.skill_path,
        "sources": sorted({*newer.sources, *older.sources}),
        "spellings": sorted({*newer.spellings, *older.spellings, older.id} - {newer.id}),
    }
    return newer.model_copy(update=update)


def grouped(tasks: Sequence[Task]) -> list[Task]:
    """Tasks that teach the same thing share a `group`. The largest groups come first."""
    groups: list[tuple[_Traits, list[Task]]] = []
    for task in tasks:
        traits = _Traits(task)
        for first, members in groups:
            if traits.is_like(first):
                members.append(task)
                break
        else:
            groups.append((traits, [task]))
    named: dict[str, list[Task]] = {}
    for _, members in sorted(groups, key=lambda group: -len(group[1])):
        name = _name(members)
        named[f"{name}-{len(named) + 1}" if name in named else name] = members
    return [t.model_copy(update={"group": name}) for name, group in named.items() for t in group]


def recurring(tasks: Sequence[Task]) -> list[Task]:
    """The groups in which a rule can be both learned and tested. A one-off is in none."""
    present = {(task.group, task.split) for task in tasks}
    return [t for t in tasks if {(t.group, "train"), (t.group, "selection")} <= present]


class _Traits:
    def __init__(self, task: Task) -> None:
        self.skill = task.skill_path
        self.checks = set(task.checks)
        self.criteria = set(task.criteria)
        self.request = words(task.request)
        self.corrections = words(" ".join(task.corrections))

    def is_like(self, other: "_Traits") -> bool:
        if self.skill != other.skill:
            return False
        if self.checks and other.checks:
            return bool(self.checks & other.checks)
        return (
            bool(self.criteria & other.criteria)
            or similarity(self.corrections, other.corrections) >= ALIKE
            or similarity(self.request, other.request) >= ALIKE
        )


def _name(members: Sequence[Task]) -> str:
    """Words that every request has, so that a name holds nothing of a held-out task alone."""
    shared = set.intersection(*(words(task.request) for task in members)) - FILLER
    in_order = [word for word in re.findall(r"\w+", members[0].request.lower()) if word in shared]
    return "-".join(list(dict.fromkeys(in_order))[:3])[:40] or "requests"
