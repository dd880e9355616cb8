"""A report as Markdown, fit for a pull request or a job summary."""

import re
import textwrap
from collections.abc import Iterator

from pytest_skillopt._core.text import clip, fenced, one_line, printable
from pytest_skillopt._reports.outline import outline
from pytest_skillopt._reports.report import Report

_QUOTE = 2000
_DIFF = 20_000
_ROWS = 200


def render_markdown(report: Report) -> str:
    return "\n".join(_lines(report)) + "\n"


def escaped(text: str) -> str:
    """One line in which nothing is markup, a link or a mention."""
    line = re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", " ".join(printable(text).split()))
    line = line.replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"@|://|(?<=www)\.", lambda match: f"<span>{match[0]}</span>", line)


def _lines(report: Report) -> Iterator[str]:
    yield f"# {escaped(report.suite)}: {report.verdict.replace('_', ' ')}\n"
    yield f"{escaped(report.summary)}\n"
    for line in outline(report):
        indent = "  " * line.depth
        yield f"{indent}- {escaped(line.text)}"
        if line.quote is not None:
            yield textwrap.indent(fenced(clip(line.quote, _QUOTE)), f"{indent}  ", lambda _: True)
    models = [f"{role} {used.model}" for role, used in report.usage.items() if used.model]
    if models:
        yield f"- models: {escaped(', '.join(models))}"

    if (detail := report.training or report.gate) and detail.diff:
        yield f"\n## The change\n\n{fenced(clip(detail.diff, _DIFF), 'diff')}"
    if report.cases:
        yield "\n## Test cases under the best skill\n" if report.training else "\n## Cases\n"
        yield "| Case | Result | Pass rate | What was missed |\n|---|---|---|---|"
        for case in sorted(report.cases, key=lambda case: case.status)[:_ROWS]:
            rate = "" if case.hard is None else f"{case.hard:.2f}"
            missed = escaped(one_line(case.detail))
            yield f"| {escaped(case.id)} | {case.status} | {rate} | {missed} |"
        if len(report.cases) > _ROWS:
            yield f"\n{len(report.cases) - _ROWS:,} more are in `report.json`."
