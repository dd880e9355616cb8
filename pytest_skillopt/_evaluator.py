"""All that training and the gate know of the world: an evaluator of cases, and a model to ask."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, Generic, Protocol, TypeVar

from pytest_skillopt._core.errors import SkilloptError
from pytest_skillopt._core.messages import Image, Tool
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.splits import input_key
from skillopt_graders import Grade, Stop, ToolCall

T = TypeVar("T")

MAX_ANSWER_TOKENS = 8192


@dataclass(frozen=True)
class RolloutSpec:
    """One rollout to be made."""

    subject: Subject
    case: Case
    trial: int = 0

    @property
    def name(self) -> tuple[str, str, int]:
        return self.subject.digest, self.case.id, self.trial


@dataclass(frozen=True)
class ShownMessage:
    """One part of a conversation, as it is shown."""

    role: str
    """`user`, `assistant`, a tool's `call`, `result` or `error`, or our own `note`."""
    text: str
    turn: int = 0
    """From 1. The messages before the first task have 0."""

    @property
    def label(self) -> str:
        if self.role in ("call", "result", "error"):
            return f"tool {self.role}"
        return f"user, turn {self.turn}" if self.role == "user" and self.turn else self.role


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """What was asked and answered in a rollout."""

    task: str = ""
    reply: str = ""
    stop: Stop = "complete"
    stop_detail: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    """The start of each file that the agent made."""
    keys: tuple[str, ...] = ()
    """Its calls in the store."""
    inputs: tuple[str, ...] = ()
    """The digests of the files that the agent was given, and of any further inputs."""
    conversation: tuple[ShownMessage, ...] = ()
    """Empty if there was one message of text and one reply."""
    failed_turns: tuple[int, ...] = ()
    images: tuple[Image, ...] = ()
    vars: Mapping[str, str] = field(default_factory=dict)
    tools: tuple[Tool, ...] = ()
    """Those that we offered."""
    skills: tuple[str, ...] | None = None
    """In a trigger case, the names of the skills that the agent loaded."""

    @cached_property
    def input_key(self) -> str:
        return input_key(self.task, self.inputs)


@dataclass(frozen=True)
class Rollout:
    draw: RolloutSpec
    transcript: Transcript
    outcome: Grade | SkilloptError

    @property
    def case(self) -> Case:
        return self.draw.case

    @property
    def error(self) -> SkilloptError | None:
        return self.outcome if isinstance(self.outcome, SkilloptError) else None

    @property
    def grade(self) -> Grade:
        """Raises the rollout's error, so that an error cannot be read as a score."""
        if isinstance(self.outcome, SkilloptError):
            raise self.outcome
        return self.outcome


class Evaluator(Protocol):
    @property
    def deterministic(self) -> bool:
        """Whether one draw tells all there is to know."""

    def is_deterministic(self, subject: Subject) -> bool:
        """The same, of this subject's own target."""

    def run(self, draws: Sequence[RolloutSpec]) -> list[Rollout]:
        """Make the draws together, and raise if any fails. A draw made before is free."""

    def reserve(self, draws: Sequence[RolloutSpec]) -> None:
        """From now on, leave enough of the budget for draws like these."""


@dataclass(frozen=True, kw_only=True)
class Question(Generic[T]):
    purpose: str
    system: str
    prompt: str
    read: Callable[[str], T]
    """Raises ValueError, saying what is wrong, for a reply that cannot be used."""
    schema: dict[str, Any] | None = None
    images: tuple[Image, ...] = ()
    """Those that `prompt` names. They are sent if the model can see them."""
    trial: int = 0
    max_tokens: int = MAX_ANSWER_TOKENS
    """The room that the answer needs. The role's limit adds room for thinking."""


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T | None
    """None if the reply was unusable twice."""
    keys: tuple[str, ...]
    complaint: str = ""


class OptimizerModel(Protocol):
    @property
    def small(self) -> bool:
        """Whether it needs narrow, plain-text questions."""

    @property
    def context_window(self) -> int | None:
        """The tokens that it can hold, question and reply together, where that is known."""

    def reply_tokens(self, answer_tokens: int = MAX_ANSWER_TOKENS) -> int:
        """The limit that is sent with a question whose answer needs this much room."""

    def ask_all(self, questions: Sequence[Question[T]]) -> list[Answer[T]]: ...


def draws_of(skill: Subject, cases: Iterable[Case], trials: int = 1) -> list[RolloutSpec]:
    return [RolloutSpec(skill, case, trial) for case in cases for trial in range(trials)]


def by_case(rollouts: Iterable[Rollout]) -> dict[str, list[Rollout]]:
    grouped: dict[str, list[Rollout]] = {}
    for rollout in rollouts:
        grouped.setdefault(rollout.case.id, []).append(rollout)
    return grouped


def pass_rate(rollouts: Iterable[Rollout]) -> float:
    return fmean(rollout.grade.hard for rollout in rollouts)
