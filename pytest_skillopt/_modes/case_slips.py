"""Cases that are well formed, but would pass without testing what their author meant."""

import json
from collections.abc import Iterator, Sequence

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._suites.case import Case, leaves_of
from pytest_skillopt._suites.readers.record import is_misspelling
from pytest_skillopt._suites.suite import Suite
from pytest_skillopt._suites.variables import filled, unfilled


def refuse_slips(suite: Suite, cases: Sequence[Case]) -> None:
    problems: dict[str, Problem] = {}
    for problem in (*_unfilled(suite, cases), *_checks_that_cannot_fail(suite, cases)):
        problems.setdefault(problem.cause, problem)
    if problems:
        raise InputError(*problems.values())


def _unfilled(suite: Suite, cases: Sequence[Case]) -> Iterator[Problem]:
    prompts = suite.subject.prompts
    by_names = {frozenset(case.vars): case for case in reversed(cases) if case.vars is not None}
    for case in sorted(by_names.values(), key=lambda case: case.line or 0):
        for cause, fix in unfilled(prompts, case.vars):
            yield Problem(case.source, cause, fix, case.line)
    given = {name: "" for case in suite.cases for name in case.vars or ()}
    if any(filled(text, given) != text for text in prompts.values()):
        for case in cases:
            if case.vars is None and not (case.python or case.trigger or case.template):
                cause = "it has no `vars`, though other cases fill in the skill's placeholders"
                yield Problem(case.source, cause, "give it `vars` too", case.line)


def _checks_that_cannot_fail(suite: Suite, cases: Sequence[Case]) -> Iterator[Problem]:
    for case in cases:
        offered = [tool.name.lower() for tool in (*suite.settings.tools, *case.tools)]
        for check in leaves_of(case.all_graders) if case.all_graders else ():
            if check.type != "tool_called":
                continue
            keys = check.model_dump()
            name, wanted = keys["name"], json.dumps([keys["arguments"], keys["arguments_contain"]])
            meant = [each for each in offered if is_misspelling(name, each)]
            is_forbidden = not keys["expect"] or 0 in (keys["times"], keys["max_times"])
            if is_forbidden and meant and name.lower() not in offered:
                cause = f"it forbids the tool {name!r}, which the target is not offered"
                yield Problem(case.source, cause, f"did you mean {meant[0]!r}?", case.line)
            if filled(wanted, case.vars) != wanted:
                cause = f"its check of {name!r} has a placeholder, and graders are not filled in"
                yield Problem(case.source, cause, "write the value itself", case.line)
