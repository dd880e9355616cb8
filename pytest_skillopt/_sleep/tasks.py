"""A mined task, its lasting split, and the two files that tasks are exported as."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, cycle, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._suites.case import Case, Split
from pytest_skillopt._suites.splits import same_task_key
from skillopt_graders import Grader
from skillopt_graders.internal import BUILT_IN, parse_grader, type_name

Role = Literal["user", "assistant"]
_ROLES: tuple[Role, Role] = ("user", "assistant")
MINED = "mined from a transcript, not reviewed"
GRADER_TYPES = {type_name(kind): kind for kind in BUILT_IN}
_BY_USE: tuple[Split, ...] = ("train", "selection", "test")


class Check(BaseModel):
    """A rule on the reply's text, as tasks files write it. None of these can run a command."""

    model_config = ConfigDict(frozen=True)

    op: Literal["contains", "not_contains", "regex", "max_chars"]
    arg: str

    @model_validator(mode="after")
    def _is_a_valid_grader(self) -> Self:
        parse_grader(self.grader(), GRADER_TYPES)
        return self

    def grader(self) -> dict[str, Any]:
        match self.op:
            case "contains":
                return {"type": "contains_all", "expect": [self.arg]}
            case "not_contains":
                return {"type": "not_contains", "expect": [self.arg]}
            case "regex":
                return {"type": "regex_all", "patterns": [self.arg]}
            case "max_chars":
                return {"type": "length", "max_chars": int(self.arg)}


class Task(BaseModel):
    """Something that the user asked for, and what their corrections say a good reply does."""

    id: str
    request: str
    earlier: list[tuple[str, str]] = []
    """The user's last messages before the request, each with the start of its reply."""
    follow_ups: list[tuple[str, str]] = []
    """Between the request and the corrected reply: each reply, and the user's answer to it."""
    skill_path: str = ""
    """The skill that the agent was following. Relative, if it lies in the project."""
    corrections: list[str] = []
    checks: list[Check] = []
    criteria: list[str] = []
    """What a judge decides. Used only where there is no check."""
    group: str = ""
    split: Split | None = None
    session: str = ""
    time: str = ""
    commit: str = ""
    sources: list[str] = []
    """The agents from whose transcripts it came."""
    spellings: list[str] = []
    """The ids of other spellings of its request."""

    @property
    def is_checkable(self) -> bool:
        return bool(self.checks or self.criteria)

    @property
    def conversation(self) -> list[tuple[Role, str]]:
        """The roles alternate. The last message is the one whose reply was corrected."""
        texts = [*chain(*self.earlier), self.request, *chain(*self.follow_ups)]
        said = [(role, text) for role, text in zip(cycle(_ROLES), texts) if text]
        runs = groupby(said, key=itemgetter(0))
        return [(role, "\n\n".join(text for _, text in run)) for role, run in runs]

    @property
    def as_one_message(self) -> str:
        *earlier, (_, last) = self.conversation
        return one_message(earlier, last)

    def grader_spec(self) -> dict[str, Any]:
        specs = [check.grader() for check in self.checks]
        if not specs:
            return {"type": "rubric", "criteria": self.criteria}
        return specs[0] if len(specs) == 1 else {"type": "all", "graders": specs}

    def grader(self) -> Grader:
        return parse_grader(self.grader_spec(), GRADER_TYPES)

    @property
    def reference_text(self) -> str:
        return "\n".join(f"The user's correction: {text}" for text in self.corrections)


def one_message(earlier: Sequence[tuple[str, str]], last: str) -> str:
    """A conversation as every target takes it. An agent cannot be given earlier messages."""
    return (
        render_prompt(__package__, "conversation", earlier=earlier, last=last) if earlier else last
    )


def task_id(request: str) -> str:
    """Stored splits go by this id, so its formula cannot change."""
    return "task-" + _digest(" ".join(request.lower().split()))


def same_task_digest(request: str) -> str:
    """The same for requests that count as one task, though their ids may differ."""
    return _digest(same_task_key(request))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]


def most_used(*splits: Split | None) -> Split:
    """Of the splits that one task has been in, the one in which training saw most of it."""
    return min(filter(None, splits), key=_BY_USE.index)


def words(text: str) -> set[str]:
    return set(re.findall(r"\w{3,}", text[:500].lower()))


def similarity(first: set[str], second: set[str]) -> float:
    return len(first & second) / (len(first | second) or 1)


def with_splits(
    tasks: Sequence[Task], earlier: Mapping[str, Split], shares: Mapping[Split, float]
) -> list[Task]:
    """Tasks keep the split that they had. Each new one goes where its group has too few."""
    splits = {task.id: earlier[task.id] for task in tasks if task.id in earlier}
    in_group = Counter((task.group, splits[task.id]) for task in tasks if task.id in splits)
    in_all = Counter(splits.values())
    for task in sorted(tasks, key=lambda task: (task.group, task.id)):
        if task.id not in splits:
            split = _neediest({name: in_group[task.group, name] for name in shares}, in_all, shares)
            splits[task.id] = split
            in_group[task.group, split] += 1
            in_all[split] += 1
    return [task.model_copy(update={"split": splits[task.id]}) for task in tasks]


def _neediest(
    in_group: Mapping[Split, int], in_all: Counter[Split], shares: Mapping[Split, float]
) -> Split:
    if not in_group["train"]:  # A rule can be learned only from a train task.
        return "train"
    if not in_group["selection"] or not in_all["selection"]:
        return "selection"
    size = sum(in_group.values()) + 1
    return max(shares, key=lambda name: shares[name] * size - in_group[name])


def case_lines(tasks: Iterable[Task]) -> list[dict[str, Any]]:
    """Tasks as the lines of a `cases.jsonl`."""
    lines = (
        {
            "id": task.id,
            "task": task.as_one_message,
            "first_request": _first_request(task),
            "grader": task.grader_spec(),
            "task_type": task.group,
            "reference_text": task.reference_text,
            "split": task.split,
        }
        for task in tasks
    )
    return [{key: value for key, value in line.items() if value} for line in lines]


def tasks_file(tasks: Iterable[Task], project: Path, source: str, sessions: int) -> dict[str, Any]:
    return {
        "format": "skillopt_sleep.tasks.v1",
        "project": str(project),
        "transcript_source": source,
        "n_sessions": sessions,
        "reviewed": False,
        "tasks": [_entry(task) for task in tasks],
    }


def _entry(task: Task) -> dict[str, Any]:
    checks = [check.model_dump() for check in task.checks]
    optional = {"first_request": _first_request(task), "skill_path": task.skill_path}
    return {
        "id": task.id,
        "intent": task.as_one_message,
        "reference_kind": "rule" if checks else "rubric",
        "reference": "\n".join(task.corrections if checks else task.criteria),
        "judge": {"kind": "rule", "checks": checks} if checks else {},
        "corrections": task.corrections,
        "tags": [task.group],
        "split": "val" if task.split == "selection" else task.split,
        "source_sessions": [task.session],
        "time": task.time,
        "commit": task.commit,
        **{key: value for key, value in optional.items() if value},
    }


def _first_request(task: Task) -> str:
    """Where a task is written with its conversation, this is what its split goes by."""
    return task.request if task.earlier or task.follow_ups else ""


def skill_path_of(case: Case) -> str:
    return str(case.metadata.get("skill_path") or "")


def request_of(case: Case) -> str:
    return str(case.metadata.get("first_request") or case.task)
