"""Which of the base's suites each of today's folders continues, whatever it is called now."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from pytest_skillopt._case_files import (
    case_files_in,
    has_skill,
    is_case_file_name,
    is_promptfoo_name,
    promptfoo_configs_in,
)
from pytest_skillopt._case_layouts import LIKELY_PATH
from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.files import read_text
from pytest_skillopt._core.places import relative_path
from pytest_skillopt._gate.changes import read_lines
from pytest_skillopt._gate.merge_base import MergeBase
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.readers import ReadContext
from pytest_skillopt._suites.readers.promptfoo_config import Config
from pytest_skillopt._suites.settings_files import SETTINGS_NAME, file_layer, resolve_settings
from pytest_skillopt._suites.skill import SKILL_NAMES, skill_file_in

_LIKENESS_OF_A_RENAME = 0.5
_SELECTS_TESTS = re.compile(
    r"skillopt|addopts|testpaths|norecursedirs|collect_ignore|ignore_collect|modifyitems"
    r"|--deselect|--ignore|\B-k\b|^[+-]\s*args:",
    re.MULTILINE | re.IGNORECASE,
)


@dataclass(frozen=True)
class _Contents:
    """Enough of a folder to recognise it under another name."""

    text: str | None
    """Its main prompt. None if it holds no skill."""
    tasks: frozenset[str]
    tests: frozenset[str]
    is_promptfoo: bool = False


class Moves:
    """Folders are real paths in the working tree."""

    def __init__(self, base: MergeBase) -> None:
        self._base = base
        self._root = base.root.resolve()
        self._read = lru_cache(maxsize=None)(_read)
        self.suites = self._folders(base.files)
        """The folders that may have been suites at the base."""
        changed = [base.repository / name for name in base.changed]
        self.touched = sorted(self.suites & {folder for p in changed for folder in p.parents})
        self.came_from: dict[Path, Path] = {}
        """For a skill in a new place, its folder at the base."""
        for folder in sorted(self._folders(base.changed)):
            if self._is_new(folder):
                likeness = {was: self._likeness(was, folder) for was in self.touched}
                if max(likeness.values(), default=0) >= _LIKENESS_OF_A_RENAME:
                    self.came_from[folder] = max(likeness, key=likeness.__getitem__)

    def today(self, folder: Path) -> _Contents:
        return self._read(self._root, folder)

    def before(self, folder: Path) -> _Contents:
        if folder not in self.suites:
            return _Contents(None, frozenset(), frozenset())
        self._base.copy([folder])
        copy_other_layouts(self._base)
        self._base.copy((folder / name).resolve() for name in _named_prompts(self._place(folder)))
        return self._read(self._place(self._root), self._place(folder))

    def had_cases(self, folder: Path) -> bool:
        was = self.before(folder)
        return bool(was.tasks or was.tests) and not was.is_promptfoo

    def promptfoo_prompts(self, folder: Path) -> dict[str, Path]:
        """Those of the base's config, if the ones that are files are still there."""
        if not self.before(folder).is_promptfoo:
            return {}
        self._base.copy_all()
        root, was = self._place(self._root), self._place(folder)
        with suppress(InputError):
            then = Config(promptfoo_configs_in(was)[0], root, was).subject_files
            now = {n: self._root / relative_path(p, root) for n, p in then.items() if p.is_file()}
            if now and all(map(Path.is_file, now.values())):
                return then | now
        return {}

    def left_its_prompts(self, folder: Path) -> bool:
        """Whether a suite is gone, and the prompt files that it named are still there."""
        if self.before(folder).text is None or folder in self.came_from.values():
            return False
        names = _named_prompts(self._place(folder))
        return bool(names) and all((folder / name).resolve().is_file() for name in names)

    def judged_elsewhere(self, folder: Path, was: Path) -> frozenset[str]:
        """The tasks of `was` that other suites answer for, when its cases are now in several.

        A case that none of them holds is judged by the one that holds the most.
        """
        family = [was, *(new for new, old in self.came_from.items() if old == was)]
        family = [each for each in family if self.today(each).text is not None]
        if folder not in family or len(family) == 1:
            return frozenset()
        tasks = self.before(was).tasks
        heir = max(family, key=lambda each: (len(tasks & self.today(each).tasks), each != was))
        if folder != heir:
            return tasks - self.today(folder).tasks
        held = (self.today(each).tasks for each in family)
        return frozenset().union(*held) - self.today(folder).tasks

    def _is_new(self, folder: Path) -> bool:
        if (today := self.today(folder)).text is None:
            return False
        before = self.before(folder)
        return before.text is None or (before.is_promptfoo and not today.is_promptfoo)

    def _place(self, folder: Path) -> Path:
        return self._base.place_of(folder)

    def _folders(self, names: Iterable[str]) -> set[Path]:
        paths = [self._base.repository / name for name in names if _marks_a_suite(name)]
        folders = {p.parent.parent if p.parent.name == "evals" else p.parent for p in paths}
        folders |= {p.parent for p in paths if is_promptfoo_name(p.name)}
        return {folder for folder in folders if folder.is_relative_to(self._root)}

    def _likeness(self, was: Path, folder: Path) -> float:
        """Cases that moved count most. A copy of a suite that is still there is a new skill."""
        old, stays, new = self.before(was), self.today(was), self.today(folder)
        if old.text is None or new.text is None:
            return 0
        score = float(self._marker_moved(was, folder))
        for left, arrived in (
            (old.tasks - stays.tasks, new.tasks),
            (old.tests - stays.tests, new.tests),
        ):
            if left and len(left & arrived) >= min(2, len(left)):
                score += 2 + len(left & arrived) / len(left)
        if stays.text is None or (stays.text != old.text and not (stays.tasks or stays.tests)):
            name = frontmatter.field(old.text, "name")
            score += bool(name) and name == frontmatter.field(new.text, "name")
            score += difflib.SequenceMatcher(None, old.text.split(), new.text.split()).ratio()
        return score

    def _marker_moved(self, was: Path, folder: Path) -> bool:
        """Whether a Python file that marked tests for one folder now names the other instead."""
        old, new = (
            re.compile(rf"skill\([^)]*\b{re.escape(each.name)}['\"/]") for each in (was, folder)
        )
        names = (name for name in self._base.changed if name.endswith(".py"))
        for path in (self._base.repository / name for name in names if name in self._base.files):
            self._base.copy([path])
            before, after = _text(self._place(path)), _text(path)
            if old.search(before) and new.search(after) and not old.search(after):
                return True
        return False


@lru_cache(maxsize=1)
def moves_since(base: MergeBase) -> Moves:
    return Moves(base)


@lru_cache(maxsize=1)
def copy_other_layouts(base: MergeBase) -> None:
    """Their cases and fixtures may lie anywhere, and which skill they test depends on the rest."""
    if any(map(LIKELY_PATH.search, base.files)):
        base.copy([base.root])


def unseen_suites(
    base: MergeBase, gated: Collection[Path], asked: Collection[Path], tested: Collection[Path] = ()
) -> list[Path]:
    """Skills that had cases at the base, and that the change itself keeps out of this run.

    `gated` are the suites that the run has, `asked` the paths that it was given, and `tested` the
    base's suites with Python tests that the change touches.
    """
    moves, root = moves_since(base), base.root.resolve()
    seen, with_tests = ({folder.resolve() for folder in each} for each in (gated, tested))
    reselected = bool(_SELECTS_TESTS.search(base.run_changes))
    everywhere = reselected or base.name_of(root / SETTINGS_NAME) in base.changed
    candidates = {*(moves.suites if everywhere else moves.touched), *moves.came_from, *with_tests}
    unseen = []
    for folder in sorted(candidates - seen):
        was, today = moves.came_from.get(folder, folder), moves.today(folder)
        if moves.before(was).is_promptfoo:
            continue
        own = moves.before(was).tasks - moves.judged_elsewhere(folder, was)
        is_stub = folder in moves.came_from.values() and not (own or today.tasks)
        is_gone = (today.text is None or today.is_promptfoo) and not moves.left_its_prompts(folder)
        if is_gone or is_stub or not (own or was in with_tests):
            continue
        places = [path.resolve() for path in asked]
        in_scope = any(each.is_relative_to(path) for each in (folder, was) for path in places)
        settings = (each / SETTINGS_NAME for each in (root, folder))
        excludes = any(base.name_of(p) in base.changed and "exclude" in _text(p) for p in settings)
        # Otherwise it still has its cases where it had them, and the command line left it out.
        if reselected or (in_scope and (folder != was or excludes or not today.tasks)):
            unseen.append(base.root / folder.relative_to(root))
    return unseen


def lost_promptfoo_suites(
    base: MergeBase,
    gated: Collection[Path],
    asked: Collection[Path],
    runs_config: Callable[[Path, Path, Collection[Path]], bool],
) -> list[Path]:
    """Folders whose config this command ran at the base and not today, with their prompts left."""
    moves, seen = moves_since(base), {folder.resolve() for folder in gated}
    seen |= {was for folder, was in moves.came_from.items() if folder in seen}
    root, places = base.root.resolve(), [path.resolve() for path in asked]
    named = [base.place_of(path) for path in places]
    return [
        base.root / folder.relative_to(root)
        for folder in moves.touched
        if folder not in seen
        and any(map(folder.is_relative_to, places))
        and moves.before(folder).is_promptfoo
        and not has_skill(folder)
        and runs_config(base.place_of(folder), base.place_of(root), named)
        and moves.promptfoo_prompts(folder)
    ]


def _marks_a_suite(name: str) -> bool:
    file = name.rpartition("/")[2]
    return (
        file in (*SKILL_NAMES, SETTINGS_NAME) or is_case_file_name(file) or is_promptfoo_name(file)
    )


def _named_prompts(folder: Path) -> list[str]:
    with suppress(InputError):
        return resolve_settings([file_layer(folder / SETTINGS_NAME)]).skill
    return []


def _read(root: Path, folder: Path) -> _Contents:
    if not folder.is_dir():
        return _Contents(None, frozenset(), frozenset())
    main = next(
        ((folder / name).resolve() for name in _named_prompts(folder)), skill_file_in(folder)
    )
    context = ReadContext(root, folder, folder.name, {})
    is_promptfoo = main is None
    if is_promptfoo and (main := next(iter(promptfoo_configs_in(folder)), None)):
        with suppress(InputError):
            context = replace(context, prompt_names=tuple(Config(main, root, folder).subject_files))
    if main is None or not main.is_file():
        return _Contents(None, frozenset(), frozenset())
    cases, _ = read_lines(case_files_in(folder, root), context)
    code = "".join(map(_text, [*folder.glob("test_*.py"), *folder.glob("*/test_*.py")]))
    tests = re.findall(r"def (test\w*)\([^)]*\bagent\b", code)
    return _Contents(
        _text(main), frozenset(case.task for case in cases), frozenset(tests), is_promptfoo
    )


def _text(path: Path) -> str:
    try:
        return read_text(path)
    except InputError:
        return ""
