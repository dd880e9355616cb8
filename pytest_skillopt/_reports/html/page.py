"""Fills in the page's templates, and inlines its style, its script and the cases."""

import base64
import hashlib
import html
import json
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from pytest_skillopt._core.text import count, printable
from pytest_skillopt._reports import coverage, phrases
from pytest_skillopt._reports.html.changes import blocks_by_file
from pytest_skillopt._reports.html.chart import chart_of
from pytest_skillopt._reports.html.grid import grid_of, rows_of
from pytest_skillopt._reports.report import Report, total_cost

if TYPE_CHECKING:
    from jinja2 import Environment

_TONES = {
    "good": (
        "passed",
        "improved",
        "smaller",
        "cases_fixed",
        "better",
        "worth_training",
        "no_regression_found",
    ),
    "bad": ("failed", "worse"),
    "warn": ("incomplete", "unconfirmed", "too_few_cases"),
}


def render_html(report: Report) -> Iterator[str]:
    yield from (
        _environment()
        .get_template("page.html")
        .generate(
            report=report,
            tone=next((tone for tone, names in _TONES.items() if report.verdict in names), "plain"),
            grid=_script_json(grid_of(report)),
            rows=map(_script_json, rows_of(report)),
        )
    )


def render_frame(report: Report) -> str:
    """For a notebook: in a sandboxed frame, the page's style and script cannot reach outside."""
    page = html.escape("".join(render_html(report)))
    style = "width:100%;height:36rem;border:1px solid #8884;resize:vertical"
    attributes = f'title="skillopt report" sandbox="allow-scripts" style="{style}"'
    return f'<iframe {attributes} srcdoc="{page}"></iframe>'


def _script_json(value: Any) -> str:
    """Without a `<`, nothing in it can end the script element that holds it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        count=count, score=phrases.score, dollars=phrases.dollars, number="{:,}".format
    )
    environment.globals.update(
        phrases=phrases,
        coverage=coverage,
        blocks_by_file=blocks_by_file,
        total_cost=total_cost,
        chart_of=chart_of,
        style=_inlined("page.css"),
        script=_inlined("grid.js"),
    )
    return environment


def _inlined(name: str) -> dict[str, str]:
    """A source file, and the hash by which the content security policy allows it alone."""
    text = (files(__package__) / "templates" / name).read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
    return {"text": text, "hash": f"sha256-{digest}"}
