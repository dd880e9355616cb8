"""A small model cannot write JSON edits, but it can name a topic, or write one rule."""

import re
from collections.abc import Sequence
from functools import partial
from os.path import commonprefix

from pytest_skillopt._bench import Question, Rollout
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._suites.skill import Skill
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.history import Step
from pytest_skillopt._training.optimizer import Optimizer
from pytest_skillopt._training.replies import Proposal

_EXAMPLES = 3
_TOPIC_TOKENS = 24
_RULE_TOKENS = 48


class NarrowOptimizer(Optimizer):
    """One question for each group of failures that want the same thing. Code does the ranking."""

    reviews_epochs = False

    def propose(self, step: Step, skill: Skill, batches: Sequence[Sequence[Rollout]]) -> Proposal:
        rollouts = [rollout for batch in batches for rollout in batch]
        groups: dict[str, list[Rollout]] = {}
        for rollout in rollouts:
            if not rollout.grade.hard:
                groups.setdefault(_answer(rollout) or rollout.grade.detail, []).append(rollout)
        largest = sorted(groups.values(), key=len, reverse=True)[: self._settings.max_edits]
        tasks = _without_shared_frame(rollouts)
        rules = self._ask(step, [self._question_on(group[:_EXAMPLES], tasks) for group in largest])
        return Proposal(
            edits=[
                Edit(op="append", content=f"- {rule}", why=_why(group), fixes=group[0].case.id)
                for rule, group in zip(rules, largest, strict=True)
                if rule
            ]
        )

    def _question_on(self, examples: Sequence[Rollout], tasks: dict[str, str]) -> Question[str]:
        corrected = self._editor.part.kind == "block" and examples[0].case.reference_text
        if (answer := _answer(examples[0])) and not corrected:
            # Shown the answer, a small model takes it for the topic: "about billing: billing".
            own = [tasks[example.case.id] for example in examples]
            return Question(
                purpose="reflect",
                system=render_prompt(__package__, "narrow_topic_system"),
                prompt=render_prompt(__package__, "narrow_topic", tasks=own),
                read=partial(_rule_from_topic, answer),
                max_tokens=_TOPIC_TOKENS,
            )
        prompt = "narrow_correction" if corrected else "narrow_feedback"
        return Question(
            purpose="reflect",
            system=render_prompt(__package__, "narrow_rule_system"),
            prompt=render_prompt(__package__, prompt, examples=examples),
            read=_read_rule,
            max_tokens=_RULE_TOKENS,
        )


def _answer(rollout: Rollout) -> str | None:
    return rollout.case.grader._answer() if rollout.case.grader else None


def _why(group: Sequence[Rollout]) -> str:
    return f"{', '.join(rollout.case.id for rollout in group)} failed: {group[0].grade.detail}"


def _without_shared_frame(rollouts: Sequence[Rollout]) -> dict[str, str]:
    """Each task on one line, less the words with which all of them begin and end."""
    tasks = {rollout.case.id: rollout.transcript.task.split() for rollout in rollouts}
    start = len(commonprefix(list(tasks.values())))
    end = len(commonprefix([words[::-1] for words in tasks.values()]))
    return {
        name: " ".join(words[start : len(words) - end] or words) for name, words in tasks.items()
    }


def _rule_from_topic(answer: str, reply: str) -> str:
    topic = re.sub(r"^.*?\b(?:are|is) about\b\W*", "", _first_line(reply)).rstrip(' ."')
    if not topic:
        raise ValueError("it names no topic")
    return f"If the message is about {topic}, reply: {answer}"


def _read_rule(reply: str) -> str:
    rule = _first_line(re.sub(r"^\W*rule\W+", "", reply, flags=re.IGNORECASE))
    if len(rule.split()) < 3:
        raise ValueError("it holds no rule")
    return rule


def _first_line(reply: str) -> str:
    return reply.strip().partition("\n")[0].lstrip("-* ").strip()
