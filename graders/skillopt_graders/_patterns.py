"""Regular expressions that can neither hang a run nor exhaust its memory."""

from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

from skillopt_graders._fields import RawText
from skillopt_graders._grader import GraderError, quoted

if TYPE_CHECKING:
    import regex

MATCH_SECONDS = 1
PATTERN_CHARS = 10_000
UNROLLED_SIZE = 30_000

_FULL_CASE_FOLDING = 0x4000


def search(pattern: str, text: str, ignore_case: bool = False) -> bool:
    """Whether the pattern matches anywhere. Raises GraderError past the time limit."""
    compiled = _compile(pattern, ignore_case)
    try:
        # The limit is on the whole process's CPU time, so other threads must wait meanwhile.
        return compiled.search(text, timeout=MATCH_SECONDS, concurrent=False) is not None
    except (TimeoutError, MemoryError):
        raise GraderError(
            f"the pattern {quoted(pattern)} did not finish matching within {MATCH_SECONDS} s; "
            "rewrite it without nested or overlapping repeats"
        ) from None


def checked_pattern(pattern: str) -> str:
    """The pattern itself, or ValueError(cause, fix)."""
    _compile(pattern, False)
    return pattern


Pattern = Annotated[RawText, AfterValidator(checked_pattern)]


@lru_cache(maxsize=64)
def _compile(pattern: str, ignore_case: bool) -> "regex.Pattern[str]":
    import regex

    try:
        if len(pattern) <= PATTERN_CHARS and _unrolled_size(_parse(pattern)) <= UNROLLED_SIZE:
            return regex.compile(pattern, regex.I if ignore_case else 0, cache_pattern=False)
    except Exception as error:  # Odd patterns also raise KeyError, RecursionError and others.
        cause = f"is not a valid pattern: {quoted(pattern)}: {error}"
        raise ValueError(cause, "correct it, or escape the special character") from None
    cause = f"is too large a pattern: {quoted(pattern)}"
    raise ValueError(cause, "shorten it, or use smaller counts and fewer nested repeats")


def _parse(pattern: str) -> Any:
    # Only the library's own parser, which is private, reads a pattern just as its compiler will.
    from regex import _regex_core

    core: Any = _regex_core
    flags = 0
    while True:
        source = core.Source(pattern)
        info = core.Info(flags, source.char_type, {})
        info.guess_encoding = core.UNICODE
        source.ignore_space = bool(info.flags & core.VERBOSE)
        try:
            return core._parse_pattern(source, info)
        except core._UnscopedFlagSet:
            flags = info.global_flags


def _unrolled_size(node: Any) -> int:
    """The compiler copies a repeat's body for each required turn: `(a{9999}){9999}` takes GBs."""
    if type(node).__name__ == "CallGroup":
        raise ValueError("recursive patterns are not supported")
    children = [
        child
        for value in vars(node).values()
        for child in (value if isinstance(value, list | tuple) else [value])
        if hasattr(child, "fix_groups")
    ]
    copies: int = getattr(node, "min_count", 0) + 1
    if getattr(node, "case_flags", 0) & _FULL_CASE_FOLDING:
        copies *= 100  # Under `(?fi)`, a set gains a branch for each letter such as ß.
    return copies * max(1, sum(map(_unrolled_size, children)))
