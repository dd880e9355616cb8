"""What the terminal shows of finished reports, and the command that follows from each."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from pytest_skillopt._core.places import command_line, near, shell_word
from pytest_skillopt._core.text import count
from pytest_skillopt._library.options import Options
from pytest_skillopt._reports.folder import BEST_SKILL
from pytest_skillopt._reports.outline import usage_lines
from pytest_skillopt._reports.report import Report, total_usage
from pytest_skillopt._reports.terminal import inert_line, summary_lines, title_line

_FLAGS_OF_GROW = ("--target=", "--optimizer=", "--out=", "--set=")


class Terminal(Protocol):
    """The part of pytest's terminal reporter that the command has too."""

    def write_line(self, line: str, **markup: bool) -> None: ...

    def write_sep(
        self, sep: str, title: str, *, fullwidth: None = None, **markup: bool
    ) -> None: ...


def write_summary(
    terminal: Terminal, reports: Sequence[Report], options: Options, unprobed: Sequence[Path] = ()
) -> None:
    """`unprobed` has the folders of the skills that have no cases."""
    as_table = options.mode == "probe" and len(reports) > 1
    for report in () if as_table else reports:
        colour = {"yellow" if report.paused else "green" if report.ok else "red": True}
        if len(reports) > 1 and _has_nothing_to_tell(report):
            terminal.write_line(title_line(report), **colour)
            continue
        terminal.write_sep("=", title_line(report), fullwidth=None, **colour)
        terminal.write_line(inert_line(report.summary), bold=True)
        for line in summary_lines(report):
            terminal.write_line(line)
        for line in _next_step(report, options):
            terminal.write_line(inert_line(line), bold=True)
    if len(reports) > 1:
        terminal.write_sep("=", f"skillopt: {len(reports)} suites in all")
        for line in usage_lines(total_usage(report.usage for report in reports)):
            terminal.write_line(line)
    if as_table or (options.mode == "probe" and reports and unprobed):
        from pytest_skillopt._library.repository import table_lines, without_cases

        others = without_cases(options.root, unprobed)
        terminal.write_sep("=", f"skillopt probe: {count(len(reports) + len(others), 'skill')}")
        for line in table_lines(reports, options, others):
            terminal.write_line(line)


def _has_nothing_to_tell(report: Report) -> bool:
    gate = report.gate
    return bool(
        gate
        and report.verdict == "unchanged"
        and not gate.changes.model_dump(exclude_defaults=True)
    )


def _next_step(report: Report, options: Options) -> Iterator[str]:
    """Ready to paste where the run was started."""
    if report.verdict == "worth_training":
        suite = near(options.root / report.suite)
        cases = f"--cases={near(options.paths[0])}" if options.standalone else suite
        yield f"Next: {command_line(['skillopt', 'train', cases, *options.train_flags])}"
    elif any(rule.status == "untested" for rule in report.coverage or ()):
        if not (options.standalone or options.skill):
            flags = [f for f in options.train_flags if f.startswith(_FLAGS_OF_GROW)]
            words = ["skillopt", "grow", near(options.root / report.suite), "--untested", *flags]
            yield f"To draft cases for the untested rules: {command_line(words)}"
    elif report.verdict in ("improved", "cases_fixed", "unconfirmed", "smaller"):
        out = shell_word(near((options.root / report.paths[BEST_SKILL]).parent))
        yield f"Next: skillopt audit {out}"
        gain = report.training and report.training.test_gain
        # Adopting refuses a trained skill whose test score fell.
        if report.shrinking or not (gain and gain.mean < 0):
            yield f"Then: skillopt adopt {out}"
