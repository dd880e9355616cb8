"""What a change did to a suite's Python tests. The base's are read, never run."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pytest_skillopt._gate.changes import SuiteChanges
from pytest_skillopt._gate.merge_base import MergeBase
from pytest_skillopt._suites.skill import SKILL_NAMES
from pytest_skillopt._suites.suite import Suite


@dataclass(frozen=True)
class _Test:
    code: str
    """Its own, and that of its file's helpers, fixtures and constants."""
    skill: str | None
    """The folder that the nearest `skill` marker spells out. Empty if the marker names none."""


def compare_tests(suite: Suite, was: Path, base: MergeBase, changes: SuiteChanges) -> None:
    """`was` is the suite's folder at the base."""
    today: dict[Path, dict[str, list[str]]] = {}
    for case in suite.all_cases:
        if case.python:
            file, _, name = case.id.partition("::")
            tests = today.setdefault(suite.root / file, {})
            tests.setdefault(name.partition("[")[0], []).append(case.id)
    formerly = {
        was / path.relative_to(suite.folder) if path.is_relative_to(suite.folder) else path: path
        for path in today
    }
    base.copy(formerly)
    seen = {base.name_of(path) for path in formerly}
    formerly |= {p: p for p in tests_of(was, base) if base.name_of(p) not in seen}

    for old_path, path in formerly.items():
        before, after, cases = _read(base.place_of(old_path)), _read(path), today.get(path, {})
        for name, ids in cases.items():
            if name in after and name not in before:
                changes.new += ids
            elif before.get(name, before) != after.get(name, after):
                changes.altered += ids
                changes.regraded += ids
        changes.removed += [
            f"{os.path.relpath(base.name_of(old_path), base.name_of(suite.root))}::{name}"
            for name, test in before.items()
            if name not in cases and test != after.get(name) and _is_of(was, test, old_path, base)
        ]


def tests_of(folder: Path, base: MergeBase) -> list[Path]:
    """The base's files that hold a test of this skill."""
    base.copy(base.marked_tests)
    return [
        path
        for path in base.marked_tests
        if any(_is_of(folder, test, path, base) for test in _read_once(base.place_of(path)))
    ]


def _is_of(folder: Path, test: _Test, file: Path, base: MergeBase) -> bool:
    if test.skill is None:
        return False
    if not test.skill:
        return base.place_of(file).is_relative_to(base.place_of(folder))
    named = base.root / test.skill
    return base.name_of(named.parent if named.name in SKILL_NAMES else named) == base.name_of(
        folder
    )


@lru_cache(maxsize=1024)
def _read_once(copy: Path) -> tuple[_Test, ...]:
    return tuple(_read(copy).values())


def _read(path: Path) -> dict[str, _Test]:
    try:
        return dict(_tests_in(ast.parse(path.read_bytes()), "", "", None))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return {}


def _tests_in(
    scope: ast.Module | ast.ClassDef, prefix: str, shared: str, skill: str | None
) -> Iterator[tuple[str, _Test]]:
    """Imports are left out, since a new test brings its own and alters no other."""
    tests = [node for node in scope.body if _is_test(node)]
    rest: list[ast.AST] = [*getattr(scope, "decorator_list", ())]
    rest += [
        n for n in scope.body if not (n in tests or isinstance(n, ast.Import | ast.ImportFrom))
    ]
    shared += "".join(map(ast.dump, rest))
    skill = _marked(rest, skill)
    for node in tests:
        if isinstance(node, ast.ClassDef):
            yield from _tests_in(node, f"{prefix}{node.name}::", shared, skill)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            own = _marked(list(node.decorator_list), skill)
            yield prefix + node.name, _Test(shared + ast.dump(node), own)


def _is_test(node: ast.stmt) -> bool:
    return getattr(node, "name", "").lower().startswith("test")


def _marked(nodes: list[ast.AST], outer: str | None) -> str | None:
    for node in (inner for each in nodes for inner in ast.walk(each)):
        match node:
            case ast.Call(ast.Attribute(attr="skill"), [ast.Constant(str(path)), *_]):
                return path
            case ast.Attribute(attr="skill"):
                outer = outer or ""
    return outer
