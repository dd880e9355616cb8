"""The kinds of value that graders' keys take. A validator raises ValueError(cause, fix)."""

from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator


def _as_text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("is not a string", "put the text in quotes")
    if value == "":
        raise ValueError("is empty", "give it some text")
    return str(value)


def _trimmed(text: str) -> str:
    return _as_text(text.strip())


def _as_list(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError("is an empty list", "give it at least one item")
    return items


def _inside_workspace(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise ValueError("is not a path inside the workspace", "use a relative path without '..'")
    if "\\" in name:
        raise ValueError("has a backslash", "separate folders with '/'")
    return name


ONE_OR_MORE = BeforeValidator(_as_list, json_schema_input_type=str | float | list[str | float])

RawText = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float)]
Text = Annotated[RawText, AfterValidator(_trimmed)]
Texts = Annotated[tuple[Text, ...], ONE_OR_MORE]
WorkspacePath = Annotated[Text, AfterValidator(_inside_workspace)]
