"""Variants of an author's cases, by a model that has seen no run. Each is checked."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, ValidationError

from pytest_skillopt._core.calls import Response
from pytest_skillopt._core.files import File, read_files
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._core.redaction import PLACEHOLDER, holds_secret
from pytest_skillopt._core.text import one_line
from pytest_skillopt._evaluator import OptimizerModel, Question
from pytest_skillopt._modes.extensions import BUILT_INS
from pytest_skillopt._modes.few_cases import SKILL_TOKENS, why_not_varied
from pytest_skillopt._modes.paraphrases import LIKENESS
from pytest_skillopt._scaffold.drafts import texts_in
from pytest_skillopt._scaffold.material import skill_texts
from pytest_skillopt._suites.case import Case, leaves_of, spec_of
from pytest_skillopt._suites.readers.record import Text
from pytest_skillopt._suites.readers.strict_json import find_flaw
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.splits import same_task_key
from pytest_skillopt._training.copying import words_in
from skillopt_graders import Grade, Grader, ToolCall
from skillopt_graders.internal import SpecError, object_in, parse_grader

_DATA = {".csv", ".tsv", ".txt", ".md", ".json", ".jsonl", ".log", ".xml", ".diff", ".patch"}
"""Only these are rewritten, since a tool might run any other file that lies in the project."""
_READ_BY_TOOLS = {"skill.md", "claude.md", "agents.md", "package.json", "requirements.txt"}
_LARGEST_REWRITTEN = 4000
_ROUNDS = 2


class _Call(BaseModel):
    name: str
    arguments: dict[str, Any] = {}


class _Written(BaseModel):
    task: Text
    grader: dict[str, Any]
    reference_text: str = ""
    files: dict[str, str] = {}
    reference_files: dict[str, str] = {}
    reference_calls: list[_Call] = []


@dataclass(frozen=True)
class Variant:
    case: Case
    """Its `files` are still the original's."""
    rewritten: dict[str, File]
    reference: Response

    @property
    def inputs(self) -> dict[str, File]:
        return read_files(self.case.files) | self.rewritten


Trial = tuple[Case, dict[str, File], Response]
"""A case, its input files, and a run to grade."""


@dataclass
class Grown:
    """What became of one original."""

    kept: list[Variant] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)


class VariantWriter:
    def __init__(
        self,
        model: OptimizerModel,
        skill: Subject,
        suite: Sequence[Case],
        grader_types: Mapping[str, type[Grader]],
        grade_all: Callable[[Sequence[Trial]], list[Grade]],
        room: int = SKILL_TOKENS,
    ) -> None:
        """`suite` has every case that a variant must differ from. `room` is for the skill."""
        self._model = model
        self._skill_files = dict(skill_texts(skill, room).texts)
        self._skill = self._skill_files.pop(skill.main_file)
        self._own = [case for case in suite if not why_not_varied(case)]
        self._types = grader_types
        self._grade_all = grade_all
        self._ids = {case.id for case in suite}
        tasks = [_words(case.task) for case in self._own]
        self._frame = set.intersection(*tasks) if len(tasks) > 1 else set()
        self._known = [self._content(case.task, read_files(case.files)) for case in suite]

    def grow(self, cases: Sequence[Case], each: int) -> dict[str, Grown]:
        """By the originals' ids. One that gets under half of its variants is asked for again."""
        grown = {case.id: Grown() for case in cases}
        for trial in range(_ROUNDS):
            cases = [case for case in cases if 2 * len(grown[case.id].kept) <= each]
            questions = [self._question(case, grown[case.id], each, trial) for case in cases]
            written: list[Variant] = []
            for case, answer in zip(cases, self._model.ask_all(questions), strict=True):
                if answer.value is None:
                    grown[case.id].dropped[f"the reply could not be read: {answer.complaint}"] += 1
                entries = (answer.value or [])[: each - len(grown[case.id].kept)]
                written += self._well_formed(case, entries, grown[case.id].dropped)
            self._keep_the_sound(written, grown)
        return grown

    def _question(self, case: Case, grown: Grown, each: int, trial: int) -> Question[list[Any]]:
        assert case.grader is not None
        files = read_files(case.files)
        texts = {name: _text_of(file) for name, file in files.items()}
        rewritable = {name: texts[name] for name in _rewritable(files)}
        shown = {"task": case.task, "reference_text": case.reference_text}
        prompt = render_prompt(
            __package__,
            "vary_request",
            skill=self._skill,
            skill_files=self._skill_files,
            others=[other for other in self._own if other is not case]
            + [variant.case for variant in grown.kept],
            case=shown | {"grader": spec_of(case.grader)},
            rewritable=rewritable,
            kept={name: texts[name] for name in [n for n in texts if n not in rewritable][:10]},
            dropped=grown.dropped,
            wanted=each - len(grown.kept),
        )
        system = render_prompt(__package__, "vary")
        return Question(purpose="draft", system=system, prompt=prompt, read=_read, trial=trial)

    def _well_formed(self, case: Case, entries: list[Any], why: Counter[str]) -> Iterator[Variant]:
        for entry in entries:
            try:
                yield self._variant(case, entry)
            except ValidationError as error:
                first = error.errors()[0]
                why[f"its {first['loc'][0] if first['loc'] else 'form'} is missing or wrong"] += 1
            except ValueError as error:
                cause = error.problems[0][0] if isinstance(error, SpecError) else str(error)
                why[one_line(cause, 120)] += 1

    def _variant(self, original: Case, entry: object) -> Variant:
        assert original.grader is not None
        written = _Written.model_validate(entry if find_flaw(entry) is None else None)
        if any(holds_secret(text) or PLACEHOLDER.search(text) for text in texts_in(entry)):
            raise ValueError("it holds a secret, or the mark of a hidden one")
        grader = parse_grader(written.grader, self._types)
        if list(map(_form, leaves_of(grader))) != list(map(_form, leaves_of(original.grader))):
            raise ValueError("its grader has other checks than the case's, or another command")
        files = read_files(original.files)
        if not written.files.keys() <= set(_rewritable(files)):
            raise ValueError("it rewrites a file that must stay as it is")
        if not all(map(_stays_inside, written.reference_files)):
            raise ValueError("its reference_files lead outside the workspace")
        rewritten = _as_files(written.files)
        content = self._content(written.task, files | rewritten)
        if any(_is_near(content, other) for other in self._known):
            raise ValueError("it is a near copy of another case")
        self._known.append(content)
        calls = tuple(ToolCall(call.name, call.arguments) for call in written.reference_calls)
        made = _as_files(written.reference_files)
        case = replace(
            original,
            id=self._new_id(original),
            task=written.task,
            grader=grader,
            reference_text=written.reference_text,
            variant_of=original.id,
            split=None,
        )
        return Variant(case, rewritten, Response(case.reference_text, tool_calls=calls, files=made))

    def _keep_the_sound(self, written: list[Variant], grown: dict[str, Grown]) -> None:
        runs = [(v.case, v.inputs, run) for v in written for run in (v.reference, Response(""))]
        grades = self._grade_all(runs)
        for variant, own, empty in zip(written, grades[::2], grades[1::2], strict=True):
            result = grown[variant.case.variant_of]
            if empty.hard:
                result.dropped["an empty reply passes its grader"] += 1
            elif not own.hard:
                result.dropped["its own reference fails its grader"] += 1
            else:
                result.kept.append(variant)

    def _new_id(self, original: Case) -> str:
        names = (f"{original.id[:190]}-v{number}" for number in range(1, len(self._ids) + 2))
        self._ids.add(name := next(name for name in names if name not in self._ids))
        return name

    def _content(self, task: str, files: Mapping[str, File]) -> set[str]:
        """The words that a variant can change."""
        texts = [_text_of(files[name]) for name in _rewritable(files)]
        return _words(" ".join([task, *texts])) - self._frame


def _form(leaf: Grader) -> object:
    """What a variant may not change. A model writes no command, nor a project's own options."""
    if leaf.type == "command":
        return spec_of(leaf)
    if leaf.type not in BUILT_INS.graders:
        return spec_of(leaf) | {"expect": None}
    return leaf.type, len(getattr(leaf, "criteria", ()))


def _rewritable(files: Mapping[str, File]) -> list[str]:
    return [
        name
        for name, file in files.items()
        if (path := PurePosixPath(name.lower())).suffix in _DATA
        and path.name not in _READ_BY_TOOLS
        and not path.match("test*.txt")  # pytest runs these as doctests.
        and not any(part.startswith(".") for part in path.parts)
        and not file.executable
        and 0 < len(_text_of(file)) <= _LARGEST_REWRITTEN
    ]


def _text_of(file: File) -> str:
    """Empty for a binary file."""
    text = file.data.decode("utf-8-sig", errors="replace")
    return "" if "\0" in text or "\ufffd" in text else text


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.name) and not path.is_absolute() and ".." not in path.parts


def _as_files(texts: Mapping[str, str]) -> dict[str, File]:
    return {name: File(text.encode()) for name, text in texts.items()}


def _words(text: str) -> set[str]:
    return set(words_in(same_task_key(text)))


def _is_near(first: set[str], second: set[str]) -> bool:
    return len(first & second) >= LIKENESS * len(first | second)


def _read(reply: str) -> list[Any]:
    variants = object_in(reply, "variants")["variants"]
    if not isinstance(variants, list):
        raise ValueError('its "variants" is not a list')
    return variants
