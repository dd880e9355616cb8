"""Refusing, before any call, a suite whose commands cannot be sandboxed here."""

import ast
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import count
from pytest_skillopt._suites.case import Case
from skillopt_graders.internal import NEEDS_POSIX, USE_WSL, SandboxError, check_sandbox


def refuse_without_sandbox(cases: Sequence[Case], *, by_default: bool) -> None:
    on_windows = sys.platform == "win32"
    asks = {"sandbox", "sandbox_by_setting"} if by_default else {"sandbox"}
    if on_windows:
        asks = {"shell"}
    file_asks = cache(lambda path: (by_default or on_windows) and _calls_command(path, on_windows))
    needy = [
        case
        for case in cases
        if (asks & case.needs if case.all_graders else case.python and file_asks(case.source))
    ]
    if not needy:
        return
    first, grader = needy[0], f"the `command` grader of {count(len(needy), 'case')}"
    if on_windows:
        raise InputError(Problem(first.source, f"{grader} {NEEDS_POSIX}", USE_WSL, first.line))
    try:
        check_sandbox()
    except SandboxError as error:
        cause = f"{grader} {error.cause}"
        raise InputError(Problem(first.source, cause, error.fix, first.line)) from None


def _calls_command(path: Path, even_unsandboxed: bool) -> bool:
    """A Python test builds its grader only after its call is paid for, so its file is read."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return False
    names = set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == "skillopt_graders":
            names |= {each.asname or "command" for each in node.names if each.name == "command"}
        elif isinstance(node, ast.alias) and node.name == "skillopt_graders":
            names.add(f"{node.asname or node.name}.command")
    return any(
        ast.unparse(node.func) in names
        and (even_unsandboxed or "sandbox=False" not in map(ast.unparse, node.keywords))
        for node in nodes
        if isinstance(node, ast.Call)
    )
