"""Graders of a text's length and headings."""

import re
from collections.abc import Iterator
from typing import Self

from pydantic import NonNegativeInt, model_validator

from skillopt_graders._fields import Texts
from skillopt_graders._grader import Grade, all_or_nothing, partial_credit
from skillopt_graders._text import TextGrader

_HEADING = re.compile(r" {0,3}#{1,6}[ \t]")
_FENCE = re.compile(r"\s*(`{3,}+(?!.*`)|~{3,})")


class Length(TextGrader):
    """The trimmed text is within every bound that is given. Bounds are inclusive."""

    type: str = "length"
    min_chars: NonNegativeInt | None = None
    max_chars: NonNegativeInt | None = None
    min_words: NonNegativeInt | None = None
    max_words: NonNegativeInt | None = None
    min_lines: NonNegativeInt | None = None
    max_lines: NonNegativeInt | None = None

    def _bounds(self) -> dict[str, tuple[int | None, int | None]]:
        return {
            "characters": (self.min_chars, self.max_chars),
            "words": (self.min_words, self.max_words),
            "lines": (self.min_lines, self.max_lines),
        }

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        bounds = self._bounds().values()
        if not any(least or most is not None for least, most in bounds):
            raise ValueError("has no bound", "give one, such as 'max_words' or 'min_chars'")
        if any(least and most is not None and least > most for least, most in bounds):
            raise ValueError("has a minimum above its maximum", "swap them")
        return self

    def grade_text(self, text: str) -> Grade:
        text = text.strip()
        lines = sum(1 for line in text.splitlines() if line.strip())
        counts = {"characters": len(text), "words": len(text.split()), "lines": lines}
        missed = []
        for unit, (least, most) in self._bounds().items():
            if least is not None and counts[unit] < least:
                missed.append(f"too few {unit}: {counts[unit]}, and the minimum is {least}")
            if most is not None and counts[unit] > most:
                missed.append(f"too many {unit}: {counts[unit]}, and the maximum is {most}")
        return all_or_nothing(not missed, "; ".join(missed))


class Section(TextGrader):
    """The text has a Markdown heading with each title. Partial credit."""

    type: str = "section"
    expect: Texts

    def grade_text(self, text: str) -> Grade:
        titles = {_title(heading).lower() for heading in _headings(text)}
        results = [(name, _title(name).lower() in titles) for name in self.expect]
        return partial_credit(results, "no Markdown heading")

    def _wanted(self) -> tuple[str, ...]:
        return tuple(map(_title, self.expect))


def _headings(text: str) -> Iterator[str]:
    fence = ""
    for line in text.splitlines():
        if fence:
            if line.lstrip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = ""
        elif opening := _FENCE.match(line):
            fence = opening[1]
        elif _HEADING.match(line):
            yield line


def _title(heading: str) -> str:
    words = [word for word in heading.split() if word.strip("#")]
    return " ".join(words).strip("*_:")
