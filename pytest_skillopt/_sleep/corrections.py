"""Telling a correction from a new request, and reading checks from it, without a model."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from pytest_skillopt._core.secret_search import MARK

if TYPE_CHECKING:
    from pytest_skillopt._sleep.tasks import Check

Kind = Literal["contains", "lacks", "starts_with", "ends_with", "max_words", "max_chars"]

CORRECTION_CHARS = 600

OBJECTION = re.compile(
    r"(?i)(?:no+|nope)\b(?! (?:problem|worries|need|thanks?|more|rush)\b)(?!, thank)"
    r"|(?:wrong|incorrect|not like that|not quite|too (?:long|short|verbose|wordy))\b"
    r"|(?:that|this|it)(?:['’]s| is| was) (?:wrong|not|incorrect|too)\b"
    r"|you (?:forgot|missed|didn['’]?t|did not|should(?:n['’]?t| not| have)|keep|must)\b"
    r"|(?:again|actually)[,:]|i (?:said|told you|asked)\b"
    r"|(?:wait|hold on)\W+(?:no|don['’]?t|stop|use)\b|use .{1,40}(?:, not|\binstead)\b"
)
STANDING = re.compile(
    r"(?i)(?:^|[.,;:!\n-] ?|\b(?:please|we|you|should|must|to|but|and) )(?:always|never(?! mind))\b"
    r"|\b(?:from now on|in (?:the )?future|next time|going forward)\b"
)
PROHIBITION = re.compile(r"(?i)(?:please )?(?:don['’]?t|do not|stop)\b")
OPENING_CHARS = 40

QUOTE = re.compile(r"\"([^\"\n]{1,80})\"|“([^”\n]{1,80})”|`([^`\n]{1,80})`|\B'([^'\n]{1,80})'\B")
SLOT = re.compile("\0(\\d+)\0")
CLAUSE_END = re.compile(
    r"(?i)[.;!?](?:\s|$)|\n|(?=\b(?:but|always|never|not|don['’]?t|instead of|rather than)\b)"
    r"|(?:,|\band) (?=(?:use|say|write|start|begin|end|finish|include|add|keep|sign|call)\b)"
)
NEGATIVE = re.compile(
    r"(?i)\b(?:never|not|don['’]?t|stop|avoid|without|instead of|rather than|no more|drop|remove)\b"
    r"|\bno \0"
)
REMINDER = re.compile(r"(?i)\b(?:never|don['’]?t|do not) (?:forget|omit|skip|leave out)\b")
WANTING = re.compile(
    r"(?i)\b(?:use|say|write|include|add|mention|call|sign|put|reply|answer|prefix|start|begin"
    r"|open|end|finish|close|forgot|missed|greet)\b"
)
UNSURE = re.compile(r"(?i)\b(?:e\.g|like|such as|for example|or|if|unless|when|run|edit|touch)\b")
FIRST = re.compile(r"(?i)\b(?:start|begin|open|prefix)\b")
LAST = re.compile(r"(?i)\b(?:end|finish|close|sign off)\b")
TEMPLATE = re.compile(r"<[a-z ]+>|\{[a-z ]+\}|\.\.\.|…")
BARE_WORD = re.compile(
    r"\b(?i:(?:start|begin|end|finish|sign off|greet)\b[\w ]{0,30}? with|the word|say) "
    r"([A-Z\[#][^\s,]{1,40}|(?<=word )\w+)\s*$"
)
LENGTH = re.compile(
    r"(?i)\b(?:under|below|within|at most|max(?:imum)?(?: of)?|(?:less|fewer|no more|longer) than)"
    r" ([1-9]\d{0,4}) (char|word)"
)


def is_correction(typed: str) -> bool:
    """Whether a message that follows a reply objects to it, or lays down a rule."""
    if len(typed) > CORRECTION_CHARS or len(typed.split()) < 2:
        return False
    standing = STANDING.search(typed)
    opens_with_rule = standing is not None and standing.start() < OPENING_CHARS
    return bool(OBJECTION.match(typed) or PROHIBITION.match(typed) or opens_with_rule)


def checks_in(correction: str) -> list["Check"]:
    """The checks that a correction states outright. The rest takes a judge."""
    quoted: list[str] = []

    def slot(match: re.Match[str]) -> str:
        quoted.append(next(filter(None, match.groups())))
        return f"\0{len(quoted) - 1}\0"

    outline = REMINDER.sub("include", QUOTE.sub(slot, correction.replace("\0", "")))
    checks = [check for clause in CLAUSE_END.split(outline) for check in _checks(clause, quoted)]
    return list(dict.fromkeys(checks))


def _checks(clause: str, quoted: list[str]) -> Iterator["Check"]:
    if length := LENGTH.search(clause):
        yield from checks_for(
            "max_words" if length[2].lower() == "word" else "max_chars", length[1]
        )
    if UNSURE.search(clause):
        return
    texts = [quoted[int(number)] for number in SLOT.findall(clause)]
    for text in texts or BARE_WORD.findall(clause):
        if not text.strip() or MARK in text or TEMPLATE.search(text):
            continue
        if NEGATIVE.search(clause):
            yield from checks_for("lacks", text)
        elif FIRST.search(clause) and len(texts) < 2:
            yield from checks_for("starts_with", text)
        elif LAST.search(clause) and len(texts) < 2:
            yield from checks_for("ends_with", text)
        elif WANTING.search(clause):
            yield from checks_for("contains", text)


def checks_for(kind: Kind, value: str) -> list["Check"]:
    """Raises ValueError for a value that does not suit its kind."""
    from pytest_skillopt._sleep.tasks import Check  # The agent's hook has no time to import it.

    text = value.strip()
    literal = re.escape(text).replace("\\ ", " ")
    match kind:
        case "contains":
            return [Check(op="contains", arg=text)]
        case "starts_with":
            return [*checks_for("contains", text), Check(op="regex", arg=rf"(?i)\A\W*{literal}")]
        case "ends_with":
            return [*checks_for("contains", text), Check(op="regex", arg=rf"(?i){literal}\W*\Z")]
        case "lacks" if text.isalnum() and text.isascii():  # Banning `npm` must not ban `pnpm`.
            return [Check(op="regex", arg=rf"(?is)\A(?!.*\b{text}\b)")]
        case "lacks":
            return [Check(op="not_contains", arg=text)]
        case "max_words":
            return [Check(op="regex", arg=rf"\A\s*(?:\S++\s*+){{0,{int(text)}}}\Z")]
        case "max_chars":
            return [Check(op="max_chars", arg=text)]
