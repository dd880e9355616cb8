"""From rollouts and skills to the report's records."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from pytest_skillopt._core.messages import arguments_json
from pytest_skillopt._core.text import redacted
from pytest_skillopt._evaluator import Rollout, pass_rate
from pytest_skillopt._reports.report import CaseResult, RolloutRecord
from pytest_skillopt._rollouts.judgments import Judgment

REASON = 800
_TEXT = 4000
_TOOL_CALLS = 50


def case_result(trials: Sequence[Rollout]) -> CaseResult:
    case = trials[0].case
    result = CaseResult(
        id=case.id,
        status="error",
        hard=None,
        soft=None,
        trials=len(trials),
        task_type=case.task_type,
    )
    if errors := [trial.error for trial in trials if trial.error]:
        result.detail = redacted(str(errors[0]), _TEXT)
        return result
    rate = pass_rate(trials)
    result.status = "passed" if rate == 1 else "failed"
    result.hard = int(rate) if rate.is_integer() else rate
    result.soft = fmean(trial.grade.soft for trial in trials)
    result.flaky = 0 < rate < 1
    result.detail = redacted(next((t.grade.detail for t in trials if not t.grade.hard), ""), _TEXT)
    return result


def rollout_record(rollout: Rollout, judgments: Sequence[Judgment] = ()) -> RolloutRecord:
    transcript = rollout.transcript
    grade = None if rollout.error else rollout.grade
    return RolloutRecord(
        case=rollout.case.id,
        version=rollout.draw.subject.digest,
        trial=rollout.draw.trial,
        hard=grade.hard if grade else None,
        soft=grade.soft if grade else None,
        task_type=rollout.case.task_type,
        detail=redacted(grade.detail if grade else str(rollout.error), _TEXT),
        parts=dict(grade.parts) if grade else {},
        reply=redacted(transcript.reply, _TEXT),
        stop=transcript.stop,
        tool_calls=[
            redacted(f"{call.name} {arguments_json(call)}", 500) + " (failed)" * call.failed
            for call in transcript.tool_calls[:_TOOL_CALLS]
        ],
        files=list(transcript.files)[:_TOOL_CALLS],
        calls=[key[:16] for key in transcript.keys],
        conversation=[
            vars(said) | {"text": redacted(said.text, _TEXT)} for said in transcript.conversation
        ],
        failed_turns=list(transcript.failed_turns),
        skills=None if transcript.skills is None else list(transcript.skills),
        verdicts=[vars(each) | {"reason": redacted(each.reason, REASON)} for each in judgments],
    )


def scores_by_task_type(cases: Iterable[CaseResult]) -> dict[str, float]:
    """A type with an errored case gets no score."""
    rates = defaultdict(list)
    for case in cases:
        if case.task_type:
            rates[case.task_type].append(case.hard)
    return {
        name: fmean(rate or 0 for rate in group)
        for name, group in sorted(rates.items())
        if None not in group
    }
