"""The part of a night that spends: mining by a model, then training each live file in turn."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pytest_skillopt._core.errors import BudgetError, FatalError, InputError
from pytest_skillopt._core.text import count, estimate_tokens, listing, one_line
from pytest_skillopt._library.step_hook import StepHook
from pytest_skillopt._modes.estimate import QUESTION
from pytest_skillopt._modes.job import usage_of
from pytest_skillopt._modes.run import Run
from pytest_skillopt._modes.split_advice import FEWEST_TO_SELECT, split_warnings
from pytest_skillopt._modes.train import Train
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._rollouts.runner import needs_judge
from pytest_skillopt._sleep import lessons, proposals, skills
from pytest_skillopt._sleep.caps import AGENT_SERVICES, LAST_PROMPT, NightPlan
from pytest_skillopt._sleep.checkouts import with_checkouts
from pytest_skillopt._sleep.config import Config
from pytest_skillopt._sleep.learned import block_of, read_live_file
from pytest_skillopt._sleep.mining import Exchange, checkable
from pytest_skillopt._sleep.night_report import Cost, NightReport, TrainedFile
from pytest_skillopt._sleep.places import MANAGED_SKILL
from pytest_skillopt._sleep.preferences import conflict_question
from pytest_skillopt._sleep.redactor import Redactor
from pytest_skillopt._sleep.suite_gate import SuiteGate
from pytest_skillopt._sleep.tasks import Task, skill_path_of
from pytest_skillopt._sleep.training import (
    guarding_cases,
    optimizer_of,
    outcome_of,
    target_of,
    training_of,
)
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import SKILL_NAMES

MINING_BYTES = 80_000
BYTES_PER_TOKEN = 3
SPLITS = ("train", "selection", "test")
NOT_OWN = (
    "that skill is gone or not yours to edit, so nothing is written. To train a copy, put its "
    "folder in the project, and name it with --target-skill-path."
)


class Learning:
    """It fills in the report as it goes, so that the report is true whatever stops it."""

    def __init__(self, config: Config, redactor: Redactor, report: NightReport) -> None:
        self.config = config
        self.redactor = redactor
        self.report = report
        self.proposed: dict[str, proposals.Proposed] = {}
        """Each file that gained an edit, by kind."""
        self.postponed: set[str] = set()
        """Tasks that were replayed, and whose edits were withheld."""
        self.needs_review: list[str] = []
        """Why the proposal must not be adopted unseen."""
        self._files = {kind: read_live_file(kind, p) for kind, p in config.live_files.items()}
        for kind in config.evolving:
            self._files[kind].as_sent(redactor)  # Refuses a bad block before any spending.
        self._preferences = redactor.without_secrets(config.preference_text)
        self._gates: dict[str, SuiteGate] = {}
        self._models: list[Model] = []
        self._trainings: list[Train] = []
        self._lacks_room = False

    def mine(self, run: Run, exchanges: Sequence[Exchange]) -> list[Task]:
        """Heuristics stand in for `mock`, for a small model, and for what a prompt cannot hold."""
        by_heuristics = checkable(exchanges)
        if self.config.is_mock or not any(map(lessons.said_next, exchanges)):
            return by_heuristics
        miner = optimizer_of(run, self.config)
        self._models.append(miner)
        if self.config.max_cost_per_night is not None:
            target_of(run, self.config).refuse_cost_cap_without_price()
            miner.refuse_cost_cap_without_price()
        if miner.small:
            return by_heuristics
        reply = miner.backend.reply_tokens("mine")
        room = min(MINING_BYTES, (self.config.max_tokens_per_night - LAST_PROMPT - reply) // 2)
        if window := miner.context_window:
            room = min(room, (window - QUESTION - reply) * BYTES_PER_TOKEN)
        shown = lessons.within(exchanges, room)
        if left_out := len(exchanges) - len(shown):
            self.report.cut.append(f"{count(left_out, 'request')} mined without the model")
        mined = miner.ask_for(lessons.lessons_question(shown, self._preferences)) if shown else []
        return mined + checkable(exchanges[len(shown) :])

    def learn(self, run: Run, cases: Sequence[Case]) -> None:
        report = self.report
        cases = self._gradable(run, cases)
        shares = self._by_file(cases)
        trainable = [(kinds, own) for kinds, own in shares.items() if _can_train(own)]
        for number, (kinds, own) in enumerate(trainable, 1):
            if usable := [kind for kind in kinds if self._can_be_gated(run, kind)]:
                self._learn(run, usable, own, later=len(trainable) - number)
        if self._lacks_room and not report.splits:
            raise BudgetError(
                "not even one task to train on and one to hold out fit the night's caps: raise "
                "max_tokens_per_night or max_tasks_per_night"
            )
        if not trainable and (shares or not cases):
            report.outcome = "too_few_tasks"
        elif self.config.is_mock and report.planned:
            report.outcome = "planned"
            on_agent = replace(self._plan_for(run, "memory"), on_agent=True)
            tokens = on_agent.cost([c for c in cases if c.id in self._taken()]).tokens
            report.notes.append(f"That is on a chat model. An agent takes about {tokens:,} tokens.")
        else:
            report.outcome = "nothing_learned"

    def close(self, run: Run) -> None:
        """Total the cost, once no call is in flight, and say what the scores cannot show."""
        report, used = self.report, [usage_of(model) for model in self._all_models()]
        prices = [usage.cost for usage in used]
        report.cost = Cost(
            calls=sum(usage.calls for usage in used),
            reused=sum(usage.reused for usage in used),
            tokens=self.config.max_tokens_per_night - self._tokens_left(),
            dollars=None if None in prices else sum(filter(None, prices)),
            estimated=any(usage.tokens_estimated for usage in used),
        )
        if report.waiting:  # The run that goes on from here proposes everything at once.
            report.outcome, report.files, self.proposed = "paused", [], {}
        elif self.proposed:
            report.outcome = "proposed"
            report.notes += [f"Review this yourself. {why}" for why in self.needs_review]
            if any(f.lines and f.sizes["selection"] < FEWEST_TO_SELECT for f in report.files):
                report.notes.append("With so few held-out tasks, luck can get an edit accepted.")
        elif self._trainings and all(each.history.no_headroom for each in self._trainings):
            report.notes.append("The held-out tasks already pass.")
        if report.cost.calls:
            report.notes += self._training_notes()
        report.notes = self.redactor.without_secrets([*dict.fromkeys(report.notes + run.notes())])

    def diagnostics(self) -> dict[str, Any]:
        return {
            "format": "skillopt.sleep-diagnostics/1",
            "settings": self.config.model_dump(mode="json"),
            "trainings": [training.report.model_dump(mode="json") for training in self._trainings],
        }

    def _gradable(self, run: Run, cases: Sequence[Case]) -> Sequence[Case]:
        judged = sum(map(needs_judge, cases))
        if self.config.is_mock or not judged or not optimizer_of(run, self.config).small:
            return cases
        self.report.cut.append(f"{count(judged, 'task')} that a small model cannot judge")
        return [case for case in cases if not needs_judge(case)]

    def _by_file(self, cases: Sequence[Case]) -> dict[tuple[str, ...], list[Case]]:
        """By the kinds of file that may learn them. A skill's corrections go into it alone."""
        config, by_skill = self.config, defaultdict(list)
        for case in cases:
            by_skill[skill_path_of(case)].append(case)
        shares: dict[tuple[str, ...], list[Case]] = defaultdict(list)
        # Memory comes last: a new rule there could hide a fault that a skill still has.
        for skill, own in sorted(by_skill.items(), key=lambda pair: not pair[0]):
            if not skill:
                shares[tuple(config.evolving)] += own
            elif config.evolve_skill and (path := skills.own_skill(skill, config)):
                kind = skills.kind_of(path, config)
                with self._noting_problems_of(skill):
                    self._files.setdefault(kind, read_live_file(kind, path))
                    shares[kind,] += own
            else:
                why = NOT_OWN if config.evolve_skill else "evolve_skill is false."
                self.report.notes.append(f"{count(len(own), 'task')} corrected {skill}, but {why}")
        return shares

    def _can_be_gated(self, run: Run, kind: str) -> bool:
        if kind == "memory" or kind in self._gates or self.config.is_mock:
            return True
        with self._noting_problems_of(self._name(kind)):
            self._files[kind].as_sent(self.redactor)
            self._gates[kind] = SuiteGate(self._files[kind].path, run, self.config)
        return kind in self._gates

    @contextmanager
    def _noting_problems_of(self, skill: str) -> Iterator[None]:
        """One broken skill or suite does not cost the other files their night."""
        try:
            yield
        except (InputError, FatalError) as error:
            cause = one_line(self.redactor.without_secrets(str(error)), 600)
            self.report.notes.append(f"{skill} is not trained until this is fixed: {cause}")
            self.report.blocked.append(skill)

    def _learn(self, run: Run, kinds: Sequence[str], cases: Sequence[Case], later: int) -> None:
        """`later` files come after these, and an edit is left for each."""
        config, report, first = self.config, self.report, kinds[0]
        if report.line_count >= config.edit_budget:
            report.cut.append(
                f"training {self._name(first)}, past edit_budget ({config.edit_budget})"
            )
            return
        plan, before = self._plan_for(run, first), report.planned or Cost()
        tokens = self._tokens_for(first) - before.tokens * config.is_mock
        cases, cut = plan.fitted(cases, tokens, len(self._taken()))
        report.cut += cut
        if not _can_train(cases):
            self._lacks_room = True
            if needed := self._tokens_left() - self._tokens_for(first):
                report.cut.append(f"{self._name(first)}, whose suite takes about {needed:,} tokens")
            return
        for name in SPLITS:
            ids = [case.id for case in cases if case.split == name]
            report.splits[name] = [*report.splits.get(name, []), *ids]
        cost = plan.cost(cases)
        report.planned = Cost(
            calls=before.calls + cost.calls, tokens=before.tokens + cost.tokens, estimated=True
        )
        if config.is_mock:
            if skill_path_of(cases[0]):
                report.notes.append(f"{count(len(cases), 'task')} would train {self._name(first)}.")
            return
        if config.replay_mode == "fresh":
            cases = with_checkouts(cases, config.project)
        for number, kind in enumerate(kinds):
            if number and not self._has_more_to_learn(run, kind, cases):
                break
            self._train(run, kind, cases, max(1, config.edit_budget - report.line_count - later))

    def _train(self, run: Run, kind: str, cases: Sequence[Case], edits: int) -> None:
        live, other = self._files[kind], self._files["skill" if kind == "memory" else "memory"]
        training = training_of(
            live,
            other.text or "",
            cases,
            edits,
            run=run,
            config=self.config,
            redactor=self.redactor,
        )
        self._trainings.append(training)
        steps = StepHook(self.config.plugins)
        steps.run(training)
        steps.call_hooks()
        refused = (edit.reason for edit in training.history.edits() if edit.status == "refused")
        self.report.notes += [f"An edit was refused: {why}." for why in dict.fromkeys(refused)]
        if training.history.seed_selection is not None:
            outcome = outcome_of(training, live)
            if training.history.best != training.seed:
                self._propose(run, kind, training, outcome)
            self.report.files.append(outcome)
        if training.stopped_by:
            raise training.stopped_by

    def _propose(self, run: Run, kind: str, training: Train, outcome: TrainedFile) -> None:
        """Edits go no further unless the user's preferences and the skill's suite allow them."""
        live, gate = self._files[kind], self._gates.get(kind)
        block = block_of(training.history.best.text, live.path)
        why = ""
        if preference := self._broken_preference(run, outcome):
            why = f"it goes against your preference {one_line(preference, 200)!r}"
        elif gate and (broken := gate.broken_by(live.with_block(block))) is not None:
            why = f"it breaks {listing(broken, 4) or 'cases'} in the skill's suite. "
            why += "If your correction is right, change the suite, and the next night tries again"
            self.postponed |= {case.id for case in training.suite.cases}
        if why:
            added = one_line(" ".join(line.added for line in outcome.lines), 200)
            outcome.withheld, outcome.lines, outcome.broke = f"{added!r}, since {why}.", [], []
            return
        proposed = self.proposed.setdefault(kind, proposals.Proposed(live, block))
        proposed.block, self._files[kind] = block, replace(live, text=live.with_block(block))
        if gate is None:
            return
        outcome.suite_cases = gate.case_count
        if live.path.parent.name != MANAGED_SKILL and live.path.name in SKILL_NAMES:
            proposed.cases |= guarding_cases(training)
        if tests := [file.name for file in gate.python_tests]:
            self.needs_review.append(
                f"Sleep cannot run the skill's Python tests ({listing(tests)})."
            )
        if kind != "skill" and not live.path.is_relative_to(self.config.project):
            self.needs_review.append(f"{live.path} serves all your projects.")
        elif kind != "skill" and self.config.auto_adopt:
            self.needs_review.append(
                f"auto_adopt changes {self._name(kind)} only if --target-skill-path names it."
            )

    def _broken_preference(self, run: Run, outcome: TrainedFile) -> str | None:
        if not self._preferences:
            return None
        self._models.append(judge := optimizer_of(run, self.config))
        question = conflict_question(self._preferences, outcome.lines)
        if judge.small or (broken := judge.ask(question).value) is None:
            self.needs_review.append(
                "The optimizer could not check its edits against `preferences`."
            )
            return None
        return broken

    def _has_more_to_learn(self, run: Run, kind: str, cases: Sequence[Case]) -> bool:
        history = self._trainings[-1].history
        is_done = history.no_headroom or history.best_selection == 1
        if is_done or self.report.line_count >= self.config.edit_budget:
            return False
        if not (fits := self._plan_for(run, kind).fits(cases, self._tokens_for(kind))):
            self.report.cut.append(
                f"training {self._files[kind].path.name}, past max_tokens_per_night"
            )
        return fits

    def _plan_for(self, run: Run, kind: str) -> NightPlan:
        config, sent = self.config, {"memory", "skill" if kind == "memory" else kind}
        size = sum(estimate_tokens(self._files[each].text or "") for each in sent)
        plan = NightPlan(config, size, config.spec.service in AGENT_SERVICES)
        if config.is_mock:
            return plan
        return replace(
            plan, longest_reply=optimizer_of(run, config).backend.reply_tokens("reflect")
        )

    def _tokens_for(self, kind: str) -> int:
        """What training this file may take, so that its suite can still be run."""
        return self._tokens_left() - (self._gates[kind].tokens if kind in self._gates else 0)

    def _taken(self) -> set[str]:
        return {id for ids in self.report.splits.values() for id in ids}

    def _name(self, kind: str) -> str:
        return str(self._files[kind].path).removeprefix(f"{self.config.project}{os.sep}")

    def _all_models(self) -> list[Model]:
        jobs = [each.job for each in self._trainings]
        jobs += [job for gate in self._gates.values() for job, _ in gate.jobs]
        return self._models + [model for job in jobs for model in job.models.values()]

    def _tokens_left(self) -> int:
        spent = sum(m.tally.input_tokens + m.tally.output_tokens for m in self._all_models())
        return self.config.max_tokens_per_night - spent

    def _training_notes(self) -> list[str]:
        notes = []
        for training in self._trainings:
            for_suites = split_warnings(training.splits)
            notes += [note for note in training.report.notes if note not in for_suites]
        is_chat = any(not each.job.model("target").backend.agentic for each in self._trainings)
        if is_chat and self.config.replay_mode == "fresh":
            notes.append("replay_mode: fresh had no effect, since a chat model has no workspace.")
        return notes


def _can_train(cases: Sequence[Case]) -> bool:
    return {"train", "selection"} <= {case.split for case in cases}
