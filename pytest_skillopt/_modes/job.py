"""One suite in a run: its models, its runner, and the cases that were asked for."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_skillopt._backends.base import BackendFactory
from pytest_skillopt._backends.registry import BUILT_IN, is_program
from pytest_skillopt._core.calls import Request
from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.files import File
from pytest_skillopt._core.messages import Image, Tool
from pytest_skillopt._evaluator import Rollout
from pytest_skillopt._modes.case_slips import refuse_slips
from pytest_skillopt._modes.mcp import hide_secrets_of, refuse_unusable
from pytest_skillopt._modes.promptfoo import refuse_unnamed_target
from pytest_skillopt._modes.roles import spec_for
from pytest_skillopt._modes.run import Run
from pytest_skillopt._modes.sandbox_check import refuse_without_sandbox
from pytest_skillopt._modes.skill_files import suite_for
from pytest_skillopt._reports.report import RoleUsage
from pytest_skillopt._rollouts.budget import Account
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._rollouts.runner import SMALL_JUDGE, PythonTests, Runner, needs_judge
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.mcp_config import read_mcp_config
from pytest_skillopt._suites.model_spec import APP_SERVICES, ModelSpec
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.suite import Suite

if TYPE_CHECKING:
    from pytest_skillopt._backends.programs import Program
    from pytest_skillopt._training.history import Step


class Job:
    def __init__(
        self,
        run: Run,
        suite: Suite,
        *,
        out: Path | None = None,
        selected: Collection[str] | None = None,
        backends: Mapping[str, BackendFactory] = BUILT_IN,
        python_tests: PythonTests | None = None,
    ) -> None:
        """Without an `out` folder, nothing is written."""
        self.run = run
        self.out = out
        self.settings = suite.settings
        self.account = Account()
        self.models: dict[str, Model] = {}
        self.on_step: Callable[[Step], None] = lambda step: None
        self.progress = ""
        """Where the work stands, for the live display."""
        self.results: dict[str, list[Rollout]] = {}
        """The trials that stand for each case, once the work is done."""
        self.files: dict[str, File] = {}
        """What goes into `out` beside the report."""
        self._backends = backends
        ids = [case.id for case in suite.cases]
        chosen = [name for name in ids if selected is None or name in selected]
        self._scope = (suite.name, *(chosen if chosen != ids else ()))
        """What a `--fresh` run covers: the suite, or the cases that were chosen from it."""

        self.suite = self.given_suite = suite
        """`given_suite` stays without the files, target and sources that `suite` gets."""
        self._targets: dict[tuple[str, Path | None], Model] = {}
        """By `Subject.target_key`."""
        self._former_judge: Model | None = None

        refuse_unnamed_target(suite)
        self.suite = self._completed(suite)
        self.cases = [case for case in suite.cases if selected is None or case.id in selected]
        refuse_slips(self.suite, self.cases)
        refuse_without_sandbox(self.cases, by_default=self.settings.sandbox)
        judge = partial(self.model, "judge")
        self.runner = Runner(
            self.suite, self._targets, judge, run.shared, self.account, python_tests
        )
        self.runner.private_paths = (out,) if out else ()
        if any(map(needs_judge, self.cases)):
            judge()

    @property
    def runs_program(self) -> bool:
        return is_program(spec_for("target", self.settings), self._backends)

    def subject_of(self, suite: Suite) -> Subject:
        """With its files, target and sources. The suite may be from a copy of another commit."""
        return self._completed(suite).subject

    def add_former_cases(self, old: Suite) -> None:
        """Grade these cases, from now on, with the scripts and the judge of their own commit."""

        def judge() -> Model:
            if self._former_judge is None:
                self._former_judge = self._build("judge", old)
            return self._former_judge

        self.runner.add_cases(old, judge)

    def model(self, role: str) -> Model:
        if role not in self.models:
            self.models.setdefault(role, self._build(role, self.suite))
        return self.models[role]

    def describe(self, role: str) -> str:
        """A role's model and what pays for it, even if this run will not use it."""
        try:
            spec = spec_for(role, self.settings)
        except SkilloptError:
            return "none"
        try:
            model = self.models.get(role) or self._model(spec, self.suite, self._backends, role)
        except SkilloptError:
            return f"{spec.model} (not available)"
        return f"{spec.model} ({model.backend.credential()})"

    def obstacle(self, case: Case, on: Model | None = None) -> Problem | None:
        """Why a case can never run as things are, by default on the suite's own target."""
        needs = case.needs
        model = on or self.model("target")
        target = model.backend
        if case.lacks:
            cause, fix = case.lacks, "fix the case"
        elif not target.agentic and (case.files or case.trigger or "agent" in needs):
            cause = f"it needs tools or a workspace, and {target.spec.service} is a chat model"
            fix = "use an agent, such as --skillopt-target=claude-code"
        elif part := target.cannot_take(self._sample_request(case)):
            cause, fix = f"{target.spec.service} cannot take {part}", "use a target that can"
        elif "tools" in needs and not (target.agentic or target.returns_tool_calls):
            cause = f"it checks tool calls, and {target.spec.service} returns none"
            fix = "use an API model or an agent"
        elif needs & {"price", "time"} and target.spec.service == "handoff":
            cause, fix = (
                "it checks cost or latency, and handoff records neither",
                "use an API model",
            )
        elif "price" in needs and not model.has_price:
            cause = f"it checks the cost, and the price of {target.spec.model} is unknown"
            fix = "give the target a `price: {input: 3, output: 15}`, in dollars per million tokens"
        elif "judge" in needs and self.model("judge").small and not self.settings.judge:
            cause, fix = SMALL_JUDGE, "name one with --skillopt-judge"
        else:
            return None
        fix += ", or leave it out with `exclude`"
        return Problem(case.source, f"case {case.id} cannot run: {cause}", fix, case.line)

    def obstacles(self, cases: Sequence[Case], on: Model | None = None) -> list[Problem]:
        return list(filter(None, (self.obstacle(case, on) for case in cases)))

    def refuse_obstacles(self, cases: Sequence[Case]) -> None:
        if problems := self.obstacles(cases):
            raise InputError(*problems)

    def usage(self) -> dict[str, RoleUsage]:
        """The calls of another commit's target and judge count with today's."""
        models = {"judge": self._former_judge} | self.models
        used = {role: usage_of(model) for role, model in models.items() if model}
        return {"target": RoleUsage(), "optimizer": RoleUsage()} | used

    def _sample_request(self, case: Case) -> Request:
        """It has something of each kind that the case's requests will hold."""
        has_images, template = any(turn.images for turn in case.all_turns), case.template
        return Request(
            purpose="target",
            system="",
            prompt=case.task,
            history=template.render(template.texts).history if template else case.messages,
            images=(Image(b"", ""),) * has_images,
            tools=tuple(Tool(each.name) for each in (*self.settings.tools, *case.tools)),
            keep_session=case.most_turns > 1,
        )

    def _completed(self, suite: Suite) -> Suite:
        spec = spec_for("target", suite.settings)
        digests, untracked, backends = self._sources(spec, suite, suite.watched())
        for pattern in suite.settings.watch:
            if not suite.watched([pattern]):
                untracked[pattern] = "this glob matches no file"
        config, servers = read_mcp_config(suite), {}
        if config.servers:
            hide_secrets_of(config.servers, self.run.shared.store)
            program = self._program(spec, suite)
            servers, found = program.mcp_servers(config), program.sources_of_servers(suite, config)
            untracked |= {name: why for name, why in found.left_out.items() if name not in digests}
            digests |= found.digests
        subject = replace(
            suite.subject,
            mcp=servers,
            target=spec,
            max_reply_tokens=suite.settings.max_reply_tokens,
            tools=tuple(suite.settings.tools),
            sources=digests,
            root=suite.root,
        )
        suite = replace(suite, subject=subject, untracked=untracked)
        if subject.target_key not in self._targets:
            self._targets[subject.target_key] = self._target_for(suite, spec, backends)
        target = self._targets[subject.target_key].backend
        refuse_unusable(config, target)
        suite = suite_for(target, suite)
        return replace(suite, subject=suite.subject.with_texts(suite.given_files))

    def _target_for(
        self, suite: Suite, spec: ModelSpec, backends: Mapping[str, BackendFactory]
    ) -> Model:
        """An unchanged subject needs no second copy of its program."""
        todays, subject = self.models.get("target"), self.suite.subject
        if todays and suite.subject.target_key[0] == subject.target_key[0]:
            unchanged = suite_for(todays.backend, suite).subject.digest == subject.digest
            if unchanged:
                return todays
        model = self._model(spec, suite, backends, "target")
        self.models.setdefault("target", self._enlisted("target", model, suite.subject.sources))
        return model

    def _build(self, role: str, suite: Suite) -> Model:
        spec = spec_for(role, suite.settings)
        digests, _, backends = self._sources(spec, suite, [])
        if suite is not self.suite and (spec, digests) == self._todays(role):
            return self.model(role)
        return self._enlisted(role, self._model(spec, suite, backends, role), digests)

    def _todays(self, role: str) -> object:
        with suppress(InputError):
            return spec_for(role, self.settings), self.model(role).sources
        return None

    def _enlisted(self, role: str, model: Model, sources: Mapping[str, str]) -> Model:
        model.sources = sources
        if todays := self.models.get(role):
            model.tally, model.may_be_retired = todays.tally, True
        model.refuse_cost_cap_without_price()
        return model

    def _sources(
        self, spec: ModelSpec, suite: Suite, watch: list[Path]
    ) -> tuple[dict[str, str], dict[str, str], Mapping[str, BackendFactory]]:
        """Their digests, what was left out, and the backends that run the program from them."""
        if not (watch or is_program(spec, self._backends)):
            return {}, {}, self._backends
        program = self._program(spec, suite)
        found = program.sources(suite, watch)
        return found.digests, dict(found.left_out), program.located(self._backends)

    def _program(self, spec: ModelSpec, suite: Suite) -> "Program":
        from pytest_skillopt._backends.programs import Program  # An API's runs start sooner so.

        factory = self._backends.get(spec.service)
        return Program(spec, factory, self.suite.root, suite.root, suite.name)

    def _model(
        self, spec: ModelSpec, suite: Suite, backends: Mapping[str, BackendFactory], role: str
    ) -> Model:
        """A cluster's workers have no copy of another commit, so its programs run here."""
        is_local = backends is not self._backends or bool(suite.subject.mcp)
        is_copy = suite.root != self.suite.root and is_local
        return self.run.model(
            spec,
            self.settings,
            account=self.account,
            backends=backends,
            scope=self._scope,
            executor=self.settings.executor if role == "target" and not is_copy else "threads",
        )


def usage_of(model: Model) -> RoleUsage:
    tally = model.tally
    oldest = min(list(tally.reused.values()), default=None)
    return RoleUsage(
        model=model.backend.spec.model,
        credential=model.backend.credential(),
        calls=tally.calls,
        reused=len(tally.reused),
        oldest_reused=None if oldest is None else datetime.fromtimestamp(oldest, UTC),
        input_tokens=tally.input_tokens,
        output_tokens=tally.output_tokens,
        cached_tokens=tally.cached_tokens,
        tokens_estimated=tally.estimated,
        uncounted=tally.estimated and model.backend.spec.service in APP_SERVICES,
        cost=tally.cost,
    )
