"""A skill's text as rules that can be taken out one by one."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath

from markdown_it import MarkdownIt
from markdown_it.token import Token

from pytest_skillopt._core.files import clean
from pytest_skillopt._core.redaction import redact_parts
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.file_kinds import TABLES
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.trainable import holds_cases_or_keys, is_document
from pytest_skillopt._training.templates import placeholders_in

_Span = tuple[int, int]

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["code", "inline"])
_ONE_VALUE = (".json", ".yaml", ".yml")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_CLOSERS = r"""[)"'”’*_]{0,3}"""
_ENDS_PROSE = re.compile(rf"[.!?:。]{_CLOSERS}$")
_ENDS_SENTENCE = re.compile(rf"[.!?。]{_CLOSERS}\s*$")
_ENDS_IN_COLON = re.compile(rf"[:\uff1a]{_CLOSERS}\s*$")
_SENTENCE_END = re.compile(
    rf"`[^`]*`|\"[^\"]*\"|(?i:\b(?:e\.g|i\.e|vs|mrs?|dr|no)\.)|(?P<end>[.!?]{_CLOSERS}\s+|。\s*)"
)
"""A full stop in code, in quotes or in an abbreviation ends nothing."""
_TAG = re.compile(r"</?[\w-]+(?: \w+=[^<>]*)?>|<!-- \w+ -->")
_SHORTEST_WRAPPED_LINE = 50


@dataclass(frozen=True, order=True)
class Rule:
    """A list item, a sentence, a table's row or a block of code."""

    file: str
    line: int
    last_line: int
    start: int
    """Where `text` begins in the file's text."""
    text: str
    shown: str
    """The text for reports and models: without secrets, and with plain line breaks."""
    leads_until: int
    """Where the text ends that hangs on it: an item's own items, or what a lead-in introduces."""
    placeholders: str
    """Those in `text` that an app fills in."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def rules_of(subject: Subject, files: Iterable[str] | None = None) -> list[Rule]:
    """In the order of the text. By default, of each prompt and each document that the target gets.

    Frontmatter, headings and the headers of tables are no rules.
    """
    texts = subject.texts
    if files is None:
        others = [] if subject.file_access == "none" else texts
        documents = (n for n in others if is_document(n, texts[n]) and not holds_cases_or_keys(n))
        # An app parses such a prompt, and would fail on an empty one.
        prompts = (name for name in subject.prompts if not name.lower().endswith(_ONE_VALUE))
        files = dict.fromkeys([*prompts, *documents])
    return [rule for name in files for rule in _rules_in(name, texts[name], subject)]


def without(subject: Subject, rules: Iterable[Rule], instead: Mapping[Rule, str] = {}) -> Subject:
    """The rules must be this subject's, and `instead` has new texts for some. The rest stays."""
    texts: dict[str, str] = {}
    for rule in sorted(set(rules), reverse=True):
        text, new = texts.get(rule.file, subject.texts[rule.file]), instead.get(rule)
        texts[rule.file] = text[: rule.start] + new + text[rule.end :] if new else _cut(text, rule)
    return subject.with_texts(texts)


def on_trial_without(subject: Subject, rules: Iterable[Rule]) -> Subject:
    """Their placeholders stay, so that a template still renders, and still holds the task."""
    left = {rule: rule.placeholders for rule in rules}
    return without(subject, left, instead=left)


def text_around(text: str, rules: Sequence[Rule]) -> list[str]:
    """What a file has before, between and after its rules, in the form of `Rule.shown`."""
    edges = [0, *(edge for rule in rules for edge in (rule.start, rule.end)), len(text)]
    return list(map(clean, redact_parts(text, zip(edges[::2], edges[1::2], strict=True))))


def _cut(text: str, rule: Rule) -> str:
    """A line that is left empty goes too, as does the gap after a paragraph that is gone."""
    before, after = text[: rule.start], text[rule.end :].lstrip(" \t")
    if after[:1] not in ("", "\r", "\n"):
        return before + after
    before = before.rstrip(" \t")
    if before[-1:] not in ("", "\r", "\n"):
        return before + after
    after = re.sub(r"\A(?:\r\n|\r|\n)", "", after)
    if not before or before.endswith(("\n\n", "\n\r\n")):
        after = after.lstrip("\r\n")
    return before + after


def _rules_in(name: str, text: str, subject: Subject) -> Iterator[Rule]:
    filled = placeholders_in(text, name if name in subject.prompts else "SKILL.md")
    placeholder = re.compile("|".join(map(re.escape, filled)) or "(?!)")
    starts = [line.start() for line in _LINE.finditer(text)]
    spans = {
        (end - len(part.lstrip()), start + len(part.rstrip())): leads_until
        for start, end, leads_until in _spans(PurePosixPath(name).suffix.lower(), text)
        if re.search(r"\w", placeholder.sub("", part := text[start:end]))
        and not _TAG.fullmatch(part.strip())
    }
    for (start, end), shown in zip(spans, redact_parts(text, spans), strict=True):
        lines = bisect_right(starts, start), bisect_right(starts, end - 1)
        own = " ".join(placeholder.findall(text, start, end))
        yield Rule(name, *lines, start, text[start:end], clean(shown), spans[start, end], own)


def _spans(suffix: str, text: str) -> Iterator[tuple[int, int, int]]:
    """Each rule's start, end and `leads_until`."""
    if suffix in _ONE_VALUE:
        yield 0, len(text), 0
        return
    body = frontmatter.body_start(text)
    lines = [line.span() for line in _LINE.finditer(text, body)]
    if suffix in TABLES:
        yield from ((start, end, 0) for start, end in lines[1:])
        return
    tokens = _MARKDOWN.parse(text[body:])
    for index, token in enumerate(tokens):
        own = lines[slice(*token.map)] if token.map else []
        after = tokens[index - 1].type if index else ""
        if token.type == "paragraph_open":
            *first, last = [(own[0][0], own[-1][1])] if token.level else _sentences(text, own)
            for start, end in first:
                yield start, end, last[1] if _ENDS_IN_COLON.search(text, start, end) else 0
            led = _led_by(tokens, index, text[slice(*last)])
            yield *last, lines[led.map[1] - 1][1] if led and led.map else 0
        elif token.type == "fence" or (token.type == "tr_open" and after != "thead_open"):
            yield own[0][0], own[-1][1], 0


def _led_by(tokens: Sequence[Token], paragraph: int, ending: str) -> Token | None:
    """The list item that a paragraph opens, or else the next block, if it introduces that."""
    if tokens[paragraph - 1].type == "list_item_open":
        return tokens[paragraph - 1]
    for block in tokens[paragraph + 3 : paragraph + 4]:
        is_title = block.type != "paragraph_open" and not _ENDS_SENTENCE.search(ending)
        if is_title or _ENDS_IN_COLON.search(ending):
            return block
    return None


def _sentences(text: str, lines: list[_Span]) -> Iterator[_Span]:
    """A paragraph is cut at each sentence's end, and at each line break that is no mere wrap."""
    shown = [text[start:end].strip() for start, end in lines]
    cuts = {lines[0][0], lines[-1][1]}
    is_prose = False
    for index in reversed(range(len(lines))):
        line, following = shown[index], "".join(shown[index + 1 : index + 2])
        is_long = len(line) >= _SHORTEST_WRAPPED_LINE and not _TAG.fullmatch(following)
        ends = bool(_ENDS_PROSE.search(line))
        if ends or not (is_prose and (is_long or following[:1].islower())):
            cuts.add(lines[index][1])
            is_prose = ends
    for start, end in pairwise(sorted(cuts)):
        found = (m.end() for m in _SENTENCE_END.finditer(text, start, end) if m["end"])
        ends_at = [at for at in found if at < end and not text[at].islower()]
        yield from pairwise([start, *ends_at, end])
