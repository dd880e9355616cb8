"""A cut takes some of the seed's rules out, and may put a shorter text in their place."""

from collections.abc import Sequence
from dataclasses import dataclass

from markdown_it import MarkdownIt

from pytest_skillopt._core.files import clean
from pytest_skillopt._core.text import estimate_tokens
from pytest_skillopt._coverage.rules import Rule, without
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._training.editor import Editor
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.new_files import is_reached
from pytest_skillopt._training.parts import RefusedError, line_end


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


def with_cuts(seed: Subject, cuts: Sequence[Cut], editor: Editor) -> Subject:
    """Raises RefusedError if the result is one that no edit may give."""
    new = {
        cut.rules[0]: cut.edit.content.replace("\n", line_end(seed.texts[cut.edit.file]))
        for cut in cuts
    }
    skill = without(seed, [rule for cut in cuts for rule in cut.rules], instead=new)
    files = {cut.edit.file for cut in cuts}
    skill = skill.with_texts({f: _tidied(seed.texts[f], skill.texts[f]) for f in files})
    for file in files:
        editor.check(seed, file, skill.texts[file])
    for file in sorted(seed.texts.keys() - seed.prompts.keys()):
        if is_reached(seed, file) and not is_reached(skill, file):
            raise RefusedError(f"nothing would name {file} any more")
    return skill


def tokens_in(skill: Subject, files: Sequence[str]) -> int:
    return sum(estimate_tokens(clean(skill.texts[file])) for file in files)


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
