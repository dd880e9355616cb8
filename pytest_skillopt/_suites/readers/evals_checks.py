"""One entry in an `evals.json` list of checks: a sentence for the judge, or a mechanical rule."""

import json
import re
from contextlib import suppress
from typing import Any, ClassVar, Literal

from pytest_skillopt._suites.readers.record import brief
from pytest_skillopt._suites.readers.rules import Op, Rule
from pytest_skillopt._suites.readers.searches import Files, Pattern, Search, UnknownCheckError
from skillopt_graders import Grade, Grader, Reply, file_exists
from skillopt_graders.internal import (
    Need,
    SpecError,
    all_or_nothing,
    checked_pattern,
    comparable,
    contains,
    read_workspace_text,
    search_alike,
)

_SENTENCE_KEYS = ("text", "assertion", "description")
_REMARK_KEYS = {*_SENTENCE_KEYS, "id", "name", "trap", "note", "notes", "rationale", "category"}
_QUOTED = r"""\s+(?:'((?:[^']|(?<=\w)'(?=\w))+)'|"([^"]+)")"""
_WRITTEN_RULES = {
    "contains": re.compile("(?i)contains" + _QUOTED),
    "not_contains": re.compile("(?i)does not contain" + _QUOTED),
    "starts_with": re.compile("(?i)starts with" + _QUOTED),
    "ends_with": re.compile("(?i)ends with" + _QUOTED),
    "regex": re.compile(r"matches (?:regex|pattern)\s+/(.+)/"),
    "json": re.compile("(?i)(?:output )?is valid json"),
    "min_lines": re.compile("(?i)has at least ([0-9]{1,15}) lines?"),
}
_OR = re.compile("(?i) or (?=contains|does not|starts with|ends with|matches|is valid|has at)")
_TYPED_RULES = {
    "contains_phrase": ("contains", "phrase"),
    "not_contains": ("not_contains", "phrase"),
    "contains_pattern": ("regex", "pattern"),
    "not_contains_pattern": ("absent_regex", "pattern"),
    "content": ("regex", "pattern"),
    "regex": ("regex", "pattern"),
    "absent_regex": ("absent_regex", "pattern"),
    "substring": ("substring", "value"),
}


def _is_json(reply: Reply, _: None) -> bool:
    try:
        json.loads(reply.text)
    except (ValueError, RecursionError):
        return False
    return True


def _starts_with(reply: Reply, start: str) -> bool:
    start, text = comparable(start, reply.text.lstrip(), ignore_case=True)
    return text.startswith(start)


def _ends_with(reply: Reply, end: str) -> bool:
    end, text = comparable(end, reply.text.rstrip(), ignore_case=True)
    return text.endswith(end)


class EvalsRule(Rule):
    OPS: ClassVar = {
        "contains": Op(lambda r, s: contains(s, r.text, True), "contain {!r}", "wanted"),
        "not_contains": Op(lambda r, s: not contains(s, r.text, True), "avoid {!r}", "text"),
        "substring": Op(lambda r, s: contains(s, r.text), "contain {!r}, in that case", "wanted"),
        "starts_with": Op(_starts_with, "start with {!r}", "wanted"),
        "ends_with": Op(_ends_with, "end with {!r}", "wanted"),
        "regex": Op(lambda r, p: search_alike(p, r.text), "match /{}/", "pattern"),
        "absent_regex": Op(
            lambda r, p: not search_alike(p, r.text), "not match /{}/", "pattern", forbids=True
        ),
        "json": Op(_is_json, "be valid JSON", "none"),
        "min_lines": Op(
            lambda r, n: len(r.text.splitlines()) >= int(n), "have at least {} lines", "count"
        ),
    }

    type: str = "evals_rule"
    scope: Literal["full", "subject", "body"] = "full"

    def __str__(self) -> str:
        where = {"full": "", "subject": " in its first line", "body": " in its body"}
        return super().__str__() + where[self.scope]

    def _graded_text(self, reply: Reply) -> str:
        text = reply.text
        if self.scope == "subject":
            return next((line for line in text.splitlines() if line.strip()), "").strip()
        if self.scope == "body":
            return "".join(re.split(r"\n[^\S\n]*\n", text.lstrip(), maxsplit=1)[1:])
        return text


class JsonFile(Grader):
    """Unlike `json_schema`, it takes no code fence."""

    type: str = "json_file"
    path: str

    def grade(self, reply: Reply) -> Grade:
        text = read_workspace_text(reply, self.path) or ""
        return all_or_nothing(_is_json(Reply(text), None), f"there must be {self}")

    def __str__(self) -> str:
        return f"valid JSON in {self.path}"

    def _needs(self) -> frozenset[Need]:
        return frozenset({"agent", "workspace"})


class RuleGroup(Grader):
    """Several rules that count as one check."""

    type: str = "evals_rules"
    word: Literal["and", "or"]
    rules: tuple[EvalsRule, ...]

    def grade(self, reply: Reply) -> Grade:
        combine = all if self.word == "and" else any
        grades = [rule.grade(reply) for rule in self.rules]
        if combine(grade.hard for grade in grades):
            return Grade(1, 1.0)
        return Grade(0, 0.0, f", {self.word} ".join(g.detail for g in grades if not g.hard))

    def __str__(self) -> str:
        return f" {self.word} ".join(map(str, self.rules))

    def _internals(self) -> tuple[str, ...]:
        return tuple(text for rule in self.rules for text in rule._internals())

    def _wanted(self) -> tuple[str, ...]:
        rules = self.rules if self.word == "and" else ()
        return tuple(text for rule in rules for text in rule._wanted())


def read_check(check: Any) -> Grader | str:
    """A rule, or the sentence that the judge is to decide."""
    if isinstance(check, str) and check.strip():
        return _written_rules(check.strip()) or check
    if not isinstance(check, dict):
        raise SpecError((f"{brief(check)} is not a check", "write a sentence, or remove it"))
    keys = _as_typed({key: value for key, value in check.items() if value is not None})
    kind = str(keys.pop("check", None) or keys.pop("type", "semantic"))
    terms = {key: value for key, value in keys.items() if key not in _REMARK_KEYS}
    sentence = next((keys[key] for key in _SENTENCE_KEYS if keys.get(key)), None)
    if kind == "semantic" and not terms and isinstance(sentence, str) and sentence.strip():
        return sentence
    described = f"{brief(kind)} with {brief(terms)}"
    with suppress(UnknownCheckError):
        if search := _search(kind, terms):
            return search
    if kind == "file_exists" and terms.keys() == {"path"}:
        return file_exists(terms["path"])
    scope, flags = terms.pop("scope", "full"), terms.pop("flags", "")
    if scope in ("full", "subject", "body") and re.fullmatch("[imsx]*", str(flags)):
        if kind in _TYPED_RULES and terms.keys() == {_TYPED_RULES[kind][1]}:
            op, key = _TYPED_RULES[kind]
            return _rule(op, terms[key], scope, flags)
        if kind == "substring_all" and terms.keys() == {"values"}:
            values = terms["values"] if isinstance(terms["values"], list) else [terms["values"]]
            rules = [_rule("substring", value, scope, flags) for value in values or [""]]
            return RuleGroup(word="and", rules=tuple(rules))
    raise UnknownCheckError(brief(check) if kind == "semantic" else described)


def _as_typed(keys: dict[str, Any]) -> dict[str, Any]:
    """Skeval's other spelling of the same checks, with `kind` and `method`."""
    match {key: value for key, value in keys.items() if (key, value) != ("mustPass", True)}:
        case {"kind": "output", "method": "judge", "prompt": text, **more}:
            return more | {"text": text}
        case {"kind": "output", "method": "regex", **more}:
            return more | {"type": "regex-match"}
        case {"kind": "workspace", "method": "file-contains", "path": path, **more}:
            return more | {"type": "regex-match", "target": {"file": path}}
        case {"kind": "workspace", "method": method, **more}:
            return more | {"type": method}
    return keys


def _search(kind: str, terms: dict[str, Any]) -> Grader | None:
    """Those with a hyphen are Skeval's, whose patterns are JavaScript's."""
    match kind, terms:
        case "file-exists" | "file-absent", {"path": str(path), **more} if not more:
            return Search(files=Files.named(path)).absent(kind == "file-absent")
        case "json-valid", {"path": str(path), **more} if not more:
            return JsonFile(path=path)
        case "regex-match", {"pattern": str(text)} if terms.keys() <= {
            "pattern",
            "flags",
            "target",
        }:
            pattern = Pattern(text, "js", str(terms.get("flags", "")))
            match terms.get("target", "assistant-text"):
                case "assistant-text":
                    return Search(pattern=pattern)
                case {"file": str(path)}:
                    return Search(pattern=pattern, files=Files.named(path))
        case "file_exists", {"path": str(glob), **more} if "*" in glob and not more:
            return Search(files=Files.matching(glob))
        case "file_matches_glob", {"glob": str(glob), **more}:
            more.pop("tier", None)
            match list(more.items()):
                case []:
                    return Search(files=Files.matching(glob))
                case [("min_count", int(least))] if least > 0:
                    return Search(files=Files.matching(glob), least=least)
                case [("content_pattern", str(text))]:
                    return Search(pattern=Pattern(text, "python"), files=Files.matching(glob))
    return None


def _written_rules(sentence: str) -> Grader | None:
    """Only quoted text is a rule: "Contains a summary of the risks" is for the judge."""
    choices = [_written_rule(choice) for choice in _OR.split(sentence)]
    rules = tuple(rule for rule in choices if rule)
    if 1 < len(rules) == len(choices):
        return RuleGroup(word="or", rules=rules)
    return _written_rule(sentence)


def _written_rule(sentence: str) -> EvalsRule | None:
    for op, form in _WRITTEN_RULES.items():
        if match := form.fullmatch(sentence):
            return _rule(op, match[match.lastindex or 0])
    return None


def _rule(op: str, arg: Any, scope: Any = "full", flags: str = "") -> EvalsRule:
    if not isinstance(arg, str) or not arg:
        raise SpecError((f"a check cannot look for {brief(arg)}", "give it some text"))
    if EvalsRule.OPS[op].arg == "pattern":
        arg = f"(?{flags}){arg}" if flags else arg
        try:
            checked_pattern(arg)
        except ValueError as error:
            cause, fix = error.args
            raise SpecError((f"a check {cause}", fix)) from None
    elif op == "substring" and "i" in flags:
        op = "contains"
    return EvalsRule(op=op, arg=arg, scope=scope)
