"""The command lines of `skillopt test`, `probe`, `train` and `gate`."""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pytest_skillopt._cli import launcher
from pytest_skillopt._flags import FLAGS, MODES, flags_of

_PATHS = (
    "A PATH is a suite, or a folder to search for suites (default: this one). Other arguments, "
    "such as -k, -x and --junitxml, go to pytest, and the exit code is pytest's."
)
_ONLY_FOR = {"base": "gate", "no-model": "coverage"}


@dataclass(frozen=True)
class SuiteCommand:
    name: str

    def add_parser(self, subparsers: "argparse._SubParsersAction[Any]") -> None:
        about = MODES[self.name][1]
        parser = subparsers.add_parser(
            self.name,
            help=about,
            usage="%(prog)s [PATH ...] [options]",
            description=f"{about.capitalize()}. {_PATHS}",
            allow_abbrev=False,
        )
        parser.set_defaults(run=partial(self._run, parser), passed_on=[], base=None)
        parser.set_defaults(**{"no-model": False})
        for name, keywords in flags_of(self.name).items():
            if _ONLY_FOR.get(name, self.name) == self.name:
                parser.add_argument(f"--{name}", f"--skillopt-{name}", dest=name, **keywords)
        about = "these cases alone, for a --skill that is not laid out as a suite"
        parser.add_argument("--cases", type=Path, metavar="FILE", help=about)
        if self is TRAIN:
            launcher.add_arguments(parser)

    def _run(self, parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
        from pytest_skillopt._cli.suite_run import run_suites

        if self is TRAIN:
            parser.parse_args(launcher.pytest_flags(arguments), arguments)
        given = {name: getattr(arguments, name) for name in FLAGS} | {"mode": self.name}
        words = [word for word in arguments.passed_on if word != "--"]
        return run_suites(given, words, arguments.cases)


TEST, PROBE, TRAIN, GATE = map(SuiteCommand, ("test", "probe", "train", "gate"))
COVERAGE, SHRINK, COMPARE = map(SuiteCommand, ("coverage", "shrink", "compare"))
