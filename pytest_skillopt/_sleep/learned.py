"""A live file, and the one block in it that Sleep may write."""

from dataclasses import dataclass
from pathlib import Path

from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import BOM, clean, read_exact_text
from pytest_skillopt._core.live_files import digest
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._core.redaction import holds_secret
from pytest_skillopt._sleep.places import MANAGED_SKILL
from pytest_skillopt._sleep.redactor import Redactor
from pytest_skillopt._training.parts import line_end

START = "<!-- SKILLOPT-SLEEP:LEARNED START -->"
END = "<!-- SKILLOPT-SLEEP:LEARNED END -->"


@dataclass(frozen=True)
class LiveFile:
    kind: str
    """`memory`, `skill` for the configured skill, or `skill-NAME` for one that was corrected."""
    path: Path
    text: str | None
    """Exactly as saved. None if there is no file yet."""

    @property
    def digest(self) -> str | None:
        return None if self.text is None else digest(self.text.encode())

    @property
    def block(self) -> str:
        return block_of(self.with_block(None), self.path)

    def with_block(self, block: str | None) -> str:
        """The file with its markers, and this between them. All else stays byte for byte."""
        text = self.text
        if text is None:
            text = skill_heading(MANAGED_SKILL) if self.kind != "memory" else ""
        newline = line_end(text)
        if START not in text and END not in text:
            if text.removeprefix(BOM):
                text += newline if text.endswith(("\n", "\r")) else newline * 2
            text += f"{START}{newline}{END}{newline}"
        start, end = _span(text, self.path)
        if block is None:
            return text
        if clean(text).replace("\n", newline) == text.removeprefix(BOM):  # One kind of line end.
            block = clean(block).replace("\n", newline)
        return text[:start] + block + text[end:]

    def as_sent(self, redactor: Redactor) -> str:
        """What models get. The block is exact, as it alone is written back."""
        text = self.with_block(None)
        start, end = _span(text, self.path)
        if redactor.redacting and (secret := holds_secret(text[start:end])):
            cause = f"the learned block holds a secret ({secret}), which a model would be sent"
            fix = "remove it, or move it outside the markers"
            raise InputError(Problem(self.path, cause, fix, text.count("\n", 0, start) + 1))
        before, after = redactor.without_secrets([text[:start], text[end:]])
        return f"{before}{text[start:end]}{after}"


def skill_heading(name: str) -> str:
    return render_prompt(__package__, "managed_skill", name=name) + "\n"


def read_live_file(kind: str, path: Path) -> LiveFile:
    return LiveFile(
        kind, path, read_exact_text(path, limits.SKILL_BYTES) if path.exists() else None
    )


def block_of(text: str, path: Path) -> str:
    return text[slice(*_span(text, path))]


def outside_block(text: str, path: Path) -> str:
    start, end = _span(text, path)
    return clean(text[:start] + text[end:]).strip()


def _span(text: str, path: Path) -> tuple[int, int]:
    if text.count(START) != 1 or text.count(END) != 1 or text.find(END) < text.find(START):
        line = text.count("\n", 0, max(text.rfind(START), text.rfind(END), 0)) + 1
        fix = f"keep one {START} line, and after it one {END} line"
        raise InputError(Problem(path, "the learned block's markers are not one pair", fix, line))
    return text.index(START) + len(START), text.index(END)
