"""One rollout of a line of a case file: each of its turns is sent, and then graded."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean

from pytest_skillopt._core.calls import Request, Response
from pytest_skillopt._core.files import File, read_files
from pytest_skillopt._core.messages import Image
from pytest_skillopt._evaluator import Transcript
from pytest_skillopt._rollouts.caller import Call
from pytest_skillopt._rollouts.conversation import Conversation, as_one, take
from pytest_skillopt._rollouts.transcripts import task_for_judge, transcript_of
from pytest_skillopt._suites.case import Case, Turn
from skillopt_graders import Grade, Grader
from skillopt_graders.internal import visible_text


@dataclass(kw_only=True)
class Dialogue:
    case: Case
    chat: Conversation
    ask_target: Callable[[Request], Call]
    ask_user: Callable[[], str]
    """The simulated user's next message. Empty once it has finished."""
    images_of: Callable[[Turn], list[Image]]
    grade: Callable[[Grader, str, dict[str, File], Response], Grade]
    """Given what the judge is told of the task, and the workspace after the reply."""

    _files: dict[str, File] = field(default_factory=dict)
    _grades: dict[int, Grade] = field(default_factory=dict)

    def run(self) -> Grade:
        self._files = read_files(self.case.files)
        return self._with_simulated_user() if self.case.simulated_user else self._as_written()

    def transcript(self) -> Transcript:
        """As far as it has come. Its `reply` is the first that failed, or else the last."""
        case, chat = self.case, self.chat
        whole = transcript_of([chat])
        failed = tuple(number for number, grade in self._grades.items() if not grade.hard)
        replies = [visible_text(each.text) for each in chat.responses[: min(failed, default=None)]]
        return replace(
            whole,
            task=case.task,
            reply="".join(replies[-1:]),
            inputs=(*chat.calls[0].inputs, *case.further_inputs) if chat.calls else (),
            failed_turns=failed if case.turns else (),
        )

    def _as_written(self) -> Grade:
        """It goes on after a miss, since a gate compares each check and the cost."""
        for number, turn in enumerate(self.case.all_turns, 1):
            response = self._say(turn)
            if self.chat.is_stuck:
                self._grades[number] = _stuck(response)
                break
            if turn.grader:
                task = task_for_judge(self.chat)
                self._grades[number] = self.grade(turn.grader, task, self._files, response)
        if not self.case.turns:
            return self._grades[1]
        graded = [n for n, turn in enumerate(self.case.all_turns, 1) if turn.grader]
        unreached = {n: Grade(0, 0.0, "not reached") for n in graded if n not in self._grades}
        return _combined(self._grades | unreached)

    def _with_simulated_user(self) -> Grade:
        chat, (first,) = self.chat, self.case.all_turns
        self._say(first)
        while not chat.is_stuck and len(chat.tasks) < self.case.most_turns:
            if not (message := self.ask_user()):
                break
            self._say(Turn(message))
        if chat.is_stuck:
            return _stuck(chat.responses[-1])
        assert first.grader is not None
        task = task_for_judge(chat, whole=True)
        return self.grade(first.grader, task, self._files, as_one(chat.responses))

    def _say(self, turn: Turn) -> Response:
        steps = self.chat.turn(turn.task, self.images_of(turn), self._files)
        response = take(steps, self.ask_target)
        self._files = response._workspace_after(self._files)
        return response


def _stuck(response: Response) -> Grade:
    return Grade(0, 0.0, f"the target was {response.stop_detail}, its `max_turns`")


def _combined(grades: dict[int, Grade]) -> Grade:
    """Every turn must pass, and each has the same weight."""
    parts: dict[str, bool] = {}
    details = []
    for number, grade in grades.items():
        own = {f"turn {number}: {name}": passed for name, passed in grade.parts.items()}
        parts |= own or {f"turn {number}": bool(grade.hard)}
        if not grade.hard:
            details.append(f"turn {number}: {grade.detail or 'the grader failed it'}")
    soft = fmean(grade.soft for grade in grades.values())
    return Grade(int(not details), soft, "\n".join(details), parts=parts)
