"""Regular expressions that can neither hang a run nor exhaust its memory."""

import re
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from skillopt_graders._fields import RawText
from skillopt_graders._folding import comparable_pattern
from skillopt_graders._grader import GraderError, quoted

if TYPE_CHECKING:
    import regex

MATCH_SECONDS = 1
PATTERN_CHARS = 10_000
UNROLLED_SIZE = 30_000

_TOKEN = r"""
      (?P<comment> \(\?\#[^)]*+\) %s )
    | (?P<recursion> \(\? (?: R | [-+]?\d | & | P[>&] ) )
    | (?P<set> \[ \^?+ \]?+ (?: \[:\^?\w++:\] | \\. | [^\]\\] )*+ \] )
    | (?P<repeat> (?: \+ | \{ \s*+ (?P<least>\d[\d\s]*+) (?:,[\d\s]*+)? \} ) [?+]? )
    | \\?.
"""
_TOKENS = [re.compile(_TOKEN % more, re.VERBOSE | re.DOTALL) for more in ("", r"|\s|\#[^\n]*")]
"""As a pattern is read without the `x` flag, and with it."""


def search(pattern: str, text: str, ignore_case: bool = False) -> bool:
    """Whether the pattern matches anywhere. Raises GraderError past the time limit."""
    return bool(count_matches(pattern, text, 1, ignore_case))


def count_matches(pattern: str, text: str, most: int, ignore_case: bool = False) -> int:
    compiled = _compile(pattern, ignore_case)
    try:
        # The limit is on the whole process's CPU time, so other threads must wait meanwhile.
        matches = compiled.finditer(text, timeout=MATCH_SECONDS, concurrent=False)
        return sum(1 for _ in islice(matches, most))
    except (TimeoutError, MemoryError):
        raise GraderError(
            f"the pattern {quoted(pattern)} did not finish matching within {MATCH_SECONDS} s; "
            "rewrite it without nested or overlapping repeats"
        ) from None


def search_alike(pattern: str, text: str, ignore_case: bool = False) -> bool:
    """Like `search`, but typographic quotes, dashes and spaces match the plain ones."""
    return search(*comparable_pattern(pattern, text), ignore_case)


def forbids(pattern: str) -> bool:
    """Whether a match depends on what the text lacks, as with `^(?!.*TODO)` or `^.{0,72}$`."""
    return "(?!.*" in pattern or search(pattern, "")


def checked_pattern(pattern: str) -> str:
    """The pattern itself, or ValueError(cause, fix)."""
    _compile(pattern, False)
    return pattern


Pattern = Annotated[RawText, AfterValidator(checked_pattern)]


@lru_cache(maxsize=64)
def _compile(pattern: str, ignore_case: bool) -> "regex.Pattern[str]":
    import regex

    try:
        sizes = (_unrolled_size(pattern, tokens) for tokens in _TOKENS)
        if len(pattern) <= PATTERN_CHARS and max(sizes) <= UNROLLED_SIZE:
            return regex.compile(pattern, regex.I if ignore_case else 0, cache_pattern=False)
    except Exception as error:  # Odd patterns also raise KeyError, RecursionError and others.
        cause = f"is not a valid pattern: {quoted(pattern)}: {error}"
        raise ValueError(cause, "correct it, or escape the special character") from None
    cause = f"is too large a pattern: {quoted(pattern)}"
    raise ValueError(cause, "shorten it, or use smaller counts and fewer nested repeats")


def _unrolled_size(pattern: str, tokens: re.Pattern[str]) -> int:
    """The compiler copies a repeat's body for each required turn: `(a{9999}){9999}` takes GBs."""
    # With full case folding, a set gains a branch for each letter such as ß.
    set_weight = 100 if re.search(r"\(\?[a-zA-Z01]*(?:f|V1)", pattern) else 1
    open_groups = [0]
    last = 0
    for token in tokens.finditer(pattern):
        if token["recursion"]:
            raise ValueError("recursive patterns are not supported")
        if token["repeat"]:
            turns = int("".join((token["least"] or "1").split()))
            open_groups[-1] += last * turns
            last *= turns + 1
        elif token[0] == "(":
            open_groups.append(last := 0)
        elif token[0] == ")" and len(open_groups) > 1:
            last = max(1, open_groups.pop())
            open_groups[-1] += last
        elif not token["comment"]:
            last = set_weight * (1 + len(token[0]) // 8) if token["set"] else 1
            open_groups[-1] += last
    return sum(open_groups)
