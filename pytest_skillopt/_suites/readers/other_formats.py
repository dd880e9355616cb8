"""What to say about cases in a format that is not read."""

import re
from pathlib import Path

from pytest_skillopt._case_layouts import HARBOR, is_harbor_task
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import read_text

_BY_SUFFIX = {".toml": "TOML", ".csv": "CSV", ".tsv": "CSV"}
_BY_FIRST_LINE = {
    "YAML": re.compile(r"---|- |[\w-]+:(?:\s|$)"),
    "TOML": re.compile(r"\[\[?[A-Za-z_][\w.-]*\]\]?\s*$|[\w-]+\s*="),
    "CSV": re.compile(r'"?\w[\w -]*"?[,;\t]"?\w'),
}
_FIRST_LINE = re.compile(r"(?m)^[^#\s].*")
_JSON_OBJECT = re.compile(r'(?m)^[ \t\[]*+\{\s*+"')
_AS_JSON_LINES = (
    "convert it to a cases.jsonl, with one case a line: "
    '{"task": "...", "grader": {"type": "exact", "expect": "..."}}'
)


def wrong_format(path: Path) -> Problem:
    """For a file whose name ends in none of the suffixes that are read."""
    if is_harbor_task(path.with_name("task.toml")):
        return Problem(path, "this is a Harbor task", HARBOR)
    try:
        text = read_text(path)
    except InputError:
        text = ""
    if name := _BY_SUFFIX.get(path.suffix.lower()) or format_of(text):
        return not_json(path, name)
    fix = "it holds JSON, so end its name with .json" if _JSON_OBJECT.match(text.lstrip()) else ""
    return Problem(path, "cases are read from .jsonl, .json or .yaml", fix or _AS_JSON_LINES)


def format_of(text: str) -> str | None:
    """The format of a text that is not JSON. None if it may be JSON with a mistake."""
    if _JSON_OBJECT.search(text) or not (line := _FIRST_LINE.search(text)):
        return None
    return next((name for name, form in _BY_FIRST_LINE.items() if form.match(line[0])), None)


def not_json(path: Path, name: str) -> Problem:
    if name == "YAML":
        return Problem(path, "this is YAML, which its name does not say", "end its name with .yaml")
    fix = _AS_JSON_LINES
    if name == "CSV":
        fix = "convert it with `skillopt init SKILL --from FILE --input COLUMN --label COLUMN`"
    return Problem(path, f"this is {name}, and cases are read only from JSON or YAML", fix)
