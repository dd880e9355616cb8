"""The command line of `skillopt init`."""

import argparse
from functools import cache, partial
from pathlib import Path
from typing import Any

from pytest_skillopt._cli.model_options import add_model_options, settings_flags

_GRADERS = (
    "exact",
    "contains_all",
    "contains_any",
    "not_contains",
    "regex_all",
    "number",
    "rubric",
)
_OF_DATA = ("input", "task", "label", "grader", "rubric", "sample")


def add_parser(subparsers: "argparse._SubParsersAction[Any]") -> None:
    parser = subparsers.add_parser(
        "init",
        help="write settings and a starting suite for a skill",
        description="Write skillopt.yaml and a starting suite beside a skill. Nothing is "
        "overwritten, and no model is called unless one is named here or in the settings.",
    )
    parser.set_defaults(run=_run)
    parser.add_argument("skill", type=Path, metavar="SKILL", help="a SKILL.md, or its folder")
    add_model_options(
        parser,
        model="the model that drafts cases (default: the optimizer, if a target is named)",
        target="the model that will run the cases; it is written into skillopt.yaml",
    )
    data = parser.add_argument_group("cases from your data").add_argument
    data("--from", dest="data", type=Path, metavar="FILE", help="a CSV or JSON lines file")
    about = "what the target is sent: a text, or logged messages. A COLUMN may be a path, a.b.0"
    data("--input", metavar="COLUMN", help=about)
    data("--task", metavar="TEMPLATE", help=r"in place of --input: 'From {{name}}:\n{{body}}'")
    data("--label", metavar="COLUMN", help="the reply that is right")
    about = "how a reply is compared with the label (default: exact, or rubric with --rubric)"
    data("--grader", choices=_GRADERS, help=about)
    about = (
        "a criterion for the judge, which needs no label; it may be repeated, and hold {{column}}"
    )
    data("--rubric", action="append", metavar="TEXT", help=about)
    data("--sample", type=int, metavar="N", help="take only N rows, with labels in proportion")
    own = parser.add_argument_group("cases from your transcripts").add_argument
    own("--from-transcripts", action="store_true", help="requests that you went on to correct")
    about = "whose transcripts (default: those that the vendor of the suite's models has seen)"
    own("--source", choices=("claude", "codex", "copilot", "auto"), help=about)
    own("--project", type=Path, default=Path(), metavar="DIR", help="where the agent was run (.)")


def _run(arguments: argparse.Namespace) -> int:
    from pytest_skillopt._cli.trust import untrusting_flags
    from pytest_skillopt._core.text import redacted
    from pytest_skillopt._library.plugins import Plugins
    from pytest_skillopt._library.rootdir import rootdir_for
    from pytest_skillopt._scaffold.labelled import labelled_cases
    from pytest_skillopt._scaffold.row_recipe import RowRecipe
    from pytest_skillopt._scaffold.scaffold import Scaffold, skill_to_start
    from pytest_skillopt._scaffold.transcripts import transcript_cases

    def say(line: str) -> None:
        print(redacted(line), flush=True)

    _check(arguments)
    skill = skill_to_start(arguments.skill)
    folder, flags = skill.parent, settings_flags(arguments)
    root = rootdir_for(folder)
    extensions = cache(partial(Plugins(root, conftests=arguments.trust).extensions, folder))
    if not (arguments.trust or arguments.no_model or arguments.data or arguments.from_transcripts):
        flags = untrusting_flags(root, folder, flags, extensions, say)
    starter = Scaffold(root, skill, flags, arguments.target, extensions=extensions, say=say)
    if arguments.data:
        recipe = RowRecipe(
            input=arguments.input,
            task=arguments.task,
            label=arguments.label,
            grader=arguments.grader or ("rubric" if arguments.rubric else "exact"),
            rubric=tuple(arguments.rubric or ()),
        )
        starter.write(labelled_cases(arguments.data, recipe, starter.skill, arguments.sample))
    elif arguments.from_transcripts:
        starter.write(transcript_cases(arguments.project, arguments.source, starter.later_models()))
    elif starter.has_cases and not arguments.model:
        starter.write(None)
    else:
        drafts = None if arguments.no_model else starter.drafts(fresh=arguments.fresh)
        starter.write(drafts or starter.template())
    return 0


def _check(arguments: argparse.Namespace) -> None:
    from pytest_skillopt._core.errors import InputError, Problem

    sources = {
        "--from": arguments.data,
        "--from-transcripts": arguments.from_transcripts,
        "--model": arguments.model,
    }
    given = [flag for flag, value in sources.items() if value]
    of_data = [name for name in _OF_DATA if getattr(arguments, name) is not None]
    if len(given) > 1:
        cause = f"{given[0]} and {given[1]} are two sources of cases"
        fix = "give one now, and run init again for the other; --target names who runs the cases"
    elif not arguments.data and of_data:
        cause, fix = f"--{of_data[0]} belongs to --from", "add --from FILE"
    elif arguments.data and bool(arguments.input) == bool(arguments.task):
        cause = "--from needs either --input or --task"
        fix = "give --input COLUMN, or --task 'a text with {{COLUMN}} in it' for several columns"
    elif "{{" in (arguments.input or ""):
        cause, fix = "--input takes one column", "give a template as --task"
    elif not all(text.strip() for text in arguments.rubric or ()):
        cause, fix = "--rubric is empty", "say what a good reply does"
    elif arguments.data and not arguments.label and arguments.grader not in (None, "rubric"):
        cause, fix = f"--grader {arguments.grader} needs a label", "add --label COLUMN"
    elif arguments.data and not (arguments.label or arguments.rubric):
        cause = "--from needs a way to grade the replies"
        fix = "add --label COLUMN, or for rows with no label --rubric 'What a good reply does'"
    elif arguments.sample is not None and arguments.sample < 1:
        cause, fix = f"--sample cannot be {arguments.sample}", "give 1 or more"
    else:
        return
    raise InputError(Problem("init", cause, fix))
