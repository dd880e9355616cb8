"""Training one live file's learned block, with the loop that trains a suite."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_skillopt._backends.defaults import default_optimizer
from pytest_skillopt._core.errors import SkilloptError
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.run import Run
from pytest_skillopt._modes.train import Train
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.learned import END, START, LiveFile, skill_heading
from pytest_skillopt._sleep.night_report import AcceptedEdit, TrainedFile
from pytest_skillopt._sleep.places import MANAGED_SKILL
from pytest_skillopt._sleep.redactor import Redactor
from pytest_skillopt._sleep.tasks import one_message, request_of, skill_path_of
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.skill import Subject, skill_file_in
from pytest_skillopt._suites.suite import Suite
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.parts import Block

MEMORY_SKILL = "project-instructions"
"""An agent gets the memory file as a skill of this name while that file is trained."""


class _TextOnly(Suite):
    """What lies beside a memory file is the whole project, and no part of a skill."""

    def with_skill_files(self) -> Suite:
        return self

    def with_references(self) -> Suite:
        return self


class BlockTraining(Train):
    stopped_by: SkilloptError | None = None
    """The report holds only its text, in which a pause looks like a failure."""

    def fail(self, error: SkilloptError) -> None:
        self.stopped_by = error
        super().fail(error)


def settings_for(config: Config, *, batch: int = 1, edits: int = 1) -> Settings:
    """One step on every train task, so that the step's limit is the night's `edit_budget`."""
    return Settings(
        target=config.spec,
        optimizer=_optimizer_spec(config),
        max_tokens=config.max_tokens_per_night,
        max_cost=config.max_cost_per_night,
        timeout=config.timeout,
        judge_checks=0,
        epochs=1,
        batch_size=batch,
        candidates=1,
        max_edits=edits,
    )


def target_of(run: Run, config: Config) -> Model:
    return run.model(config.spec, settings_for(config), backends=config.backends)


def optimizer_of(run: Run, config: Config) -> Model:
    """It also mines, and judges."""
    return run.model(_optimizer_spec(config), settings_for(config), backends=config.backends)


def _optimizer_spec(config: Config) -> ModelSpec:
    spec = config.optimizer_spec or default_optimizer(config.spec)
    return spec.model_copy(update={"max_reply_tokens": config.max_reply_tokens})


def training_of(
    live: LiveFile,
    beside: str,
    cases: Sequence[Case],
    edits: int,
    *,
    run: Run,
    config: Config,
    redactor: Redactor,
) -> BlockTraining:
    """`beside` is the other live file's text."""
    text = live.as_sent(redactor)
    if live.kind == "memory" and target_of(run, config).backend.agentic:
        text = skill_heading(MEMORY_SKILL) + text
    if not target_of(run, config).backend.takes_messages:
        cases = list(map(_in_one_message, cases))
    name = frontmatter.field(text, "name") or (
        MANAGED_SKILL if live.kind in config.live_files else live.path.parent.name
    )
    has_files = live.kind != "memory" and live.path == skill_file_in(live.path.parent)
    suite = (Suite if has_files else _TextOnly)(
        root=config.project,
        folder=live.path.parent,
        skill_path=live.path,
        subject=Subject(name, text, instructions=redactor.without_secrets(beside)),
        all_cases=tuple(cases),
        settings=settings_for(config, batch=len(cases), edits=edits),
    )
    job = Job(run, suite, backends=config.backends)
    job.refuse_obstacles(cases)
    preferences = redactor.without_secrets(config.preference_text)
    block = Block(START, END, preferences, may_override=any(map(skill_path_of, cases)))
    return BlockTraining(job, block, attempts=config.dream_rollouts)


def _in_one_message(case: Case) -> Case:
    earlier = [(message.role, message.content) for message in case.messages]
    return replace(case, task=one_message(earlier, case.task), messages=())


def outcome_of(training: Train, live: LiveFile) -> TrainedFile:
    history, report = training.history, training.report
    cases = {case.id: case for case in training.suite.cases}
    passed = [decision for decision in history.decisions if decision.accepted]
    fixed = [cases[key] for decision in passed for key in decision.fixed]
    accepted = [edit for edit in history.edits() if edit.status == "accepted"]
    passes = [r for r in training.job.runner.finished() if not r.error and r.grade.hard]

    def line(edit: Edit) -> AcceptedEdit:
        helped = {r.case.id for r in passes if edit.content.strip() in r.draw.subject.prompt}
        proven = [
            cases[key] for key in sorted(helped.intersection(edit.proven_on) or edit.proven_on)
        ]
        groups = {case.task_type for case in proven}
        alike = [case for case in training.splits.train if case.task_type in groups]
        said = [text for case in proven + alike for text in _corrections(case)]
        return AcceptedEdit(
            added="" if edit.op == "delete" else edit.content,
            removed=edit.target if edit.op in ("replace", "delete") else "",
            corrections=list(dict.fromkeys(said)),
            fixed=[
                request_of(case) for case in fixed if case.task_type in groups or len(accepted) == 1
            ],
        )

    return TrainedFile(
        path=str(live.path),
        lines=list(map(line, accepted)),
        turned_down=sum(edit.status not in ("accepted", "pending") for edit in history.edits()),
        scores={
            side: {split: report.score(side, split) for split in ("selection", "test")}
            for side in ("seed", "best")
        },
        sizes={name: len(ids) for name, ids in report.splits.items() if ids},
        broke=[request_of(cases[key]) for decision in passed for key in decision.broke],
    )


def guarding_cases(training: Train) -> set[str]:
    """The cases of the corrections that were learned, less any that the edited skill failed."""
    history, cases = training.history, training.suite.cases
    fixed = {key for decision in history.decisions if decision.accepted for key in decision.fixed}
    groups = {case.task_type for case in cases if case.id in fixed}
    edited = (r for r in training.job.runner.finished() if r.draw.subject == history.best)
    failed = {r.case.id for r in edited if r.error or not r.grade.hard}
    return {case.id for case in cases if case.task_type in groups} - failed


def _corrections(case: Case) -> list[str]:
    said = case.metadata.get("corrections")
    return list(map(str, said)) if isinstance(said, list) else []
