"""The file of a user's own verdicts, which `skillopt review` writes, and which beat the judge's."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, StrictBool, ValidationError

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import File, read_text, write_atomically
from pytest_skillopt._suites.recorded_splits import refuse_conflict_marker
from pytest_skillopt._suites.skill import MARKS_NAME

FORMAT = "skillopt.marks/1"
_HEADER = {"format": FORMAT, "note": "Commit this file. To merge it, keep the lines of both sides."}

Picked = Literal["random", "doubtful"]


class Mark(BaseModel):
    model_config = ConfigDict(frozen=True)

    reply: str
    """A digest of the task, the reply, and the tool calls and files that came with it."""
    case: str
    criterion: str
    passed: StrictBool
    """The user's verdict."""
    judge: str
    judged: StrictBool
    """That judge's verdict."""
    picked: Picked
    material: str = ""
    """The `id` of what the judge was shown. Empty if that could not be kept."""


class JudgeInput(BaseModel):
    """What a judge was shown, less any secrets, so that another can be asked on any machine."""

    criteria: list[str]
    blocks: list[tuple[str, str]]

    @property
    def id(self) -> str:
        return File(json.dumps([self.criteria, self.blocks]).encode()).digest[:16]


@dataclass
class Marks:
    by_verdict: dict[tuple[str, str], Mark] = field(default_factory=dict)
    """By reply and criterion."""
    materials: dict[str, JudgeInput] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        marks, path = cls(), folder / MARKS_NAME
        for number, line in enumerate(read_text(path).split("\n") if path.exists() else (), 1):
            refuse_conflict_marker(path, line, number)
            if line.strip() and (problem := marks._add_line(line)):
                raise InputError(Problem(path, *problem, number))
        return marks

    def add(self, mark: Mark, material: JudgeInput | None = None) -> None:
        self.by_verdict[mark.reply, mark.criterion] = mark
        if material:
            self.materials[material.id] = material

    def write(self, folder: Path) -> None:
        """In the order of their digests, two branches' new lines seldom meet."""
        marks = [self.by_verdict[name] for name in sorted(self.by_verdict)]
        used = sorted(self.materials.keys() & {mark.material for mark in marks})
        lines = [_HEADER, *(mark.model_dump() for mark in marks)]
        lines += ({"id": name} | self.materials[name].model_dump() for name in used)
        text = "".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in lines)
        write_atomically((folder / MARKS_NAME).resolve(), text.encode(errors="replace"))

    def picked(self, how: Picked) -> list[Mark]:
        return [mark for mark in self.by_verdict.values() if mark.picked == how]

    def changed_since(self, old: "Marks") -> Iterable[Mark]:
        """Those that were added, removed or reversed."""
        for name, mark in (old.by_verdict | self.by_verdict).items():
            before, now = old.by_verdict.get(name), self.by_verdict.get(name)
            if not (before and now and before.passed == now.passed):
                yield mark

    def _add_line(self, line: str) -> tuple[str, str] | None:
        """Returns the cause of any problem, and its fix."""
        try:
            match json.loads(line):
                case {"format": found}:
                    cause = f"its format is {found!r}, and this release reads {FORMAT!r}"
                    return None if found == FORMAT else (cause, "upgrade pytest-skillopt")
                case {"id": str(name), **material}:
                    self.materials[name] = JudgeInput.model_validate(material)
                    return None
                case values:
                    mark = Mark.model_validate(values)
        except (ValueError, RecursionError) as error:
            wrong = error.errors()[0]["loc"][:1] if isinstance(error, ValidationError) else ()
            cause = f"`{wrong[0]}` is missing or wrong" if wrong else "this is no JSON object"
            return cause, "correct the line, or delete it"
        twin = self.by_verdict.get((mark.reply, mark.criterion))
        if twin and twin.passed != mark.passed:
            cause = f"an earlier line marks this verdict, on reply {mark.reply}, the other way"
            return cause, "delete the line that is wrong"
        if not twin or mark.picked == "random":
            self.add(mark)
        return None
