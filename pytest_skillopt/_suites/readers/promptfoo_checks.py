"""promptfoo's assertions, each with the meaning that it has there."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pytest_skillopt._suites.prompt_template import parsed
from pytest_skillopt._suites.readers.js_pattern import as_utf16, translate
from pytest_skillopt._suites.readers.record import brief
from skillopt_graders import Grade, Grader, GraderError, Reply, json_schema
from skillopt_graders.internal import (
    FORBIDS,
    Need,
    SpecError,
    all_or_nothing,
    checked_pattern,
    search,
    unless_unfinished,
)

_CONTAINS = re.compile(r"(i?)contains(-any|-all)?")
_JUDGED = {
    "llm-rubric": "{}",
    "model-graded-closedqa": "{}",
    "g-eval": "{}",
    "factuality": "The reply may say more or less than this, but does not disagree with it: {}",
}
_OTHER_TYPES = (
    r"(is|contains)-(html|json|sql|xml)|is-refusal|is-valid-[a-z-]+|context-[a-z]+|[a-z]+-relevance"
    r"|[a-z]+-rubric|model-graded-[a-z]+|trace-[a-z-]+|trajectory:[a-z-]+|perplexity(-score)?"
    r"|similar(:(cosine|dot|euclidean))?|[bg]leu|meteor|rouge-n|levenshtein|classifier|cost|latency"
    r"|moderation|guardrails|finish-reason|pi|javascript|python|ruby|webhook|tool-call-f1|skill-used"
)
_IN_A_CELL = re.compile(
    rf"(?P<type>(not-)?({_CONTAINS.pattern}|equals|regex|starts-with|word-count|factuality|g-eval"
    rf"|{_OTHER_TYPES}))(\((?P<threshold>[0-9.]+)\))?(:(?P<value>.*))?",
    re.DOTALL,
)
_THRESHOLD_IN_A_CELL = 0.75
_MOST_TRIES = 500


class Assertion(Grader):
    """It reads the reply untrimmed and as written: look-alikes do not match."""

    type: str = "promptfoo"
    kind: str
    value: Any = None
    inverse: bool = False

    def grade(self, reply: Reply) -> Grade:
        grade = all_or_nothing(self._holds(reply.text) != self.inverse, f"failed: {self}")
        forbids = self.inverse or (self.kind in ("regex", "word-count") and self._holds(""))
        return unless_unfinished(grade, reply) if forbids else grade

    def __str__(self) -> str:
        value = "" if self.value is None else f" {self.value!r}"
        return f"{'not-' * self.inverse}{self.kind}{value}"

    def _holds(self, text: str) -> bool:
        value = self.value
        if found := _CONTAINS.fullmatch(self.kind):
            fold: Callable[[str], str] = str.lower if found[1] else str
            held = [fold(each) in fold(text) for each in (value if found[2] else [value])]
            return any(held) if found[2] == "-any" else all(held)
        match self.kind:
            case "equals" if isinstance(value, str):
                return value == text
            case "equals":
                return any(_canonical(each) == _canonical(value) for each in _json_in(text))
            case "starts-with":
                return text.startswith(value)
            case "regex":
                return search(translate(value, ""), as_utf16(text))
            case "word-count":
                words = len(text.split())
                return bool(value.get("min", 0) <= words <= value.get("max", words))
        values = _json_in(text) if self.kind == "is-json" else _objects_in(text)
        return any(not value or json_schema(value)(json.dumps(each)).hard for each in values)

    def _internals(self) -> tuple[str, ...]:
        return (self.value,) if self.kind == "regex" else ()

    def _answer(self) -> str | None:
        return self.value if self.kind == "equals" and self._wanted() else None

    def _wanted(self) -> tuple[str, ...]:
        if self.inverse or self.kind == "regex" or self.kind.endswith("-any"):
            return ()
        if self.kind.endswith("-all"):
            return tuple(self.value)
        return (self.value,) if isinstance(self.value, str) else ()


class Limit(Grader):
    """On what the target's call recorded: milliseconds for `latency`, and dollars for `cost`."""

    type: str = "promptfoo_limit"
    kind: str
    threshold: float
    inverse: bool = False

    def grade(self, reply: Reply) -> Grade:
        if self.kind == "cost":
            amount, fix = reply._context.dollars, "have it return a `usage` with a `cost`"
        else:
            seconds, fix = reply._context.seconds, "run with --skillopt-fresh"
            amount = seconds and round(seconds * 1000)
        if amount is None:
            raise GraderError(f"the {self.kind} of the target's reply is unknown: {fix}")
        holds = (amount <= self.threshold) != self.inverse
        return all_or_nothing(holds, f"failed: {self}. It was {self._shown(amount)}")

    def __str__(self) -> str:
        return f"{self.kind} {'over' if self.inverse else 'at most'} {self._shown(self.threshold)}"

    def _shown(self, amount: float) -> str:
        return f"${amount:g}" if self.kind == "cost" else f"{amount:g} ms"

    def _needs(self) -> frozenset[Need]:
        return frozenset(["price" if self.kind == "cost" else "time"])


def check_for(name: str, value: Any, threshold: Any) -> Grader | str:
    """A text is a criterion for the judge. Raises ValueError, with a clause."""
    from pytest_skillopt._suites.nunjucks import js_json, js_text

    kind = name.removeprefix("not-").replace("model-graded-factuality", "factuality")
    inverse, contains = name.startswith("not-"), _CONTAINS.fullmatch(kind)
    is_text = isinstance(value, str) and value != ""
    if kind in ("cost", "latency"):
        if threshold is None:
            raise ValueError("has no `threshold`")
        return Limit(kind=kind, threshold=threshold, inverse=inverse)
    if kind in _JUDGED and (kind == "llm-rubric" or (is_text and not inverse)) and value:
        criterion = _JUDGED[kind].format((value if is_text else js_json(value)).strip())
        threshold = 0.7 if kind == "g-eval" and threshold is None else threshold
        if threshold and kind in ("llm-rubric", "g-eval"):
            criterion = (
                f"On a scale from 0 to 1, the reply scores {threshold} or more on: {criterion}"
            )
        return FORBIDS * inverse + criterion
    if contains and contains[2] and (is_text or isinstance(value, list)) and value:
        items = (
            next(csv.reader([value.replace("\n", "\0")], skipinitialspace=True)) if is_text else []
        )
        if is_text and re.search(r'(^|,)\s*"(.*\\|[^"]*\s"|\s)', value):
            raise ValueError("has quotes that could be read in two ways: write it as a list")
        value = (
            [s for each in items if (s := each.replace("\0", "\n").strip())] if is_text else value
        )
        value = list(map(js_text, value))
    elif contains and not contains[2] and (is_text or type(value) in (int, float)):
        value = js_text(value)
    elif kind == "equals" and value is not None:
        value = value if isinstance(value, list | dict) else js_text(value)
    elif kind == "regex" and is_text:
        try:
            checked_pattern(translate(value, ""))
        except ValueError:
            raise ValueError(f"has {brief(value)}, which is not a JavaScript pattern") from None
    elif kind in ("is-json", "contains-json"):
        value = _schema(parsed("the schema", value) if is_text else value) if value else None
    elif kind == "word-count" and (bounds := _bounds(value)):
        value = bounds
    elif kind != "starts-with" or not is_text:
        if contains or kind in (*_JUDGED, "equals", "regex", "starts-with", "word-count"):
            raise ValueError(f"cannot take the value {brief(value)}")
        raise ValueError(why_not_run(name) or "is not run")
    return Assertion(kind=kind, value=value, inverse=inverse)


def why_not_run(name: str) -> str | None:
    kind = name.removeprefix("not-")
    is_read = kind in (
        *_JUDGED,
        "model-graded-factuality",
        "is-json",
        "contains-json",
        "cost",
        "latency",
    )
    if is_read or not re.fullmatch(_OTHER_TYPES, kind):
        return None
    return "is not run" + " (write it as another assertion)" * (kind in ("javascript", "python"))


def assertion_in(cell: str) -> dict[str, Any]:
    """A CSV file's `__expected` cell."""
    if cell.startswith(("fn:", "eval:")) or re.match(r"file://.*\.([cm]?[jt]s|py)\b", cell):
        return {"type": "python" if ".py" in cell and cell[:4] == "file" else "javascript"}
    if cell.startswith("grade:"):
        cell = cell.replace("grade", "llm-rubric", 1)
    if not (found := _IN_A_CELL.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    if found["type"].endswith(("cost", "latency")):
        return {"type": found["type"], "threshold": found["threshold"] or _THRESHOLD_IN_A_CELL}
    return {"type": found["type"], "value": found["value"] and found["value"].strip()}


def _bounds(value: Any) -> dict[str, int] | None:
    if str(value).isdecimal():
        return {"min": int(value), "max": int(value)}
    is_bounds = isinstance(value, dict) and value.keys() <= {"min", "max"}
    return value if is_bounds and all(type(each) is int for each in value.values()) else None


def _schema(schema: Any) -> dict[str, Any]:
    """promptfoo's validator reads draft 7, and knows keywords that ours leaves unchecked."""
    if found := re.search(r'"(format)": "|"(nullable)": true', json.dumps(schema)):
        raise ValueError(f"has a schema with `{found[1] or found[2]}`, which is not checked")
    try:
        whole = {"$schema": "http://json-schema.org/draft-07/schema#", **schema}
        json_schema(whole)
    except (SpecError, TypeError) as error:
        raise ValueError(f"has a bad schema ({str(error).splitlines()[0]})") from None
    return whole


def _json_in(text: str) -> list[Any]:
    """Its one value, or none."""
    with suppress(ValueError, RecursionError):
        return [json.loads(text, parse_constant=int)]  # `int` refuses NaN, as JavaScript does.
    return []


def _objects_in(text: str) -> Iterator[Any]:
    """promptfoo reads what stands between braces as YAML, and closes those that are left open."""
    end = 0
    for tries, opening in enumerate(re.finditer(r"\{", text)):
        if opening.start() < end:
            continue
        if tries > _MOST_TRIES:
            raise GraderError(f"`contains-json` gave up after {_MOST_TRIES} braces")
        depth, stop = 0, len(text)
        for brace in re.compile("[{}]").finditer(text, opening.start()):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                stop = brace.end()
                break
        part = text[opening.start() : stop] + "}" * depth
        with suppress(ValueError):
            uncommented = re.sub(r"(?<=\s)//", "#", part).replace("\t", " ")
            yield from _json_in(part) or [parsed("the reply", uncommented)]
            end = stop


def _canonical(value: Any) -> str:
    """`1.0` is `1` and `true` is not, whatever the order of the keys."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)
