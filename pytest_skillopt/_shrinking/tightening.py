"""Asking the optimizer for shorter forms of the rules that cases cover."""

from collections.abc import Sequence
from functools import partial

from pydantic import BaseModel

from pytest_skillopt._core.errors import UnusableReplyError
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._coverage.rules import Rule
from pytest_skillopt._evaluator import OptimizerModel, Question, Rollout
from pytest_skillopt._shrinking.cuts import Cut
from pytest_skillopt._training.evidence import Evidence, Fit
from pytest_skillopt._training.optimizer import TargetFacts
from pytest_skillopt._training.schedule import chunks
from skillopt_graders.internal import object_in, object_schema

RULES_AT_ONCE = 120
_RUNS_SHOWN = 12
_STRING = {"type": "string"}
_NUMBERS = {"type": "array", "items": {"type": "integer"}}
_CUT = object_schema(why=_STRING, rules=_NUMBERS, text=_STRING)
_SCHEMA = object_schema(cuts={"type": "array", "items": _CUT})


class _Proposed(BaseModel):
    why: str = ""
    rules: list[int]
    text: str


class _Reply(BaseModel):
    cuts: list[_Proposed]


def proposed_cuts(
    model: OptimizerModel,
    skill: str,
    rules: Sequence[Rule],
    train_runs: Sequence[Rollout],
    target: TargetFacts | None,
) -> list[Cut]:
    """The safest first. `skill` is the whole text, with its secrets hidden."""
    system = render_prompt(__package__, "tighten", target=target)

    def question(batch: Sequence[Rule]) -> Question[list[Cut]]:
        def render(fit: Fit) -> str:
            values = {"skill": skill, "rules": batch, "rollouts": train_runs[:_RUNS_SHOWN]}
            return render_prompt(__package__, "tighten_request", fit=fit, **values)

        return Question(
            purpose="shrink",
            system=system,
            prompt=Evidence(model.context_window, model.small).fitted(render, system),
            schema=_SCHEMA,
            read=partial(_read, batch),
        )

    cuts: list[Cut] = []
    for answer in model.ask_all(list(map(question, chunks(rules, RULES_AT_ONCE)))):
        if answer.value is None:
            raise UnusableReplyError(
                f"the optimizer's cuts could not be read, twice: {answer.complaint}\n"
                "    fix: name a stronger --optimizer"
            )
        cuts += answer.value
    return cuts


def _read(rules: Sequence[Rule], reply: str) -> list[Cut]:
    proposed = _Reply.model_validate(object_in(reply, "cuts")).cuts
    if not all(cut.rules and all(0 < n <= len(rules) for n in cut.rules) for cut in proposed):
        raise ValueError("a cut names no rule, or one that is not listed")
    return [Cut.of([rules[n - 1] for n in cut.rules], cut.text, cut.why) for cut in proposed]
