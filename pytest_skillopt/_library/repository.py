"""The one table that ends a probe of several skills."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.places import command_line, near
from pytest_skillopt._library.options import Options
from pytest_skillopt._modes.advice import advice_for
from pytest_skillopt._reports.phrases import score
from pytest_skillopt._reports.report import Advice, Report
from pytest_skillopt._reports.tables import aligned
from pytest_skillopt._reports.terminal import inert_line
from pytest_skillopt._suites.skill import read_skill, skill_file_in
from pytest_skillopt._suites.suite import suite_name

_HEADS = ("skill", "advice", "cases", "with", "without", "always", "body", "why")
_ORDER = ("retire", "train", "keep", "needs cases")


def without_cases(root: Path, folders: Iterable[Path]) -> dict[str, Advice]:
    """By name. These skills run nothing, and cost their tokens all the same."""
    found = {}
    for folder in folders:
        with suppress(InputError):
            if file := skill_file_in(folder):
                skill = read_skill(file, folder.name)
                found[suite_name(root, folder)] = advice_for(skill, "too_few_cases", None)
    return found


def table_lines(
    reports: Sequence[Report], options: Options, unprobed: dict[str, Advice]
) -> Iterator[str]:
    advice = unprobed | {r.suite: r.probe.advice for r in reports if r.probe and r.probe.advice}
    rows = [*map(_row, reports), *(_cells(name, each) for name, each in unprobed.items())]
    rows.sort(key=lambda row: (_ORDER.index(row[1]) if row[1] in _ORDER else len(_ORDER), row[0]))
    yield from aligned([_HEADS, *([*map(inert_line, row)] for row in rows)], right=range(2, 7))
    tally = ", ".join(f"{name} {n}" for name, n in Counter(row[1] for row in rows).items())
    always = sum(each.description_tokens for each in advice.values())
    yield f"{tally}. The descriptions take about {always:,} tokens of every request."
    yield "with, without: the score with partial credit, under the skill and with no skill."
    yield "always, body: the tokens of its name and description, and those loaded when it is used."
    if options.out:
        yield inert_line(f"Each probed skill has its full report in {near(options.out)}.")
    if names := [near(options.root / name) for name, a in advice.items() if a.action == "train"]:
        yield inert_line(
            f"Next: {command_line(['skillopt', 'train', *names, *options.train_flags])}"
        )


def _row(report: Report) -> list[str]:
    if not (report.probe and report.probe.advice):
        why = "waits for a handoff answer" if report.paused else "no advice after an error"
        return [report.suite, report.outcome, *["–"] * 5, why]
    scores: tuple[float | None, ...] = (report.score("seed", "selection"), None)
    if effect := report.probe.effect:
        scored = effect.credit or effect.passes
        scores = scored.after, scored.before
    return _cells(report.suite, report.probe.advice, len(report.cases), scores)


def _cells(
    name: str, advice: Advice, cases: int = 0, scores: Sequence[float | None] = (None, None)
) -> list[str]:
    tokens = (f"{advice.description_tokens:,}", f"{advice.body_tokens:,}")
    action = advice.action.replace("_", " ")
    return [name, action, f"{cases:,}", *map(score, scores), *tokens, advice.reason]
