"""dotnet/skills' `eval.yaml`: skill-validator's `scenarios`, and Vally's later `stimuli`."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AliasChoices, Field

from pytest_skillopt._core.files import File
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers.document import Document
from pytest_skillopt._suites.readers.input_files import InputFiles
from pytest_skillopt._suites.readers.record import (
    Id,
    ReadContext,
    Record,
    Text,
    Texts,
    brief,
    validate,
)
from pytest_skillopt._suites.readers.searches import (
    Files,
    Pattern,
    Search,
    UnknownCheckError,
    path_pattern,
)
from pytest_skillopt._suites.readers.translation import Translation, problems_in
from skillopt_graders import Grader, skill_triggered, tool_called
from skillopt_graders.internal import SpecError

_ANY_REPLY = Search(pattern=Pattern(r"[\s\S]", "python"))
_ONLY_DOTNET = re.compile(r"\\Z|\[[^\]]*[^\\\]]-\[")
_UNUSED = re.compile(
    "(stimuli|name|version|type|tags|description|defaults|runs|config)$|max_|golden_"
)
"""Remarks, what the settings decide, and the runs that Vally tries its graders on."""
_NO_COMMANDS = "its set-up `commands` are not run: commit what they make, and name it in `files`"


class _File(Record):
    path: Text
    source: str | None = None
    content: str | None = None


class _Setup(Record):
    copy_test_files: bool = False
    files: list[_File] = Field(default_factory=list)
    commands: list[Any] = Field(default_factory=list)


class _Scenario(Record):
    name: Id
    prompt: Text
    setup: _Setup | None = None
    assertions: list[dict[str, Any]] = Field(default_factory=list)
    rubric: Texts = Field(default_factory=list)
    expect_tools: Texts = Field(default_factory=list)
    reject_tools: Texts = Field(default_factory=list)
    expect_activation: bool = True
    timeout: Any = None


def _refuse_keys(case: Translation, keys: Iterable[str]) -> None:
    for key in keys:
        case.refuse(f"its {brief(key)} has no meaning here: remove it")


class ScenarioReader:
    def __init__(self, document: Document, context: ReadContext) -> None:
        self._path = document.path
        self._tests = InputFiles(document.path, context, [document.path.parent])
        self._sources = InputFiles(
            document.path, context, [context.skill_dir, document.path.parent]
        )

    def read(self, keys: dict[str, Any], line: int, number: int) -> Case:
        record, case = validate(_Scenario, keys), Translation()
        setup = record.setup or _Setup()
        _refuse_keys(case, record.metadata | setup.metadata)
        case.refuse(_NO_COMMANDS if setup.commands else "")
        beside, _ = self._tests.expand(["."] if setup.copy_test_files else [])
        copies = [(f.path, f.source) for f in setup.files if f.source and f.content is None]
        named, missing = self._sources.laid_over(copies)
        case.refuse(missing)
        written = {f.path: File(f.content.encode()) for f in setup.files if f.content is not None}
        for assertion in record.assertions:
            with case.reading(f"assertion {brief(assertion.get('type'))}"):
                case.add(_assertion(assertion))
        for tool in record.expect_tools:
            case.add(tool_called(tool))
        for tool in record.reject_tools:
            case.add(tool_called(tool, expect=False))
        for criterion in record.rubric:
            case.add(criterion)
        return case.case(
            id=record.name,
            task=record.prompt,
            source=self._path,
            line=line,
            files=self._tests.with_written(beside | named, written),
            unforced=not record.expect_activation,
        )


def _assertion(keys: dict[str, Any]) -> Grader:
    kind = str(keys.get("type"))
    terms = {key: value for key, value in keys.items() if key != "type"}
    match kind.replace("_not_", "_"), terms:
        case "exit_success", _:
            return _ANY_REPLY
        case "output_contains", {"value": str(text), **more} if text and not more:
            search = Search(pattern=Pattern(text, "plain", "i"))
        case "output_matches", {"pattern": str(text), **more} if text and not more:
            if _ONLY_DOTNET.search(text):
                raise UnknownCheckError(f"a pattern that only .NET reads, {brief(text)}")
            search = Search(pattern=Pattern(text, "python", "i"))
        case "file_exists", {"path": str(path), **more} if not more:
            search = Search(files=_dotnet_files(path))
        case "file_contains", {"path": str(path), "value": str(text), **more} if not more:
            search = Search(pattern=Pattern(text, "plain"), files=_dotnet_files(path))
        case _:
            raise UnknownCheckError(f"no meaning here with {brief(list(terms))}")
    return search.absent("_not_" in kind)


def _dotnet_files(glob: str) -> Files:
    return Files(glob, f"(?i:{path_pattern(glob.replace(chr(92), '/').removeprefix('./'))})")


class _Copy(Record):
    src: Text
    dest: Text


class _Environment(Record):
    files: list[_Copy] = Field(default_factory=list)
    commands: list[Any] = Field(default_factory=list)
    skills: Any = None
    commandTimeout: Any = None


class _VallyGrader(Record):
    type: Text
    name: Any = None
    config: dict[str, Any] = Field(default_factory=dict)


class _Scoring(Record):
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    weights: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)


class _Staged(Record):
    """A stimulus, or the whole file."""

    environment: _Environment | str | None = Field(
        None, validation_alias=AliasChoices("agent_environment", "environment")
    )


class _Spec(_Staged):
    scoring: _Scoring | None = None


class _Stimulus(_Staged):
    name: Id
    prompt: str = ""
    graders: list[_VallyGrader] = Field(default_factory=list)
    rubric: Texts = Field(default_factory=list)
    constraints: dict[str, Any] = Field(default_factory=dict)
    expect_activation: bool = True


class StimulusReader:
    def __init__(self, document: Document, context: ReadContext) -> None:
        self._path = document.path
        with problems_in(document.path):
            self._spec = validate(_Spec, document.head)
        self._files = InputFiles(document.path, context, [document.path.parent])
        self._names = {context.skill_name, context.skill_dir.name}

    def read(self, keys: dict[str, Any], line: int, number: int) -> Case:
        record, case = validate(_Stimulus, keys), Translation()
        others = (*self._spec.metadata, *record.constraints, *record.metadata)
        _refuse_keys(case, [key for key in others if not _UNUSED.match(key) and key != "turns"])
        if not (record.prompt.strip() or keys.get("turns")):
            raise SpecError(("`prompt` is missing", "add it"))
        places = []
        for environment in filter(None, (self._spec.environment, record.environment)):
            if isinstance(environment, str):
                case.refuse(f"its environment {brief(environment)} is not read: write it out here")
                continue
            _refuse_keys(case, environment.metadata)
            case.refuse(_NO_COMMANDS if environment.commands else "")
            for copy in environment.files:
                _refuse_keys(case, copy.metadata)
                places.append((copy.dest, copy.src))
        files, missing = self._files.laid_over(places)
        case.refuse(missing)

        scoring = self._spec.scoring or _Scoring()
        alike = Counter(grader.type for grader in record.graders)
        for grader in record.graders:
            _refuse_keys(case, grader.metadata)
            weight = scoring.weights.get(grader.type, 0) / alike[grader.type]
            with case.reading(f"grader {brief(grader.type)}"):
                parts = self._checks(grader.type, grader.config, record.rubric)
                for part in parts:
                    case.add(part, (weight if scoring.weights else 1) / len(parts))
        return case.case(
            threshold=scoring.threshold,
            id=record.name,
            task=record.prompt,
            source=self._path,
            line=line,
            files=files,
            trigger="skill-invocation" in alike,
            unforced=not record.expect_activation,
        )

    def _checks(self, kind: str, config: dict[str, Any], rubric: list[str]) -> list[Grader | str]:
        if kind == "prompt":
            advice = str(config.get("prompt") or "").strip()
            if not (rubric or advice):
                raise UnknownCheckError("neither a `rubric` nor a `prompt`")
            return [*rubric, *filter(None, [advice])]
        if kind == "skill-invocation":
            required, banned = (config.get(key) or [] for key in ("required", "disallowed"))
            names = [*required, *banned] if isinstance(required + banned, list) else []
            if len(names) != 1 or str(names[0]) not in self._names:
                raise UnknownCheckError(f"other skills than this one, {brief(names)}")
            return [skill_triggered(bool(required))]
        return [_vally_search(kind, config)]


def _vally_search(kind: str, config: dict[str, Any]) -> Search:
    terms = {key: value for key, value in config.items() if key not in ("negate", "case_sensitive")}
    path, pattern = terms.pop("path", None), None
    files = Files.matching(path) if isinstance(path, str) else None
    match kind.replace("-not-", "-"), terms, bool(files):
        case "exit-success" | "completed", _, _:
            return _ANY_REPLY
        case "output-contains", {"substring": str(text), **more}, False if not more:
            pattern = Pattern(text, "plain", "" if config.get("case_sensitive") else "i")
        case "file-contains", {"value": str(text), **more}, True if not more:
            pattern = Pattern(text, "plain")
        case ("output-matches", {"pattern": str(text), **more}, False) | (
            "file-matches",
            {"pattern": str(text), **more},
            True,
        ) if not more:
            flags = re.match(r"(?:\(\?([ims]+)\))?", text)
            assert flags
            pattern = Pattern(text[flags.end() :], "js", flags[1] or "")
        case "file-exists", _, True if not terms:
            pass
        case _:
            raise UnknownCheckError("no meaning here")
    search = Search(pattern=pattern, files=files, needs_a_file=False)
    return search.absent(config.get("negate", "-not-" in kind) is True)
