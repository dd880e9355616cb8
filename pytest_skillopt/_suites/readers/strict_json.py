"""JSON without the silent misreads that Python's parser allows, and its errors in plain words."""

import json
import math
import re
import unicodedata
from collections import Counter
from typing import Any

from pytest_skillopt._core import limits

TOO_DEEP = (f"values are nested more than {limits.NESTING} deep", "flatten them")

_MOST_DIGITS = 300
_SURROGATE = re.compile("[\ud800-\udfff]")
_SMART_QUOTES = re.compile("[“”„‘’]")
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'"[{,:\n'))


class _RepeatedKey(dict[str, Any]):
    """An object that had `key` twice. It is marked, not refused, so that its line can be named."""

    key: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        value = _RepeatedKey(value)
        value.key = Counter(key for key, _ in pairs).most_common(1)[0][0]
    return value


def _integer(digits: str) -> float:
    return int(digits) if len(digits) <= _MOST_DIGITS else math.inf


DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer)


def holds_more_than(data: bytes, most: int) -> bool:
    """Whether JSON has over `most` keys and values, going by the `[{,:` that come before them."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_PUNCTUATION)
    if marks.count(b'"') > 2 * most:
        return True
    outside_strings = re.sub(rb'"[^"\n]*+"?', b"", marks.replace(b'""', b""))
    return len(outside_strings) - outside_strings.count(b"\n") > most


def find_flaw(value: Any) -> tuple[str, str] | None:
    """The cause and fix of the first thing in a decoded value that is not safe to pass on."""
    level = [value]
    for _ in range(limits.NESTING + 1):
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is str:
                if not item.isascii() and (half := _SURROGATE.search(item)):
                    cause = f"\\u{ord(half[0]):04x} is half of a character (a lone surrogate)"
                    return cause, "write the whole character, or remove it"
            elif kind is dict:
                below += item
                below += item.values()
            elif kind is list:
                below += item
            elif kind is _RepeatedKey:
                return f"the key {item.key[:60]!r} appears twice", "keep one of them"
            elif kind is float and not math.isfinite(item):
                return "a number is NaN, infinite or too large", "write it as a string"
        if not below:
            return None
        level = below
    return TOO_DEEP


def explain(error: json.JSONDecodeError) -> tuple[int, str, str]:
    """The line, cause and fix of a syntax error."""
    before, rest = error.doc[: error.pos].rstrip(" \t\n"), error.doc[error.pos :]
    last_line = before.count("\n") + 1
    if error.msg.startswith("Invalid \\"):
        return error.lineno, "invalid JSON: a backslash starts no escape", "write it as \\\\"
    if error.msg.startswith(("Invalid control", "Unterminated")):
        if rest.startswith(("\n", '"')):
            cause = "a string is not closed on its line"
            if _SMART_QUOTES.search(before.rpartition("\n")[2] + rest.partition("\n")[0]):
                cause += ", which has curly quotes"
            return error.lineno, f"invalid JSON: {cause}", 'close it with "; a line break is \\n'
        cause = f"invalid JSON: a string holds a raw tab or control character, {rest[0]!r}"
        return error.lineno, cause, "escape it; a tab is \\t"
    if not rest:
        return last_line, "invalid JSON: it ends before its brackets close", "add the } or ]"
    if "trailing comma" in error.msg or (before.endswith(",") and rest[0] in "]}"):
        return last_line, "invalid JSON: a trailing comma", "remove the comma"
    cause, fix = _unexpected(rest, error.msg)
    return error.lineno, f"invalid JSON at column {error.colno}: {cause}", fix


def _unexpected(rest: str, message: str) -> tuple[str, str]:
    found = rest[0]
    if _SMART_QUOTES.match(found):
        return f"a curly quote, {found}", 'use straight double quotes (")'
    if found == "'":
        return "a single quote", 'use double quotes (")'
    if rest.startswith(("#", "//", "/*")):
        return "a comment", "remove it, since JSON has none"
    if rest.startswith("```"):
        return "a Markdown code fence", "remove the lines that start with ```"
    if rest.startswith(("True", "False", "None")):
        return "Python's True, False or None", "write true, false or null"
    if found == ",":
        return "a stray comma", "remove it; JSON lines have no commas between them"
    if not found.isprintable():
        name = unicodedata.name(found, "a control character").lower()
        if found == "\ufeff":
            name = "a byte-order mark"
        return f"an invisible character, U+{ord(found):04X} ({name})", "remove it"
    shown = rest[:20].partition("\n")[0]
    cause = f"{message[0].lower()}{message[1:]}, but found {shown!r}"
    return cause, 'check the commas, brackets and quotes; a quote inside a string is \\"'
