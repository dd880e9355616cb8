"""The `skillopt` command."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version

from pytest_skillopt._cli import (
    adopt,
    audit,
    cache,
    grow,
    init,
    review,
    show,
    sleep,
    suite_commands,
)
from pytest_skillopt._core.errors import InputError, PausedError, SkilloptError
from pytest_skillopt._core.flags import OneValueParser
from pytest_skillopt._core.text import redacted

_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        _collect_garbage_less_often()
        _prepare_windows_output()
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        return int(arguments.run(arguments))
    except PausedError as pause:
        print(f"Paused for a handoff answer: {redacted(str(pause))}")
        print("Then run the same command again.")
        return 1
    except (SkilloptError, OSError) as error:
        print(f"skillopt: {redacted(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("skillopt: interrupted", file=sys.stderr)
        return _INTERRUPTED


def sleep_main(argv: Sequence[str] | None = None) -> int:
    return main(["sleep", *(sys.argv[1:] if argv is None else argv)])


def _collect_garbage_less_often() -> None:
    """Searching the imported modules for garbage, at the start and at exit, slows a short run."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _prepare_windows_output() -> None:
    """An older console shows colour codes as text, and a pipe's code page lacks most characters."""
    if sys.platform == "win32":
        import colorama

        colorama.just_fix_windows_console()
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    arguments, others = parser.parse_known_args(words or ["--help"])
    if "passed_on" in arguments:
        arguments.passed_on = others
    elif others:
        parser.error(f"unrecognized arguments: {redacted(' '.join(others))}")
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = OneValueParser(
        prog="skillopt",
        description="Test, gate and train agent skills like code.",
        epilog="Start with `skillopt init SKILL.md`. Every command has its own --help.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--version", action="version", version=f"skillopt {version('pytest-skillopt')}"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # In the order of use.
    for module in (
        *(init, grow, suite_commands.TEST, suite_commands.PROBE, suite_commands.TRAIN, show),
        *(review, audit, adopt, suite_commands.GATE),
        suite_commands.COVERAGE,
        suite_commands.SHRINK,
        suite_commands.COMPARE,
        *(sleep, cache),
    ):
        module.add_parser(commands)
    return parser
