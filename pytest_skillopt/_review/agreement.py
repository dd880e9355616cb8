"""How often judges agree with the marks. Only those picked at random give a fair figure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from pytest_skillopt._backends.base import BackendFactory
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import count, estimate_tokens
from pytest_skillopt._gate.statistics import Agreement, gain
from pytest_skillopt._modes.job import Job, usage_of
from pytest_skillopt._modes.run import Run
from pytest_skillopt._reports.outline import usage_lines
from pytest_skillopt._reports.phrases import dollars
from pytest_skillopt._reports.report import total_usage
from pytest_skillopt._rollouts.judgments import ask_again
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._suites.marks import JudgeInput, Mark, Marks
from pytest_skillopt._suites.skill import MARKS_NAME
from pytest_skillopt._suites.suite import Suite
from skillopt_graders import Usage

_INSTRUCTION_TOKENS, _VERDICT_TOKENS = 700, 80

Verdicts = Mapping[Mark, bool]
"""One judge's."""


def agreement_lines(marks: Marks) -> Iterator[str]:
    """From the verdicts that were marked, so at no cost."""
    judges: dict[str, dict[Mark, bool]] = {}
    for mark in marks.by_verdict.values():
        judges.setdefault(mark.judge, {})[mark] = mark.judged
    for name, verdicts in judges.items():
        yield from _lines_on(name, verdicts)


def compare_judges(
    suites: Sequence[Suite],
    backends: Mapping[str, BackendFactory],
    say: Callable[[str], None],
    *,
    dry_run: bool,
    fresh: bool,
) -> None:
    """`suites` holds the suite once for each judge. Each is shown what the first judge was."""
    marks = Marks.read(folder := suites[0].folder)
    kept = {name: material.criteria for name, material in marks.materials.items()}
    usable = [m for m in marks.by_verdict.values() if m.criterion in kept.get(m.material, ())]
    if not usable:
        cause, fix = "no mark holds a reply to judge", "run `skillopt review` without --judge first"
        raise InputError(Problem(folder / MARKS_NAME, cause, fix))
    if left_out := len(marks.by_verdict) - len(usable):
        say(f"Left out, as their replies were not kept: {count(left_out, 'mark')}.")
    materials = {mark.material: marks.materials[mark.material] for mark in usable}
    first = ", ".join(dict.fromkeys(mark.judge for mark in usable))
    verdicts = {f"{first} (in the runs that you reviewed)": {mark: mark.judged for mark in usable}}
    with Run(suites[0].root, [suite.settings for suite in suites], fresh=fresh) as run:
        judges = [_judge_of(run, suite, backends) for suite in suites]
        for judge in judges:
            say(_estimate(judge, list(materials.values())))
        if dry_run:
            say("A dry run, so nothing was called.")
            return
        try:
            for judge in judges:
                tasks = [partial(ask_again, judge, each) for each in materials.values()]
                rulings = dict(zip(materials, run.shared.pool.run_all(tasks), strict=True))
                verdicts[judge.backend.spec.model] = {
                    mark: rulings[mark.material][mark.criterion].passed for mark in usable
                }
        finally:
            used = total_usage({"judge": usage_of(judge)} for judge in judges)
            for line in (*usage_lines(used), *run.notes()):
                say(line)
    for line in _compared(verdicts):
        say(line)


def _compared(verdicts: Mapping[str, Verdicts]) -> Iterator[str]:
    """Each against the first that was named, and that one against the judge that was marked."""
    names = list(verdicts)
    for place, (name, own) in enumerate(verdicts.items()):
        yield from _lines_on(name, own)
        if place and (fair := [mark for mark in own if mark.picked == "random"]):
            other = names[place > 1]
            leads = [(own[m] == m.passed) - (verdicts[other][m] == m.passed) for m in fair]
            lead = gain(leads)
            word = "better" if lead.beyond_noise else "worse" if lead.high < 0 else "within noise"
            yield f"  against {other}: {lead}, {word}"


def _lines_on(name: str, verdicts: Verdicts) -> Iterator[str]:
    yield f"How often {name} agrees with your marks:"
    fair, doubtful = (
        [verdicts[mark] == mark.passed for mark in verdicts if mark.picked == picked]
        for picked in ("random", "doubtful")
    )
    yield f"  picked at random: {Agreement.of(fair) if fair else 'none yet, so no fair figure'}"
    if doubtful:
        share = f"{sum(doubtful):,} of {len(doubtful):,}"
        yield f"  picked as doubtful: {share}, left out above as they are not typical"
    wrong = [judged for mark, judged in verdicts.items() if judged != mark.passed]
    if wrong:
        yield f"  in all, wrongly met: {sum(wrong):,}; wrongly not met: {wrong.count(False):,}"


def _judge_of(run: Run, suite: Suite, backends: Mapping[str, BackendFactory]) -> Model:
    """It also stands in for the target, which is not called and so need not be available."""
    unused: dict[str, object] = {
        "target": suite.settings.judge,
        "mcp": None,
        "tools": [],
        "watch": [],
    }
    suite = replace(suite, settings=suite.settings.model_copy(update=unused))
    return Job(run, suite, backends=backends).model("judge")


def _estimate(judge: Model, materials: Sequence[JudgeInput]) -> str:
    sent = sum(_INSTRUCTION_TOKENS + estimate_tokens(each.model_dump_json()) for each in materials)
    received = _VERDICT_TOKENS * sum(len(each.criteria) for each in materials)
    price = judge.price(Usage(input_tokens=sent, output_tokens=received))
    calls, cost = count(len(materials), "call"), "about " * bool(price) + dollars(price)
    return f"{judge.backend.spec.model}: {calls} unless stored, cost {cost}"
