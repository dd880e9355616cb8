"""The command line of `skillopt grow`."""

import argparse
from pathlib import Path
from typing import Any

from pytest_skillopt._cli.model_options import settings_flags


def add_parser(subparsers: "argparse._SubParsersAction[Any]") -> None:
    parser = subparsers.add_parser(
        "grow",
        help="write variants of a small suite's cases, or cases for untested rules",
        description="Have a model write variants of your own cases, into variants.cases.jsonl. "
        "It sees no run of the skill. Each variant's grader is tried before it is kept.",
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("suite", type=Path, metavar="SUITE", help="a suite's folder, or its SKILL.md")
    about = "instead, draft a case for each rule that `skillopt coverage` found untested"
    add("--untested", action="store_true", help=about)
    add("--out", type=Path, metavar="DIR", help="where that report is (default: skillopt-out)")
    add("--model", "--optimizer", metavar="SPEC", help="who writes them (default: the optimizer)")
    add("--target", metavar="SPEC", help="in place of the target in the settings; it is not called")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="such as max_cost=0.50")
    add("--dry-run", action="store_true", help="give the cost, and call nothing")
    add("--fresh", action="store_true", help="ask again, whatever is stored")


def _run(arguments: argparse.Namespace) -> int:
    from pytest_skillopt._case_files import case_files_in, has_skill
    from pytest_skillopt._core.errors import InputError, Problem
    from pytest_skillopt._core.places import OUT_FOLDER, absolute
    from pytest_skillopt._core.text import redacted
    from pytest_skillopt._library.plugins import Plugins
    from pytest_skillopt._library.rootdir import rootdir_for
    from pytest_skillopt._scaffold.grow import grow
    from pytest_skillopt._scaffold.untested import grow_untested
    from pytest_skillopt._suites.skill import skill_file_in
    from pytest_skillopt._suites.suite import load_suite

    def say(line: str) -> None:
        print(redacted(line), flush=True)

    path = absolute(arguments.suite)
    if not path.exists():
        cause = "there is no such file or folder"
        raise InputError(Problem(arguments.suite, cause, "name a suite's folder"))
    folder = path if path.is_dir() else path.parent
    root, flags = rootdir_for(folder), settings_flags(arguments)
    extensions = Plugins(root, conftests=True).extensions(folder)
    skill, cases = skill_file_in(folder), case_files_in(folder, root)
    suite = load_suite(root, folder, skill, cases, flags, extensions.graders)
    if not has_skill(folder):
        cause = "cases are not written for a promptfoo config"
        raise InputError(Problem(arguments.suite, cause, "add tests to the config"))
    how = {"dry_run": arguments.dry_run, "fresh": arguments.fresh}
    if arguments.untested:
        grow_untested(
            suite, extensions, say, out=absolute(arguments.out or root / OUT_FOLDER), **how
        )
    else:
        grow(suite, extensions, say, **how)
    return 0
