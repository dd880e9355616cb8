"""A report as Markdown, fit for a pull request or a job summary."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pytest_skillopt._core.text import clip, count, fenced, listing, one_line, printable
from pytest_skillopt._reports import phrases
from pytest_skillopt._reports.diffs import diff_size, diffs_by_file
from pytest_skillopt._reports.outline import outline
from pytest_skillopt._reports.report import Report

_QUOTE = 2000
_ALL_DIFFS = 50_000
_DIFF_FILES = 50
_ROWS = 100


def render_markdown(report: Report) -> Iterator[str]:
    return (f"{line}\n" for line in _lines(report))


def escaped(text: str) -> str:
    """One line in which nothing is markup, a link, a mention or a reference to an issue."""
    line = " ".join(printable(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    line = re.sub(r"[\\`*_\[\]|~$]|#(?!\d)|^[-+>=]|(?<=^\d)[.)](?= )", r"\\\g<0>", line)
    # GitHub finds these in the rendered text, where an escape no longer shows but a tag does.
    return re.sub(r"(?i)@|(?:#|(?<=gh)-)(?=\d)|://|(?<=www)\.", r"<span>\g<0></span>", line)


def _lines(report: Report) -> Iterator[str]:
    yield f"# {escaped(report.suite)}: {report.outcome.replace('_', ' ')}\n"
    yield f"**{escaped(report.summary)}**\n"
    for line in outline(report):
        if line.table:
            yield from _table(line.table)
            continue
        indent = "  " * line.depth
        yield f"{indent}- {escaped(line.text)}"
        if line.quote is not None:
            block = _quoted(line.quote, _QUOTE)
            block = fenced(printable(line.quote), "yaml") if line.to_paste else block
            yield from (f"{indent}  {row}" for row in block.split("\n"))
    models = [f"{role} {used.model}" for role, used in report.usage.items() if used.model]
    if models:
        yield f"- models: {escaped(', '.join(models))}"

    if report.cases:
        yield from _cases(report)
    if diffs := diffs_by_file(report):
        yield from _diffs(diffs)


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A row whose first cell is indented belongs to the one above, which is bold."""

    def line(row: Sequence[str]) -> str:
        mark = "**" if row[0][:1].strip() else ""
        return f"| {' | '.join(mark + escaped(cell) + mark for cell in row)} |"

    head, *body = map(line, rows)
    yield from ("", head, "|---" * len(rows[0]) + "|", *body, "")


def _diffs(diffs: Mapping[str, str]) -> Iterator[str]:
    """Long diffs share the room that short ones leave, so that none crowds out another."""
    names, room, limits = list(diffs), _ALL_DIFFS, {}
    by_size = sorted(names[:_DIFF_FILES], key=lambda name: len(diffs[name]))
    for index, name in enumerate(by_size):
        limits[name] = min(len(diffs[name]), room // (len(by_size) - index))
        room -= limits[name]
    yield "\n## The change"
    for name in names[:_DIFF_FILES]:
        yield f"\n### {escaped(name)} ({diff_size(diffs[name])})\n"
        yield _quoted(diffs[name], limits[name], "diff")
    if rest := names[_DIFF_FILES:]:
        yield f"\nAlso changed, with diffs in `report.html`: {escaped(listing(rest, _ROWS))}."


def _cases(report: Report) -> Iterator[str]:
    titles = {"train": "Test cases under the best skill", "gate": "Cases after the change"}
    titles["shrink"] = "Test cases under the smaller skill"
    if report.compare:
        titles["compare"] = f"Cases under {escaped(report.versions[0].label)}"
    yield f"\n## {titles.get(report.mode, 'Cases')}\n"
    broke = {flip.case for flip in report.gate.broke} if report.gate else set()
    missed = [case for case in report.cases if case.status != "passed"]
    missed.sort(key=lambda case: (case.id not in broke, case.status))
    yield f"{len(report.cases) - len(missed):,} of {count(len(report.cases), 'case')} passed."
    if missed:
        yield "\n| Case | Result | Pass rate | What was missed |\n|---|---|---|---|"
    for case in missed[:_ROWS]:
        status = "waiting" if report.paused and case.status == "error" else case.status
        cells = (case.id, status, phrases.score(case.hard), one_line(case.detail, 160))
        yield f"| {' | '.join(map(escaped, cells))} |"
    if len(missed) > _ROWS:
        yield f"\n{len(missed) - _ROWS:,} more are in `report.html` and `report.json`."


def _quoted(text: str, limit: int, language: str = "text") -> str:
    return fenced(clip(printable(text), limit), language)
