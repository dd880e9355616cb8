"""The command line of `skillopt review`."""

import argparse
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_skillopt._cli.show import report_in, store_root_of
from pytest_skillopt._cli.terminal import Terminal
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import OUT_FOLDER, absolute, near
from pytest_skillopt._core.text import count

if TYPE_CHECKING:
    from pytest_skillopt._reports.report import Report


def add_parser(subparsers: "argparse._SubParsersAction[Any]") -> None:
    parser = subparsers.add_parser(
        "review",
        help="mark the judge's verdicts right or wrong, and compare judges",
        description="Show a sample of the judge's verdicts, doubtful ones first, for you to mark. "
        "The marks go in the suite's skillopt-marks.jsonl. Only --judge calls a model.",
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("place", type=Path, metavar="RUN", help="a run's folder, or a suite's for its last run")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--sample", type=int, default=20, metavar="N", help="how many verdicts (default: 20)")
    judge = "mark nothing, but try this judge on the marked replies; repeat it for several"
    either("--judge", action="append", metavar="SPEC", help=judge)
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="such as max_cost=0.50")
    add("--dry-run", action="store_true", help="say what would be shown or called, and stop")
    add("--fresh", action="store_true", help="with --judge, ask again, whatever is stored")


def _run(arguments: argparse.Namespace) -> int:
    from pytest_skillopt._case_files import is_suite
    from pytest_skillopt._library.rootdir import rootdir_for
    from pytest_skillopt._reports.folder import read_report
    from pytest_skillopt._suites.suite import slug_of, suite_name

    if arguments.sample < 1:
        raise InputError(Problem("--sample", "it is below 1", "give a number of verdicts"))
    place = absolute(arguments.place)
    if place.is_dir() and is_suite(place):
        root = rootdir_for(place)
        if arguments.judge:
            return _compare(arguments, root, place)
        place = root / OUT_FOLDER / slug_of(suite_name(root, place))
        if not place.is_dir():
            cause, fix = "this suite has no run yet", "run `skillopt test` on it first"
            raise InputError(Problem(arguments.place, cause, fix))
    report = read_report(path := report_in(place, training=False))
    root = (path.parent / report.root).resolve()
    if not (root / report.suite).is_dir():  # The report may have come from CI.
        root = rootdir_for(Path.cwd())
    if not (folder := absolute(root / report.suite)).is_dir():
        cause = f"its suite, {report.suite}, is no folder here, so marks have nowhere to go"
        raise InputError(Problem(path, cause, "run this in the project, on cases in files"))
    if arguments.judge:
        return _compare(arguments, root, folder)
    return _mark(arguments, path, report, folder)


def _mark(arguments: argparse.Namespace, path: Path, report: "Report", folder: Path) -> int:
    from pytest_skillopt._reports.terminal import inert_line
    from pytest_skillopt._review.agreement import agreement_lines
    from pytest_skillopt._review.marking import Marking
    from pytest_skillopt._review.sample import sample_of, verdicts_in
    from pytest_skillopt._rollouts.store import Store
    from pytest_skillopt._suites.marks import Marks
    from pytest_skillopt._suites.skill import MARKS_NAME

    if not (verdicts := verdicts_in(report)):
        fix = "only a `rubric` has verdicts: run `skillopt test` on cases with one, and then review"
        raise InputError(Problem(path, "this run holds no verdict of a judge", fix))
    sample, say = list(sample_of(verdicts, arguments.sample)), Terminal().write_line
    names = {verdict.name for verdict, _ in sample}
    left = len(names - Marks.read(folder).by_verdict.keys())
    say(f"A sample of {len(names):,} of {count(len(verdicts), 'verdict')}: {left:,} to mark.")
    if not arguments.dry_run:
        if left:
            say("Each answer is saved at once. Run the same command to go on later.")
        with closing(Store(store_root_of(path, report) or folder)) as store:
            Marking(report, folder, store if store.path.exists() else None, say).run(sample)
        say("")
    marks = Marks.read(folder)
    lines = list(agreement_lines(marks))
    if (still := len(names - marks.by_verdict.keys())) < left:
        lines.append(f"Saved {count(left - still, 'mark')}. Commit {near(folder / MARKS_NAME)}.")
    if still and not arguments.dry_run:
        lines.append(f"{still:,} left to mark.")
    elif not still and len(names) < len(verdicts):
        lines.append(f"For a narrower interval, add --sample {2 * arguments.sample}.")
    for line in lines:
        say(inert_line(line))
    return 0


def _compare(arguments: argparse.Namespace, root: Path, folder: Path) -> int:
    from pytest_skillopt._library.plugins import Plugins
    from pytest_skillopt._reports.terminal import inert_line
    from pytest_skillopt._review.agreement import compare_judges
    from pytest_skillopt._suites.settings_files import Layer, flag_layer
    from pytest_skillopt._suites.skill import skill_file_in
    from pytest_skillopt._suites.suite import load_suite

    flags, terminal = [flag_layer(each, "--set") for each in arguments.set], Terminal()
    layers = [
        [*flags, Layer("--judge", {"judge": spec})] for spec in dict.fromkeys(arguments.judge)
    ]
    compare_judges(
        [load_suite(root, folder, skill_file_in(folder), (), each, {}) for each in layers],
        Plugins(root, conftests=True).extensions(folder).backends,
        lambda line: terminal.write_line(inert_line(line)),
        dry_run=arguments.dry_run,
        fresh=arguments.fresh,
    )
    return 0
