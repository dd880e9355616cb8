"""`skillopt grow`: adds variants for the cases that have none, and changes no other line."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path

from pytest_skillopt._core.errors import (
    CaseError,
    InputError,
    Problem,
    UnusableReplyError,
)
from pytest_skillopt._core.files import read_file, write_atomically, write_files
from pytest_skillopt._core.places import command_line, near, relative_path
from pytest_skillopt._core.text import count, listing
from pytest_skillopt._modes.extensions import Extensions
from pytest_skillopt._modes.few_cases import (
    SKILL_TOKENS,
    cost_of_growing,
    digest_of_original,
    variants_each,
    why_not_varied,
    why_variants_are_stale,
)
from pytest_skillopt._modes.folder_view import room_for
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.run import Run
from pytest_skillopt._reports.outline import usage_lines
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._scaffold.new_cases import CaseLine
from pytest_skillopt._scaffold.scaffold import as_json_lines
from pytest_skillopt._scaffold.variants import Grown, Trial, Variant, VariantWriter
from pytest_skillopt._suites.case import Case, spec_of
from pytest_skillopt._suites.splits import ENOUGH_OWN_CASES
from pytest_skillopt._suites.suite import Suite
from skillopt_graders import Grade, GraderError

VARIANTS_NAME = "variants.cases.jsonl"
_FILES_FOLDER = "evals/variants"


def grow(
    suite: Suite, extensions: Extensions, say: Callable[[str], None], *, dry_run: bool, fresh: bool
) -> None:
    own = [case for case in suite.cases if not case.variant_of]
    varied = {case.variant_of for case in suite.all_cases}
    fit = [case for case in own if not why_not_varied(case)]
    _refuse_what_gains_nothing(suite, own, fit)
    if stale := why_variants_are_stale(suite):
        raise InputError(stale)
    for why in dict.fromkeys(filter(None, map(why_not_varied, own))):
        say(f"Not varied, as {why}: {listing(c.id for c in own if why_not_varied(c) == why)}")
    if not (cases := [case for case in fit if case.id not in varied]):
        say(f"Every case has variants. For new ones, delete their lines in {VARIANTS_NAME}.")
        return
    each = variants_each(len(fit))
    with Run(suite.root, [suite.settings], fresh=fresh) as run:
        job = Job(run, suite, selected={case.id for case in cases}, backends=extensions.backends)
        job.refuse_obstacles(cases)
        model = case_writer(job)
        lead = "A dry run, so nothing was called. It would write" if dry_run else "Writing"
        say(f"{lead} {cost_of_growing(job, cases, each)}, with {job.describe('optimizer')}.")
        if dry_run:
            return
        writer = VariantWriter(
            model,
            suite.with_skill_files().subject,
            suite.all_cases,
            extensions.graders,
            partial(_grade_all, job),
            room=min(SKILL_TOKENS, room_for(model) // 2),
        )
        try:
            grown = writer.grow(cases, each)
        finally:
            used = {role: usage for role, usage in job.usage().items() if role != "target"}
            for line in (*usage_lines(used), *run.notes()):
                say(line)
    _write(suite, grown, model.backend.spec.service, say)


def case_writer(job: Job) -> Model:
    if (model := job.model("optimizer")).small:
        cause = f"{model.backend.spec.model} is too small to write sound cases"
        raise InputError(Problem("optimizer", cause, "add --model SPEC, or --model handoff"))
    return model


def append_cases(path: Path, lines: Sequence[CaseLine]) -> None:
    earlier = read_file(path).data.rstrip() if path.exists() else b""
    write_atomically(path, earlier + b"\n" * bool(earlier) + as_json_lines(lines).encode())


def _refuse_what_gains_nothing(suite: Suite, own: Sequence[Case], fit: Sequence[Case]) -> None:
    if not fit:
        cause = "there is no case to vary" + (f": {why_not_varied(own[0])}" if own else "")
        raise InputError(Problem(suite.folder, cause, "write a few cases in cases.jsonl"))
    if (number := sum(not case.trigger for case in own)) >= ENOUGH_OWN_CASES:
        cause = f"it has {number} cases of its own, and those hold out better than variants do"
        raise InputError(Problem(suite.folder, cause, "train it as it is"))


def _grade_all(job: Job, trials: Sequence[Trial]) -> list[Grade]:
    def grade(trial: Trial) -> Grade:
        case, files, response = trial
        try:
            return job.runner.grade_reply(case, files, response)
        except GraderError as error:
            raise CaseError(f"the variant {case.id} could not be graded: {error}") from None

    return job.run.shared.pool.run_all(partial(grade, trial) for trial in trials)


def _write(suite: Suite, grown: dict[str, Grown], writer: str, say: Callable[[str], None]) -> None:
    for name, result in grown.items():
        dropped = listing(f"{why} ({number})" for why, number in result.dropped.items())
        say(
            f"{name}: {count(len(result.kept), 'variant')}"
            + f"; dropped: {dropped}" * bool(dropped)
        )
    if not (variants := [variant for result in grown.values() for variant in result.kept]):
        raise UnusableReplyError(
            "no variant was sound, so nothing was written. "
            "Name a stronger --model, or ask again with --fresh."
        )
    for variant in variants:
        write_files(suite.folder / _folder_of(variant), variant.rewritten)
    path = suite.folder / VARIANTS_NAME
    append_cases(path, [_line(variant, suite, writer) for variant in variants])
    say(f"wrote {count(len(variants), 'model-written variant')} to {near(path)}")
    if any(variant.rewritten for variant in variants):
        say(f"wrote their input files to {near(suite.folder / _FILES_FOLDER)}")
    say("Check what they expect, but do not edit the skill to suit them: they are held out.")
    say(f"Next: {command_line(['skillopt', 'train', near(suite.folder)])}")


def _folder_of(variant: Variant) -> str:
    """By content too, so that no other variant's file is overwritten."""
    digests = "".join(file.digest for file in variant.rewritten.values())
    name = re.sub(r"[^\w-]", "", variant.case.id, flags=re.ASCII)[-40:]
    return f"{_FILES_FOLDER}/{name}-{sha256(digests.encode()).hexdigest()[:8]}"


def _line(variant: Variant, suite: Suite, writer: str) -> CaseLine:
    case, folder = variant.case, suite.folder
    original = next(each for each in suite.cases if each.id == case.variant_of)
    assert case.grader is not None
    sources = {name: path for name, path in case.files.items() if isinstance(path, Path)}
    files = {name: relative_path(path, folder.resolve()) for name, path in sources.items()}
    files |= {name: f"{_folder_of(variant)}/{name}" for name in variant.rewritten}
    line = {
        "id": case.id,
        "origin": f"variant:{case.variant_of}",
        "original_digest": digest_of_original(original),
        "written_by": f"a model ({writer}), not reviewed",
        "task_type": case.task_type,
        "task": case.task,
        "files": files,
        "reference_text": case.reference_text,
        "grader": spec_of(case.grader),
    }
    return {key: value for key, value in line.items() if value}
