"""Running suites from the command: through the library, or through pytest where it is needed."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_skillopt._case_files import can_be_named, is_suite
from pytest_skillopt._cli.terminal import Terminal
from pytest_skillopt._core.errors import FatalError, InputError, Problem, SkilloptError
from pytest_skillopt._core.places import OUT_FOLDER, STORE_FOLDER, absolute
from pytest_skillopt._core.text import redacted
from pytest_skillopt._flags import FLAGS, MODES
from pytest_skillopt._library.catalog import NO_SUITES, Catalog, ChosenSuite
from pytest_skillopt._library.discovery import Found, Search
from pytest_skillopt._library.flags import options_from, paths_from
from pytest_skillopt._library.options import Options
from pytest_skillopt._library.plugins import Plugins, conftests_for
from pytest_skillopt._library.refusal import report_refusal
from pytest_skillopt._library.rootdir import PytestConfig, config_for, rootdir_for
from pytest_skillopt._suites.readers.other_formats import wrong_format
from pytest_skillopt._suites.settings_files import SETTINGS_NAME
from pytest_skillopt._suites.skill import skill_file_in
from pytest_skillopt._suites.suite import slug_of, suite_name

# pytest's exit codes.
_NOT_RUN = 2
_BAD_USAGE = 4

_OPTIONS_WITHOUT_EFFECT = {
    *("testpaths", "norecursedirs", "python_files", "python_classes", "python_functions"),
    *("markers", "minversion", "filterwarnings", "xfail_strict"),
}
"""Those of pytest's configuration that the library honours, or that concern Python tests alone."""


def run_suites(given: dict[str, Any], words: Sequence[str], cases: Path | None) -> int:
    """`given` holds our flags' values by name, and `words` the rest of the command line."""
    given["standalone"] = cases is not None
    if cases:
        skill = given["skill"][0] if isinstance(given["skill"], list) else given["skill"]
        out = _standalone_out(cases := absolute(cases), skill)
        given["out"], words = given["out"] or out, [str(cases), *words]
    if any(word.startswith(("-", "@")) or "::" in word for word in words):
        return _through_pytest(given, words)
    paths = paths_from(words or ["."])
    try:
        config = config_for(paths)
        _check_paths(paths, given["standalone"])
        options = options_from(given, config.root, paths)
    except InputError as error:
        print(f"ERROR: {redacted(str(error))}", file=sys.stderr)
        return _BAD_USAGE

    terminal, plugins = Terminal(), Plugins(config.root)
    for note in _settings_above(config):
        terminal.write_line(redacted(note))
    found = Found() if options.standalone else Search.of(config, options.out).find(paths)
    if _needs_pytest(config, options, found, plugins):
        return _through_pytest(given, words)
    try:
        return _run(options, found, plugins, terminal)
    except KeyboardInterrupt:
        terminal.write_sep("!", "KeyboardInterrupt", red=True)
        return _NOT_RUN


def _run(options: Options, found: Found, plugins: Plugins, terminal: Terminal) -> int:
    catalog = Catalog(options, plugins)
    terminal.write_line(redacted(f"rootdir: {options.root}"))
    try:
        suites = catalog.choose(found)
    except InputError as error:
        return _refuse(error, options, catalog, terminal)

    # Only now, so that a refusal of bad input does not wait for these.
    from pytest_skillopt._cli.results import show_results
    from pytest_skillopt._library.execution import Execution
    from pytest_skillopt._library.progress import live_progress
    from pytest_skillopt._modes.run import at_a_terminal

    with Execution(options, plugins) as execution:
        try:
            unseen = execution.unseen_suites([each.suite.folder for each in suites], catalog)
            suites += [ChosenSuite(each, ()) for each in unseen]
            notes = catalog.left_out(found, [each.suite.folder for each in suites])
            if not suites:
                raise SkilloptError("\n".join([NO_SUITES, *notes]))
            execution.prepare(suites, left_out=notes)
        except SkilloptError as error:
            return _refuse(error, options, catalog, terminal)
        for line in execution.header:
            terminal.write_line(line)
        if options.dry_run:
            return 0
        if at_a_terminal() and execution.should_ask() and not execution.confirm():
            terminal.write_sep("!", "nothing was called", red=True)
            return _NOT_RUN
        try:
            with live_progress(execution.modes, terminal.write_line) as tick:
                execution.run(tick)
        except FatalError as error:
            print(f"ERROR: {redacted(str(error))}", file=sys.stderr)
            return _BAD_USAGE
        except KeyboardInterrupt:
            show_results(terminal, execution, interrupted=True)
            raise
        return show_results(terminal, execution, unprobed=catalog.without_cases)


def _refuse(error: SkilloptError, options: Options, catalog: Catalog, terminal: Terminal) -> int:
    message = redacted(str(error), 100_000)
    terminal.write_sep("=", "ERRORS")
    terminal.write_line(message)
    report_refusal(options, catalog.loaded, [redacted(message, 20_000)])
    terminal.write_totals({"error": 1})
    return _NOT_RUN


def _needs_pytest(config: PytestConfig, options: Options, found: Found, plugins: Plugins) -> bool:
    """Whether the project has anything that pytest alone understands."""
    files = [path for path in options.paths if path.is_file()]
    if found.test_files or not all(map(can_be_named, files)):
        return True
    if os.environ.get("PYTEST_ADDOPTS") or config.values.keys() - _OPTIONS_WITHOUT_EFFECT:
        return True
    above = (file for path in options.paths for file in conftests_for(options.root, path))
    with suppress(InputError):  # pytest shows the traceback of a conftest.py that fails.
        all_have_hooks = all(map(plugins.conftest, dict.fromkeys([*above, *found.conftests])))
        return not all_have_hooks or plugins.extend_pytest()
    return True


def _through_pytest(given: Mapping[str, Any], words: Sequence[str]) -> int:
    from pytest_skillopt._cli.pytest_front import run_pytest

    flags = [MODES[given["mode"]][0]]
    for name in (*FLAGS, "standalone"):
        # With a space, pytest would take a value that is a path for a hint at the rootdir.
        for value in given[name] if isinstance(given[name], list) else [given[name]]:
            if value not in (None, False):
                flags.append(f"--skillopt-{name}" + ("" if value is True else f"={value}"))
    return run_pytest([*flags, *words])


def _check_paths(paths: Sequence[Path], standalone: bool) -> None:
    if standalone and len(paths) > 1:
        raise InputError(Problem("--cases", "it takes one file, and goes with no PATH", "drop one"))
    for path in paths:
        if not path.exists():
            fix = "name a suite, a case file, or a folder to search"
            raise InputError(Problem(path, "file or directory not found", fix))


def _standalone_out(cases: Path, named_skill: str | None) -> Path:
    """The output folder for a file of cases that is no part of a suite."""
    if not cases.is_file():
        raise InputError(Problem(cases, "there is no such file", "give --cases a file of cases"))
    if not can_be_named(cases):
        raise InputError(wrong_format(cases))
    if not (named_skill or is_suite(cases.parent)):
        raise InputError(Problem(cases, "there is no SKILL.md beside it", "add --skill FILE"))
    root, skill = rootdir_for(cases), named_skill or skill_file_in(cases.parent) or cases
    return root / OUT_FOLDER / slug_of(suite_name(root, Path(skill)))


def _settings_above(config: PytestConfig) -> Iterator[str]:
    """With no configuration file, the rootdir depends on where the command is run."""
    chain = [config.root, *config.root.parents]
    top = next((index for index, each in enumerate(chain) if (each / ".git").exists()), 0)
    for folder in () if config.file else chain[1 : top + 1]:
        if found := [name for name in (SETTINGS_NAME, STORE_FOLDER) if (folder / name).exists()]:
            yield (
                f"skillopt: this run does not use the {' or '.join(found)} in {folder}, above its "
                "rootdir. Run it from that folder, or put an empty pytest.ini there."
            )
            return
