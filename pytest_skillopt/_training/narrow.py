"""A small model cannot write JSON edits, but it can write one rule from a few examples."""

import re
from collections.abc import Sequence
from functools import partial

from pytest_skillopt._bench import Question, Rollout
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._suites.skill import Skill
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.history import Step
from pytest_skillopt._training.optimizer import Optimizer
from pytest_skillopt._training.replies import Proposal

_EXAMPLES = 3
_RULE_TOKENS = 48


class NarrowOptimizer(Optimizer):
    """One question for each group of failures that want the same thing. Code does the ranking."""

    reviews_epochs = False

    def propose(self, step: Step, skill: Skill, batches: Sequence[Sequence[Rollout]]) -> Proposal:
        groups: dict[str, list[Rollout]] = {}
        for rollout in (rollout for batch in batches for rollout in batch):
            if not rollout.grade.hard:
                groups.setdefault(_answer(rollout) or rollout.grade.detail, []).append(rollout)
        largest = sorted(groups.values(), key=len, reverse=True)[: self._settings.max_edits]
        from_corrections = self._editor.part.kind == "block"
        rules = self._ask(step, [_question(g[:_EXAMPLES], from_corrections) for g in largest])
        return Proposal(
            edits=[
                Edit(op="append", content=f"- {rule}", why=_why(group), fixes=group[0].case.id)
                for rule, group in zip(rules, largest, strict=True)
                if rule
            ]
        )


def _answer(rollout: Rollout) -> str | None:
    return rollout.case.grader._answer() if rollout.case.grader else None


def _why(group: Sequence[Rollout]) -> str:
    return f"{', '.join(rollout.case.id for rollout in group)} failed: {group[0].grade.detail}"


def _question(examples: Sequence[Rollout], from_corrections: bool) -> Question[str]:
    answer = _answer(examples[0])
    prompt = "narrow_answer" if answer else "narrow_feedback"
    if from_corrections and examples[0].case.reference_text:
        prompt, answer = "narrow_correction", None
    return Question(
        purpose="reflect",
        system=render_prompt(__package__, "narrow"),
        prompt=render_prompt(__package__, prompt, examples=examples, answer=answer),
        read=partial(_read_rule, answer),
        max_tokens=_RULE_TOKENS,
    )


def _read_rule(answer: str | None, reply: str) -> str:
    lines = (re.sub(r"^\W*(rule\W+)?", "", line, flags=re.I).strip() for line in reply.split("\n"))
    rule = next(filter(None, lines), "")
    if len(rule.split()) < 3:
        raise ValueError("it holds no rule")
    if answer and answer.lower() not in rule.lower():
        raise ValueError(f"the rule does not name the reply, {answer}")
    return rule
