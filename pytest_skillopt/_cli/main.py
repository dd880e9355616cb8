"""The `skillopt` command."""

import argparse
import sys
from collections.abc import Sequence

from pytest_skillopt._cli import sleep
from pytest_skillopt._core.errors import InputError, SkilloptError
from pytest_skillopt._core.text import shown

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="skillopt", description="Test, gate and train agent skills like code."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (sleep,):
        module.add_parser(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (SkilloptError, OSError) as error:
        print(f"skillopt: {shown(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("skillopt: interrupted", file=sys.stderr)
        return _INTERRUPTED


def sleep_main(argv: Sequence[str] | None = None) -> int:
    return main(["sleep", *(sys.argv[1:] if argv is None else argv)])
