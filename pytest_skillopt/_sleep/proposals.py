"""A staged proposal: writing it, adopting it and undoing that."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from pytest_skillopt._case_files import case_files_in
from pytest_skillopt._core import live_files
from pytest_skillopt._core.diffs import unified_diff
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import read_exact_text, read_file
from pytest_skillopt._core.places import relative_path
from pytest_skillopt._core.redaction import PLACEHOLDER, added_secret, holds_secret
from pytest_skillopt._core.secret_search import MARK
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.learned import (
    END,
    START,
    LiveFile,
    block_of,
    outside_block,
    read_live_file,
)
from pytest_skillopt._sleep.redactor import Redactor, write_json, write_json_lines, write_text
from pytest_skillopt._sleep.state import State
from pytest_skillopt._sleep.tasks import MINED, Task, case_lines
from pytest_skillopt._suites.readers.document import read_document

MANIFEST = "proposal.json"
"""Not `manifest.json`, by which the tool that we replace knows its own proposals."""
BACKUP = "backup"
CASES = "sleep.cases.jsonl"
"""Beside a skill, for the mined cases that the user takes into its suite."""


@dataclass
class Proposed:
    live: LiveFile
    """As it was at the start of the night."""
    block: str
    cases: set[str] = field(default_factory=set)
    """The ids of the tasks that are offered for the skill's suite."""


class _Staged(BaseModel):
    path: Path
    live: str | None
    """The live file's digest on that night."""
    outside: str | None
    """The digest of the proposal's text outside the markers."""


class _Manifest(BaseModel):
    format: Literal["skillopt.sleep-proposal/1"]
    files: dict[Annotated[str, Field(pattern=r"^(memory|skill(-[\w-]+)?)$")], _Staged]


def staging_of(config: Config) -> Path:
    return config.folder / "staging"


def reports_of(config: Config) -> Path:
    """For the nights that propose nothing."""
    return config.folder / "reports"


def stage(folder: Path, files: Iterable[Proposed], tasks: Sequence[Task], config: Config) -> None:
    """The manifest comes last, so a folder that was cut short is no proposal."""
    listed = {}
    for file in files:
        live, block = file.live, file.block
        proposal = _proposal_file(folder, live.kind, live.path)
        after = live.with_block(block)
        diff = unified_diff(live.text or "", after, relative_path(live.path, config.project))
        if holds_secret(outside_block(after, live.path)):  # The user's own, and not to be copied.
            after = f"{START}{block}{END}\n"
        write_text(proposal, after)
        write_text(proposal.with_suffix(".diff"), diff)
        if lines := case_lines(task for task in tasks if task.id in file.cases):
            write_json_lines(_offered_file(proposal), [each | {"origin": MINED} for each in lines])
        outside = _outside_digest(after, proposal)
        listed[live.kind] = {"path": str(live.path), "live": live.digest, "outside": outside}
    write_json(folder / MANIFEST, {"format": "skillopt.sleep-proposal/1", "files": listed})


def is_proposal(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def is_adopted(folder: Path) -> bool:
    return live_files.is_applied(folder / BACKUP)


def can_be_undone(folder: Path) -> bool:
    """Also an adoption that was cut short."""
    return live_files.has_backup(folder / BACKUP)


def proposals(config: Config, state: State) -> list[Path]:
    """This project's own, oldest first. A folder that came with a clone is not among them."""
    found = ((night, staging_of(config) / night.name) for night in state.nights)
    return [
        folder
        for night, folder in found
        if is_proposal(folder) and (night.outcome != "unfinished" or can_be_undone(folder))
    ]


def clear_unfinished(config: Config, state: State) -> None:
    """If the last night was killed, take back what it wrote, short of a completed adoption."""
    for night in state.nights[-1:]:
        staged = staging_of(config) / night.name
        if night.outcome != "unfinished" or night.undone or is_adopted(staged):
            continue
        if can_be_undone(staged):
            try:
                undo(staged, config, state)
            except InputError:
                continue  # The user has edited the file since, and may want the backup.
        for folder in (staged, reports_of(config) / night.name):
            shutil.rmtree(folder, ignore_errors=True)


def adopt(
    folder: Path, config: Config, state: State, redactor: Redactor, *, with_cases: bool = False
) -> list[Path]:
    """Only the text between a proposal's markers is taken."""
    changes = []
    for kind, staged in _read_manifest(folder).files.items():
        allowed = [path for of, path in _writable(folder, config, state) if of == kind]
        if (path := live_files.present_path(staged.path, allowed, folder)) is None:
            cause = f"the proposal is for {staged.path}, which Sleep is not configured to write"
            fix = "if that is right, give the --project, --source or --target-skill-path for it"
            raise InputError(Problem(folder / MANIFEST, cause, fix))
        proposal = _proposal_file(folder, kind, path)
        text, live = read_exact_text(proposal), read_live_file(kind, path)
        block = block_of(text, proposal)
        _refuse_secrets(proposal, live.block, block)
        if _outside_digest(text, proposal) != staged.outside:
            redactor.warn(f"{proposal.name} was edited outside its markers; that is not adopted")
        changes.append(live_files.FileChange(path, staged.live, live.with_block(block).encode()))
        if with_cases and kind != "memory":
            changes += _added_cases(_offered_file(proposal), path.parent / CASES)
    live_files.apply(changes, folder / BACKUP)
    return [change.path for change in changes]


def _added_cases(offered: Path, cases: Path) -> Iterator[live_files.FileChange]:
    """An id that the suite has already would break it, so that case is left out."""
    if not offered.exists():
        return
    known = "".join(map(read_exact_text, case_files_in(cases.parent, cases.parent)))
    records = [keys for _, keys in read_document(offered).records]
    new = [keys for keys in records if str(keys.get("id")) not in known]
    if text := "".join(json.dumps(keys, ensure_ascii=False) + "\n" for keys in new):
        old = live_files.content(cases)
        start = (old or b"") + b"\n" * bool(old and not old.endswith(b"\n"))
        yield live_files.FileChange(cases, live_files.digest(old), start + text.encode())


def _refuse_secrets(proposal: Path, old_block: str, new_block: str) -> None:
    if secret := added_secret(old_block, new_block):
        cause = f"it would add a secret ({secret}), so nothing was adopted"
        fix = "take the secret out of this file, and name the variable or file that holds it"
    elif len(PLACEHOLDER.findall(new_block)) > len(PLACEHOLDER.findall(old_block)):
        cause = f"it would add a {MARK} ...] placeholder, so nothing was adopted"
        fix = "write what belongs there in this file, or delete the line"
    else:
        return
    raise InputError(Problem(proposal, cause, fix))


def undo(folder: Path, config: Config, state: State) -> list[Path]:
    if not can_be_undone(folder):
        raise InputError(Problem(folder, "this proposal is not adopted", "see `sleep status`"))
    allowed = [path for _, path in _writable(folder, config, state)]
    return live_files.restore(folder / BACKUP, [*allowed, *(p.parent / CASES for p in allowed)])


def _writable(folder: Path, config: Config, state: State) -> list[tuple[str, Path]]:
    """With their kinds: the files that are configured now, and those of the proposal's night."""
    own = [night for night in state.nights if staging_of(config) / night.name == folder]
    recorded = [file for night in own for file in night.files.items() if MARK not in str(file[1])]
    return [*config.live_files.items(), *recorded]


def _proposal_file(folder: Path, kind: str, live: Path) -> Path:
    name = live.name if kind == "memory" else f"SKILL{kind.removeprefix('skill')}.md"
    return folder / f"proposed_{name}"


def _offered_file(proposal: Path) -> Path:
    return proposal.with_suffix(".cases.jsonl")


def _outside_digest(text: str, path: Path) -> str | None:
    return live_files.digest(outside_block(text, path).encode())


def _read_manifest(folder: Path) -> _Manifest:
    if not is_proposal(folder):
        cause = "this folder holds no proposal of ours"
        raise InputError(Problem(folder, cause, "see `sleep status` for what is staged"))
    try:
        return _Manifest.model_validate_json(read_file(folder / MANIFEST).data)
    except ValidationError:
        cause = "the proposal is damaged, or from a newer release"
        raise InputError(Problem(folder / MANIFEST, cause, "upgrade, or run a new night")) from None
