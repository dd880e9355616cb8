"""The part of a skill's text that training may edit. Everything else stays byte for byte."""

import re
from dataclasses import dataclass
from typing import Protocol

from pytest_skillopt._core.files import BOM
from pytest_skillopt._suites import frontmatter

DESCRIPTION_CHARS = 1024


class RefusedError(Exception):
    """An edit is not allowed. The message is the reason, for the report and the optimizer."""


class Part(Protocol):
    @property
    def kind(self) -> str:
        """`body`, `description` or `block`, by which the prompts word their task."""

    def read(self, text: str) -> str: ...

    def write(self, text: str, new: str) -> str: ...


class Body:
    """All that follows the frontmatter."""

    kind = "body"

    def read(self, text: str) -> str:
        return text[frontmatter.body_start(text) :]

    def write(self, text: str, new: str) -> str:
        head = text[: frontmatter.body_start(text)]
        if head.removeprefix(BOM) and not head.endswith(("\n", "\r")):
            head += line_end(text)
        if self.read(head + new) != new:
            raise RefusedError("it would turn text into frontmatter")
        return head + new


class WholeFile:
    """For a file that has no frontmatter, whatever it begins with."""

    kind = "body"

    def read(self, text: str) -> str:
        return text.removeprefix(BOM)

    def write(self, text: str, new: str) -> str:
        return BOM * text.startswith(BOM) + new


class Description:
    """The frontmatter's `description`, from which an agent decides whether to load the skill."""

    kind = "description"

    def read(self, text: str) -> str:
        return " ".join((frontmatter.field(text, "description") or "").split())

    def write(self, text: str, new: str) -> str:
        new = " ".join(new.split())
        if not 0 < len(new) <= DESCRIPTION_CHARS:
            limit = f"1 to {DESCRIPTION_CHARS:,}"
            raise RefusedError(f"the description would have {len(new):,} characters, not {limit}")
        return frontmatter.with_field(text, "description", new)


@dataclass(frozen=True)
class Block:
    """The lines between two markers, each of which the text holds once, on a line of its own."""

    start: str
    end: str
    preferences: str = ""
    """The user's standing preferences, which the optimizer is told to respect."""
    may_override: bool = False
    """The user corrected a reply that followed this text, so the rest of it may be wrong."""
    kind = "block"

    def read(self, text: str) -> str:
        return text[slice(*self._span(text))]

    def write(self, text: str, new: str) -> str:
        if new and not new.endswith(("\n", "\r")):
            new += line_end(text)
        if self.start in new or self.end in new:
            raise RefusedError("it forges a marker")
        start, end = self._span(text)
        return text[:start] + new + text[end:]

    def _span(self, text: str) -> tuple[int, int]:
        opening = re.search(rf"{re.escape(self.start)}[ \t]*(\r\n|\n|\r)?", text)
        assert opening is not None
        return opening.end(), text.index(self.end, opening.end())


def line_end(text: str) -> str:
    """The line end that most of the text uses."""
    pairs = text.count("\r\n")
    counts = {"\n": text.count("\n") - pairs, "\r\n": pairs, "\r": text.count("\r") - pairs}
    return max(counts, key=counts.__getitem__)
