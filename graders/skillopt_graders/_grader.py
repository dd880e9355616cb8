"""The base of every grader, and what one returns."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict

from skillopt_graders._reply import Reply

Need = Literal["agent", "judge", "shell", "workspace"]


class GraderError(Exception):
    """The grader could not reach a verdict. This is never a score."""


@dataclass(frozen=True)
class Grade:
    hard: int
    soft: float
    detail: str = ""
    """What was missing."""
    parts: Mapping[str, bool] = field(default_factory=dict, kw_only=True)
    """Whether each criterion or sub-grader passed, under a name that is the same for any reply."""


class Grader(BaseModel):
    """A subclass declares its keys as fields, and `type` as a field with a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    type: str

    @abstractmethod
    def grade(self, reply: Reply) -> Grade: ...

    def __call__(self, reply: Reply | str) -> Grade:
        return self.grade(Reply(reply) if isinstance(reply, str) else reply)

    def check(self, reply: Reply | str) -> Grade:
        """Raise AssertionError, with the detail, unless the reply passes."""
        __tracebackhide__ = True
        grade = self(reply)
        if not grade.hard:
            raise AssertionError(grade.detail)
        return grade

    def _needs(self) -> frozenset[Need]:
        """What it takes besides the reply's text. `agent` means that no chat model can pass."""
        return frozenset()

    def _internals(self) -> tuple[str, ...]:
        """Patterns and commands, which an edit may not copy into a skill."""
        return ()

    def _answer(self) -> str | None:
        """The short answer that is wanted, if this grader amounts to one."""
        return None

    def _wanted(self) -> tuple[str, ...]:
        """Literal texts that a passing reply must hold."""
        return ()
