"""A suite as it was at the base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_skillopt._case_files import (
    case_files_in,
    has_skill,
    is_case_file,
    is_suite,
    promptfoo_configs_in,
    suite_folder_of,
)
from pytest_skillopt._case_layouts import layout_of
from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.files import read_files
from pytest_skillopt._gate.changes import (
    FormerCase,
    SuiteChanges,
    compare_exclusions,
    compare_lines,
    compare_settings,
    grader_files,
    read_lines,
)
from pytest_skillopt._gate.merge_base import MergeBase
from pytest_skillopt._gate.moves import copy_other_layouts, moves_since
from pytest_skillopt._gate.rules import flags_at_base, stricter
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.marks import Marks
from pytest_skillopt._suites.model_spec import APP_SERVICES
from pytest_skillopt._suites.readers import ReadContext
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.settings_files import (
    SETTINGS_NAME,
    Layer,
    file_layer,
    resolve_settings,
)
from pytest_skillopt._suites.skill import MARKS_NAME, SKILL_NAMES, Subject, skill_file_in
from pytest_skillopt._suites.suite import (
    Suite,
    load_settings,
    prompt_files,
    read_prompts,
    suite_name,
)
from skillopt_graders import Grader


@dataclass(frozen=True)
class Baseline:
    was: Path
    """The suite's folder at the base, as a path in the working tree."""
    rules: Settings
    """Today's settings, with the stricter of each of the gate's rules."""
    suite: Suite | None = None
    """Read from the copy of the base. None for a new skill."""
    changes: SuiteChanges = field(default_factory=SuiteChanges)
    marks: Marks = field(default_factory=Marks)
    """The base's. They hold for both sides, so that no change can mark its own replies."""


def baseline_of(
    suite: Suite, base: MergeBase, types: Mapping[str, type[Grader]], flags: Sequence[Layer]
) -> Baseline:
    was, changes = _former_folder(suite, base), SuiteChanges()
    root, folder = base.place_of(suite.root), _copy_suite(suite, was, base)
    settings, differences = suite.settings, []
    try:
        settings = load_settings(root, folder, flags_at_base(flags, base))
        differences = compare_settings((root, folder), (suite.root, suite.folder))
    except InputError as error:
        changes.unreadable = error.problems[0].cause
    rules = stricter(settings, suite.settings)
    target = settings.target if settings.target and settings.target.model else rules.target
    settings = settings.model_copy(update={"watch": rules.watch, "target": target})
    runs_code = suite.subject.sources or settings.mcp or _judge_is_app(settings)
    has_templates = any(case.template for case in suite.all_cases)  # A config may name any file.
    if rules.watch or target != rules.target or runs_code or has_templates:
        base.copy_all()
    base.copy((was / name).resolve() for name in settings.skill)

    marks = Marks()
    try:
        marks = Marks.read(folder)
    except InputError as error:
        changes.unreadable = f"{MARKS_NAME}: {error.problems[0].cause}"
    changes.marks = [mark.case for mark in Marks.read(suite.folder).changed_since(marks)]

    subject = None
    try:
        if paths := _prompt_paths(suite, base, root, folder, settings):
            subject = read_prompts(paths, suite.folder.name)
    except InputError as error:
        changes.unreadable = error.problems[0].cause if is_suite(folder) else None
    if subject is None:
        changes.new = [case.id for case in suite.cases]
        return Baseline(was, rules, None, changes, marks)

    changes.settings = differences
    if was.resolve() != suite.folder.resolve():
        changes.renamed_from = suite_name(suite.root.resolve(), was)
    context = ReadContext(root, folder, subject.name, types, tuple(subject.prompts))
    copy_other_layouts(base)
    cases, problem = read_lines(_case_files(suite, folder, root), context)
    changes.unreadable = changes.unreadable or problem
    old = _suite(root, folder, paths, subject, cases, settings)
    if any("shell" in case.needs for case in cases):
        base.copy_all()
    return Baseline(was, rules, old, changes, marks)


def deleted_suite(folder: Path, base: MergeBase, flags: Sequence[Layer]) -> Suite:
    """Today's prompt files, for a suite that lost its cases, and the file that named them."""
    files = (base.root / SETTINGS_NAME, base.place_of(folder) / SETTINGS_NAME)
    settings = resolve_settings([*map(file_layer, files), *flags])
    left = moves_since(base).promptfoo_prompts(folder.resolve())
    paths = left or prompt_files(base.root, folder, settings)
    return _suite(base.root, folder, paths, read_prompts(paths, folder.name), (), settings)


def former_cases(
    baseline: Baseline, new: Suite, base: MergeBase, judge_changed: bool
) -> list[FormerCase]:
    """The base's lines that the change removed or may have eased. It fills in `changes`."""
    if (old := baseline.suite) is None:
        return []
    doubts = {"judge": "its judge was changed"} if judge_changed else {}
    if not judge_changed and _judge_is_app(old.settings):
        doubts["judge"] = "the program behind its judge was changed"
    # A command can read files that it does not name. Grading a stored reply again costs no call.
    own = {base.name_of(baseline.was / p.name) for p in old.own_files if p.parent == old.folder}
    changed = (base.repository / name for name in base.changed & base.files.keys() - own)
    if any(path.is_relative_to(baseline.was.resolve()) for path in changed):
        doubts["shell"] = "files that its command can read were changed"
    elsewhere = moves_since(base).judged_elsewhere(new.folder.resolve(), baseline.was.resolve())
    lines = compare_lines(old, new, baseline.changes, elsewhere, doubts)
    return [*lines, *compare_exclusions(old, new, baseline.changes)]


def with_same_inputs(old: Suite, new: Suite) -> Subject:
    """A case that comes or goes must not move its input in or out of the skill on one side."""
    if not skill_file_in(old.folder) or old.skill_path.parent != old.folder:
        return old.subject
    by_new = new.skill_filter(old.root, old.folder, old.subject)
    kept = {name: file for name, file in old.subject.files.items() if by_new(old.folder / name)}
    shared = {name: path for name in new.subject.files if (path := old.folder / name).is_file()}
    return replace(old.subject, files=read_files(shared) | kept)


def _judge_is_app(settings: Settings) -> bool:
    """The judge follows the optimizer, and that the target, whose code the subject covers."""
    named = (spec for spec in (settings.judge, settings.optimizer) if spec and spec.model)
    return (judge := next(named, None)) is not None and judge.service in APP_SERVICES


def _suite(
    root: Path,
    folder: Path,
    paths: dict[str, Path],
    subject: Subject,
    cases: Sequence[Case],
    settings: Settings,
) -> Suite:
    return Suite(
        root=root,
        folder=folder,
        skill_path=paths.pop(subject.main_file),
        other_prompt_paths=paths,
        subject=subject,
        all_cases=tuple(cases),
        settings=settings,
    )


def _former_folder(suite: Suite, base: MergeBase) -> Path:
    for folder in (suite.folder, suite.folder.resolve()):
        base.copy(folder / name for name in (*SKILL_NAMES, SETTINGS_NAME))
        if base.holds(place := base.place_of(folder)) and has_skill(place):
            return folder
    return moves_since(base).came_from.get(suite.folder.resolve(), suite.folder)


def _prompt_paths(
    suite: Suite, base: MergeBase, root: Path, folder: Path, settings: Settings
) -> dict[str, Path]:
    """A file given by flag is compared with its earlier self, or else with the suite's own."""
    paths = prompt_files(root, folder, settings, _case_files(suite, folder, root))
    if has_skill(suite.folder) and not (settings.skill or has_skill(folder)):
        paths = {}  # A new skill is no later version of a promptfoo config that lay there.
    sources = list({case.source: None for case in suite.all_cases})
    own, earlier = prompt_files(suite.root, suite.folder, suite.settings, sources), suite.skill_path
    if not sources and _former_configs(suite, folder):
        return paths
    by_flag = earlier not in own.values() and base.place_of(earlier).is_file()
    if by_flag and (not paths or base.has_changed([earlier])):
        paths[next(iter(paths), suite.subject.main_file)] = base.place_of(earlier)
    return paths


def _former_configs(suite: Suite, folder: Path) -> list[Path]:
    """The base's promptfoo config, if that is all that the suite was."""
    is_other = has_skill(folder) or has_skill(suite.folder)
    is_other = is_other or not all(case.template for case in suite.all_cases)
    return [] if is_other else promptfoo_configs_in(folder)


def _case_files(suite: Suite, folder: Path, root: Path) -> list[Path]:
    """Those of the base, less any that is still there and that this run was not asked to read."""
    used, configs = {case.source for case in suite.all_cases}, _former_configs(suite, folder)
    reads_all = not used or any(case.python for case in suite.all_cases)

    def counts(path: Path) -> bool:
        home, then = (suite.folder, folder) if path.is_relative_to(folder) else (suite.root, root)
        today = home / path.relative_to(then)
        if today in used:
            return path.suffix != ".py"
        # One that is still there may have ceased to be a case, or be another skill's by now.
        is_lost = layout_of(path) and suite_folder_of(today) != suite.folder
        is_ours = path in configs if configs else is_case_file(path)
        return is_ours and (reads_all or not today.exists() or bool(is_lost))

    paths = [*sorted(folder.glob("*")), *sorted(folder.glob("evals/*"))]
    paths += case_files_in(folder, root) if folder.is_dir() else []
    return list(filter(counts, dict.fromkeys(paths)))


def _copy_suite(suite: Suite, was: Path, base: MergeBase) -> Path:
    """Git has no earlier version of a file that it ignores, so both sides get today's."""
    used = {suite.root / SETTINGS_NAME, suite.folder / SETTINGS_NAME, suite.folder / MARKS_NAME}
    used |= {suite.folder / name for name in (*suite.subject.files, *suite.subject.references)}
    for case in suite.all_cases:
        used |= {case.source, *case.input_paths, *grader_files(case, suite)}
    if suite.has_trigger_cases:  # The base may have had other siblings than today's.
        used |= {sibling.file for sibling in suite.siblings().values()}
        base.copy(base.repository / name for name in base.files if Path(name).name in SKILL_NAMES)
    homes = {suite.folder, suite.folder.resolve()}
    prompts = [p.parent if p.name in SKILL_NAMES else p for p in suite.prompt_paths.values()]
    base.copy([was, *prompts, *(path for path in used if homes.isdisjoint(path.parents))])
    folder = base.place_of(was)
    for path in base.beyond_git(filter(Path.is_file, used)):
        home = next((home for home in homes if path.is_relative_to(home)), None)
        base.lend(path, folder / path.relative_to(home) if home else base.place_of(path))
    return folder.resolve()
