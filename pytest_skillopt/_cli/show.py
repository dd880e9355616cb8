"""`skillopt show`: list the kept runs, or write out the stored calls of a case or a step."""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_skillopt._cli.cache import days_ago, root_with_store
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.places import OUT_FOLDER, near
from pytest_skillopt._core.text import count, redacted

if TYPE_CHECKING:
    from pytest_skillopt._reports.report import Report
    from pytest_skillopt._rollouts.store import StoredCall

_FILES_LISTED = 30
_CLOCK_SLACK = 0.05
"""A report gives its run's length rounded."""


def add_parser(subparsers: "argparse._SubParsersAction[Any]") -> None:
    about = "list the runs, or write out the stored calls of a case or a training step"
    parser = subparsers.add_parser("show", help=about, description=about.capitalize() + ".")
    parser.set_defaults(run=_run)
    add = parser.add_argument
    place = f"a kept run, or a suite's output folder (default: list all in {OUT_FOLDER})"
    add("place", nargs="?", type=Path, metavar="RUN", help=place)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--case", metavar="ID", help="this case's prompt, reply and workspace")
    what.add_argument("--step", type=int, metavar="N", help="this training step's optimizer calls")
    what.add_argument("--prune", type=days_ago, metavar="DAYS", help="delete runs older than this")
    add("--version", metavar="NAME", help="seed, best, base, head or a digest (default: the last)")
    add("--trial", type=int, metavar="N", help="which draw, from 0 (default: the first)")
    add("--out", type=Path, metavar="DIR", help="a new or empty folder (default: a temporary one)")


def _run(arguments: argparse.Namespace) -> int:
    if arguments.case is None and arguments.step is None:
        for name in ("version", "trial", "out"):
            if getattr(arguments, name) is not None:
                cause = "it applies to one case or step"
                raise InputError(Problem(f"--{name}", cause, "add --case or --step"))
        return _list_runs(arguments.place, arguments.prune)
    if arguments.place is None:
        fix = "name one before the flag. `skillopt show` lists them"
        raise InputError(Problem("RUN", "--case and --step need a run's folder", fix))
    return _write_calls(arguments)


def _list_runs(place: Path | None, prune_before: float | None) -> int:
    from pytest_skillopt._reports import history
    from pytest_skillopt._reports.runs import is_kept_folder

    if place and (place.is_file() or is_kept_folder(place.resolve())):
        return _print_run(place, prune_before)
    if place and not place.is_dir():
        raise InputError(Problem(place, "there is no such folder", f"name one in {OUT_FOLDER}"))
    place = place or (root_with_store(Path()) or Path()) / OUT_FOLDER
    folders = [place] if history.runs_in(place) else sorted(filter(Path.is_dir, place.glob("*")))
    if prune_before is not None:
        deleted = sum(history.prune(folder, prune_before) for folder in folders)
        print(f"Deleted {count(deleted, 'run')}.")
    tables = [
        "\n".join(history.table(folder, runs))
        for folder in folders
        if (runs := history.runs_in(folder))
    ]
    none = f"There are no runs in {near(place)}. Name the folder that your runs write to."
    print("\n\n".join(tables) or redacted(none))
    return 0


def _print_run(place: Path, prune_before: float | None) -> int:
    from pytest_skillopt._reports.folder import read_report

    if prune_before is not None:
        fix = "name a suite's output folder, or none"
        raise InputError(Problem("--prune", f"{place} is a single run", fix))
    report = read_report(path := report_in(place, training=False))
    report.paths = {}  # Later runs may have replaced those.
    print(report)
    if (page := path.with_suffix(".html")).exists():
        print(redacted(f"page: {near(page)}"))
    return 0


def _write_calls(arguments: argparse.Namespace) -> int:
    from pytest_skillopt._core.files import write_files
    from pytest_skillopt._reports import exchanges
    from pytest_skillopt._reports.folder import read_report

    path = report_in(arguments.place, training=arguments.step is not None)
    report = read_report(path)
    verdicts = []
    if arguments.step is None:
        rollout = exchanges.find_rollout(report, arguments.case, arguments.version, arguments.trial)
        keys, title = rollout.calls, exchanges.describe(report, rollout)
        verdicts = list(exchanges.verdict_lines(rollout))
    elif arguments.version is None and arguments.trial is None:
        keys, title = exchanges.keys_of_step(report, arguments.step), f"step {arguments.step}"
    else:
        cause = "--version and --trial choose among a case's rollouts"
        raise InputError(Problem("--step", cause, "leave them out, or use --case"))
    if not keys:
        raise InputError(Problem(title, "it has no finished model call", "see report.html"))

    files = exchanges.files_of(_stored(path, report, keys, title))
    folder = _new_folder(arguments.out)
    write_files(folder, files)
    print(redacted(f"{title}: wrote {count(len(files), 'file')} in {folder}"))
    for name in list(files)[:_FILES_LISTED]:
        print(f"  {name}")
    for line in verdicts:
        print(line)
    return 0


def report_in(place: Path, training: bool) -> Path:
    from pytest_skillopt._reports.folder import REPORT, TRAINING_REPORT, read_report

    if not place.is_dir():
        return place.with_suffix(".json") if place.suffix in (".html", ".md") else place
    last, kept = place / REPORT, place / TRAINING_REPORT
    if training and kept.exists() and not (last.exists() and read_report(last).steps):
        return kept
    return last


def store_root_of(path: Path, report: "Report") -> Path | None:
    from pytest_skillopt._rollouts.store import Store

    root = (path.parent / report.root).resolve()
    return root if Store(root).path.exists() else root_with_store(Path())


def _stored(path: Path, report: "Report", keys: list[str], title: str) -> "list[StoredCall]":
    from pytest_skillopt._rollouts.store import Store

    if (root := store_root_of(path, report)) is None:
        cause = "its calls were in a store under .skillopt, which is not there"
        raise InputError(Problem(title, cause, "run this in the project that made the report"))
    with closing(Store(root)) as store:
        calls = [call for key in keys for call in store.find(key)[:1]]
    gone = "no longer in the store (pruned, or dropped as unusable)"
    if not calls:
        fix = "report.html keeps the start and end of each reply; a new run would store them again"
        raise InputError(Problem(title, f"its calls are {gone}", fix))
    if len(calls) < len(keys):
        print(f"note: {len(keys) - len(calls)} of its {len(keys)} calls: {gone}", file=sys.stderr)
    ended = report.started.timestamp() + report.seconds + _CLOCK_SLACK
    if any(call.created > ended for call in calls):
        print(
            "note: a later run drew this again, so the report's reply may differ", file=sys.stderr
        )
    return calls


def _new_folder(out: Path | None) -> Path:
    """By default outside the project, where pytest would collect tests that an agent wrote."""
    from pytest_skillopt._core.files import make_private_folder

    if out is None:
        return Path(tempfile.mkdtemp(prefix="skillopt-show-"))
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(Problem(out, "it exists, and nothing is overwritten", "name a new folder"))
    out.parent.mkdir(parents=True, exist_ok=True)
    return make_private_folder(out)
