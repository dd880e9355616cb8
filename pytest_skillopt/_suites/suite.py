"""A suite: a skill, its cases and its settings."""

import glob
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from pytest_skillopt._case_files import promptfoo_configs_in
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import list_files, read_files
from pytest_skillopt._core.places import absolute, relative_path
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers import ReadContext, read_cases
from pytest_skillopt._suites.readers.promptfoo_config import Config, inline_prompt, is_promptfoo
from pytest_skillopt._suites.recorded_splits import RecordedSplits
from pytest_skillopt._suites.references import ReferenceReader, referenced_by
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.settings_files import (
    SETTINGS_NAME,
    Layer,
    file_layer,
    resolve_settings,
)
from pytest_skillopt._suites.siblings import Sibling, find_siblings
from pytest_skillopt._suites.skill import (
    MARKS_NAME,
    SPLITS_NAME,
    Subject,
    part_of_skill,
    read_skill,
    skill_file_in,
)
from pytest_skillopt._suites.splits import Splits, split_cases
from skillopt_graders import Grader


@dataclass(frozen=True, kw_only=True)
class Suite:
    root: Path
    folder: Path
    skill_path: Path
    """The main prompt's file."""
    other_prompt_paths: Mapping[str, Path] = field(default_factory=dict)
    subject: Subject
    """Without its files until `with_skill_files`: a chat target gets only `with_references`."""
    all_cases: tuple[Case, ...]
    settings: Settings
    splits_file: Path | None = None
    """Where trainings record their splits. None for a suite whose maker keeps them itself."""
    unsent_files: Mapping[str, str] = field(default_factory=dict)
    """Why the target does not get a file that the skill names or holds a link to."""
    given_files: Mapping[str, str] = field(default_factory=dict)
    """Texts that a script gave in place of the skill's other files, or beside them."""
    untracked: Mapping[str, str] = field(default_factory=dict)
    """Why something that the target uses is not among the subject's sources."""

    @property
    def prompt_paths(self) -> dict[str, Path]:
        """By name. A prompt that was given as text has none."""
        paths = {self.subject.main_file: self.skill_path, **self.other_prompt_paths}
        return {name: path for name, path in paths.items() if path.is_file()}

    @property
    def own_files(self) -> set[Path]:
        """The prompts, cases and settings. None is a source, even if a program names it."""
        named = {self.folder / name for name in (*self.settings.skill, SPLITS_NAME, MARKS_NAME)}
        cases = {case.source for case in self.all_cases if case.source.suffix != ".py"}
        return {*self.prompt_paths.values(), *named, *cases, *self.settings_files}

    @property
    def settings_files(self) -> set[Path]:
        """With the file that `mcp` names."""
        names = [
            SETTINGS_NAME,
            *([self.settings.mcp] if isinstance(self.settings.mcp, str) else []),
        ]
        return {self.root / SETTINGS_NAME, *(absolute(self.folder / name) for name in names)}

    def watched(self, patterns: Sequence[str] | None = None) -> list[Path]:
        """The files that these globs match, by default those of `watch`. A folder counts whole."""
        names = {
            name
            for pattern in (self.settings.watch if patterns is None else patterns)
            for each in (pattern, f"{pattern}/**")
            for name in glob.glob(each, root_dir=self.folder, recursive=True)  # noqa: PTH207
        }
        return sorted(filter(Path.is_file, (absolute(self.folder / name) for name in names)))

    @cached_property
    def name(self) -> str:
        return suite_name(self.root, self.folder)

    @cached_property
    def cases(self) -> tuple[Case, ...]:
        return tuple(case for case in self.all_cases if not self.excludes(case))

    def excludes(self, case: Case) -> bool:
        names = (case.id, case.id.rpartition("::")[2], case.line_id, case.variant_of)
        return is_excluded(self.settings.exclude, *filter(None, names))

    @property
    def recorded_splits(self) -> RecordedSplits:
        if self.splits_file is None:
            return RecordedSplits(self.folder, {})
        return RecordedSplits.read(self.splits_file)

    @cached_property
    def splits(self) -> Splits:
        return self.splits_after(self.recorded_splits)

    def splits_after(self, earlier: RecordedSplits) -> Splits:
        """Only the description decides a trigger case, and only the body decides the others."""
        triggers = self.settings.train == "description"
        cases = [case for case in self.cases if case.trigger == triggers]
        return split_cases(cases, self.settings.split, self.settings.seed, earlier.splits_of(cases))

    @property
    def has_trigger_cases(self) -> bool:
        return any(case.trigger for case in self.cases)

    def siblings(self) -> dict[str, Sibling]:
        """None without a trigger case, since no other case installs them."""
        if not (self.has_trigger_cases and self.skill_folder):
            return {}
        return find_siblings(self.root, self.folder, self.subject.name, self.settings.siblings)

    def with_skill_files(self) -> "Suite":
        if (folder := self.skill_folder) is None:
            return self
        links: dict[str, str] = {}
        keep = self.skill_filter(self.root, folder, self.subject, links)
        files = read_files(list_files(folder, keep))
        reader = ReferenceReader(folder, lambda _: False)
        referenced_by(self.subject.prompt, self.subject.name, reader.read)
        subject = replace(self.subject, files=files, file_access="all")
        return replace(self, subject=subject, unsent_files=links | reader.unsent)

    def with_references(self) -> "Suite":
        """With the text files that a chat target is sent beside the skill."""
        if self.settings.skill_files == "hidden" or (folder := self.skill_folder) is None:
            return self
        links: dict[str, str] = {}
        reader = ReferenceReader(folder, self.skill_filter(self.root, folder, self.subject, links))
        found = referenced_by(self.subject.prompt, self.subject.name, reader.read)
        subject = replace(self.subject, references=found, file_access="named")
        return replace(self, subject=subject, unsent_files=links | reader.unsent)

    @property
    def skill_folder(self) -> Path | None:
        """None for a lone prompt file. Whatever lies around its cases is no part of it."""
        if self.all_cases and all(case.sends_the_subject for case in self.all_cases):
            return None
        own = self.skill_path == skill_file_in(self.skill_path.parent)
        folder = self.skill_path.parent if own else self.folder
        return folder if skill_file_in(folder) else None

    def skill_filter(
        self, root: Path, folder: Path, skill: Subject, refused_links: dict[str, str] | None = None
    ) -> Callable[[Path], bool]:
        """What in `folder` is the skill's.

        A case's input, or a script or an expected answer that a grader's command names, is not,
        unless the skill's text names it too. A file of cases never is.
        """
        belongs = part_of_skill(folder, root, refused_links)
        of_cases = set(self.grader_words)
        sources = self._relative(
            {p for c in self.all_cases for p in c.answer_paths} | self.settings_files
        )
        of_cases |= self._relative({p for case in self.all_cases for p in case.input_paths})

        def keep(path: Path) -> bool:
            name = path.relative_to(folder).as_posix()
            named = name in of_cases or f"{name}/" in of_cases
            return belongs(path) and name not in sources and (not named or name in skill.text)

        return keep

    @cached_property
    def grader_words(self) -> frozenset[str]:
        """All that may be a path in the graders' commands."""
        graders = filter(None, (case.all_graders for case in self.all_cases))
        commands = " ".join({text for grader in graders for text in grader._internals()})
        return frozenset(word.lstrip("./") for word in re.findall(r"[\w./-]+", commands))

    def _relative(self, paths: set[Path]) -> set[str]:
        """An input file is known by its real path, and the folder may be reached by a link."""
        folders = (self.folder, self.folder.resolve())
        return {relative_path(p, each) for p in paths for each in folders}


def suite_name(root: Path, folder: Path) -> str:
    return relative_path(folder, root)


def slug_of(name: str) -> str:
    """A folder name that is unique to a suite's name."""
    if name == ".":
        return "_root"
    slug = name.replace("/", "--")
    if re.fullmatch(r"[a-z0-9]+([-_/][a-z0-9]+)*", name) and len(slug) < 100:
        return slug
    readable = re.sub(r"[^\w-]", "", slug, flags=re.ASCII).strip("-")[-80:]
    return f"{readable}.{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}".lstrip(".")


def load_settings(root: Path, folder: Path, flags: Sequence[Layer]) -> Settings:
    files = [file_layer(path / SETTINGS_NAME) for path in dict.fromkeys([root, folder])]
    return resolve_settings([*files, *flags])


def load_suite(
    root: Path,
    folder: Path,
    skill_path: Path | None,
    case_files: Sequence[Path],
    flags: Sequence[Layer],
    grader_types: Mapping[str, type[Grader]],
) -> Suite:
    """Read a suite whole. The error lists every problem in all of its files.

    A `skill_path` that is none of the suite's own prompts takes the place of the main one.
    """
    problems: list[Problem] = []
    skill, paths = Subject(folder.name, ""), {}
    with gathering(problems):
        settings = load_settings(root, folder, flags)
        paths = prompt_files(root, folder, settings, case_files)
    if skill_path and skill_path != skill_file_in(folder):
        paths[next(iter(paths), skill_path.name)] = skill_path
    elif skill_path and not paths:
        paths = {"SKILL.md": skill_path}
    with gathering(problems):
        if paths:
            skill = read_prompts(paths, folder.name)
        elif not problems:
            fix = "put the cases beside a SKILL.md, or name the prompt as `skill` in skillopt.yaml"
            raise InputError(Problem(folder, "there is no SKILL.md for these cases", fix))
    with gathering(problems):
        context = ReadContext(root, folder, skill.name, grader_types, tuple(skill.prompts))
        cases = read_case_files(case_files, context)
    if problems:
        raise InputError(*dict.fromkeys(problems))
    return Suite(
        root=root,
        folder=folder,
        skill_path=paths.pop(skill.main_file),
        other_prompt_paths=paths,
        subject=skill,
        all_cases=cases,
        settings=settings,
        splits_file=folder / SPLITS_NAME,
    )


def prompt_files(
    root: Path, folder: Path, settings: Settings, case_files: Sequence[Path] = ()
) -> dict[str, Path]:
    """By name, the main one first: those of `skill`, the folder's SKILL.md, or promptfoo's."""
    own = skill_file_in(folder)
    if not (own or settings.skill):
        configs = filter(is_promptfoo, case_files or promptfoo_configs_in(folder))
        return dict(each for c in configs for each in Config(c, root, folder).subject_files.items())
    shared = own and settings.skill and folder != root and load_settings(root, root, ()).skill
    if not settings.skill or settings.skill == shared:
        return {"SKILL.md": own} if own else {}
    paths: dict[str, Path] = {}
    where = folder / SETTINGS_NAME if (folder / SETTINGS_NAME).exists() else "skill"
    for written in settings.skill:
        path = absolute(folder / written)
        name = path.name if Path(written).anchor else Path(os.path.normpath(written)).as_posix()
        name = re.sub(r"^(\.\./)+", "", name)
        if not path.is_file():
            cause, fix = f"`skill` names {written}, which is not a file", "give its path from here"
            raise InputError(Problem(where, cause, fix))
        if name in paths or path in paths.values():
            raise InputError(Problem(where, f"`skill` names {name} twice", "keep or rename one"))
        paths[name] = path
    return paths


def read_prompts(paths: Mapping[str, Path], default_name: str) -> Subject:
    def read(path: Path) -> Subject:
        text = inline_prompt(path)
        return read_skill(path, default_name) if text is None else Subject(default_name, text)

    main, *others = paths
    texts = {name: read(paths[name]).text for name in others}
    return replace(read(paths[main]), main_file=main, other_prompts=texts)


def read_case_files(paths: Sequence[Path], context: ReadContext) -> tuple[Case, ...]:
    problems: list[Problem] = []
    cases: dict[str, Case] = {}
    for path in sorted(paths, key=lambda path: not is_promptfoo(path)):
        if any(path in case.template.files for case in cases.values() if case.template):
            continue  # It holds a promptfoo config's tests, under a name such as cases.yaml.
        with gathering(problems):
            for case in read_cases(path, context):
                with gathering(problems):
                    unique = _with_unique_id(case, cases)
                    cases[unique.id] = unique
    if problems:
        raise InputError(*problems)
    return tuple(cases.values())


@contextmanager
def gathering(problems: list[Problem]) -> Iterator[None]:
    """Note an input error and carry on, so that all of them are listed together."""
    try:
        yield
    except InputError as error:
        problems += error.problems


def _with_unique_id(case: Case, earlier: Mapping[str, Case]) -> Case:
    """Files that number their cases may share numbers. A name used twice is a mistake."""
    if (other := earlier.get(case.id)) is None:
        return case
    qualified = f"{case.source.name}:{case.id}"
    if re.fullmatch(r"(\w+-)?\d+", case.id) and qualified not in earlier:
        return replace(case, id=qualified)
    cause = f"the id {case.id!r} is already used in {other.source.name}, line {other.line}"
    raise InputError(Problem(case.source, cause, "give each case its own id", case.line))


def is_excluded(patterns: Sequence[str], *names: str) -> bool:
    # Ids of Python tests hold brackets.
    globs = (re.sub(r"[\[?]", r"[\g<0>]", pattern) for pattern in patterns)
    return any(fnmatchcase(name, each) for each in globs for name in names)
