"""Every failure that we report in our own words. None of them is ever a score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skillopt_graders import Usage


class SkilloptError(Exception):
    """A failure whose message is complete without a traceback."""


@dataclass(frozen=True)
class Problem:
    """One thing wrong with the user's input."""

    where: Path | str
    cause: str
    fix: str
    line: int | None = None

    def __str__(self) -> str:
        where = self.where
        if isinstance(where, Path) and where.is_relative_to(Path.cwd()):
            where = where.relative_to(Path.cwd()).as_posix()
        line = "" if self.line is None else f":{self.line}"
        return f"{where}{line}: {self.cause}\n    fix: {self.fix}"


class InputError(SkilloptError):
    """Bad input, found before any money is spent."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class BackendError(SkilloptError):
    """This call failed, and asking again would not help. Other calls go on."""

    def __init__(self, message: str, usage: "Usage | None" = None) -> None:
        super().__init__(message)
        self.usage = usage
        """What the call was billed for, although it failed."""


class TransientError(BackendError):
    """A rate limit or an outage. The call is retried, with backoff, up to `retries` times."""

    def __init__(
        self,
        message: str,
        retry_after: float | None = None,
        rate_limited: bool = False,
        usage: "Usage | None" = None,
    ) -> None:
        super().__init__(message, usage)
        self.retry_after = retry_after
        self.rate_limited = rate_limited


class FatalError(BackendError):
    """No call can work (a bad key, an unknown model), so the run stops at once."""


class PausedError(SkilloptError):
    """A `handoff` request is waiting for its answer."""


class BudgetError(SkilloptError):
    """The next call would pass a cap."""


class UnusableReplyError(SkilloptError):
    """A model was asked twice for a reply of a certain form, and did not give one."""


class CaseError(SkilloptError):
    """A case could not be run or graded."""


class StoppedError(SkilloptError):
    """The run was ended before this was done."""


def first_of(errors: Sequence[SkilloptError]) -> SkilloptError:
    """The error that stands for several: a real failure before a budget or a pause."""
    if failures := [e for e in errors if not isinstance(e, BudgetError | PausedError)]:
        return failures[0]
    if pauses := [str(error) for error in errors if isinstance(error, PausedError)]:
        return PausedError("\n".join(dict.fromkeys(pauses)))
    return errors[0]


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The graders' function, imported late: `skillopt --help` must not wait for pydantic."""
    from skillopt_graders import internal

    return internal.did_you_mean(word, known)
