"""The command line of `skillopt adopt`."""

import argparse
from pathlib import Path
from typing import Any


def add_parser(subparsers: "argparse._SubParsersAction[Any]") -> None:
    parser = subparsers.add_parser(
        "adopt",
        help="put a training's result in place",
        description="Replace the live files with the trained ones, all or none, with a backup.",
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("path", type=Path, metavar="RUN", help="a training's output folder, or the skill's folder")
    add("--force", action="store_true", help="despite a fall, a FAIL or an unfinished training")
    add("--skill", type=Path, metavar="FILE", help="the live skill, if it is outside the project")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--fixed", type=Path, metavar="FILE", help="the file or folder that `audit` scored")
    either("--undo", action="store_true", help="put back the skill from before the last adoption")


def _run(arguments: argparse.Namespace) -> int:
    from pytest_skillopt._audit import adoption
    from pytest_skillopt._audit.live_skill import find_live_skill
    from pytest_skillopt._audit.trained import fix_in_run, open_trained, run_folder
    from pytest_skillopt._core.text import redacted
    from pytest_skillopt._library.rootdir import rootdir_for
    from skillopt_graders.internal import lock

    trained = open_trained(run_folder(arguments.path, rootdir_for))
    live = find_live_skill(trained, rootdir_for(Path.cwd()), arguments.skill)
    with lock(trained.out):
        if arguments.undo:
            lines = adoption.undo(trained, live)
        else:
            fixed = arguments.fixed or fix_in_run(arguments.path)
            lines = adoption.adopt(trained, live, fixed, force=arguments.force)
    for line in lines:
        print(redacted(line))
    return 0
