"""Which of a skill's files training may edit, and which it may create."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

from pytest_skillopt._case_files import is_case_file_name
from pytest_skillopt._core import limits
from pytest_skillopt._core.places import is_reserved_on_windows
from pytest_skillopt._suites.file_kinds import is_code
from pytest_skillopt._suites.prompt_template import PromptTemplate
from pytest_skillopt._suites.references import is_private
from pytest_skillopt._suites.skill import is_never_part
from pytest_skillopt._suites.sources import find_sources
from pytest_skillopt._suites.suite import Suite

_AGENT_INSTRUCTIONS = ("skill.md", "claude*.md", "agents*.md", "gemini.md")
_ONLY_IF_NAMED = ("licen[cs]e*", "notice*", "copying*", *_AGENT_INSTRUCTIONS)
_NEW_NAME = re.compile(r"(?:\w[\w-]{0,59}/){0,3}\w[\w.-]{0,79}\.\w{1,10}", re.ASCII)


@dataclass(frozen=True)
class TrainableFiles:
    names: Sequence[str]
    """The seed's files that may be edited, the prompts first."""
    locked: Mapping[str, str] = field(default_factory=dict)
    """Why each other file that `train_files` matches may not."""
    why_not_create: Callable[[str, str], str | None] | None = None
    """Given a new file's name and text. None if no file may be created."""
    patterns: Sequence[str] = ()
    """The globs that a new file's name must match, if the user gave any."""
    templates: Collection[PromptTemplate] = ()
    """One for each promptfoo prompt, which must still render after an edit."""


def trainable_files(suite: Suite, *, sandboxed: bool) -> TrainableFiles:
    """`sandboxed` says that the target runs the skill's code only in a sandbox."""
    subject, patterns, folder = suite.subject, suite.settings.train_files, suite.skill_folder

    def is_chosen(name: str) -> bool:
        if patterns is not None:
            return any(matches(name, pattern) for pattern in patterns)
        return name in subject.prompts or is_document(name, subject.texts[name])

    chosen = list(filter(is_chosen, subject.texts))
    templates = {(t.name, t.part): t for c in suite.cases if (t := c.template) and t.under_test}
    if templates and folder is None:
        used = {name for each in templates.values() for name in each.under_test}
        inline = dict.fromkeys(sorted(used - suite.prompt_paths.keys()), "it is in the config")
        chosen = [name for name in chosen if name in used and name not in inline]
        return TrainableFiles(chosen, inline, templates=list(templates.values()))
    if folder is None:
        return TrainableFiles(chosen)
    rules = _FolderRules(suite, folder, sandboxed)
    locked = {n: why for n in chosen if n not in subject.prompts and (why := rules.why_locked(n))}
    # A chat model's lone SKILL.md may be shipped as a system prompt, where no link can be followed.
    has_folder = subject.file_access == "all" or bool(subject.references)
    if patterns is not None:
        has_folder = subject.file_access != "none"
        has_folder &= any(pattern not in subject.texts for pattern in patterns)
    return TrainableFiles(
        names=[name for name in chosen if name not in locked],
        locked=locked,
        why_not_create=rules.why_not_create if has_folder else None,
        patterns=patterns or (),
        templates=list(templates.values()),
    )


def matches(name: str, pattern: str) -> bool:
    """`*` stays within a folder, `**` crosses any number, and a folder's name counts whole."""
    parts = name.split("/")
    reached = {0}
    for wanted in PurePosixPath(pattern).parts:
        if wanted == "**":
            reached = set(range(min(reached, default=len(parts) + 1), len(parts) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(parts) and fnmatchcase(parts[n], wanted)}
    return len(parts) in reached or (bool(reached) and "*" not in pattern)


def is_document(name: str, text: str) -> bool:
    """Whether a file of a skill is there to instruct the model."""
    return not (is_code(name, text) or _is_named(name, _ONLY_IF_NAMED))


def holds_cases_or_keys(name: str) -> bool:
    path = Path(name.lower())
    return is_case_file_name(path.name) or is_private(path)


class _FolderRules:
    def __init__(self, suite: Suite, folder: Path, sandboxed: bool) -> None:
        self._suite = suite
        self._folder = folder.resolve()
        self._sandboxed = sandboxed

    def why_locked(self, name: str) -> str | None:
        path = self._folder / name
        if holds_cases_or_keys(name):
            return "it is named like a file of cases or keys"
        if path.resolve() != path or self._names_of[path] > 1:
            return "it is reached through a symbolic link"
        if path in self._used_by_cases:
            return "a case or a grader uses it"
        if len(self._suite.subject.texts[name].encode()) > limits.SKILL_BYTES:
            return f"it is larger than {limits.SKILL_BYTES // limits.MB} MB"
        return None

    def why_not_create(self, name: str, text: str) -> str | None:
        patterns, path = self._suite.settings.train_files, self._folder / name
        if not _NEW_NAME.fullmatch(name):
            return "its name is not a plain path inside the skill, such as references/topic.md"
        if is_reserved_on_windows(name):
            return "a file of that name could not be checked out on Windows"
        if (
            any(map(is_never_part, name.lower().split("/")))
            or holds_cases_or_keys(name)
            or _is_named(name, _AGENT_INSTRUCTIONS)
            or path.name in self._words_of_graders
        ):
            return "its name is kept for cases, graders, settings or an agent's own files"
        if patterns is not None and not any(matches(name, pattern) for pattern in patterns):
            return "`train_files` does not name it"
        if is_code(name, text) and not (patterns and self._sandboxed):
            return "it would be code, which needs `train_files` and an agent with a sandbox"
        if not self._is_free(name):
            return "its path is taken, or leads through a link or out of the skill"
        return None

    def _is_free(self, name: str) -> bool:
        """On a file system that ignores case too."""
        belongs = self._suite.skill_filter(self._suite.root, self._folder, self._suite.subject)
        path = self._folder
        for part in name.split("/"):
            if not path.exists():
                return True
            if not path.is_dir() or any(
                each.name != part and each.name.lower() == part.lower() for each in path.iterdir()
            ):
                return False
            path /= part
            if path.is_symlink() or (path.exists() and not belongs(path)):
                return False
        return not os.path.lexists(path)

    @cached_property
    def _names_of(self) -> Counter[Path]:
        """An edit to a file with two names would be scored under one, and adopted under both."""
        return Counter((self._folder / name).resolve() for name in self._suite.subject.texts)

    @cached_property
    def _words_of_graders(self) -> set[str]:
        """Without folders, since a command may change to one first, or name `a.b` for a/b.py."""
        words = {word.rpartition("/")[2] for word in self._suite.grader_words}
        return words | {f"{word.rpartition('.')[2]}.py" for word in words if "." in word}

    @cached_property
    def _used_by_cases(self) -> set[Path]:
        """Inputs, and the code of graders and Python tests with all that it imports or names."""
        suite, cases = self._suite, self._suite.all_cases
        names = suite.subject.texts.keys() - suite.subject.prompts.keys()
        named = {self._folder / n for n in names if Path(n).name in self._words_of_graders}
        beside = {
            path
            for folder in {suite.folder, *(case.source.parent for case in cases)}
            for word in self._suite.grader_words
            if os.path.isfile(path := folder / word)  # noqa: PTH113 - a word may be too long.
        }
        tests = {case.source for case in cases if case.python}
        found = find_sources(suite.root, sorted(named | beside | tests)).digests
        inputs = {path for case in cases for path in case.input_paths}
        return {path.resolve() for path in (*named, *inputs, *(suite.root / n for n in found))}


def _is_named(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(Path(name).name.lower(), pattern) for pattern in patterns)
