"""A suite's output folder. Every run is written to a folder of its own, then copied to the top."""

import json
import os
import shutil
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import FatalError, InputError, Problem
from pytest_skillopt._core.files import File, move
from pytest_skillopt._core.places import relative_path
from pytest_skillopt._reports.export import FIRST_BULK_LINE, redacted_report, render_json
from pytest_skillopt._reports.html.page import render_html
from pytest_skillopt._reports.markdown import render_markdown
from pytest_skillopt._reports.privacy import PRIVATE, make_out_folder
from pytest_skillopt._reports.report import FORMAT, Report
from pytest_skillopt._reports.runs import RUNS, is_kept_folder, kept_folder
from skillopt_graders.internal import Scratch, lock

REPORT = "report.json"
TRAINING_REPORT = "training.json"
"""The report that belongs to `best_skill.md`. Later runs in other modes leave both alone."""
BEST_SKILL = "best_skill.md"
BEST_FILES = "best_skill"

_VIEWS = {REPORT: render_json, "report.md": render_markdown, "report.html": render_html}
_TRAINING_FILES = (BEST_FILES, BEST_SKILL, "skill.diff", TRAINING_REPORT)
RUN_FILES = (*_TRAINING_FILES, *_VIEWS)
"""In the order of their writing, so that a report never describes files that are not there yet."""

_rendering = threading.Lock()
"""Suites that finish together would each compile the templates."""


def write_report(
    report: Report, folder: Path, root: Path, files: Mapping[str, bytes | File] = {}
) -> Report:
    """Write every view, and a training's `files` as they are. Returns the redacted report."""
    try:
        make_out_folder(folder, root)
        (folder / RUNS).mkdir(mode=0o700, exist_ok=True)
        with lock(folder), Scratch("report", folder / RUNS) as scratch:
            for path, earlier in runs_at_top(folder).items():
                if not kept_folder(folder, earlier).exists():
                    _keep_earlier(path, earlier, scratch / "earlier")
            return _write(report, folder, root, files, scratch)
    except OSError as error:
        for name in _VIEWS:
            with suppress(OSError):
                (folder / name).unlink()
        raise FatalError(f"cannot write the report in {folder}: {error.strerror}") from None


def write_or_fail(
    report: Report, folder: Path, root: Path, files: Mapping[str, bytes | File] = {}
) -> Report:
    """Like `write_report`, but a failure to write makes the report itself incomplete."""
    try:
        return write_report(report, folder, root, files)
    except FatalError as error:
        report.verdict, report.summary = "incomplete", "The report could not be written."
        report.errors.append(str(error))
        report.paths = {}
    with suppress(FatalError):
        brief = report.model_dump(include={"mode", "suite", "summary", "started", "errors"})
        write_report(Report(**brief), folder, root)
    return redacted_report(report)


def read_report(path: Path, *, with_cases: bool = True) -> Report:
    """Its `root` is then relative to the file's folder, in a kept run too."""
    fix = "name a folder that a run wrote, such as one inside skillopt-out"
    try:
        data = json.loads(path.read_bytes() if with_cases else _without_cases(path))
        if (found := data.get("format")) != FORMAT:
            cause = f"its format is {found!r}, and this release reads {FORMAT!r}"
            raise InputError(Problem(path, cause, "upgrade pytest-skillopt, if it is newer"))
        report = Report.model_validate(data)
    except OSError as error:
        raise InputError(Problem(path, f"cannot read it: {error.strerror}", fix)) from None
    except (ValueError, AttributeError, RecursionError):
        raise InputError(Problem(path, "this is not a whole report", fix)) from None
    if is_kept_folder(path.parent.resolve()):
        report.root = Path("../..", report.root).as_posix()
    return report


def runs_at_top(folder: Path) -> dict[Path, Report]:
    """The current training and the last run, without their cases."""
    found = {}
    for path in (folder / TRAINING_REPORT, folder / REPORT):
        with suppress(InputError):
            found[path] = read_report(path, with_cases=False)
    return found


def _write(
    report: Report, folder: Path, root: Path, files: Mapping[str, bytes | File], scratch: Path
) -> Report:
    shown = folder.relative_to(root) if folder.is_relative_to(root) else folder
    report.root = relative_path(root, folder)
    report.run = kept_folder(shown, report).as_posix()
    current = runs_at_top(folder).get(folder / TRAINING_REPORT)
    stays = bool(files and current and _progress(current) > _progress(report))
    home = Path(report.run) if stays else shown
    if stays:
        report.notes.append(
            f"This run is unfinished, so the earlier {BEST_SKILL} stays. "
            f"Its own is in {report.run}."
        )
    tops = (name.partition("/")[0] for name in files)
    report.paths = {name: (home / name).as_posix() for name in tops}
    report.paths |= {name: (shown / name).as_posix() for name in _VIEWS}
    report = redacted_report(report)

    new, top = scratch / "new", scratch / "top"
    for name, content in files.items():
        file = content if isinstance(content, File) else File(content)
        _write_private(new / name, [file.data], 0o700 if file.executable else PRIVATE)
    with _rendering:
        for name, view in _VIEWS.items():
            _write_private(new / name, (text.encode(errors="replace") for text in view(report)))
    if files:
        _copy_file(new / REPORT, new / TRAINING_REPORT)
    _copy(new, top, tuple(_VIEWS) if stays else RUN_FILES)
    _move_run(new, kept_folder(folder, report))
    _move_run(top, folder)
    return report


def _progress(report: Report) -> tuple[bool, bool]:
    """An unfinished training replaces neither a finished one, nor edits with no edits."""
    finished, training = report.verdict != "incomplete", report.training
    return finished, finished or bool(training and training.best != training.seed)


def _keep_earlier(path: Path, report: Report, draft: Path) -> None:
    """Keep a run that is only at the top, as release 0.1.0 left its runs."""
    folder, last = path.parent, runs_at_top(path.parent).get(path.parent / REPORT)
    _copy(folder, draft, _TRAINING_FILES if path.name == TRAINING_REPORT else ())
    if last and last.started == report.started:
        _copy(folder, draft, tuple(_VIEWS))
    else:
        _copy_file(path, draft / REPORT)
    move(draft, kept_folder(folder, report))


def _write_private(path: Path, pieces: Iterable[bytes], mode: int = PRIVATE) -> None:
    for parent in reversed([each for each in path.parents if not each.exists()]):
        parent.mkdir(mode=0o700)
    path.touch(mode)
    with path.open("wb") as file:
        file.writelines(pieces)


def _copy(source: Path, target: Path, names: Sequence[str]) -> None:
    target.mkdir(mode=0o700, exist_ok=True)
    for path in (source / name for name in names):
        if path.is_dir():
            shutil.copytree(path, target / path.name, symlinks=True, copy_function=_copy_file)
        elif path.exists():
            _copy_file(path, target / path.name)


def _copy_file(source: Path | str, target: Path | str) -> None:
    """A hard link takes no space, but a prompt is copied: the user may edit one of the two."""
    source = Path(source)
    if source.name in (*_VIEWS, TRAINING_REPORT) or source.stat().st_size > limits.SKILL_BYTES:
        with suppress(OSError):  # Some file systems have no hard links.
            return os.link(source, target)
    shutil.copy(source, target)
    return None


def _move_run(source: Path, target: Path) -> None:
    """Wherever this is killed, no view of one run is left beside another run's."""
    if not target.exists():
        move(source, target)
        return
    for name in _VIEWS.keys() - {REPORT}:
        (target / name).unlink(missing_ok=True)
    if (source / TRAINING_REPORT).exists() and (target / BEST_FILES).exists():
        move(target / BEST_FILES, source / "replaced")
    for name in RUN_FILES:
        if (source / name).exists():
            move(source / name, target / name)


def _without_cases(path: Path) -> bytes:
    """The cases and rollouts come last, and are nearly all of the file."""
    with path.open("rb") as file:
        start = b"".join(takewhile(lambda line: line != FIRST_BULK_LINE, file))
    return start.removesuffix(b",\n") + b"}" if start.endswith(b",\n") else start
