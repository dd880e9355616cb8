"""What the optimizer is asked. Only rollouts of train cases are ever passed in here."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._evaluator import MAX_ANSWER_TOKENS, OptimizerModel, Question, Rollout, by_case
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._training import replies
from pytest_skillopt._training.editor import Editor
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.evidence import Evidence
from pytest_skillopt._training.folder_evidence import FolderEvidence
from pytest_skillopt._training.history import History, Step
from pytest_skillopt._training.replies import Proposal
from pytest_skillopt._training.schedule import chunks
from pytest_skillopt._training.shown_images import images_to_show
from pytest_skillopt._training.templates import is_agent_skill, placeholders_in
from skillopt_graders.internal import contains

T = TypeVar("T")

MERGE_WIDTH = 8
"""Proposals in one merge call. More are merged in levels."""
FEWEST_IN_A_CALL = 4
"""Failures that do not fit one call are split among several, down to this many."""
_PASSES_SHOWN = 3
_FAILURES_PER_EDIT = 2
"""Shown after the first step, which sees them all and gives most of the gain."""
_BUFFER_SHOWN = 20
_PATTERNS_SHOWN = 10
_PAIRS_SHOWN = 4
TURNED_DOWN = ("rejected", "unproven", "refused")


@dataclass(frozen=True)
class TargetFacts:
    """What the optimizer is told of the model that it writes for."""

    name: str
    reply_tokens: int | None


class Optimizer:
    reviews_epochs = True
    reorders = False
    """Whether its candidates are the same edits in other orders."""

    def __init__(
        self,
        optimizer_model: OptimizerModel,
        editor: Editor,
        settings: Settings,
        history: History,
        target: TargetFacts | None,
        holds_held_out_task: Callable[[str], bool],
    ) -> None:
        self.notes = ""
        """The meta-skill."""
        self.usable = 0
        self.complaints: list[str] = []
        self.evidence = Evidence(optimizer_model.context_window, optimizer_model.small)
        self._optimizer_model = optimizer_model
        self._editor = editor
        self._settings = settings
        self._history = history
        self._target = target
        self._holds_held_out_task = holds_held_out_task
        self._patterns: dict[int, list[str]] = {}

    @property
    def candidates(self) -> int:
        """Several find out what the target responds to. Once one is kept, that is known."""
        known = self._history.accepted or self._settings.mode == "rewrite"
        return 1 if known else self._settings.candidates

    def rejected(self, epoch: int) -> list[Edit]:
        """The rejected buffer. Where notes carry its lessons on, each epoch starts it afresh."""
        edits = self._history.edits(epoch if self._settings.meta_skill else None)
        return [edit for edit in edits if edit.status in TURNED_DOWN]

    def propose(self, step: Step, skill: Subject, batches: Sequence[Sequence[Rollout]]) -> Proposal:
        """Reflect in one call or in several, whose edits are then merged and ranked."""
        attempts = [by_case(batch).values() for batch in batches]
        worst = [[min(each, key=_merit) for each in batch] for batch in attempts]
        best = {each[0].case.id: max(each, key=_merit) for batch in attempts for each in batch}
        if size := self._settings.minibatch_size:
            questions = [
                self._for_edits("reflect", prompt, step, skill, rollouts=minibatch, best=best)
                for passed, prompt in ((0, "reflect_failures"), (1, "reflect_successes"))
                for batch in worst
                for minibatch in chunks([r for r in batch if r.grade.hard == passed], size)
            ]
        else:
            questions = self._fewest_questions(step, skill, [*itertools.chain(*worst)], best)
        answers = self._ask(step, questions)
        patterns = [pattern for answer in answers if answer for pattern in answer.patterns]
        proposals = [
            answer for answer in answers if answer and (answer.edits or answer.alternatives)
        ]
        while len(proposals) > 1:
            proposals = self._merge(step, skill, chunks(proposals, MERGE_WIDTH))
        self._patterns.setdefault(step.epoch, []).extend(patterns)
        return proposals[0] if proposals else Proposal()

    def rewrite(
        self, step: Step, skill: Subject, file: str, suggestions: Sequence[Edit], limit: int
    ) -> str | None:
        values = {"file": file, "suggestions": suggestions, "limit": limit}
        room = MAX_ANSWER_TOKENS + 2 * self._editor.max_tokens(file)
        question = replace(self._for_text("rewrite", "skill", step, skill, values), max_tokens=room)
        return self._ask(step, [question])[0]

    def guidance(
        self, step: Step, skill: Subject, before: Sequence[Rollout], after: Sequence[Rollout]
    ) -> Edit | None:
        names = {(1, 0): "Regressed", (0, 0): "Still failing", (0, 1): "Improved"}
        groups: dict[str, list[tuple[Rollout, Rollout]]] = {name: [] for name in names.values()}
        for old, new in zip(before, after, strict=True):
            name = names.get((old.grade.hard, new.grade.hard), "Still passing")
            groups.setdefault(name, []).append((old, new))
        values = {"groups": groups, "most": _PAIRS_SHOWN, "rollouts": after}
        schema, read = replies.text_schema("guidance", self._editor.prompts), replies.read_guidance
        question = self._question("slow_update", "slow_update", schema, read, step, skill, values)
        return self._ask(step, [question])[0]

    def revise_notes(self, step: Step, skill: Subject) -> None:
        accepted = [edit for edit in self._history.edits(step.epoch) if edit.status == "accepted"]
        if accepted or self.rejected(step.epoch):
            question = self._for_text("meta_skill", "notes", step, skill, {"accepted": accepted})
            self.notes = self._ask(step, [question])[0] or self.notes

    def _fewest_questions(
        self, step: Step, skill: Subject, rollouts: list[Rollout], best: Mapping[str, Rollout]
    ) -> list[Question[Proposal]]:
        """One if the failures fit it whole. A few passes show what an edit must not break."""
        failed = [rollout for rollout in rollouts if not rollout.grade.hard]
        passed = [rollout for rollout in rollouts if rollout.grade.hard]
        counts = {"batch_size": len(rollouts), "failure_count": len(failed)}
        if step.number > 1:
            del failed[max(FEWEST_IN_A_CALL, _FAILURES_PER_EDIT * self._settings.max_edits) :]

        def fit(**evidence: object) -> bool:
            values = self._values(step, skill, {"best": best, **evidence})
            render = partial(render_prompt, __package__, "reflect_failures", **values)
            system = render_prompt(__package__, "optimizer", **values)
            return self.evidence.fits_whole(lambda fit: render(fit=fit), system)

        size = len(failed)
        while size > FEWEST_IN_A_CALL and not all(fit(rollouts=r) for r in chunks(failed, size)):
            size = max(FEWEST_IN_A_CALL, math.ceil(size / 2))
        ask = partial(self._for_edits, "reflect", "reflect_failures", step, skill, best=best)
        if size < len(failed):
            return [ask(rollouts=minibatch) for minibatch in chunks(failed, size)]
        shown = passed[:_PASSES_SHOWN]
        while shown and not fit(rollouts=failed, passed=shown):
            shown.pop()
        return [ask(self.candidates, rollouts=failed, passed=shown, **counts)]

    def _merge(self, step: Step, skill: Subject, groups: list[list[Proposal]]) -> list[Proposal]:
        crowded = [group for group in groups if len(group) > 1]
        candidates = self.candidates if len(groups) == 1 else 1
        questions = [
            self._for_edits("merge", "merge", step, skill, candidates, proposals=group)
            for group in crowded
        ]
        answers = iter(self._ask(step, questions))
        return [(next(answers) if len(group) > 1 else None) or _pooled(group) for group in groups]

    def _for_edits(
        self,
        purpose: str,
        prompt: str,
        step: Step,
        skill: Subject,
        candidates: int = 1,
        **values: object,
    ) -> Question[Proposal]:
        with_budget = self._settings.schedule == "autonomous"
        editor = self._editor
        files = None if editor.edits_folder else editor.prompts
        schema = replies.edits_schema(files, with_budget, candidates > 1, editor.creates)
        values["candidates"] = candidates
        return self._question(purpose, prompt, schema, replies.read_proposal, step, skill, values)

    def _for_text(
        self, purpose: str, key: str, step: Step, skill: Subject, values: Mapping[str, object]
    ) -> Question[str]:
        read = partial(replies.read_text_under, key)
        return self._question(purpose, purpose, replies.text_schema(key), read, step, skill, values)

    def _question(
        self,
        purpose: str,
        prompt: str,
        schema: dict[str, Any],
        read: Callable[[str], T],
        step: Step,
        skill: Subject,
        values: Mapping[str, Any],
    ) -> Question[T]:
        shown = [*values.get("rollouts", ()), *values.get("passed", ())] * (purpose == "reflect")
        values = self._values(step, skill, values)
        system = render_prompt(__package__, "optimizer", **values)
        return Question(
            purpose=purpose,
            system=system,
            prompt=self._fitted(prompt, system, **values),
            schema=schema,
            images=images_to_show(shown, self._optimizer_model.context_window),
            read=read,
            # The same question in a later epoch deserves a new draw, not the reply that failed.
            trial=step.epoch - 1,
        )

    def _values(self, step: Step, skill: Subject, values: Mapping[str, Any]) -> dict[str, object]:
        editor = self._editor
        tried = [edit for edit in self._history.edits() if edit.status != "pending"]
        texts = (
            skill.sent_prompts if editor.part.kind == "body" else {skill.main_file: skill.prompt}
        )
        edited = {edit.file for each in values.get("proposals", ()) for edit in each.edits}
        runs = [*values.get("rollouts", ()), *values.get("passed", ())]
        plain = not (
            is_agent_skill(skill.main_file) or frontmatter.field(skill.text, "description")
        )
        return {
            "plain": plain,
            "several": len(texts) > 1,
            "noun": "set of prompts" if len(texts) > 1 else "prompt" if plain else "skill",
            "part": editor.part.kind,
            "block": editor.part,
            "settings": self._settings,
            "notes": self.notes,
            "rejected": self.rejected(step.epoch)[-_BUFFER_SHOWN:],
            "patterns": list(dict.fromkeys(self._patterns.get(step.epoch, [])))[-_PATTERNS_SHOWN:],
            "skill": skill.with_text(editor.hide(skill.text)),
            "texts": {file: editor.hide(text) for file, text in texts.items()},
            "editable": editor.hide(editor.editable(skill.text)),
            "placeholders": any(placeholders_in(text, file) for file, text in texts.items()),
            "room": {file: editor.room(skill, file) for file in editor.prompts},
            "folder": FolderEvidence(
                skill, editor, runs, edited, self.evidence.room, self._holds_held_out_task
            ),
            "edits_folder": editor.edits_folder,
            "edits_code": editor.edits_code,
            "creates": editor.creates,
            "first_file": next(iter(editor.files)),
            "new_names": editor.trainable.patterns,
            "limit": step.limit,
            "target": self._target,
            "proofs": self._history.proofs,
            "holds_the_answer": _holds_the_answer,
            "candidates": 1,
            "passed": (),
            "batch_size": None,
            "tried_count": len(tried),
            "accepted_count": sum(edit.status == "accepted" for edit in tried),
            **values,
        }

    def _fitted(self, prompt: str, system: str = "", /, **values: object) -> str:
        render = partial(render_prompt, __package__, prompt, **values)
        return self.evidence.fitted(lambda fit: render(fit=fit), system)

    def _ask(self, step: Step, questions: Sequence[Question[T]]) -> list[T | None]:
        answers = self._optimizer_model.ask_all(questions)
        for question, answer in zip(questions, answers, strict=True):
            step.calls += answer.keys
            self.usable += answer.value is not None
            if answer.value is None:
                self.complaints.append(
                    f"step {step.number}, {question.purpose}: {answer.complaint}"
                )
        return [answer.value for answer in answers]


def _merit(rollout: Rollout) -> tuple[int, float]:
    return rollout.grade.hard, rollout.grade.soft


def _holds_the_answer(rollout: Rollout) -> bool:
    """A reply in the wrong form needs another edit than a wrong answer does."""
    answer = not rollout.case.turns and rollout.case.grader and rollout.case.grader._answer()
    return bool(answer and contains(answer, rollout.transcript.reply, True))


def _pooled(proposals: Sequence[Proposal]) -> Proposal:
    """Each proposal's best edit first: what stands in for a merge that could not be read."""
    ranks = itertools.zip_longest(*(proposal.edits for proposal in proposals))
    return Proposal(edits=[edit for rank in ranks for edit in rank if edit])
