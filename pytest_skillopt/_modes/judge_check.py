"""Can this judge be believed on these rubrics? Three checks, on a few cases.

They start from what the judge was shown for the skill's own first reply. Their findings go into
the report alone, so they change no score and never reach the optimizer.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from pytest_skillopt._core.errors import (
    BudgetError,
    CaseError,
    PausedError,
    SkilloptError,
    StoppedError,
)
from pytest_skillopt._core.text import count, listing, redacted
from pytest_skillopt._evaluator import Rollout, RolloutSpec, draws_of
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.mode import Plan
from pytest_skillopt._reports.phrases import judge_findings
from pytest_skillopt._reports.records import REASON
from pytest_skillopt._reports.report import Judging, NamedCriterion, Report
from pytest_skillopt._rollouts.judgments import Judgment, ask_again, material_of
from pytest_skillopt._rollouts.runner import judge_calls
from pytest_skillopt._suites.case import Case, leaves_of
from pytest_skillopt._suites.marks import JudgeInput
from pytest_skillopt._suites.skill import NO_SKILL, Subject
from skillopt_graders.internal import FORBIDS

_REPEATS = (1001, 1002)
"""The trials under which a verdict is asked for again. No rollout has them."""
_OPENS_WITH_A_BAN = re.compile(
    r"""
    (?: (?! (?:and|but|to|that|why|how|when|whether|which|who|with|because
              |says|states|explains|notes|warns|mentions)\b ) [^\s,;:]+ \s+ ){0,6}?
    (?: (?:no|not|never|none|nothing|neither|cannot|avoids?|refrains?|omits?|free\ of)(?![\w-])
      | (?:at\ most|(?:fewer|less|shorter)\ than|under|within)\ \S+\ (?:word|line|sentence|char)
      | \w+n['\u2019]t\b )
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_prohibition(criterion: str) -> bool:
    """By its English wording: its first clause is a negation or a limit on length."""
    return criterion.startswith(FORBIDS) or bool(_OPENS_WITH_A_BAN.match(criterion.strip()))


class JudgeCheck:
    def __init__(
        self, job: Job, subject: Subject, cases: Sequence[Case], first: Collection[str] = ()
    ) -> None:
        """It takes the cases that are named in `first`, then those that bring new criteria."""
        self._job, self._subject = job, subject
        seen: set[str] = set()
        ranked = []
        for case in sorted(cases, key=lambda case: case.id not in first):
            if (own := _criteria_of(case)) or case.python:
                ranked.append(((case.id not in first, own <= seen, case.python), case))
                seen |= own
        self._cases = [case for _, case in sorted(ranked, key=lambda each: each[0])]

    def added_to(self, plan: Plan) -> Plan:
        """Whether a Python test has a rubric shows only once it has run."""
        if not (cases := [case for case in self._cases if not case.python][: self._most]):
            return plan
        asked = sum(map(judge_calls, cases))
        further = asked * (1 + len(self._repeats))
        line = (
            f"judge check: {count(len(cases), 'case')} (`judge_checks`), for "
            f"{count(len(cases), 'run')} with no skill and {count(asked + further, 'judge call')}"
        )
        return replace(
            plan,
            lines=[*plan.lines, line],
            most_rollouts=plan.most_rollouts + len(cases),
            usual_rollouts=plan.usual_rollouts + len(cases),
            further_judge_calls=further,
        )

    def run(self, report: Report) -> None:
        """Call it once the subject has been scored on the cases."""
        runner = self._job.runner
        done = runner.finished(draws_of(self._subject, self._cases))
        judged = [r for r in done if any(self._calls(r.draw))]
        if not (rollouts := judged[: self._most]):
            return
        self._job.progress = "checking the judge"
        try:
            report.judge = found = self._findings(rollouts)
        except BudgetError:
            report.notes.append("The budget left no room to check the judge.")
            return
        except SkilloptError as error:
            if not isinstance(error, PausedError | StoppedError):
                report.notes.append("The check of the judge failed. `judge_checks: 0` skips it.")
            raise
        found.checked, found.judged_cases = [r.case.id for r in rollouts], len(judged)
        kinds = (f"{kind}: {len(criteria)}" for kind, criteria in judge_findings(found).items())
        self._job.progress = f"checked the judge's criteria ({listing(kinds) or 'no finding'})"

    @property
    def _most(self) -> int:
        """With `handoff`, each call is someone's work, so it takes the setting to ask for them."""
        settings, judge = self._job.settings, self._job.models.get("judge")
        by_hand = judge and judge.backend.spec.service == "handoff"
        is_set = "judge_checks" in settings.model_fields_set
        return 0 if by_hand and not is_set else settings.judge_checks

    @property
    def _repeats(self) -> Sequence[int]:
        return () if self._job.model("judge").backend.deterministic else _REPEATS

    def _findings(self, rollouts: Sequence[Rollout]) -> Judging:
        runner, found = self._job.runner, Judging()
        tasks = [partial(self._question, r, each) for r in rollouts for each in self._calls(r.draw)]
        for empty, inconsistent in self._job.run.shared.pool.run_all(tasks):
            found.pass_empty += [each for each in empty if not is_prohibition(each.criterion)]
            found.prohibitions += [each for each in empty if is_prohibition(each.criterion)]
            found.inconsistent += inconsistent
        runner.run_aside(bare := draws_of(NO_SKILL, (rollout.case for rollout in rollouts)))
        found.pass_without_skill = [
            _finding(draw.case, each.criterion, each.reason)
            for draw in bare
            for each in runner.judgments.of(draw)
            if each.passed
        ]
        return found

    def _calls(self, draw: RolloutSpec) -> Iterator[list[Judgment]]:
        judgments = self._job.runner.judgments.of(draw)
        for call in dict.fromkeys(each.call for each in judgments if each.call):
            yield [each for each in judgments if each.call == call]

    def _question(
        self, rollout: Rollout, first: Sequence[Judgment]
    ) -> tuple[list[NamedCriterion], list[NamedCriterion]]:
        """The criteria of one call that pass an empty reply, and those whose verdict changes."""
        case, judge = rollout.case, self._job.model("judge")
        if not (stored := self._job.run.shared.store.find(first[0].call)):
            raise CaseError(f"the judge's call on {case.id} left the store during the run")
        material = material_of(stored[0], [each.criterion for each in first])
        images = tuple(image for message in stored[0].messages for image in message.images)
        rulings = ask_again(judge, _emptied(material, rollout), images)
        empty = [_finding(case, name, reason) for name, (met, reason) in rulings.items() if met]
        changed = {}
        for trial in self._repeats:
            rulings = ask_again(judge, material, images, trial)
            for each in first:
                if (again := rulings[each.criterion]).passed != each.judged:
                    changed[each] = _finding(case, each.criterion, again.reason, each.reply)
        return empty, list(changed.values())


def _criteria_of(case: Case) -> set[str]:
    graders = leaves_of(case.all_graders) if case.all_graders and "judge" in case.needs else ()
    return {text for grader in graders for text in getattr(grader, "criteria", ())}


def _emptied(material: JudgeInput, rollout: Rollout) -> JudgeInput:
    """As if the target had said and done nothing. The files that it did not touch stay."""
    case, blocks = rollout.case, []
    for name, text in material.blocks:
        untouched = name == "file" and text.partition("\n")[0] not in rollout.transcript.files
        if name == "reply":
            blocks.append((name, ""))
        elif name == "task" and case.simulated_user:  # The judge had the earlier replies in it.
            blocks.append((name, case.task))
        elif untouched or name in ("task", "reference", "skill-file"):
            blocks.append((name, text))
    return JudgeInput(criteria=material.criteria, blocks=blocks)


def _finding(case: Case, criterion: str, reason: str, reply: str = "") -> NamedCriterion:
    return NamedCriterion(
        case=case.id, criterion=criterion, reason=redacted(reason, REASON), reply=reply
    )
