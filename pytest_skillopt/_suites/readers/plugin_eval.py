"""A case of `claude plugin eval`: `case.yaml` or `prompt.md`, with `graders/*.md`."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from pytest_skillopt._case_layouts import evals_of, home_of, plugin_name
from pytest_skillopt._core import limits
from pytest_skillopt._core.files import read_text
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers.document import read_yaml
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
from pytest_skillopt._suites.readers.translation import Translation, folder_id, problems_in
from pytest_skillopt._suites.strict_yaml import parse_cases_yaml
from skillopt_graders import Grade, Grader, Reply, ToolCall, skill_triggered
from skillopt_graders.internal import Need, SpecError, all_or_nothing, unless_unfinished

_OFFERED = ("Agent", "Bash", "Edit", "Glob", "Grep", "NotebookEdit", "Read", "Skill", "Write")
_WITH_PERMISSION = ("WebFetch", "WebSearch")
_NOT_SET_UP = {
    "scaffold_script": "is not run: commit what it makes, and name that under `add_dirs`",
    "history_file": "is not resumed: write the case with `messages`, in a cases.yaml",
    "append_system_prompt": "is not sent: move that text into the prompt",
    "env": "is not set: export it, name it in `pass_env`, and remove it from the case",
}
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class _Case(Record):
    """With `execution` and `context` laid flat."""

    model_config = ConfigDict(extra="forbid")

    prompt: Text
    name: Id | None = None
    graders: list[dict[str, Any]] = Field(default_factory=list)
    add_dirs: list[Text] = Field(default_factory=list)
    plugins: Texts = Field(default_factory=list)
    tags: Any = None
    scaffold_script: Any = None
    history_file: Any = None
    append_system_prompt: Any = None
    env: Any = None


# Remarks, and what the settings decide.
_UNUSED = {"schema_version", "description", "expected_outcome", "runs", "model"}
_UNUSED |= {"max_turns", "timeout_seconds", "allowed_tools"}


class _Check(Record):
    name: Any = ""
    type: Text
    weight: Annotated[float, Field(gt=0)] = 1
    arm: Literal["with-only", "both"] | None = None
    pattern: str = ""
    flags: str = ""
    match: str = "contains"
    target: Any = "last_message"
    tool: str = ""
    input_match: str = ""
    min: Annotated[int, Field(ge=0)] = 1
    max: Annotated[int, Field(ge=0)] | None = None
    before: Any = None
    after: Any = None
    path: str = ""
    exists: bool = True
    criteria: str = ""
    focus: Any = "last_message"


class Calls(Grader):
    """As there, a tool's name minds case, and a call that failed counts."""

    type: str = "plugin_tool_used"
    tool: str
    input_match: Pattern | None = None
    least: int = 1
    most: int | None = None

    def grade(self, reply: Reply) -> Grade:
        count = len(self.places(reply))
        holds = count >= self.least and (self.most is None or count <= self.most)
        grade = all_or_nothing(holds, f"there must be {self}, and there were {count}")
        return grade if self.most is None else unless_unfinished(grade, reply)

    def places(self, reply: Reply) -> list[int]:
        calls = ((n, call) for n, call in enumerate(reply.tool_calls) if call.name == self.tool)
        wanted = self.input_match
        return [n for n, call in calls if wanted is None or wanted.count_in(_as_input(call))]

    @property
    def what(self) -> str:
        return self.tool + (f" with {self.input_match}" if self.input_match else "")

    def __str__(self) -> str:
        bounds = f"{self.least} or more" if self.most is None else f"{self.least} to {self.most}"
        return f"{'no' if self.most == 0 else bounds} calls of {self.what}"

    def _needs(self) -> frozenset[Need]:
        return frozenset({"agent", "tools"})


class CallOrder(Grader):
    type: str = "plugin_tool_order"
    before: Calls
    after: Calls

    def grade(self, reply: Reply) -> Grade:
        first, second = self.before.places(reply), self.after.places(reply)
        holds = bool(first and second) and first[0] < second[0]
        return all_or_nothing(holds, f"there must be {self}")

    def __str__(self) -> str:
        return f"a call of {self.before.what}, before the first of {self.after.what}"

    def _needs(self) -> frozenset[Need]:
        return frozenset({"agent", "tools"})


def _as_input(call: ToolCall) -> str:
    """Patterns are written for Claude Code's absolute paths, and ours are kept relative."""
    arguments = dict(call.arguments)
    for key in arguments.keys() & {"file_path", "notebook_path", "path"}:
        if not str(arguments[key]).startswith("/"):
            arguments[key] = f"/workspace/{arguments[key]}"
    return json.dumps(arguments, ensure_ascii=False, separators=(",", ":"), default=str)


def read_plugin_case(path: Path, context: ReadContext) -> Case:
    folder, case = path.parent, Translation()
    with problems_in(path):
        record = validate(_Case, _keys_in(folder))
        checks = [validate(_Check, keys) for keys in record.graders]
        files, missing = InputFiles(path, context, [folder]).expand(record.add_dirs)
    for file in sorted(folder.glob("graders/[!.]*.md")):
        keys, body = _markdown(file)
        if not keys and file.stem.lower() != "readme":
            case.refuse(f"its grader {brief(file.stem)} has no frontmatter: give it a `type`")
        elif keys:
            with problems_in(file):
                takes_body = "pattern" if keys.get("type") == "regex" else "criteria"
                checks.append(validate(_Check, {"name": file.stem, takes_body: body} | keys))

    home = home_of(path) or folder
    case.refuse(missing)
    for key, why in _NOT_SET_UP.items():
        case.refuse(f"its `{key}` {why}" if getattr(record, key) else "")
    if (folder / "mocks").is_dir() or (evals_of(home) / "mocks").is_dir():
        case.refuse("its `mocks` are not served: remove them, and name a server under `mcp`")
    for plugin in record.plugins:
        if not context.skill_dir.resolve().is_relative_to(os.path.realpath(folder / plugin)):
            case.refuse(f"it needs the plugin {brief(plugin)}, and only the skill is installed")
    names = {context.skill_name, context.skill_dir.name}
    command = re.match(r"/(?:[\w-]+:)?([\w-]+)(?:\s|$)", record.prompt)
    if command and command[1] not in names:
        case.refuse(f"it starts with the command /{command[1]}, and only the skill is installed")

    reader = _CheckReader(names, plugin_name(home), tuple(files))
    scored = [check for check in checks if not _is_indicator(check)] or checks
    for check in checks:
        with case.reading(f"grader {brief(check.name)}"):
            # One that is not scored may still show that the case is about another skill.
            if check in scored:
                case.add(reader.read(check), check.weight)
                if check.tool == "Skill" and check.max == 0:  # It may forbid the siblings too.
                    case.add(reader.calls("Skill", check.input_match, 0, 0), weight=0)
            elif check.tool == "Skill" and check.min:
                reader.read(check)
    return case.case(
        id=record.name or folder_id(path),
        task=record.prompt.strip(),
        source=path,
        own_folder=folder,
        files=files,
        trigger=any(check.tool == "Skill" for check in scored),
        unforced=not command,
        metadata={"tags": record.tags},
    )


def _keys_in(folder: Path) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    if (folder / "case.yaml").is_file():
        keys = _mapping(read_yaml(folder / "case.yaml")[1], "the file")
        for part in ("execution", "context"):
            keys |= _mapping(keys.pop(part, None), f"`{part}`")
    if (folder / "prompt.md").is_file():
        overrides, body = _markdown(folder / "prompt.md")
        keys |= overrides | ({"prompt": body} if body else {})
    return {key: value for key, value in keys.items() if key not in _UNUSED}


def _markdown(path: Path) -> tuple[dict[str, Any], str]:
    text = read_text(path, limits.YAML_BYTES)
    start = frontmatter.body_start(text)
    head = text[:start].rstrip().rpartition("\n")[0]
    with problems_in(path):
        return _mapping(parse_cases_yaml(head, path)[0], "the frontmatter"), text[start:].strip()


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise SpecError((f"{what} has no keys", "write it as `key: value`, one a line"))
    return value or {}


def _is_indicator(check: _Check) -> bool:
    """By default the CLI shows these and does not score them, unless a case has no others."""
    is_skill = check.type == "tool_used" and check.tool == "Skill"
    return check.arm == "with-only" or (is_skill and check.arm != "both")


class _CheckReader:
    def __init__(self, skill_names: set[str], plugin: str, given: tuple[str, ...]) -> None:
        self._skill_names = [*sorted(skill_names), *(f"{plugin}:{name}" for name in skill_names)]
        self._given = given

    def read(self, check: _Check) -> Grader | str:
        if check.metadata and check.type != "baseline":
            raise UnknownCheckError(f"the key {brief(next(iter(check.metadata)))}")
        match check.type:
            case "llm" if check.criteria.strip():
                return self._criterion(check.focus) + check.criteria.strip()
            case "regex" if check.pattern:
                return self._search(check)
            case "file_exists" if check.path:
                files = Files(check.path, path_pattern(check.path), self._given)
                return Search(files=files).absent(not check.exists)
            case "tool_used" if check.tool == "Skill":
                return self._loads_the_skill(check)
            case "tool_used" if check.tool:
                return self.calls(check.tool, check.input_match, check.min, check.max)
            case "tool_order" if check.before and check.after:
                return CallOrder(before=self._step(check.before), after=self._step(check.after))
            case "llm" | "regex" | "file_exists" | "tool_used" | "tool_order":
                raise UnknownCheckError("nothing to check")
        raise UnknownCheckError(f"the type {brief(check.type)}")

    def _criterion(self, focus: Any) -> str:
        match focus:
            case "trace":
                return ""
            case "last_message":
                return "Going by the final reply alone: "
            case "files":
                return "Going by the paths of the files that were created, not their contents: "
            case {"source": "file", "path": str(path)} if not path.lower().endswith(_IMAGES):
                return f"Going by the file {path} alone, which must exist: "
        raise UnknownCheckError(f"the focus {brief(focus)}")

    def _search(self, check: _Check) -> Search:
        match check.target:
            case "last_message":
                files = None
            case "files":
                files = Files("the created files' paths", ".*", self._given)
            case {"source": "file", "path": str(path)}:
                files = Files.named(path)
            case _:
                raise UnknownCheckError(f"the target {brief(check.target)}")
        if not (wanted := re.fullmatch(r"(not_)?contains|count:(\d{1,9})", check.match)):
            raise UnknownCheckError(f"the match {brief(check.match)}")
        bounds = {"least": int(wanted[2]), "most": int(wanted[2])} if wanted[2] else {}
        pattern = Pattern(check.pattern, "js", check.flags)
        search = Search(pattern=pattern, files=files, in_paths=check.target == "files")
        return search.model_copy(update=bounds).absent(bool(wanted[1]))

    def _loads_the_skill(self, check: _Check) -> Grader:
        if not self._is_the_skill(check.input_match):
            if check.max == 0:
                return self.calls("Skill", check.input_match, check.min, 0)
            raise UnknownCheckError(f"an `input_match` that {self._skill_names[0]} does not fit")
        if (check.min == 1 and check.max != 0) or (check.min, check.max) == (0, 0):
            return skill_triggered(bool(check.min))
        return self.calls("Skill", "", check.min, check.max)

    def _is_the_skill(self, input_match: str) -> bool:
        inputs = (_as_input(ToolCall("Skill", {"skill": name})) for name in self._skill_names)
        return any(map(Pattern(input_match, "js").count_in, inputs))

    def _step(self, step: Any) -> Calls:
        match step:
            case str(tool):
                return self.calls(tool, "")
            case {"tool": "Skill", "input_match": str(wanted)}:
                self._loads_the_skill(_Check(type="tool_used", input_match=wanted))
                return self.calls("Skill", "")
            case {"tool": str(tool)}:
                return self.calls(tool, str(step.get("input_match", "")))
        raise UnknownCheckError(f"the step {brief(step)}")

    def calls(self, tool: str, wanted: str, least: int = 1, most: int | None = None) -> Calls:
        """One that forbids a tool which is not there still holds."""
        if least and (tool not in (*_OFFERED, *_WITH_PERMISSION) or (tool == "Agent" and wanted)):
            raise UnknownCheckError(f"a call of {brief(tool)}, which the target cannot make")
        pattern = Pattern(wanted, "js") if wanted else None
        return Calls(tool=tool, input_match=pattern, least=least, most=most)
