"""One conversation, whichever agent wrote it, and what a reader of its file provides."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_skillopt._sleep.places import MANAGED_SKILL

HEAD_BYTES = 400
PROMPT_CHARS = 6_000
REPLY_CHARS = 1_200
TURNS = 2_000
ASCII_WORD = "".join(map(chr, range(0x21, 0x7F)))

Record = dict[str, Any]


@dataclass(slots=True)
class Turn:
    typed: str
    time: str
    reply: str = ""
    """The start of the agent's last message before the user typed again."""
    skill: str = ""
    """The file of the last skill that was loaded in this turn."""
    after_rejection: bool = False
    """The user refused a tool call, and this is what they said to do instead."""


@dataclass(slots=True)
class Session:
    id: str
    agent: str
    cwd: str = ""
    headless: bool = False
    commit: str = ""
    unsigned: int = 0
    """How many messages a person or a program may have sent. A program sends just one."""
    rejected: bool = False
    """The user has refused a tool call, and neither side has spoken since."""
    next_skill: str = ""
    """A skill whose loading was recorded before the message that asked for it."""
    turns: deque[Turn] = field(default_factory=lambda: deque(maxlen=TURNS))

    def typed(self, text: str, record: Record) -> None:
        if text := _head(text, PROMPT_CHARS):
            time = str(record.get("timestamp", ""))[:40]
            self.turns.append(Turn(text, time, "", self.next_skill, self.rejected))
            self.rejected, self.next_skill = False, ""

    def replied(self, text: str) -> None:
        if self.turns and (text := _head(text, REPLY_CHARS)):
            self.turns[-1].reply, self.rejected = text, False

    def loaded(self, skill: str) -> None:
        """Sleep's own skill is for every request, so its loading says nothing."""
        if self.turns and MANAGED_SKILL not in skill:
            self.turns[-1].skill = skill


@dataclass(frozen=True)
class Reader:
    find: Callable[[Path, Path], Iterable[Path]]
    """The files under an agent's home that may be a project's."""
    read: Callable[[Record, Session], bool]
    """Add a record to the session, and say whether its type is known."""
    bulk: re.Pattern[bytes]
    """Near a line's start, it marks a tool's output: most of the bytes, and never needed."""


def text_of(content: Any) -> str:
    """The text of a message, which is a string or a list of blocks."""
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content if block["type"] in ("text", "Text"))


def _head(text: str, limit: int) -> str:
    if len(text) > limit:
        # Half of a secret would no longer match its pattern, so a word that is cut is dropped.
        text = text[:limit].rstrip(ASCII_WORD) + "…"
    return text.strip().encode(errors="replace").decode()  # Agents cut emoji in half.
