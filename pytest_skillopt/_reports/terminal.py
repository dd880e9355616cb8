"""A report as the short summary at the end of a run."""

from collections.abc import Iterator

from pytest_skillopt._core.text import shown
from pytest_skillopt._reports.outline import outline
from pytest_skillopt._reports.report import Report

_QUOTE = 600


def summary_lines(report: Report) -> Iterator[str]:
    for line in outline(report):
        indent = "    " * line.depth
        if line.quote is None:
            yield shown(f"{indent}{line.text}")
        else:
            limit = _QUOTE if line.depth else 10 * _QUOTE
            yield labelled(shown(line.text), shown(line.quote, limit), indent)
    if report.paths:
        yield from (f"wrote {shown(path)}" for path in report.paths.values())


def labelled(label: str, text: str, indent: str = "") -> str:
    """Every line is indented, so that a reply cannot pass for our output or a CI command."""
    lines = text.strip("\n").split("\n")
    if len(lines) == 1:
        return f"{indent}{label} {lines[0] if lines[0].strip() else '(empty)'}"
    return "\n".join([f"{indent}{label}", *(f"{indent}  | {line}" for line in lines)])
