"""One call of a public function, from its arguments to its report."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pytest_skillopt._api.progress import progress_of
from pytest_skillopt._api.python_tests import python_test_notes
from pytest_skillopt._api.suites import AnyPath, Cases, Given, Skill, as_path, compared_skill
from pytest_skillopt._backends.registry import BackendFactory
from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.files import make_private_folder
from pytest_skillopt._core.places import OUT_FOLDER, STORE_FOLDER
from pytest_skillopt._core.text import redacted
from pytest_skillopt._library.catalog import ChosenSuite
from pytest_skillopt._library.execution import Execution
from pytest_skillopt._library.options import Options
from pytest_skillopt._library.plugins import Plugins
from pytest_skillopt._library.rootdir import config_for
from pytest_skillopt._reports.report import ModeName, Report
from pytest_skillopt._suites.settings import ROLES, Settings
from pytest_skillopt._suites.settings_files import Layer
from pytest_skillopt._suites.suite import slug_of, suite_name

_ARGUMENTS = ("suite", "cases", "out", "fresh", "progress", "targets", "skills")


def call(
    mode: ModeName,
    suite: AnyPath | None,
    skill: Skill | None,
    cases: Cases | None,
    out: AnyPath | None,
    fresh: bool,
    progress: bool,
    settings: Mapping[str, Any],
    base: str | None = None,
    targets: Sequence[object] = (),
    skills: Sequence[object] = (),
) -> Report:
    with errors_for_python():
        for name, several in (("targets", targets), ("skills", skills)):
            if not isinstance(several, list | tuple):
                raise InputError(Problem(name, "it is not a list", f"write {name}=[...]"))
        if targets and settings.get("target"):
            raise InputError(Problem("target", "`targets` is given too", "put it in that list"))
        compared = list(map(compared_skill, skills))
        if suite is None and skill is None and compared:
            skill = compared[0]
        given = Given.of(suite, skill, cases)
        name = "evaluate" if mode == "test" else mode
        (layer, *by_target), backends = _layers(name, settings, targets)
        config = config_for([given.folder])
        plugins = Plugins(config.root)
        options = Options(
            root=config.root,
            mode=mode,
            paths=[given.case_file or given.folder],
            flags=[layer, *given.layers],
            skill=given.skill_file,
            targets=by_target,
            skills=compared,
            standalone=cases is not None,
            base=base,
            fresh=fresh,
        )
        notes = [] if options.standalone else python_test_notes(config, given)
        chosen = given.load(options, plugins)
        reports = as_path(out, "out").resolve() if out else config.root / OUT_FOLDER
        if options.standalone and not out:
            file = given.case_file
            reports /= slug_of(suite_name(config.root, file) if file else chosen.suite.name)
        return _run(replace(options, out=reports), plugins, chosen, backends, notes, progress)


def _run(
    options: Options,
    plugins: Plugins,
    chosen: ChosenSuite,
    backends: Mapping[str, BackendFactory],
    notes: list[str],
    progress: bool,
) -> Report:
    with Execution(options, plugins) as execution:
        # Nobody is asked to confirm a large run, so the ceiling holds even at a terminal.
        execution.prepare([chosen], left_out=notes, backends=backends, attended=False)
        [mode] = execution.modes
        if options.mode == "test":
            mode.job.refuse_obstacles(mode.cases())
        elif options.mode == "train":  # The splits of dict cases are recorded there.
            make_private_folder(options.root / STORE_FOLDER)
        with progress_of(execution, shown=progress) as tick:
            [report] = execution.run(tick)
    return report


def _layers(
    name: str, settings: Mapping[str, Any], targets: Sequence[object]
) -> tuple[list[Layer], dict[str, BackendFactory]]:
    """The settings' layer, then one for each target of a comparison.

    None stands for a setting that was not given, so it never lifts a cap of the project's.
    """
    for key in sorted(settings.keys() - Settings.model_fields.keys()):
        if meant := get_close_matches(key, _ARGUMENTS, n=1, cutoff=0.8):
            fix = f"did you mean {meant[0]!r}?"
            raise InputError(Problem(f"{name}()", f"unknown argument {key!r}", fix))
    values = {k: v for k, v in settings.items() if v is not None or k not in Settings.model_fields}
    compared = {f"target {number}": each for number, each in enumerate(targets, 1)}
    values |= compared
    functions: dict[str, Callable[..., Any]] = {
        role: values[role] for role in (*ROLES, *compared) if callable(values.get(role))
    }
    backends: dict[str, BackendFactory] = {}
    if functions:
        from pytest_skillopt._backends.function import as_models

        specs, backends = as_models(functions)
        values |= {role: spec.model for role, spec in specs.items()}
    by_target = [Layer("targets", {"target": values.pop(role)}) for role in compared]
    return [Layer(f"{name}()", values), *by_target], backends


@contextmanager
def errors_for_python() -> Iterator[None]:
    """Our errors, without secrets or our own frames, and with arguments in place of flags."""

    def reworded(text: str) -> str:
        return redacted(re.sub(r"--skillopt-(?:set[= ])?(\w+)=?", r"\1=", text))

    try:
        yield
    except InputError as error:
        problems = (
            Problem(
                each.where if isinstance(each.where, Path) else reworded(each.where),
                reworded(each.cause),
                reworded(each.fix),
                each.line,
            )
            for each in error.problems
        )
        raise InputError(*problems) from None
    except SkilloptError as error:
        raise type(error)(reworded(str(error))) from None
