"""A model's opinion on which unguarded rules are redundant, and not merely untested."""

import math
from collections.abc import Sequence
from functools import partial

from pydantic import BaseModel

from pytest_skillopt._core.errors import UnusableReplyError
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._coverage.rules import Rule
from pytest_skillopt._coverage.search import Guards
from pytest_skillopt._evaluator import OptimizerModel, Question, Rollout
from pytest_skillopt._suites.case import Case, spec_of
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._training.evidence import Evidence, Fit
from pytest_skillopt._training.schedule import chunks
from skillopt_graders.internal import object_in, object_schema

_RULES_AT_ONCE, _CASES_AT_ONCE = 40, 20
_NUMBER = {"type": "integer"}
_ENTRY = object_schema(rule=_NUMBER, cases={"type": "array", "items": _NUMBER})
_SCHEMA = object_schema(exercised={"type": "array", "items": _ENTRY})


class _Entry(BaseModel):
    rule: int
    cases: list[int]


class _Reply(BaseModel):
    exercised: list[_Entry]


def exercised_rules(
    model: OptimizerModel, subject: Subject, guards: Guards, cases: Sequence[Case]
) -> dict[Rule, list[str]]:
    """The redundant rules, each with those of `cases` that exercise it. The model reads them.

    A small model is not asked, so with one, no rule is redundant.
    """
    if model.small:
        return {}
    passing = guards.passing_whole
    shown = [case.id for case in cases if case.id in passing]
    questions = [
        _question(model, subject, rules, [guards.passes[name] for name in names])
        for rules in chunks(guards.unguarded, _RULES_AT_ONCE)
        for names in chunks(shown, _CASES_AT_ONCE)
    ]
    found: dict[Rule, set[str]] = {}
    for answer in model.ask_all(questions):
        if answer.value is None:
            raise UnusableReplyError(
                f"the opinion on unguarded rules could not be read, twice: {answer.complaint}\n"
                "    fix: name a stronger --optimizer"
            )
        for rule, name in answer.value:
            found.setdefault(rule, set()).add(name)
    return {rule: sorted(names) for rule, names in found.items()}


def most_questions(rules: int, cases: int) -> int:
    """A reply that cannot be read is asked for once more."""
    return 2 * math.ceil(rules / _RULES_AT_ONCE) * math.ceil(cases / _CASES_AT_ONCE)


def _question(
    model: OptimizerModel, subject: Subject, rules: Sequence[Rule], rollouts: Sequence[Rollout]
) -> Question[list[tuple[Rule, str]]]:
    def render(fit: Fit) -> str:
        files = subject.prompts | {rule.file: subject.texts[rule.file] for rule in rules}
        values = {"files": files, "rules": rules, "rollouts": rollouts}
        return render_prompt(__package__, "exercised_request", fit=fit, spec_of=spec_of, **values)

    system = render_prompt(__package__, "exercised")
    return Question(
        purpose="coverage",
        system=system,
        prompt=Evidence(model.context_window, model.small).fitted(render, system),
        schema=_SCHEMA,
        read=partial(_read, rules, [rollout.case.id for rollout in rollouts]),
    )


def _read(rules: Sequence[Rule], names: Sequence[str], reply: str) -> list[tuple[Rule, str]]:
    entries = _Reply.model_validate(object_in(reply, "exercised")).exercised
    pairs = [(entry.rule, case) for entry in entries for case in entry.cases]
    if not all(0 < rule <= len(rules) and 0 < case <= len(names) for rule, case in pairs):
        raise ValueError("it gives the number of a rule or a case that is not listed")
    return [(rules[rule - 1], names[case - 1]) for rule, case in pairs]
