"""The `all` grader."""

from statistics import fmean
from typing import Annotated

from pydantic import Field, SerializeAsAny

from skillopt_graders._grader import Grade, Grader, Need
from skillopt_graders._reply import Reply


class All(Grader):
    """Every grader passes. The soft score is the mean of theirs."""

    type: str = "all"
    graders: Annotated[tuple[SerializeAsAny[Grader], ...], Field(min_length=1)]

    def grade(self, reply: Reply) -> Grade:
        grades = [grader.grade(reply) for grader in self.graders]
        parts, details = {}, []
        for number, (grader, grade) in enumerate(zip(self.graders, grades, strict=True), 1):
            name = f"{number}. {grader.type}"
            own_parts = {f"{name}: {part}": passed for part, passed in grade.parts.items()}
            parts.update(own_parts or {name: bool(grade.hard)})
            if not grade.hard:
                details.append(grade.detail or f"{grader.type} failed")
        soft = fmean(grade.soft for grade in grades)
        return Grade(int(not details), soft, "\n".join(details), parts=parts)

    def _needs(self) -> frozenset[Need]:
        return frozenset(need for grader in self.graders for need in grader._needs())

    def _internals(self) -> tuple[str, ...]:
        return tuple(text for grader in self.graders for text in grader._internals())

    def _answer(self) -> str | None:
        answers = {grader._answer() for grader in self.graders} - {None}
        return answers.pop() if len(answers) == 1 else None

    def _wanted(self) -> tuple[str, ...]:
        return tuple(text for grader in self.graders for text in grader._wanted())
