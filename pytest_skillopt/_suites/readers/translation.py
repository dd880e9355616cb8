"""Another tool's case as one of ours. Each check keeps its meaning, or is refused by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import fsum
from pathlib import Path
from typing import Any

from pytest_skillopt._case_layouts import evals_of, home_of
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers.record import all_that_lacks
from pytest_skillopt._suites.readers.searches import UnknownCheckError
from skillopt_graders import Grade, Grader, Reply, rubric
from skillopt_graders.internal import All, SpecError


class Weighted(All):
    """`soft` is the weighted share of the checks that pass. Each criterion is one check."""

    type: str = "weighted"
    weights: tuple[tuple[float, ...], ...]
    """For each grader: one weight, or one for each of a rubric's criteria."""
    threshold: float | None = None
    """The share that passes. Without it, every check must."""

    def grade(self, reply: Reply) -> Grade:
        grades = [grader.grade(reply) for grader in self.graders]
        parts: dict[str, bool] = {}
        scores: list[tuple[float, float]] = []
        for grader, grade, weights in zip(self.graders, grades, self.weights, strict=True):
            is_rubric = grader.type == "rubric"
            parts |= grade.parts if is_rubric else {str(grader): bool(grade.hard)}
            scores += zip(weights, grade.parts.values() if is_rubric else [grade.hard], strict=True)
        passed = all(grade.hard for grade in grades)
        total = fsum(weight for weight, _ in scores)
        soft = fsum(weight * score for weight, score in scores) / total if total else float(passed)
        if self.threshold is not None:
            passed = soft >= self.threshold - 1e-9
        detail = "\n".join(grade.detail for grade in grades if not grade.hard)
        return Grade(int(passed), soft, detail, parts=parts)


class Translation:
    """Gathers one case's checks. A case with a refused part is reported, and never run."""

    def __init__(self) -> None:
        self._graders: list[tuple[Grader, float]] = []
        self._criteria: dict[str, float] = {}
        self._refusals: list[str] = []

    def add(self, check: Grader | str, weight: float = 1) -> None:
        """A text is a criterion for the judge. A grader's `str` names it in reports."""
        if not isinstance(check, str):
            self._graders.append((check, weight))
        elif check.strip():
            self._criteria[check.strip()] = self._criteria.get(check.strip(), 0) + weight
        else:
            raise SpecError(("a criterion is empty", "write a sentence, or remove it"))

    def refuse(self, why: str) -> None:
        """`why` names the part and the fix, as in "its check 'x' needs Y: do Z". It may be ""."""
        self._refusals += [why] if why and why not in self._refusals else []

    @contextmanager
    def reading(self, check: str) -> Iterator[None]:
        """Refuse the check that is being read, such as "grader 'x'", if it is unknown."""
        try:
            yield
        except UnknownCheckError as error:
            self.refuse(f"its {check} has {error}: rewrite it")

    def case(self, *, threshold: float | None = None, **fields: Any) -> Case:
        graders = [grader for grader, _ in self._graders]
        weights: list[tuple[float, ...]] = [(weight,) for _, weight in self._graders]
        if self._criteria:
            graders.append(rubric(list(self._criteria)))
            weights.append(tuple(self._criteria.values()))
        if not (graders or self._refusals):
            self.refuse("it has no checks: add one")
        grader = None
        if not self._refusals:
            grader = Weighted(graders=tuple(graders), weights=tuple(weights), threshold=threshold)
        return Case(grader=grader, lacks=all_that_lacks(*self._refusals), **fields)


@contextmanager
def problems_in(file: Path) -> Iterator[None]:
    """For a case of several files, each problem is shown in its own."""
    try:
        yield
    except SpecError as error:
        raise InputError(*(Problem(file, *problem) for problem in error.problems)) from None


def folder_id(file: Path) -> str:
    """For a case that has a folder: its path in `evals/`."""
    home = home_of(file)
    inside = file.parent.relative_to(evals_of(home)).parts if home else ()
    return "/".join(inside) or file.parent.name
