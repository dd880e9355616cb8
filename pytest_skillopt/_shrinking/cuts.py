"""A cut takes some of the seed's rules out, and may put a shorter text in their place."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from markdown_it import MarkdownIt

from pytest_skillopt._core.files import clean
from pytest_skillopt._core.text import estimate_tokens
from pytest_skillopt._coverage.rules import Rule, without
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.file_kinds import is_code
from pytest_skillopt._suites.references import among, referenced_by
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._training.editor import Editor
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.new_files import mentions
from pytest_skillopt._training.parts import RefusedError, line_end

_MARKER = re.compile(r"(?:> ?)*(?:[-*+]|\d+[.)]) +|(?:> ?)+")
_FENCE = re.compile(r"^[ \t>]*(?:```[^`]*?|~~~.*)$", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Cut:
    rules: Sequence[Rule]
    """In the order of the text. `edit.content` takes the place of the first."""
    edit: Edit
    """Its record in the report."""

    @classmethod
    def of(cls, rules: Sequence[Rule], text: str, why: str) -> "Cut":
        rules, text = sorted(set(rules)), clean(text).strip()
        target = clean("\n".join(rule.text for rule in rules))
        op = "replace" if text else "delete"
        return cls(rules, Edit(op=op, file=rules[0].file, target=target, content=text, why=why))

    @property
    def removed(self) -> Sequence[Rule]:
        return self.rules[bool(self.edit.content) :]


def with_cuts(seed: Subject, cuts: Sequence[Cut], editor: Editor) -> Subject:
    """Raises RefusedError if the result is one that no edit may give."""
    new = {cut.rules[0]: _fitted(cut, seed.texts[cut.edit.file]) for cut in cuts}
    skill = without(seed, [rule for cut in cuts for rule in cut.rules], instead=new)
    files = {cut.edit.file for cut in cuts}
    skill = skill.with_texts({f: _tidied(seed.texts[f], skill.texts[f]) for f in files})
    for file in files:
        editor.check(seed, file, skill.texts[file])
    if lost := _no_longer_named(seed, skill, "\n".join(cut.edit.target for cut in cuts)):
        raise RefusedError(f"nothing would name {min(lost)} any more")
    return skill


def orphan_of(cut: Cut, cuts: Sequence[Cut], rules: Sequence[Rule]) -> Rule | None:
    """A rule that these cuts leave, though this one of them takes the rule that it hangs on."""
    gone = {rule for each in cuts for rule in each.removed}
    for lead in (rule for rule in cut.removed if rule.leads_until > rule.end):
        for rule in rules:
            hangs = rule.file == lead.file and lead.end <= rule.start < lead.leads_until
            if hangs and rule not in gone:
                return rule
    return None


def tokens_in(skill: Subject, files: Sequence[str]) -> int:
    return sum(estimate_tokens(clean(skill.texts[file])) for file in files)


def _fitted(cut: Cut, text: str) -> str:
    """The new text in the form of the old, so that it does not run into its neighbours."""
    old, new = cut.rules[0], cut.edit.content
    if len(_FENCE.findall(new)) % 2:
        raise RefusedError("it leaves a block of code open")
    if new and old.text.startswith("|") and not new.startswith("|"):
        raise RefusedError("it would break a table")
    if new and (marker := _MARKER.match(old.text)) and not _MARKER.match(new):
        new = marker[0] + new
    indent = text[: old.start].rpartition("\n")[2]
    if indent.isspace() and re.search(rf"\n(?!{indent}|\n)", new):
        new = new.replace("\n", f"\n{indent}")
    return new.replace("\n", line_end(text))


def _no_longer_named(seed: Subject, skill: Subject, removed: str) -> set[str]:
    """A document must be reached from a prompt. A script or an image need only be named."""
    before, after = (
        {
            file
            for prompt in each.sent_prompts.values()
            for file in referenced_by(prompt, each.name, among(each.texts))
        }
        for each in (seed, skill)
    )
    unreached = {file for file in before - after - seed.prompts.keys() if not is_code(file)}
    return unreached | {
        file
        for file in {*seed.texts, *seed.files} - seed.prompts.keys()
        if mentions(removed, file)
        and not any(mentions(text, file) for name, text in skill.texts.items() if name != file)
    }


def _tidied(before: str, after: str) -> str:
    """Without the headings of the sections that the cuts have emptied."""
    already = {heading for heading, _ in _empty_sections(before)}
    while emptied := [span for heading, span in _empty_sections(after) if heading not in already]:
        start, end = emptied[-1]
        after = after[:start] + after[end:]
    ending = before[len(before.rstrip("\r\n")) :]
    return after.rstrip("\r\n") + ending


def _empty_sections(text: str) -> list[tuple[str, tuple[int, int]]]:
    """Each heading below the title that has nothing under it, and where that section lies."""
    body = frontmatter.body_start(text)
    starts = [body]
    for line in text[body:].encode().splitlines(keepends=True):
        starts.append(starts[-1] + len(line.decode()))
    blocks = [
        (int(token.tag[1]) if token.markup.startswith("#") else 7, starts[token.map[0]])
        for token in MarkdownIt().disable("inline").parse(text[body:])
        if token.map and not token.level
    ]
    following = [*blocks[1:], (0, len(text))]
    return [
        (text[start:end].strip(), (start, end))
        for (level, start), (next_level, end) in zip(blocks, following, strict=False)
        if 1 < level < 7 and next_level <= level
    ]
