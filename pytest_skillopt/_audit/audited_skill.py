"""What is audited: a training's best skill, the user's fix of it, or a live skill."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pytest_skillopt._audit.audited_file import AuditedFile
from pytest_skillopt._audit.folder import AuditedFolder, read_folder, with_changes
from pytest_skillopt._audit.trained import (
    FinishedTraining,
    RootdirFor,
    default_out,
    fix_in_run,
    named_run,
    open_trained,
    read_texts,
    run_folder,
)
from pytest_skillopt._case_files import case_files_in, is_case_file_name, is_suite
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import clean
from pytest_skillopt._core.places import absolute
from pytest_skillopt._core.redaction import aliases
from pytest_skillopt._modes.extensions import Extensions
from pytest_skillopt._reports.folder import BEST_FILES, BEST_SKILL
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers import ReadContext
from pytest_skillopt._suites.settings_files import Layer
from pytest_skillopt._suites.skill import SPLITS_NAME, Subject, skill_file_in
from pytest_skillopt._suites.suite import (
    Suite,
    load_settings,
    prompt_files,
    read_case_files,
)
from pytest_skillopt._training.templates import is_agent_skill


@dataclass(frozen=True, kw_only=True)
class AuditedSkill:
    path: Path
    """The audited file, or the folder of the audited files."""
    suite: Suite
    """Its subject has the audited texts, and its paths are those of the live files."""
    out: Path
    trained: FinishedTraining | None
    is_fix: bool
    extensions: Extensions
    unread: InputError | None
    """Why the case files could not be read."""
    shipped: Mapping[str, str]
    """The prompts, and each other file that differs from the seed's, exactly as saved."""
    folder: AuditedFolder

    @cached_property
    def files(self) -> list[AuditedFile]:
        """The prompts, then the folder's other text files."""
        suite, prompts = self.suite, self.suite.subject.prompts
        others = {
            name: file.data.decode(errors="replace")
            for name, file in self.folder.files.items()
            if name not in self.folder.unchecked
        }
        return [
            AuditedFile(
                name,
                clean(text),
                self._seed_of(name, text),
                suite.prompt_paths.get(name, (self.folder.path or suite.folder) / name),
                is_prompt=name in prompts,
            )
            for name, text in (prompts | others).items()
        ]

    @cached_property
    def whole_seed(self) -> str | None:
        """All of its files. What training only moved from one to another is not new."""
        return "\n\n".join(file.seed or "" for file in self.files) if self.trained else None

    def _seed_of(self, name: str, text: str) -> str | None:
        if self.trained is None:
            return None
        return self.trained.seed_of(name) if name in self.shipped else clean(text)

    def label(self, file: AuditedFile) -> str:
        """A finding's `file`."""
        return file.name if len(self.files) > 1 else ""

    def cases(self) -> list[Case]:
        """The suite's, and those that only the training knew: Python tests, or cases since cut."""
        cases = self.cases_by_reported_id()
        for name, task in self.trained.report.tasks.items() if self.trained else ():
            cases.setdefault(name, Case(id=name, task=task, grader=None, source=self.out))
        return list(cases.values())

    def cases_by_reported_id(self) -> dict[str, Case]:
        names = aliases(case.id for case in self.suite.all_cases)
        return {names[case.id]: case for case in self.suite.all_cases}

    def train_ids(self) -> set[str]:
        splits = self.trained.report.splits if self.trained else self.suite.splits.ids()
        cases = self.cases_by_reported_id()
        return {cases[name].id if name in cases else name for name in splits.get("train", ())}


def _suite_of(prompt: Path, root: Path) -> Path:
    """The folder above it whose `skill` setting names it, or else its own."""
    for folder in prompt.parents:
        if folder.is_relative_to(root) and is_suite(folder):
            names = load_settings(root, folder, ()).skill
            if prompt in (absolute(folder / name) for name in names):
                return folder
    return prompt.parent


def _case_files(folder: Path, root: Path) -> list[Path]:
    """Those beside a lone prompt count too, though pytest would not collect them."""
    if is_suite(folder):
        return case_files_in(folder, root)
    return sorted(path for path in folder.glob("*") if is_case_file_name(path.name))


def find_subject(
    given: Path,
    *,
    fixed: Path | None,
    case_file: Path | None,
    flags: Sequence[Layer],
    rootdir_for: RootdirFor,
    extensions_for: Callable[[Path], Extensions],
) -> AuditedSkill:
    trained, fixed = None, fixed or fix_in_run(given)
    if fixed or named_run(given):
        trained = open_trained(run_folder(given, rootdir_for))
        shipped, live = read_texts(trained.files_to_ship(fixed)), trained.live_paths
        texts = {name: shipped[name] for name in trained.training.prompts}
        changes = {n: shipped.get(n) for n in (*trained.training.files, *shipped) if n not in texts}
        is_lone = len(shipped) == 1 and not trained.training.unchanged_files
        path = absolute(fixed or trained.folder / (BEST_SKILL if is_lone else BEST_FILES))
        skill_folder = trained.skill_folder
        root, out = trained.root, trained.out
        folder = absolute(root / trained.report.suite)
        settings = load_settings(root, folder, flags)
    else:
        path = absolute(given)
        root = rootdir_for(path if path.is_dir() else path.parent)
        folder = path if path.is_dir() else _suite_of(path, root)
        out, settings = default_out(root, folder), load_settings(root, folder, flags)
        live = prompt_files(root, folder, settings) if path.is_dir() else {path.name: path}
        if not live:
            raise InputError(Problem(given, "it has no SKILL.md or `skill`", "name a prompt file"))
        texts = shipped = read_texts(live)
        first, changes = next(iter(live.values())), {}
        skill_folder = first.parent if is_agent_skill(first.name) else None
        path = first if len(live) == 1 else path

    (main, text), *others = texts.items()
    name = frontmatter.field(text, "name") or folder.name
    suite = Suite(
        root=root,
        folder=folder,
        skill_path=live.get(main, folder / main),
        other_prompt_paths={name: path for name, path in live.items() if name != main},
        subject=Subject(name, text, main_file=main, other_prompts=dict(others)),
        all_cases=(),
        splits_file=folder / SPLITS_NAME,
        settings=settings,
    )
    files = [absolute(case_file)] if case_file else _case_files(folder, root)
    extensions = extensions_for(folder)
    context = ReadContext(root, folder, name, extensions.graders, tuple(texts))
    unread = None
    try:
        suite = replace(suite, all_cases=read_case_files(files, context))
    except InputError as error:
        if case_file:
            raise
        unread = error
    if skill_folder and skill_file_in(skill_folder):
        contents = read_folder(skill_folder, suite, changes)
    else:
        contents = AuditedFolder(files=with_changes({}, changes))
    return AuditedSkill(
        shipped=shipped,
        folder=contents,
        path=path,
        suite=suite,
        out=out,
        trained=trained,
        is_fix=bool(fixed),
        extensions=extensions,
        unread=unread,
    )
