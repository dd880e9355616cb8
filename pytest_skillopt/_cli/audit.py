"""The command line of `skillopt audit`."""

import argparse
from pathlib import Path
from typing import Any

from pytest_skillopt._cli.model_options import add_model_options, settings_flags


def add_parser(subparsers: "argparse._SubParsersAction[Any]") -> None:
    parser = subparsers.add_parser(
        "audit",
        help="check a trained or live skill before it ships",
        description="Check a skill, write audit_report.md, and edit nothing. It exits with 1 for "
        "a FAIL, 2 for bad input, and 3 if the audit could not be finished.",
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("path", type=Path, metavar="RUN_OR_SKILL", help="a training's output folder, or a skill")
    add("--fixed", type=Path, metavar="FILE", help="audit and score your fix of best_skill.md")
    add("--cases", type=Path, metavar="FILE", help="the cases, if they do not lie beside the skill")
    add_model_options(
        parser,
        model="the model that reviews the skill (default: the optimizer, if the settings give one)",
        target="in place of the target in the settings",
    )


def _run(arguments: argparse.Namespace) -> int:
    from pytest_skillopt._audit.auditor import run_audit
    from pytest_skillopt._audit.subject import find_subject
    from pytest_skillopt._audit.views import terminal_lines
    from pytest_skillopt._cli.hooks import extensions_for
    from pytest_skillopt._cli.pytest_front import rootdir_for
    from pytest_skillopt._core.text import shown
    from pytest_skillopt._modes.extensions import BUILT_INS

    subject = find_subject(
        arguments.path,
        fixed=arguments.fixed,
        case_file=arguments.cases,
        flags=settings_flags(arguments),
        rootdir_for=rootdir_for,
        extensions_for=(lambda _: BUILT_INS) if arguments.no_model else extensions_for,
    )
    audit = run_audit(
        subject,
        ask_models=not arguments.no_model,
        fresh=arguments.fresh,
        say=lambda line: print(shown(line), flush=True),
    )
    for line in terminal_lines(audit, subject):
        print(shown(line))
    return 3 if audit.error else int(bool(audit.failures))
