"""A report as the short summary at the end of a run."""

import re
from collections.abc import Iterator

from pytest_skillopt._core.text import redacted
from pytest_skillopt._reports.outline import outline
from pytest_skillopt._reports.report import Report
from pytest_skillopt._reports.tables import aligned

_QUOTE = 600


def render_text(report: Report) -> str:
    return "\n".join([title_line(report), inert_line(report.summary), *summary_lines(report)])


def title_line(report: Report) -> str:
    return inert_line(f"skillopt {report.mode} {report.suite}: {report.outcome}")


def summary_lines(report: Report) -> Iterator[str]:
    for line in outline(report):
        indent = "    " * line.depth
        if line.table:
            yield from aligned([[*map(inert_line, row)] for row in line.table])
        elif line.quote is None:
            yield indent + inert_line(line.text)
        elif line.to_paste:
            # A prefix would spoil the copy, so only a line that CI would obey gets one.
            rows = map(inert_line, [line.text, *line.quote.splitlines()])
            yield from (re.sub(r"^\s*::", r"| \g<0>", row) for row in rows)
        else:
            limit = _QUOTE if line.depth else 10 * _QUOTE
            yield labelled(inert_line(line.text), redacted(line.quote, limit), indent)
    yield from (f"wrote {inert_line(path)}" for path in report.paths.values())


def inert_line(text: str) -> str:
    """One line, whatever names it holds, that gives no command to a terminal or to CI."""
    return _defused(redacted(text).replace("\n", "\\n"))


def labelled(label: str, text: str, indent: str = "") -> str:
    """Every line has a prefix, so that a reply cannot pass for our output or a CI command."""
    lines = _defused(text).strip("\n").split("\n")
    if len(lines) == 1:
        return f"{indent}{label} {lines[0] if lines[0].strip() else '(empty)'}"
    return "\n".join([f"{indent}{label}", *(f"{indent}  | {line}" for line in lines)])


def _defused(text: str) -> str:
    """CI runners obey `::name` at the start of a line, but `##[name]` and its kin anywhere."""
    return re.sub(r"(##(?:vso|teamcity)?)\[", r"\1\\[", text)
