"""A suite's output folder: the one exit through which reports are redacted and written."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import ValidationError

from pytest_skillopt._core.errors import FatalError, InputError, Problem
from pytest_skillopt._core.files import write_atomically
from pytest_skillopt._core.redaction import redact_all
from pytest_skillopt._reports.markdown import render_markdown
from pytest_skillopt._reports.report import FORMAT, Report

TRAINING_REPORT = "training.json"
"""The report that belongs to `best_skill.md`. Later runs in other modes leave both alone."""
BEST_SKILL = "best_skill.md"

_VIEWS: dict[str, Callable[[Report], str]] = {"report.md": render_markdown}


def write_report(
    report: Report, folder: Path, root: Path, files: Mapping[str, bytes] = {}
) -> Report:
    """Write every view, and `files` as they are. Returns the report as it may be shown."""
    names = [*files, "report.json", *_VIEWS]
    shown_folder = folder.relative_to(root) if folder.is_relative_to(root) else folder
    report.paths = {name: (shown_folder / name).as_posix() for name in names}
    report.root = Path(os.path.relpath(root, folder)).as_posix()
    text = json.dumps(redact_all(report.model_dump(mode="json")), ensure_ascii=False, indent=1)
    data = text.encode(errors="replace")
    report = Report.model_validate_json(data)

    contents = dict(files) | ({TRAINING_REPORT: data} if BEST_SKILL in files else {})
    contents |= {name: view(report).encode() for name, view in _VIEWS.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in (contents | {"report.json": data}).items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise FatalError(f"cannot write the report in {folder}: {error.strerror}") from None
    return report


def write_or_fail(
    report: Report, folder: Path, root: Path, files: Mapping[str, bytes] = {}
) -> Report:
    """Like `write_report`, but a failure to write makes the report itself incomplete."""
    try:
        return write_report(report, folder, root, files)
    except FatalError as error:
        report.verdict, report.summary = "incomplete", "The report could not be written."
        report.errors.append(str(error))
        report.paths = {}
        return report


def read_report(path: Path) -> Report:
    fix = "name a folder that a run wrote, such as one inside skillopt-out"
    try:
        data = json.loads(path.read_bytes())
        if (found := data.get("format")) != FORMAT:
            cause = f"its format is {found!r}, and this release reads {FORMAT!r}"
            raise InputError(Problem(path, cause, "upgrade pytest-skillopt, if it is newer"))
        return Report.model_validate(data)
    except OSError as error:
        raise InputError(Problem(path, f"cannot read it: {error.strerror}", fix)) from None
    except (ValueError, ValidationError, AttributeError, RecursionError):
        raise InputError(Problem(path, "this is not a whole report", fix)) from None
