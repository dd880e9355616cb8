"""A JavaScript pattern, as a Python pattern that gives the same verdicts."""

import re
from functools import lru_cache

from skillopt_graders.internal import PATTERN_CHARS

_LINE_ENDS = r"\n\r\u2028\u2029"
_SETS = {
    "d": "0-9",
    "w": "A-Za-z0-9_",
    "s": r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff",
    "D": r"\x00-/:-\uffff",
    "W": r"\x00-/:-@\[-\^`{-\uffff",
    "S": r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    r"\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\uffff",
}
_WORD = f"[{_SETS['w']}]"
_MEANINGS = {
    ".": f"[^{_LINE_ENDS}]",
    "^": f"(?<![^{_LINE_ENDS}])",
    "$": f"(?![^{_LINE_ENDS}])",
    r"\b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
    "[]": "(?:(?!))",
    "[^]": "(?s:.)",
    "|": "|",
    ")": ")",
    **{f"\\{letter}": f"[{members}]" for letter, members in _SETS.items()},
}
_WITHOUT_M = {"^": r"\A", "$": r"\Z"}
_WITH_S = {".": "(?s:.)"}
_NEVER_REPEATED = ("^", "$", "|", r"\b", r"\B", "(?<=", "(?<!")
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}

_CHARACTER = r"\\(?:x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|c[A-Za-z]|0[0-7]{0,2}|.)|[^\\]"
_TOKEN = re.compile(
    rf"""
      (?P<set> \[ (?:\\.|[^\]\\])*+ \] )
    | (?P<group> \( (?: \? (?: [:=!] | <[=!] | <\w+> ) | (?!\?) ) )
    | (?P<repeat> (?: [*+?] | \{{[0-9]+(?:,[0-9]*)?\}} ) \?? )
    | \\ (?: (?P<number>[1-9][0-9]*) | k<(?P<name>\w+)> )
    | (?P<broken> [\[(] | \\\Z )
    | {_CHARACTER}
    """,
    re.VERBOSE | re.DOTALL,
)
_SET_MEMBER = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


def as_utf16(text: str) -> str:
    """The text as JavaScript holds it, where most emoji are two characters."""

    def halves(match: re.Match[str]) -> str:
        high, low = divmod(ord(match[0]) - 0x10000, 0x400)
        return chr(0xD800 + high) + chr(0xDC00 + low)

    return _ASTRAL.sub(halves, text)


@lru_cache(maxsize=256)
def translate(pattern: str, flags: str = "m") -> str:
    """The result is for text from `as_utf16`. Raises ValueError where JavaScript would refuse.

    Of the flags, it knows `i`, `m` and `s`.
    """
    if len(pattern) > PATTERN_CHARS:
        raise ValueError("the pattern is too long")
    meanings = _MEANINGS | ({} if "m" in flags else _WITHOUT_M) | (_WITH_S if "s" in flags else {})
    parts, groups = ["(?i)" if "i" in flags else ""], []
    can_repeat = False
    for token in _TOKEN.finditer(as_utf16(pattern)):
        if token["broken"] or (token["repeat"] and not can_repeat):
            raise ValueError(f"{token[0]!r} is not allowed at position {token.start()}")
        if token["group"]:
            groups.append(token[0])
        ended = groups.pop() if token[0] == ")" and groups else token[0]
        can_repeat = not (token["group"] or token["repeat"] or ended in _NEVER_REPEATED)
        parts.append(meanings.get(token[0]) or _translate_token(token))
    return "".join(parts)


def _translate_token(token: re.Match[str]) -> str:
    text = token[0]
    if token["group"] or token["repeat"]:
        return re.sub(r"^\(\?<(?=\w)", "(?P<", text)
    if token["set"]:
        opening = "[^" if text.startswith("[^") else "["
        members = _SET_MEMBER.findall(text[len(opening) : -1])
        return opening + "".join(_set_member(first, last) for first, last in members) + "]"
    # In JavaScript, a reference to a group that took no part matches the empty text.
    if number := token["number"]:
        return f"(?({number})\\{number})"
    if name := token["name"]:
        return f"(?({name})(?P={name}))"
    return _literal(text)


def _set_member(first: str, last: str) -> str:
    ends = [end for end in (first, last) if end]
    is_range = not any(end[1:] in _SETS for end in ends)
    return ("-" if is_range else r"\-").join(_SETS.get(end[1:]) or _literal(end) for end in ends)


def _literal(text: str) -> str:
    """Any other escaped letter is itself in JavaScript, so `\\A` and `\\Z` are not anchors."""
    if text.startswith(r"\0"):
        code = int(text[1:], 8)
    elif text.startswith(r"\c") and len(text) > 2:
        code = ord(text[2]) % 32
    elif len(text) > 2:
        code = int(text[2:], 16)
    else:
        code = ord(_CONTROLS.get(text[1:], text[-1]))
    return chr(code) if chr(code).isalnum() else f"\\u{code:04x}"
