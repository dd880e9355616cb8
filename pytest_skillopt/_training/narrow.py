"""A small model cannot write JSON edits, but it can name a topic, or write one rule."""

import re
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._evaluator import Question, Rollout
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.history import Step
from pytest_skillopt._training.optimizer import TURNED_DOWN, Optimizer
from pytest_skillopt._training.replies import Proposal
from skillopt_graders.internal import visible_text

_EXAMPLES = 3
_FRAME_WORDS = 4
_TOPIC_TOKENS = 24
_RULE_TOKENS = 48


@dataclass(frozen=True)
class _Frame:
    """The whole words with which all tasks begin and end, such as `Ticket:` and `Team:`."""

    start: str
    end: str

    @classmethod
    def of(cls, tasks: Collection[str]) -> "_Frame":
        pieces = [re.split(r"(\s+)", task) for task in tasks]
        start, end = _shared_start(pieces), _shared_start([each[::-1] for each in pieces])
        if len(start) + len(end) >= min(map(len, pieces)):
            return cls("", "")
        return cls("".join(start), "".join(reversed(end)))

    def inside(self, task: str) -> str:
        return " ".join(task.removeprefix(self.start).removesuffix(self.end).split())

    def rule(self, topic: str, answer: str) -> str:
        """A small target follows a rule far better when it has the shape of the tasks."""
        if (
            self.end.rstrip().endswith(":")
            and len(f"{self.start} {self.end}".split()) <= _FRAME_WORDS
        ):
            return f"{self.start}{topic}{self.end.rstrip()} {answer}"
        return f"- If the message is about {topic}, reply: {answer}"


class NarrowOptimizer(Optimizer):
    """One question for each group of failures that want the same thing. Code does the ranking."""

    reviews_epochs = False
    reorders = True
    _tasks_seen: frozenset[str] = frozenset()

    def propose(self, step: Step, skill: Subject, batches: Sequence[Sequence[Rollout]]) -> Proposal:
        rollouts = [rollout for batch in batches for rollout in batch]
        groups: dict[str, list[Rollout]] = {}
        for rollout in rollouts:
            if not rollout.grade.hard:
                groups.setdefault(_answer(rollout) or rollout.grade.detail, []).append(rollout)
        largest = sorted(groups.values(), key=len, reverse=True)[: self._settings.max_edits]
        self._tasks_seen |= {rollout.transcript.task for rollout in rollouts}
        frame = _Frame.of(self._tasks_seen)
        rules = self._ask(step, [self._question_on(group[:_EXAMPLES], frame) for group in largest])
        edits = [
            Edit(
                op="append",
                file=self._file_for(rule, group),
                content=rule,
                why=_why(group),
                fixes=group[0].case.id,
            )
            for rule, group in zip(rules, largest, strict=True)
            if rule
        ]
        # A small target leans on some lines more than others, so other orders are worth a try.
        orders = [edits[::-1], [*edits[1:], *edits[:1]]][: max(0, len(edits) - 1)]
        return Proposal(edits=edits, alternatives=list(map(deepcopy, orders)))

    def _file_for(self, rule: str, group: Sequence[Rollout]) -> str:
        """The prompt where this was turned down least, then where rules have done best.

        At first, that is one which names the wanted answer already, or else the main one.
        """
        ids, answer = {rollout.case.id for rollout in group}, _answer(group[0]) or ""

        def rank(file: str) -> tuple[int, int, bool]:
            tried = [edit for edit in self._history.edits() if edit.file == file]
            failed = [edit for edit in tried if edit.status in TURNED_DOWN]
            same = sum(edit.fixes in ids or edit.content == rule for edit in failed)
            return same, 2 * len(failed) - len(tried), answer not in self._editor.files[file]

        return min(self._editor.prompts, key=rank)

    def _question_on(self, examples: Sequence[Rollout], frame: _Frame) -> Question[str]:
        corrected = self._editor.part.kind == "block" and examples[0].case.reference_text
        if (answer := _answer(examples[0])) and not corrected:
            # Shown the answer, a small model takes it for the topic: "about billing: billing".
            tasks = [frame.inside(example.transcript.task) for example in examples]
            return Question(
                purpose="reflect",
                system=render_prompt(__package__, "narrow_topic_system"),
                prompt=self._fitted("narrow_topic", tasks=tasks),
                read=partial(_rule_from_topic, frame, answer),
                max_tokens=_TOPIC_TOKENS,
            )
        prompt = "narrow_correction" if corrected else "narrow_feedback"
        return Question(
            purpose="reflect",
            system=render_prompt(__package__, "narrow_rule_system", block=self._editor.part),
            prompt=self._fitted(prompt, examples=examples),
            read=_read_rule,
            max_tokens=_RULE_TOKENS,
        )


def _shared_start(lists: Sequence[Sequence[str]]) -> list[str]:
    columns = zip(*lists, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


def _answer(rollout: Rollout) -> str | None:
    grader = None if rollout.case.most_turns > 1 else rollout.case.grader
    return grader._answer() if grader else None


def _why(group: Sequence[Rollout]) -> str:
    return f"{', '.join(rollout.case.id for rollout in group)} failed: {group[0].grade.detail}"


def _rule_from_topic(frame: _Frame, answer: str, reply: str) -> str:
    line = _first_line(visible_text(reply))
    topic = re.sub(r"^.*?\b(?:are|is) about\b\W*", "", line).rstrip(' ."')
    if not topic:
        raise ValueError("it names no topic")
    return frame.rule(topic, answer)


def _read_rule(reply: str) -> str:
    rule = _first_line(re.sub(r"(?i)^\W*rule\W+", "", visible_text(reply)))
    if len(rule.split()) < 3:
        raise ValueError("it holds no rule")
    return f"- {rule}"


def _first_line(reply: str) -> str:
    return reply.strip().partition("\n")[0].lstrip("-* ").strip()
