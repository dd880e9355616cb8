"""The `rubric` grader."""

from importlib.resources import files
from typing import Any

from skillopt_graders._evidence import judge_prompt
from skillopt_graders._fields import Texts
from skillopt_graders._grader import Grade, Grader, GraderError, Need, shortened
from skillopt_graders._json_schema import read_json
from skillopt_graders._reply import Reply
from skillopt_graders._text import graded_text


def _strict_object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_VERDICT = _strict_object(
    criterion={"type": "integer"}, reason={"type": "string"}, passed={"type": "boolean"}
)
_SCHEMA = _strict_object(verdicts={"type": "array", "items": _VERDICT})


class Rubric(Grader):
    """The judge finds that every criterion is met. Partial credit."""

    type: str = "rubric"
    criteria: Texts

    def grade(self, reply: Reply) -> Grade:
        judge = reply._context.judge
        if judge is None:
            raise GraderError("a rubric needs a judge: grade a reply from a case or from `agent`")
        criteria = list(dict.fromkeys(self.criteria))
        system = files("skillopt_graders").joinpath("judge.md").read_text(encoding="utf-8")
        prompt = judge_prompt(reply, criteria)
        try:
            verdicts = judge(system, prompt, _SCHEMA, lambda text: _read(text, len(criteria)))
        except ValueError as error:
            raise GraderError(f"the judge's verdicts cannot be read: {error}") from error
        parts, missed = {}, []
        for criterion, (passed, reason) in zip(criteria, verdicts, strict=True):
            parts[criterion] = passed
            if not passed:
                missed.append(f"not met: {shortened(criterion, 400)} ({shortened(reason, 400)})")
        soft = sum(parts.values()) / len(parts)
        return Grade(int(not missed), soft, "\n".join(missed), parts=parts)

    def _needs(self) -> frozenset[Need]:
        return frozenset({"judge", "workspace"})


def _read(text: str, count: int) -> list[tuple[bool, str]]:
    """Whether each criterion passed and why, in the criteria's order."""
    try:
        answer = read_json(text)
    except ValueError:
        answer = read_json(graded_text(Reply(text)))
    match answer:
        case {"verdicts": list(items)}:
            verdicts = sorted(map(_verdict, items))
        case _:
            raise ValueError('the reply must be an object with a list of "verdicts"')
    if [number for number, _, _ in verdicts] != list(range(1, count + 1)):
        raise ValueError(f"there must be exactly one verdict for each criterion from 1 to {count}")
    return [(passed, reason) for _, passed, reason in verdicts]


def _verdict(item: object) -> tuple[int, bool, str]:
    match item:
        case {"criterion": int(number), "reason": str(reason), "passed": bool(passed)}:
            if reason.strip():
                return number, passed, reason.strip()
    raise ValueError('a verdict has a "criterion" number, a "reason", and "passed": true or false')
