"""pytest's command line, checked once."""

import os
import shlex
from collections.abc import Iterable
from typing import Any

import pytest

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.flags import OneValueParser
from pytest_skillopt._core.text import redacted
from pytest_skillopt._flags import COMPARED, FLAGS, MODES, flags_of
from pytest_skillopt._library.flags import options_from, paths_from
from pytest_skillopt._library.options import Options

_CLASHES = {
    "numprocesses": ("-n", "Pass -n0; calls already overlap, by --skillopt-workers."),
    "tx": ("--tx", "Calls already overlap, by --skillopt-workers."),
    "usepdb": ("--pdb", "It would open at every expected miss. Debug with --skillopt."),
    "trace": ("--trace", "It would open at every rollout. Debug with --skillopt."),
}


def is_requested(config: pytest.Config) -> bool:
    """Whether a flag asks for the suites, as opposed to `collect: true` or a named case file."""
    flags = [flag for flag, _ in MODES.values()]
    return any(map(config.getoption, [*flags, "--skillopt-dry-run"]))


def options_of(config: pytest.Config) -> Options:
    option = config.option
    modes = [mode for mode, (flag, _) in MODES.items() if mode != "test" and config.getoption(flag)]
    if len(modes) > 1:
        raise pytest.UsageError(f"give one of --skillopt-{modes[0]} and --skillopt-{modes[1]}")
    for name, (flag, why) in _CLASHES.items():
        if modes and config.getoption(name, None):
            raise pytest.UsageError(f"--skillopt-{modes[0]} cannot run with {flag}. {why}")
    if option.skillopt_dry_run and config.getoption("tx", None):
        raise pytest.UsageError("--skillopt-dry-run cannot run with -n. Pass -n0.")
    named = config.args_source == pytest.Config.ArgsSource.ARGS
    if option.skillopt_only and not named:
        config.args = [str(config.invocation_params.dir)]
    if option.skillopt_standalone and len(config.args) > 1:
        raise pytest.UsageError("--cases takes one file, and goes with no PATH")
    paths = paths_from(config.args) if named or option.skillopt_only else [config.rootpath]

    given = {name: config.getoption(f"--skillopt-{name}") for name in (*FLAGS, "standalone")}
    given |= {"rootdir": option.rootdir, "config-file": option.inifilename}
    given["mode"] = modes[0] if modes else "test"
    from_environment = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    sources = (config.getini("addopts"), from_environment, config.invocation_params.args)
    try:
        *_, typed = [_given_once(words, given["mode"]) for words in sources]
        for name in COMPARED if given["mode"] == "compare" else ():
            given[name] = typed.pop(name) or (given[name] and [given[name]])
        return options_from(given, config.rootpath, paths, typed)
    except InputError as error:
        raise pytest.UsageError(redacted(str(error))) from None


def _given_once(words: Iterable[object], mode: str) -> dict[str, Any]:
    """One source's flags. pytest parses all its sources as one, and keeps the last value."""
    parser = OneValueParser(add_help=False, allow_abbrev=False)
    for name, keywords in flags_of(mode).items():
        parser.add_argument(f"--skillopt-{name}", dest=name, **keywords)
    return vars(parser.parse_known_args(list(map(str, words)))[0])
