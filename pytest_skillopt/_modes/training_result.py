"""The trained skill, file by file: its records in the report, its diff and `best_skill/`."""

from dataclasses import replace
from pathlib import Path

from pytest_skillopt._core.diffs import unified_diff
from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.files import File, clean
from pytest_skillopt._core.places import relative_path
from pytest_skillopt._core.text import count
from pytest_skillopt._reports.folder import BEST_FILES, BEST_SKILL
from pytest_skillopt._reports.report import Report, Training
from pytest_skillopt._suites.file_kinds import is_code
from pytest_skillopt._suites.references import is_private
from pytest_skillopt._suites.suite import Suite
from pytest_skillopt._training.history import History, TrainedPrompt


def record_result(
    report: Report, training: Training, suite: Suite, history: History, *, is_written: bool
) -> dict[str, File]:
    """Make a copy of `training` the report's, with every file. Returns the files to write."""
    seed, best = suite.subject, history.best
    texts = {
        name: text
        for name, text in best.texts.items()
        if name in best.prompts or text != seed.texts.get(name)
    }
    records = {name: _record(name, suite, history) for name in texts}
    diff = "".join(
        unified_diff(seed.texts.get(name), texts[name], record.path or name)
        for name, record in records.items()
    )
    training = report.training = training.model_copy(update=vars(records[best.main_file]))
    training.other_prompts = {name: records[name] for name in best.other_prompts}
    training.files = {name: records[name] for name in texts if name not in best.prompts}
    training.best, training.diff = best.digest, clean(diff)
    report.skill, report.best_skill, report.best_files = training.path, best.text, texts
    if not is_written:
        return {}

    if training.files:
        report.notes.append(
            f"{BEST_SKILL} lacks the changes to {count(len(training.files), 'other file')}. "
            f"The whole result is {BEST_FILES}/."
        )
    folder = _seed_folder(suite, report)
    training.unchanged_files = {name: f.digest for name, f in folder.items() if name not in texts}
    for name, text in texts.items():
        folder[name] = replace(folder.get(name, File(b"")), data=text.encode())
    return {
        BEST_SKILL: File(best.text.encode()),
        "skill.diff": File(diff.encode()),
        **{f"{BEST_FILES}/{name}": file for name, file in folder.items()},
    }


def _record(name: str, suite: Suite, history: History) -> TrainedPrompt:
    seed, best = suite.subject.texts.get(name), history.best.texts[name]
    is_prompt, folder = name in suite.subject.prompts, suite.skill_folder
    path = suite.prompt_paths.get(name) if is_prompt else folder and folder / name
    return TrainedPrompt(
        path=relative_path(path, suite.root) if path else "",
        seed_sha256="" if seed is None else File(seed.encode()).digest,
        best_sha256=File(best.encode()).digest,
        seed_text=clean(seed or ""),
        best_text=clean(best),
        accepted_texts={
            digest: clean(each.texts[name])
            for digest, each in history.accepted.items()
            if name in each.texts
        },
        created=seed is None,
        code=not is_prompt and any(is_code(name, text) for text in (seed or "", best)),
    )


def _seed_folder(suite: Suite, report: Report) -> dict[str, File]:
    """What an agent would get, less any file of keys. What was scored wins over the disk."""
    seed = suite.subject
    files = dict(seed.files)
    if seed.file_access != "all":
        try:
            files = dict(suite.with_skill_files().subject.files)
        except InputError as error:
            cause = error.problems[0].cause
            report.notes.append(f"{BEST_FILES}/ has only the files that the target got: {cause}.")
    for name, text in seed.references.items():
        files[name] = replace(files.get(name, File(b"")), data=text.encode())
    return {name: file for name, file in files.items() if not is_private(Path(name))}
