"""A training's output folder, as audit and adopt read it."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pytest_skillopt._case_files import is_suite
from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import File, clean, list_files, read_exact_text, read_file
from pytest_skillopt._core.places import OUT_FOLDER, absolute, command_line, near
from pytest_skillopt._core.redaction import PLACEHOLDER, Placeholders
from pytest_skillopt._core.text import listing
from pytest_skillopt._reports.folder import BEST_FILES, BEST_SKILL, TRAINING_REPORT, read_report
from pytest_skillopt._reports.report import Report, Training
from pytest_skillopt._reports.runs import output_folder
from pytest_skillopt._suites.skill import part_of_skill, without_backup_ending
from pytest_skillopt._suites.suite import slug_of, suite_name
from pytest_skillopt._training.templates import is_agent_skill

AUDIT_REPORT = "audit_report.md"
BACKUPS = "backups"
PROMPT_SUFFIXES = {".md", ".txt", ".prompt", ".j2", ".jinja", ".jinja2", ".mustache", ".hbs"}
RootdirFor = Callable[[Path], Path]
Version = Literal["seed", "best"]


@dataclass(frozen=True)
class FinishedTraining:
    folder: Path
    report: Report
    training: Training

    @property
    def id(self) -> str:
        return self.report.started.isoformat()

    @property
    def root(self) -> Path:
        return absolute(self.folder.resolve() / self.report.root)

    @property
    def out(self) -> Path:
        """The suite's output folder, which holds the audits and backups of all its runs."""
        return output_folder(self.folder)

    @property
    def live_paths(self) -> dict[str, Path]:
        """Each prompt's file, by name. Empty if the prompts were given as text."""
        paths = {name: prompt.path for name, prompt in self.training.prompts.items()}
        paths[self.training.main_file] = self.report.skill
        return {name: absolute(self.root / path) for name, path in paths.items() if path}

    @property
    def has_folder(self) -> bool:
        """Whether the skill is a folder, which may gain files, and not only prompts."""
        training = self.training
        return is_agent_skill(training.main_file) or bool(
            training.files or training.unchanged_files
        )

    @property
    def skill_folder(self) -> Path | None:
        """Where its other files live. A prompt that stood in for a SKILL.md had that one's."""
        main = self.live_paths.get(self.training.main_file)
        if main is None or not self.has_folder:
            return None
        return main.parent if is_agent_skill(main.name) else absolute(self.root / self.report.suite)

    @property
    def best_sha256(self) -> str:
        files = self.training.trained_files
        return _joined({name: each.best_sha256 for name, each in files.items()})

    @property
    def changed_nothing(self) -> bool:
        files = self.training.trained_files.values()
        return all(each.best_sha256 == each.seed_sha256 for each in files)

    def best_path(self, name: str) -> Path:
        is_main = name == self.training.main_file
        return self.folder / BEST_SKILL if is_main else self.folder / BEST_FILES / name

    def digest_of(self, version: Version, name: str) -> str | None:
        """None if that version has no such file."""
        return self._digests[version].get(name) or None

    def exact_text(self, version: Version, name: str) -> str | None:
        """A file as it was scored. None if it is gone, or only the report has it, redacted."""
        if (digest := self.digest_of(version, name)) is None:
            return None
        recorded = None
        if file := self.training.trained_files.get(name):
            recorded = (
                file.seed_text if version == "seed" else self._secrets.restore(file.best_text)
            )
        if recorded is not None and sha256(recorded) == digest:
            return recorded
        live = self.live_paths.get(name) or (self.skill_folder or self.folder) / name
        for path in (live, self.best_path(name), *(self.out / BACKUPS).glob("*/*.orig")):
            with suppress(InputError):
                if sha256(text := read_exact_text(path, limits.SKILL_BYTES)) == digest:
                    return text
        return None if recorded is None or PLACEHOLDER.search(recorded) else recorded

    def seed_of(self, name: str) -> str:
        """Redacted if nothing better is left, and empty for a new file."""
        file = self.training.trained_files.get(name)
        return clean(self.exact_text("seed", name) or (file.seed_text if file else ""))

    @cached_property
    def _digests(self) -> dict[Version, dict[str, str]]:
        files, others = self.training.trained_files.items(), self.training.unchanged_files
        return {
            "seed": {name: file.seed_sha256 for name, file in files} | others,
            "best": {name: file.best_sha256 for name, file in files} | others,
        }

    @cached_property
    def _secrets(self) -> Placeholders:
        """Training adds no secret, so the seed's fill the report's placeholders."""
        names = (name for name, file in self.training.trained_files.items() if not file.created)
        seeds = [self.exact_text("seed", name) for name in names]
        return Placeholders(() if None in seeds else map(clean, filter(None, seeds)))

    def files_to_ship(self, fixed: Path | None) -> dict[str, Path]:
        """Each prompt, and each other file that differs from the seed's.

        It is the one in the user's fix, or else the trained one, which must be unedited.
        """
        files = self._files_of_fix(fixed) if fixed else {}
        trained, copy = self.training.trained_files, self.folder / BEST_FILES
        is_whole = bool(fixed and fixed.is_dir())
        needed = {n: self.best_path(n) for n, f in trained.items() if not (is_whole and f.created)}
        copies = self._files_in(copy) if copy.is_dir() and not is_whole else {}
        for name, path in (*needed.items(), *copies.items()):
            if name not in files and read_file(path).digest != self.digest_of("best", name):
                given = copy if path.is_relative_to(copy) else path
                cause = "the file has changed since the run, so the scores are not its own"
                fix = f"have it scored: {self.command('audit', '--fixed', near(given))}"
                raise InputError(Problem(path, cause, fix))
        unchanged = self.training.unchanged_files
        return needed | {n: p for n, p in files.items() if read_file(p).digest != unchanged.get(n)}

    def _files_of_fix(self, fixed: Path) -> dict[str, Path]:
        """A folder is a copy of `best_skill/`. A file is the one so named, or the main prompt."""
        names = self._digests["best"]
        if not fixed.is_dir():
            alike = [name for name in names if Path(name).name == fixed.name]
            if len(alike) < 2:
                return {next(iter(alike), self.training.main_file): fixed}
            cause = f"the skill has several files named {fixed.name}"
        else:
            files = self._files_in(fixed)
            known = files.keys() & names.keys()
            if known and (self.has_folder or len(known) == len(files)):
                return files
            unknown = listing(sorted(files.keys() - names.keys())) or "nothing"
            cause = f"it holds {unknown}, and the trained files are {listing(names)}"
        fix = f"give a fixed copy of the folder {near(self.folder / BEST_FILES)}"
        raise InputError(Problem(fixed, cause, fix))

    def _files_in(self, copy: Path) -> dict[str, Path]:
        """Without what can be no part of a skill, such as cases, caches and an editor's backups."""
        belongs, names = part_of_skill(copy, copy), self._digests["best"]
        known = {copy / part for name in map(Path, names) for part in (name, *name.parents)}

        def keep(path: Path) -> bool:
            return path in known or (
                belongs(path) and path.name == without_backup_ending(path.name)
            )

        return list_files(copy, keep)

    def command(self, verb: str, *options: str) -> str:
        return command_line(["skillopt", verb, near(self.folder), *options])


def open_trained(folder: Path) -> FinishedTraining:
    path = folder / TRAINING_REPORT
    if not path.exists():
        runs = [near(found.parent) for found in sorted(folder.glob(f"*/{TRAINING_REPORT}"))]
        fix = f"name one of {listing(runs)}" if runs else "run `skillopt train` first"
        raise InputError(Problem(folder, "no training has left its result here", fix))
    report = read_report(path)
    training = report.training
    paths = (name + each.path for name, each in training.prompts.items()) if training else ()
    if training is None or "\0" in "".join([report.root, report.skill, report.suite, *paths]):
        raise InputError(Problem(path, "this is not a training's report", "train again"))
    for name in (*training.files, *training.unchanged_files):
        if not is_inner_path(name):
            cause = f"it names {name!r}, which is not a path inside a skill's folder"
            raise InputError(Problem(path, cause, "train again"))
    if "main_file" not in training.model_fields_set:  # Release 0.1.0 had no names for prompts.
        training.main_file = Path(report.skill).name
    return FinishedTraining(folder, report, training)


def is_inner_path(name: str) -> bool:
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))


def named_run(given: Path) -> Path | None:
    """The output folder that a path names, itself or through one of its files."""
    path = absolute(given)
    if not path.exists():
        fix = f"name a skill, or the folder that `skillopt train` wrote inside {OUT_FOLDER}"
        raise InputError(Problem(given, "there is no such file or folder", fix))
    if path.is_dir() and (path / TRAINING_REPORT).exists():
        return path
    copies = [each for each in (path, *path.parents) if each.name == BEST_FILES]
    for folder in (*[path.parent] * path.is_file(), *(each.parent for each in copies)):
        if (folder / TRAINING_REPORT).exists():
            # `--out` may have put the run beside the live skill.
            live = map(Path.resolve, open_trained(folder).live_paths.values())
            return None if path.resolve() in live else folder
    return path if path.is_dir() and not is_suite(path) else None


def fix_in_run(given: Path) -> Path | None:
    """A prompt that the user has saved in a run's folder is their fix of that run."""
    is_ours = given.name in (BEST_SKILL, "report.md", AUDIT_REPORT)
    is_text = given.is_file() and given.suffix.lower() in PROMPT_SUFFIXES
    return given if is_text and not is_ours and named_run(given) == absolute(given).parent else None


def run_folder(given: Path, rootdir_for: RootdirFor) -> Path:
    """The output folder that a path names, or that of the skill which it names."""
    path = absolute(given)
    folder = path if path.is_dir() else path.parent
    return named_run(given) or default_out(rootdir_for(folder), folder)


def default_out(root: Path, suite_folder: Path) -> Path:
    return root / OUT_FOLDER / slug_of(suite_name(root, suite_folder))


def read_texts(files: Mapping[str, Path]) -> dict[str, str]:
    return {name: read_exact_text(path, limits.SKILL_BYTES) for name, path in files.items()}


def sha256_of_all(texts: Mapping[str, str]) -> str:
    return _joined({name: sha256(text) for name, text in texts.items()})


def _joined(digests: Mapping[str, str]) -> str:
    """That of a lone prompt is its file's own, as in the audits of release 0.1.0."""
    if len(digests) == 1:
        return next(iter(digests.values()))
    return sha256(json.dumps(sorted(digests.items())))


def sha256(text: str) -> str:
    return File(text.encode()).digest
