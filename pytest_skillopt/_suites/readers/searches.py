"""What most other tools' mechanical checks come to: a search of the reply, or of files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_skillopt._suites.readers.js_pattern import as_utf16, translate
from pytest_skillopt._suites.readers.record import brief
from skillopt_graders import Grade, Grader, GraderError, Reply
from skillopt_graders.internal import (
    Need,
    all_or_nothing,
    checked_pattern,
    comparable_pattern,
    count_matches,
    grade_showing_invisible,
    read_workspace_text,
    unless_unfinished,
)

_GLOB_TOKEN = re.compile(r"\*\*/|\*\*|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


class UnknownCheckError(Exception):
    """The check has a meaning in its own tool, but none here. The message names what it has."""


@dataclass(frozen=True)
class Pattern:
    """A regular expression in its own language, or a plain text."""

    text: str
    language: Literal["plain", "python", "js"]
    flags: str = ""

    def __post_init__(self) -> None:
        has_property = "u" in self.flags and re.search(r"\\[pP]\{|\\u\{", self.text)
        if has_property or not re.fullmatch("[dgimsu]*", self.flags):
            raise UnknownCheckError(f"the flags {brief(self.flags)} on {brief(self.text)}")
        try:
            checked_pattern(self._in_python(self.text))
        except ValueError:
            raise UnknownCheckError(f"the invalid pattern {brief(self.text)}") from None

    def count_in(self, text: str, most: int = 1) -> int:
        """It stops at `most`."""
        written = re.escape(self.text) if self.language == "plain" else self.text
        pattern, text = comparable_pattern(written, text)
        text = as_utf16(text) if self.language == "js" else text
        return count_matches(self._in_python(pattern, escaped=True), text, most)

    def _in_python(self, pattern: str, escaped: bool = False) -> str:
        if self.language == "js":
            return translate(pattern, self.flags)
        pattern = re.escape(pattern) if self.language == "plain" and not escaped else pattern
        return f"(?{self.flags}){pattern}" if self.flags else pattern

    def __str__(self) -> str:
        return repr(self.text) if self.language == "plain" else f"/{self.text}/{self.flags}"


def path_pattern(glob: str) -> str:
    """`*` and `?` stay inside one folder, and `**` does not."""
    return "".join(_WILDCARDS.get(token) or re.escape(token) for token in _GLOB_TOKEN.findall(glob))


@dataclass(frozen=True)
class Files:
    """Some of the files in the workspace."""

    written: str
    pattern: str
    """For a whole path."""
    given: tuple[str, ...] = ()
    """Those that do not count, since the agent did not make them."""

    @classmethod
    def named(cls, path: str) -> "Files":
        return cls(path, re.escape(Path(os.path.normpath(path)).as_posix()))

    @classmethod
    def matching(cls, glob: str) -> "Files":
        """With `{a,b}` for a choice."""
        if re.search(r"\[|[!@+*?]\(|^!|\{[^,}]*[{}]", glob):
            raise UnknownCheckError(f"the glob {brief(glob)}")
        pieces = _BRACES.split(glob.removeprefix("./"))
        choices = (piece.split(",") if n % 2 else [piece] for n, piece in enumerate(pieces))
        return cls(glob, "".join(f"(?:{'|'.join(map(path_pattern, each))})" for each in choices))

    def in_workspace(self, reply: Reply) -> list[str]:
        if (top := reply.workspace) is None:
            raise GraderError(f"cannot look for {self.written!r}: the reply has no workspace")
        walked = (Path(parent, name) for parent, _, names in os.walk(top) for name in names)
        names = {path.relative_to(top).as_posix() for path in walked} - {*self.given}
        return sorted(name for name in names if count_matches(rf"\A{self.pattern}\Z", name, 1))


class Search(Grader):
    """Counts the matches of `pattern` or, without one, the `files`."""

    type: str = "search"
    pattern: Pattern | None = None
    files: Files | None = None
    """They are searched in place of the reply."""
    in_paths: bool = False
    """Their paths are searched, one a line, and not their contents."""
    needs_a_file: bool = True
    """With no such file, a search of contents fails even if it wants no match."""
    least: int = 1
    most: int | None = None

    def grade(self, reply: Reply) -> Grade:
        names = self.files.in_workspace(reply) if self.files else []
        if self.pattern is None:
            grade = self._verdict(len(names))
        elif self.files is None or self.in_paths:
            text = "\n".join(names) if self.files else reply.text
            grade = grade_showing_invisible(self._grade_text, text, self.most == 0)
        elif names or not self.needs_a_file:
            texts = (read_workspace_text(reply, name) or "" for name in names)
            grade = self._verdict(sum(map(self._count, texts)))
        else:
            grade = Grade(0, 0.0, f"there must be {self}, and there is no such file")
        return grade if self.most is None else unless_unfinished(grade, reply)

    def absent(self, is_absent: bool = True) -> "Search":
        return self.model_copy(update={"least": 0, "most": 0}) if is_absent else self

    def __str__(self) -> str:
        amount = {(1, None): "a", (0, 0): "no"}.get((self.least, self.most))
        amount = amount or f"{'at least' if self.most is None else 'exactly'} {self.least} ×"
        if self.pattern is None:
            assert self.files
            return f"{amount} file {self.files.written}"
        where = self.files.written if self.files else "the reply"
        return f"{amount} match of {self.pattern} in {where}"

    def _grade_text(self, text: str) -> Grade:
        return self._verdict(self._count(text))

    def _count(self, text: str) -> int:
        assert self.pattern
        return self.pattern.count_in(text, self.least if self.most is None else self.most + 1)

    def _verdict(self, count: int) -> Grade:
        holds = count >= self.least and (self.most is None or count <= self.most)
        return all_or_nothing(holds, f"there must be {self}")

    def _needs(self) -> frozenset[Need]:
        return frozenset({"agent", "workspace"} if self.files else ())

    def _internals(self) -> tuple[str, ...]:
        return (self.pattern.text,) if self.pattern and self.pattern.language != "plain" else ()

    def _wanted(self) -> tuple[str, ...]:
        is_text = self.pattern and self.pattern.language == "plain"
        return (self.pattern.text,) if self.pattern and is_text and self.least else ()
