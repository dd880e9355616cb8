"""Cases from a user's data: which rows are kept, and what to tell the user about them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.redaction import holds_secret, redact
from pytest_skillopt._core.text import count, listing, one_line, redacted
from pytest_skillopt._scaffold.new_cases import CaseLine, NewCases
from pytest_skillopt._scaffold.row_recipe import Example, RowRecipe
from pytest_skillopt._suites.readers.record import IdMaker
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.splits import same_task_key, shuffle_key

_LONGEST_LABEL = 60
_MANY = 500


def labelled_cases(
    path: Path, recipe: RowRecipe, skill: Subject, sample: int | None = None
) -> NewCases:
    if not (rows := recipe.examples(path)):
        raise InputError(Problem(path, "the file has no rows", "name the file that holds the data"))
    notes: list[str] = []
    last = rows[-1]
    flaws: dict[str, Callable[[Example], object]] = {
        "a secret, which must not reach git": lambda row: any(
            map(holds_secret, (row.input, row.label, *row.criteria))
        ),
        "a message that is not a user's or an assistant's text": lambda row: not row.trace.whole,
        f"no {recipe.label!r}": lambda row: recipe.label and not row.label,
        f"no {recipe.input or 'task'!r}": lambda row: not row.trace.task,
        "an empty column in --rubric": lambda row: recipe.rubric and not row.criteria,
    }
    left_out = {}
    for why, has_flaw in flaws.items():
        left_out[why] = list(filter(has_flaw, rows))
        rows = sorted({*rows} - {*left_out[why]})
    if recipe.grader == "exact":
        rows, notes = _spelled_alike(rows)
    by_task = defaultdict(list)
    for row in rows:
        by_task[same_task_key(row.input)].append(row)
    disputed = {key for key, same in by_task.items() if len({row.label for row in same}) > 1}
    agreed = [same for key, same in by_task.items() if key not in disputed]
    left_out |= {
        "one input with different labels": sorted(r for key in disputed for r in by_task[key]),
        "an input that came before": sorted(row for same in agreed for row in same[1:]),
    }
    notes += [f"Left out, for {why}: {_lines(some)}." for why, some in left_out.items() if some]
    if not agreed:
        cause = " ".join(["no row can be a case.", *notes])
        raise InputError(Problem(path, cause, "check the columns that you named"))

    kept = _sampled([same[0] for same in agreed], sample)
    labels = sorted({row.label for row in kept} - {""})
    is_sorting = 0 < len(labels) <= len(kept) / 2
    make_id = IdMaker("row")
    lines: list[CaseLine] = []
    for row in kept:
        is_kind = is_sorting and row.label.isprintable() and len(row.label) <= _LONGEST_LABEL
        messages = [{"role": role, "content": text} for role, text in row.trace.messages]
        lines.append(
            {"id": make_id(row.input)}
            | ({"task_type": row.label} if is_kind else {})
            | ({"messages": messages} if messages else {})
            | {"task": row.trace.task, **recipe.checks(row)}
        )
    if recipe.grader == "exact":
        notes += _advice_on_exact(kept, labels if is_sorting else [], skill)
    if last.says_total and kept[-1].line == last.line:
        notes.append(
            f"Line {last.line} looks like a total. If so, delete the case {lines[-1]['id']}."
        )
    notes += _advice(kept, recipe)
    return NewCases("labelled" if recipe.label else "unlabelled", lines, notes)


def _spelled_alike(rows: list[Example]) -> tuple[list[Example], list[str]]:
    """No reply could match both `billing` and `billing.`, so a label gets its commonest form."""

    def key(label: str) -> str:
        words = unicodedata.normalize("NFKC", label).lower().split()
        return " ".join(words).removesuffix(".") or label

    def rarity(label: str) -> tuple[int, bool]:
        return -uses[label], label.lower() != key(label)

    uses = Counter(row.label for row in rows)
    usual: dict[str, str] = {}
    for label in sorted(uses, key=rarity):
        usual.setdefault(key(label), label)
    alike = [row._replace(label=usual[key(row.label)]) for row in rows]
    if not (changed := [(old, new) for old, new in zip(rows, alike, strict=True) if old != new]):
        return rows, []
    before, after = (repr(one_line(row.label, 30)) for row in changed[0])
    where = _lines([old for old, _ in changed])
    return alike, [f"Labels got their usual spelling, as in {before} -> {after}: {where}."]


def _sampled(rows: list[Example], size: int | None) -> list[Example]:
    """The same rows on any machine, with each label in proportion."""
    by_label = defaultdict(list)
    for row in sorted(rows, key=lambda row: shuffle_key("sample", row.input)):
        by_label[row.label].append(row)
    spread = [
        ((rank + 0.5) / len(same), shuffle_key("sample", row.input), row)
        for same in by_label.values()
        for rank, row in enumerate(same)
    ]
    return sorted(row for *_, row in sorted(spread)[:size])


def _advice_on_exact(rows: list[Example], labels: Sequence[str], skill: Subject) -> Iterator[str]:
    yield "A case passes only if the reply is its label and nothing else, so the skill must say so."
    text = skill.prompt.lower()
    if unnamed := [one_line(label, 30) for label in labels if label.lower() not in text]:
        yield (
            f"The skill does not name {len(unnamed):,} of the {count(len(labels), 'label')}: "
            f"{listing(unnamed, 4)}. Listing them is cheaper than training them in."
        )
    if long := [row for row in rows if len(row.label) > _LONGEST_LABEL]:
        yield f"Long labels will rarely be matched exactly, so try --grader rubric: {_lines(long)}."


def _advice(rows: Sequence[Example], recipe: RowRecipe) -> Iterator[str]:
    if recipe.task:
        yield f"The first task: {redacted(rows[0].trace.task, 200)!r}"
    if blank := [row for row in rows if row.blanks]:
        yield f"Kept with an empty column, such as {blank[0].blanks[0]!r}: {_lines(blank)}."
    if systems := {row.trace.system for row in rows} - {""}:
        yield "The skill takes the place of the logged system message."
        if len(systems) > 1:
            yield f"The log has {len(systems):,} different ones. What they add is not in the cases."
    if recipe.rubric or recipe.grader == "rubric":
        yield "A judge grades each reply, which is one more call. Choose its model with `judge`."
    if unsure := [row for row in rows if redact(row.input) != row.input]:
        yield f"Copied as written, with plain words after a name like `password`: {_lines(unsure)}."
    if len(rows) > _MANY:
        yield "Each case is a call in every run. To pay less, delete the file and add --sample 200."


def _lines(rows: Sequence[Example]) -> str:
    return f"line{'s' * (len(rows) > 1)} {listing((str(row.line) for row in rows), 6)}"
