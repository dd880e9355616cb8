"""The command line of `skillopt sleep`."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

VERBS = {
    "harvest": "list the tasks in this project's transcripts; no model is called",
    "dry-run": "the whole cycle, staging nothing and changing no state",
    "run": "mine, replay, train and gate, then stage a proposal",
    "status": "show past nights, what is staged and what is scheduled",
    "adopt": "back up the live files, then apply the latest proposal",
    "undo": "restore the files from before the latest adoption",
    "schedule": "run every night, from launchd on macOS and cron on Linux",
    "unschedule": "stop this project's nightly runs",
}


def _full_path(text: str) -> str:
    return str(Path(text).expanduser().absolute())


# Each flag's setting, how its value is read, its placeholder and its help.
SETTINGS: dict[str, tuple[str, Callable[[str], Any], str, str]] = {
    "--backend": ("backend", str, "SPEC", "mock (default), claude, codex, copilot or a model spec"),
    "--model": ("model", str, "NAME", "the backend's model"),
    "--source": ("transcript_source", str, "AGENT", "claude, codex, copilot, or auto for all"),
    "--claude-home": ("claude_home", _full_path, "DIR", "in place of ~/.claude"),
    "--codex-home": ("codex_home", _full_path, "DIR", "in place of ~/.codex"),
    "--copilot-home": ("copilot_home", _full_path, "DIR", "in place of ~/.copilot"),
    "--lookback-hours": ("lookback_hours", float, "N", "skip older transcripts (72; 0 for none)"),
    "--max-sessions": ("max_sessions", int, "N", "read only the newest N transcripts"),
    "--max-tasks": ("max_tasks_per_night", int, "N", "the most tasks in a night (40)"),
    "--edit-budget": ("edit_budget", int, "N", "the most edits in a night (4)"),
    "--target-skill-path": ("target_skill_path", str, "PATH", "the skill, from the project"),
    "--preferences": ("preferences", str, "TEXT", "standing rules that no edit may go against"),
}


def add_parser(subparsers: "argparse._SubParsersAction[Any]") -> None:
    about = "learn overnight from your own transcripts"
    sleep = subparsers.add_parser("sleep", help=about, description=about.capitalize() + ".")
    sleep.set_defaults(run=_run)
    choices = sleep.add_subparsers(dest="verb", metavar="VERB", required=True)
    verbs = {name: choices.add_parser(name, help=h, description=h) for name, h in VERBS.items()}
    for parser in verbs.values():
        _add_shared_options(parser)
    verbs["harvest"].add_argument(
        "--output", type=Path, metavar="FILE", help="write a tasks file, or cases if it is .jsonl"
    )
    for name in ("adopt", "undo"):
        verbs[name].add_argument("--staging", type=Path, metavar="DIR", help="this proposal")
    verbs["adopt"].add_argument(
        "--with-cases", action="store_true", help="also add the mined cases to each skill's suite"
    )
    hook = "for the agent plugin: read a hook's event, and say if there is something to learn"
    choices.add_parser("hook", help=hook, description=hook).set_defaults(run=_hook)
    verbs["schedule"].add_argument("--hour", type=int, default=3, help="0 to 23 (3)")
    verbs["schedule"].add_argument("--minute", type=int, default=17, help="0 to 59 (17)")
    verbs["schedule"].add_argument("--print", action="store_true", help="only print the entry")
    verbs["unschedule"].add_argument("--all", action="store_true", help="for every project")


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    """Every verb takes them all, so that one set of options serves a whole script."""
    add = parser.add_argument
    add("--project", type=_full_path, default=".", metavar="DIR", help="default: this folder")
    for flag, (setting, read, placeholder, about) in SETTINGS.items():
        add(flag, dest=setting, type=read, metavar=placeholder, help=about)
    add("--tasks-file", type=_full_path, metavar="FILE", help="these tasks, not the transcripts")
    add("--auto-adopt", action="store_true", help="adopt the night's proposal at once")
    add("--trust", action="store_true", help="let a skill's suite run its code and use its servers")
    add("--json", action="store_true", help="print JSON")
    add("--yes", action="store_true", help="do not ask")


def _hook(_: argparse.Namespace) -> int:
    from pytest_skillopt._sleep.hook import answer

    print(answer(sys.stdin.buffer.read()), end="")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    from pytest_skillopt._sleep.background import load_saved_variables
    from pytest_skillopt._sleep.commands import Commands
    from pytest_skillopt._sleep.config import load_config
    from pytest_skillopt._sleep.redactor import Redactor

    if arguments.verb in ("harvest", "run", "dry-run"):
        load_saved_variables()
    given = {flag: (name, getattr(arguments, name)) for flag, (name, *_) in SETTINGS.items()}
    given = {flag: pair for flag, pair in given.items() if pair[1] is not None}
    flags = dict(given.values()) | ({"auto_adopt": True} if arguments.auto_adopt else {})
    flags |= {"trust": True} if arguments.trust else {}
    config, warnings = load_config(Path(arguments.project), flags)
    redactor = Redactor(config.redact_secrets)
    for warning in warnings:
        redactor.warn(warning)

    commands = Commands(config, redactor, as_json=arguments.json)
    match arguments.verb:
        case "harvest":
            return commands.harvest(arguments.output)
        case "run" | "dry-run":
            tasks_file = arguments.tasks_file and Path(arguments.tasks_file)
            return commands.night(tasks_file, dry_run=arguments.verb == "dry-run")
        case "status":
            return commands.status()
        case "adopt":
            return commands.adopt(arguments.staging, with_cases=arguments.with_cases)
        case "undo":
            return commands.undo(arguments.staging)
        case "schedule":
            options = [f"{flag}={value}" for flag, (_, value) in given.items()]
            options += [f"--tasks-file={arguments.tasks_file}"] * bool(arguments.tasks_file)
            options += ["--auto-adopt"] * arguments.auto_adopt + ["--trust"] * arguments.trust
            time = arguments.hour, arguments.minute
            return commands.schedule(options, *time, only_print=arguments.print, yes=arguments.yes)
    return commands.unschedule(every_project=arguments.all)
