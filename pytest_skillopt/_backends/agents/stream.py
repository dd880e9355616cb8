"""What the three programs' event streams have in common."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pytest_skillopt._backends.http_failures import classify
from pytest_skillopt._core.errors import BackendError
from skillopt_graders import Stop, ToolCall, Usage

Event = dict[str, Any]


@dataclass(kw_only=True)
class Outcome:
    """What a stream says of a run that ended without an error."""

    text: str = ""
    stop: Stop = "complete"
    usage: Usage | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    loads: list[str] = field(default_factory=list)
    """Each path or command by which a file reached the model, as a skill or as plain text."""
    denied_commands: list[str] = field(default_factory=list)


def read_events(stdout: bytes) -> list[Event]:
    """Lines that are not events, such as a wrapper script's banner, are passed over."""
    try:
        return [json.loads(line) for line in stdout.split(b"\n") if line.startswith(b"{")]
    except (ValueError, RecursionError):
        raise BackendError("its output holds a line that is not valid JSON") from None


def unfinished() -> BackendError:
    return BackendError("its output ended without a result")


def http_failure(status: int, message: str) -> BackendError:
    return classify(status, {}, message)


def total(records: Iterable[Any], *keys: str) -> int:
    """The sum of some counts, of which any may be missing."""
    counts = (record.get(key) for record in records if isinstance(record, dict) for key in keys)
    return sum(count for count in counts if isinstance(count, int))
