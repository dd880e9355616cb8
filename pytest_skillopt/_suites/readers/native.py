"""Our own format, `cases.jsonl` or `cases.yaml`."""

import json
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, Field, WithJsonSchema

from pytest_skillopt._core.messages import Message
from pytest_skillopt._suites.case import Case, SimulatedUser, Turn
from pytest_skillopt._suites.readers.conversation import (
    ImageFiles,
    MessageKeys,
    TurnKeys,
    UserKeys,
    few_enough,
)
from pytest_skillopt._suites.readers.document import Document
from pytest_skillopt._suites.readers.input_files import InputFiles
from pytest_skillopt._suites.readers.record import (
    SPLITS,
    Id,
    Label,
    ReadContext,
    Record,
    Text,
    Texts,
    all_that_lacks,
    brief,
    is_misspelling,
    read_split,
    validate,
)
from pytest_skillopt._suites.tools import Tools
from pytest_skillopt._suites.variables import as_texts, filled, unfilled
from skillopt_graders import Grader
from skillopt_graders.internal import SpecError, parse_grader

_A_GRADER = {"type": "contains_all", "expect": ["a word"]}
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_VARIANT = "variant:"


def _names_its_case(origin: str) -> str:
    if origin.strip().lower().partition(":")[0].strip() == "variant" and not _original_in(origin):
        raise ValueError("names no case", f'write "{_VARIANT}ID"')
    return origin


def _original_in(origin: str) -> str:
    return origin.removeprefix(_VARIANT).strip() if origin.startswith(_VARIANT) else ""


class CaseLine(Record):
    """One case of a pytest-skillopt suite. Other keys are kept as metadata."""

    task: Text = Field(validation_alias=AliasChoices("task", "question"))
    """What the target is sent."""
    grader: Any = Field(None, examples=[_A_GRADER])
    """How the reply is graded. The target never sees it."""
    id: Id | None = None
    """Unique in the suite. The default is `case-N`, from 0."""
    task_type: Label = ""
    """A keyword for `-k`, a stratum for the split and a row in the report."""
    reference_text: str = ""
    """For the optimizer and the judge only, never the target."""
    split: Annotated[str, WithJsonSchema({"enum": list(SPLITS)})] | None = None
    """Overrides the automatic split."""
    files: Texts | dict[Text, Text] = Field(default_factory=list)
    """Files or folders to copy into the workspace, relative to this file. As an object, its
    keys are their names in the workspace."""
    origin: Annotated[str, AfterValidator(_names_its_case)] = ""
    """Where the case came from. `variant:ID` marks a model-written variant of the case `ID`."""
    messages: list[MessageKeys] = Field(default_factory=list)
    """Earlier turns, which are sent before `task`."""
    turns: Annotated[list[TurnKeys], AfterValidator(few_enough)] = Field(default_factory=list)
    """Later messages of the user, in the same conversation. Every grader must pass."""
    simulated_user: UserKeys | None = None
    """A model writes the later messages, and `grader` grades the whole conversation."""
    vars: Annotated[dict[str, Any], AfterValidator(as_texts)] | None = None
    """Values for `{{name}}` in the skill and the tasks. Without it, nothing is filled in."""
    images: Texts = Field(default_factory=list)
    """Image files that are sent with `task`, relative to this file."""
    tools: Tools = Field(default_factory=list)
    """Tools for a chat model, with canned results. They add to the `tools` setting."""


_OPTIONAL_KEYS = {name for name, key in CaseLine.model_fields.items() if not key.is_required()}
_OPTIONAL_KEYS.remove("grader")


class NativeReader:
    def __init__(self, document: Document, context: ReadContext) -> None:
        self._path = document.path
        self._types = context.grader_types
        self._files = InputFiles(document.path, context, [document.path.parent])
        self._images = ImageFiles(document.path.parent, context.root)

    def read(self, keys: dict[str, Any], line: int, number: int) -> Case:
        problems = _respelt_keys(keys)
        graders = self._graders(keys, problems)
        try:
            record = validate(CaseLine, keys)
            split = read_split(record.split)
            files, lacks = self._files.expand(record.files)
            images, no_image = self._images.find([record.images, *(t.images for t in record.turns)])
        except SpecError as error:
            raise SpecError(*error.problems, *problems) from None
        user, values = record.simulated_user, record.vars
        if user and record.turns:
            problems.append(("it has both `turns` and a `simulated_user`", "keep one of the two"))
        if problems := problems + unfilled(_texts_of(record), values):
            raise SpecError(*problems)
        tasks = [filled(each, values) for each in (record.task, *(t.task for t in record.turns))]
        first, *turns = map(Turn, tasks, graders, images)
        return Case(
            id=record.id or f"case-{number}",
            task=first.task,
            grader=first.grader,
            source=self._path,
            line=line,
            task_type=record.task_type,
            reference_text=record.reference_text,
            split=split,
            files=files,
            messages=tuple(Message(m.role, filled(m.content, values)) for m in record.messages),
            images=first.images,
            turns=tuple(turns),
            simulated_user=_simulated(user, values) if user else None,
            vars=values,
            tools=tuple(record.tools),
            trigger=any(map(_checks_triggering, filter(None, graders))),
            lacks=all_that_lacks(lacks, no_image),
            variant_of=_original_in(record.origin),
            metadata=record.metadata,
        )

    def _graders(
        self, keys: dict[str, Any], problems: list[tuple[str, str]]
    ) -> list[Grader | None]:
        """One for each turn. What is wrong with them is added to `problems`."""
        turns = keys["turns"] if isinstance(keys.get("turns"), list) else []
        specs = [each.get("grader") if isinstance(each, dict) else None for each in (keys, *turns)]
        near = [key for key in keys if is_misspelling(key, "grader")]
        if specs[0] is None and (near or all(spec is None for spec in specs)):
            add = f"add `grader`, such as {json.dumps(_A_GRADER)}"
            fix = f"rename {brief(near[0])} to 'grader'" if near else add
            problems.append(("`grader` is missing", fix))
        graders: list[Grader | None] = [None] * len(specs)
        for index, spec in enumerate(specs):
            try:
                graders[index] = None if spec is None else parse_grader(spec, self._types, keys)
            except SpecError as error:
                where = f"in turn {index + 1}: " if index else ""
                problems += [(where + cause, fix) for cause, fix in error.problems]
        return graders


def _texts_of(record: CaseLine) -> dict[str, str]:
    """Those in which `vars` are filled in."""
    user = record.simulated_user
    return {
        "`task`": record.task,
        "`messages`": "\n".join(message.content for message in record.messages),
        "`turns`": "\n".join(turn.task for turn in record.turns),
        "`simulated_user`": "\n".join([user.goal, *user.facts]) if user else "",
    }


def _simulated(user: UserKeys, values: dict[str, str] | None) -> SimulatedUser:
    goal, *facts = (filled(text, values) for text in (user.goal, *user.facts))
    return SimulatedUser(goal=goal, facts=tuple(facts), max_turns=user.max_turns)


def _respelt_keys(keys: dict[str, Any]) -> list[tuple[str, str]]:
    """Kept as metadata, a spreadsheet's `Split` would let a test case be trained on."""
    problems = []
    for key in keys:
        ours = key.strip().lower().replace(" ", "_").replace("-", "_")
        ours = _meant_by(ours, keys[key]) or ours
        if ours == "mcp" and isinstance(keys[key], dict):
            problems.append(("`mcp` is a setting, not a case's key", "move it to skillopt.yaml"))
        elif ours in _OPTIONAL_KEYS and ours not in keys:
            problems.append((f"the key {brief(key)} would not be read", f"rename it to {ours!r}"))
    return problems


def _meant_by(key: str, value: Any) -> str | None:
    """The value must have that key's shape too, since `turn: 3` may well be metadata."""
    first = value[0] if isinstance(value, list) and value else value
    inner = first.keys() if isinstance(first, dict) else set()
    shapes = {
        "turns": "task" in inner,
        "messages": {"role", "content"} <= inner,
        "simulated_user": "goal" in inner,
        "tools": "name" in inner and not inner.isdisjoint({"result", "parameters"}),
        "images": isinstance(first, str) and first.lower().endswith(_IMAGE_SUFFIXES),
    }
    if key in ("var", "variables") and isinstance(value, dict):
        return "vars"
    return next((ours for ours, fits in shapes.items() if fits and is_misspelling(key, ours)), None)


def _checks_triggering(grader: Grader) -> bool:
    """With the skill surely loaded, `skill_triggered` could only ever give one verdict."""
    inner = getattr(grader, "graders", ())
    return grader.type == "skill_triggered" or any(map(_checks_triggering, inner))
