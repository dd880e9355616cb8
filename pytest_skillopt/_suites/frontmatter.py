"""A skill's frontmatter, read one key at a time, since much of it in use is not valid YAML."""

import json
import re
from contextlib import suppress

import yaml

from pytest_skillopt._core import limits
from pytest_skillopt._core.files import BOM, clean

_END = r"(?:\r\n|\n|\r)"
_OPEN = re.compile(rf"{BOM}?\s{{0,100}}---[ \t]*(?=[\r\n])")
_CLOSE = re.compile(rf"[\r\n](?:---|\.\.\.)[ \t]*(?:{_END}|\Z)")


def body_start(text: str) -> int:
    """Where the text after the frontmatter, and after any byte-order mark, begins."""
    if (opening := _OPEN.match(text)) and (closing := _CLOSE.search(text, opening.end())):
        return closing.end()
    return len(BOM) if text.startswith(BOM) else 0


def field_span(text: str, key: str) -> tuple[int, int] | None:
    """Where a top-level key and its value lie, continuation lines included."""
    entry = re.compile(rf"(?<=[\r\n]){key}[ \t]*:[^\r\n]*(?:[\r\n]++[ \t][^\r\n]*)*+")
    match = entry.search(text, 0, body_start(text))
    return match.span() if match else None


def field(text: str, key: str) -> str | None:
    if (span := field_span(text, key)) is None:
        return None
    raw = clean(text[slice(*span)]).partition(":")[2].strip()
    if raw.startswith(("'", '"', "|", ">")) and len(raw) <= limits.SETTINGS_BYTES:
        with suppress(yaml.YAMLError, ValueError, OverflowError):  # An escape may be no character.
            return str(yaml.load(f"key: {raw}", yaml.BaseLoader)["key"]).strip().encode().decode()
    plain = " ".join(raw.split())
    # In a description, what follows a `#` is more often prose than a remark.
    return plain if key == "description" else f" {plain}".partition(" #")[0].strip()


def with_field(text: str, key: str, value: str) -> str:
    """Replace the value of a key that is there, and nothing else."""
    span = field_span(text, key)
    assert span is not None
    return f"{text[: span[0]]}{key}: {json.dumps(value, ensure_ascii=False)}{text[span[1] :]}"
