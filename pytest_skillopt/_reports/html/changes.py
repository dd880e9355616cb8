"""Each file's diff, cut into blocks that each have one origin."""

import difflib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_skillopt._core.diffs import unified_diff
from pytest_skillopt._reports.diffs import diffs_by_file
from pytest_skillopt._reports.html.origins import Origin, Origins
from pytest_skillopt._reports.report import Report

_KINDS = {" ": "same", "+": "added", "-": "removed", "@": "gap"}
_MOST_LINES = 3000
_LONGEST_MARKED = 2000
_LIKENESS = 0.5


@dataclass
class DiffRow:
    kind: str
    text: str
    number: int | None = None
    """In the new file."""
    pieces: list[tuple[str, bool]] = field(default_factory=list)
    """Of a line that was altered: its text in parts, and whether each differs."""


@dataclass
class DiffBlock:
    rows: list[DiffRow]
    origin: Origin | None = None


def blocks_by_file(report: Report) -> dict[str, list[DiffBlock]]:
    if not (training := report.training):
        return {path: _blocks(hunks, None) for path, hunks in diffs_by_file(report).items()}
    return {
        prompt.path or name: _blocks(
            diff, None if report.shrinking else Origins(report, training, name)
        )
        for name, prompt in training.trained_files.items()
        if (diff := unified_diff(prompt.seed_text, prompt.best_text, ""))
    }


def _blocks(diff: str, origins: Origins | None) -> list[DiffBlock]:
    rows = list(_rows(diff))
    if (more := len(rows) - _MOST_LINES) > 0:
        rows[_MOST_LINES:] = [DiffRow("gap", f"{more:,} more lines are in report.json")]
    blocks: list[DiffBlock] = []
    for changed, group in itertools.groupby(rows, lambda row: row.kind in ("added", "removed")):
        run = list(group)
        if changed:
            _mark_words(run)
        blocks += _by_origin(run, origins) if changed and origins else [DiffBlock(run)]
    return blocks


def _rows(diff: str) -> Iterator[DiffRow]:
    number = 0
    for line in itertools.dropwhile(lambda line: not line.startswith("@@"), diff.split("\n")):
        kind = _KINDS.get(line[:1])
        if kind == "gap":
            start = int(re.findall(r"\+(\d+)", line)[0])
            if number:
                yield DiffRow(kind, f"{start - number:,} unchanged")
            number = start
        elif kind:
            yield DiffRow(kind, line[1:], None if kind == "removed" else number)
            number += kind != "removed"


def _by_origin(run: list[DiffRow], origins: Origins) -> list[DiffBlock]:
    blocks = [DiffBlock([])]
    for index, row in enumerate(run):
        if row.text.strip():
            if row.kind == "added":
                near = run[max(index - 1, 0) : index] + run[index + 1 : index + 2]
                origin = origins.of_added(row.text, [r.text for r in near if r.kind == "added"])
            else:
                origin = origins.of_removed(row.text)
            last = blocks[-1]
            # The old form of an altered line stands with the new one, under one note.
            replaces = row.pieces and row.kind == "added" and len(run) == 2
            if last.origin is None or last.origin == origin or replaces:
                last.origin = origin
            else:
                blocks.append(DiffBlock([], origin))
        blocks[-1].rows.append(row)
    return blocks


def _mark_words(run: list[DiffRow]) -> None:
    removed, added = ([row for row in run if row.kind == kind] for kind in ("removed", "added"))
    for old, new in zip(removed, added, strict=False):
        if max(len(old.text), len(new.text)) > _LONGEST_MARKED:
            continue
        before, after = (re.findall(r"\s*(?:\w+|\S)|\s+", row.text) for row in (old, new))
        matcher = difflib.SequenceMatcher(None, before, after)
        shared = sum(block.size for block in matcher.get_matching_blocks())
        if shared > _LIKENESS * min(len(before), len(after)):
            for tag, a, b, c, d in matcher.get_opcodes():
                old.pieces.append(("".join(before[a:b]), tag != "equal"))
                new.pieces.append(("".join(after[c:d]), tag != "equal"))
