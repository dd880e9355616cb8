"""What every format's reader is given, and how it refuses one case."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    WithJsonSchema,
)
from pydantic_core import ErrorDetails

from pytest_skillopt._core.errors import did_you_mean
from pytest_skillopt._suites.case import Split
from skillopt_graders import Grader
from skillopt_graders.internal import SpecError

SPLITS: Mapping[str, Split] = {
    "train": "train",
    "selection": "selection",
    "val": "selection",
    "test": "test",
}

_LONGEST_ID = 200
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class ReadContext:
    root: Path
    """No input file may lie outside it."""
    skill_dir: Path
    skill_name: str
    grader_types: Mapping[str, type[Grader]]
    prompt_names: tuple[str, ...] = ()
    """Those of the subject."""


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty", "write some text")
    return text


def _printable(text: str) -> str:
    if control := _CONTROL.search(text):
        raise ValueError(f"holds the control character {control[0]!r}", "remove that character")
    if len(text) > _LONGEST_ID:
        raise ValueError(f"has more than {_LONGEST_ID} characters", "shorten it")
    return text


def _integer_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, AfterValidator(_filled)]
Label = Annotated[
    str,
    BeforeValidator(_integer_as_text),
    AfterValidator(_printable),
    WithJsonSchema({"type": ["string", "integer"], "maxLength": _LONGEST_ID}),
]
Id = Annotated[Label, AfterValidator(_filled)]
Texts = Annotated[list[Text], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Items = Annotated[list[Any], BeforeValidator(_listed)]


class Record(BaseModel):
    """One case as a format spells it. Keys that it does not declare become metadata."""

    model_config = ConfigDict(extra="allow", strict=True, defer_build=True)

    @property
    def metadata(self) -> dict[str, Any]:
        return self.model_extra or {}


R = TypeVar("R", bound=Record)

_KINDS = {
    "string_type": "a string",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "an object",
    "model_type": "an object",
}


def validate(model: type[R], keys: Mapping[str, Any]) -> R:
    """Exports write null for a key that is not set, so that is how null is read."""
    try:
        return model.model_validate({k: v for k, v in keys.items() if v is not None})
    except ValidationError as error:
        raise SpecError(*(_in_words(found, model, keys) for found in error.errors())) from None


def _in_words(error: ErrorDetails, model: type[Record], keys: Mapping[str, Any]) -> tuple[str, str]:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"`{key}` is missing", _how_to_add(key, model, keys)
    if error["type"] == "extra_forbidden":
        known = _keys_at(model, error["loc"][:-1])
        return f"unknown key {brief(key)}", did_you_mean(str(error["loc"][-1]), known)
    if error["type"] == "value_error":
        cause, fix = error["ctx"]["error"].args
        return f"`{key}` {cause}", fix
    wanted = _KINDS.get(error["type"]) or error["msg"].removeprefix("Input should be ")
    return f"`{key}` cannot be {brief(error['input'])}", f"make it {wanted}"


def _keys_at(model: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    """Those of the object, or of each of the list of objects, that `path` starts with."""
    kinds = [model.model_fields[str(path[0])].annotation]
    for kind in kinds:
        kinds += get_args(kind)
    return [key for kind in kinds for key in getattr(kind, "model_fields", ())]


def _how_to_add(key: str, model: type[Record], keys: Mapping[str, Any]) -> str:
    if near := [other for other in keys if is_misspelling(other, key)]:
        return f"rename {brief(near[0])} to {key!r}"
    examples = model.model_fields[key].examples if key in model.model_fields else None
    return f"add `{key}`, such as {json.dumps(examples[0])}" if examples else f"add `{key}`"


def is_misspelling(word: str, key: str) -> bool:
    return word != key and bool(get_close_matches(word[:100].lower(), [key], cutoff=0.75))


def read_split(name: str | None, names: Mapping[str, Split] = SPLITS) -> Split | None:
    if name and name not in names:
        raise SpecError((f"unknown split {brief(name)}", did_you_mean(name, names)))
    return names[name] if name else None


def brief(value: object) -> str:
    """A user's value, short and with nothing in it that a terminal would obey."""
    text = repr(value)
    return text if len(text) <= 80 else text[:79] + "…"


class IdMaker:
    """Ids for cases that have none, which stay the same when cases are added or reordered."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._made: Counter[str] = Counter()

    def __call__(self, task: str) -> str:
        name = f"{self._prefix}-{sha256(task.encode()).hexdigest()[:8]}"
        self._made[name] += 1
        return name if self._made[name] == 1 else f"{name}-{self._made[name]}"


def all_that_lacks(*reasons: str) -> str:
    return "; ".join(filter(None, reasons))
