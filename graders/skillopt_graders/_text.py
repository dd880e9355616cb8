"""Which text is graded, and the base of the graders that read nothing else."""

from abc import abstractmethod

from skillopt_graders._fields import WorkspacePath
from skillopt_graders._grader import Grade, Grader, Need
from skillopt_graders._reply import Reply
from skillopt_graders._workspace import read_text


def graded_text(reply: Reply) -> str:
    """The reply without a leading `<think>` block, or the content of its last `<answer>`."""
    text = reply.text
    if text.lstrip().startswith("<think>"):
        text = text.partition("</think>")[2].lstrip()
    _, opened, answer = text.rpartition("</answer>")[0].rpartition("<answer>")
    return answer.partition("</answer>")[0].strip() if opened else text


class TextGrader(Grader):
    """A subclass implements `grade_text`, and gets the `file` key."""

    file: WorkspacePath | None = None
    """A workspace file to grade in place of the reply."""

    @abstractmethod
    def grade_text(self, text: str) -> Grade: ...

    def grade(self, reply: Reply) -> Grade:
        if self.file is None:
            return self.grade_text(graded_text(reply))
        text = read_text(reply, self.file)
        if text is None:
            parts = dict.fromkeys(self.grade_text("").parts, False)
            return Grade(0, 0.0, f"the workspace has no file {self.file!r}", parts=parts)
        grade = self.grade_text(text)
        detail = grade.detail and f"{self.file}: {grade.detail}"
        return Grade(grade.hard, grade.soft, detail, parts=grade.parts)

    def _needs(self) -> frozenset[Need]:
        return frozenset({"agent", "workspace"} if self.file else ())

    def _sole_answer(self, *texts: str) -> str | None:
        return texts[0] if len(texts) == 1 and self.file is None else None
