"""A suite whose own cases all train: what it may claim, and what variants would cost."""

import json
import math
from collections.abc import Sequence
from hashlib import sha256
from statistics import fmean

from pytest_skillopt._core.errors import Problem
from pytest_skillopt._core.places import command_line, near
from pytest_skillopt._core.text import count, estimate_tokens
from pytest_skillopt._evaluator import Rollout, by_case, pass_rate
from pytest_skillopt._gate.own_cases import OwnCase
from pytest_skillopt._gate.statistics import Gain
from pytest_skillopt._modes.estimate import QUESTION
from pytest_skillopt._modes.job import Job
from pytest_skillopt._reports.phrases import dollars
from pytest_skillopt._reports.report import Verdict
from pytest_skillopt._rollouts.runner import needs_judge
from pytest_skillopt._suites.case import Case, spec_of
from pytest_skillopt._suites.suite import Suite
from skillopt_graders import Usage

SKILL_TOKENS = 20_000
"""The most of a skill's files that the writer of variants is shown."""
_VARIANTS_IN_ALL = 24
_FEWEST_EACH, _MOST_EACH = 2, 8
_VARIANT_TOKENS, _VERDICT_TOKENS = 600, 400


def why_not_varied(case: Case) -> str:
    if case.variant_of:
        return "it is a variant"
    if case.lacks or case.python:
        return "it cannot run as it is" if case.lacks else "it is a Python test"
    if case.further_inputs:
        return "it has turns, tools, images or `vars`"
    if case.trigger or case.unforced:
        return "the agent decides whether to load the skill"
    if len(case.input_paths) < len(case.files):
        return "its input files are written in the case"
    return "it is held out" if case.split in ("selection", "test") else ""


def digest_of_original(case: Case) -> str:
    """Of what its variants were written from."""
    grader = case.grader and spec_of(case.grader)
    text = json.dumps([case.task, case.reference_text, grader], sort_keys=True)
    return sha256(text.encode()).hexdigest()[:12]


def why_variants_are_stale(suite: Suite) -> Problem | None:
    own = {case.id: case for case in suite.all_cases if not case.variant_of}
    for case in (case for case in suite.cases if case.variant_of):
        cause = f"{case.id!r} is a variant of {case.variant_of!r}"
        if case.variant_of not in own:
            fix = "correct the `origin` of that case's variants, or delete them"
            return Problem(case.source, f"{cause}, which is no case of yours", fix, case.line)
        written_for = case.metadata.get("original_digest")
        if written_for and written_for != digest_of_original(own[case.variant_of]):
            fix = (
                "delete that case's variants and run `skillopt grow`. If they are still right, "
                "remove their `original_digest`"
            )
            return Problem(case.source, f"{cause}, which has changed since", fix, case.line)
    return None


def variants_each(cases: int) -> int:
    return max(_FEWEST_EACH, min(_MOST_EACH, math.ceil(_VARIANTS_IN_ALL / cases)))


def cost_of_growing(job: Job, cases: Sequence[Case], each: int) -> str:
    """If no request has to be repeated."""
    skill = min(SKILL_TOKENS, sum(map(estimate_tokens, job.suite.subject.texts.values())))
    sizes = {"optimizer": (len(cases), QUESTION + skill, each * _VARIANT_TOKENS)}
    if judged := sum(map(needs_judge, cases)):
        sizes["judge"] = (2 * judged * each, QUESTION, _VERDICT_TOKENS)
    prices = [
        job.model(role).price(Usage(input_tokens=calls * sent, output_tokens=calls * received))
        for role, (calls, sent, received) in sizes.items()
    ]
    cost = "unknown" if None in prices else f"about {dollars(sum(filter(None, prices)))}"
    calls = " and ".join(count(size[0], f"{role} call") for role, size in sizes.items())
    return f"{count(each * len(cases), 'variant')}, for {calls} (cost {cost})"


def offer_to_grow(job: Job, cases: Sequence[Case]) -> str:
    cases = [case for case in cases if not why_not_varied(case) and case.source.is_file()]
    if not cases or job.model("optimizer").small:
        return "To hold some out, write more: 18 are a good start."
    command = command_line(["skillopt", "grow", near(job.suite.folder)])
    cost = cost_of_growing(job, cases, variants_each(len(cases)))
    return f"To get cases to hold out, run `{command}` before you read any failure: {cost}."


def count_variants(
    own_cases: Sequence[OwnCase], before: Sequence[Rollout], after: Sequence[Rollout]
) -> None:
    seed, best = by_case(before), by_case(after)
    for own in own_cases:
        names = [name for name, trials in seed.items() if trials[0].case.variant_of == own.case]
        own.variants = len(names)
        own.seed_variants = sum(pass_rate(seed[name]) == 1 for name in names)
        own.best_variants = sum(pass_rate(best[name]) == 1 for name in names)


def criteria_note(before: Sequence[Rollout], after: Sequence[Rollout]) -> list[str]:
    """A case of six criteria can get much better, and still fail."""
    if all(rollout.grade.soft == rollout.grade.hard for rollout in (*before, *after)):
        return []
    old, new = (fmean(rollout.grade.soft for rollout in side) for side in (before, after))
    return [f"With partial credit for criteria, the test score went from {old:.2f} to {new:.2f}."]


def claim(own_cases: Sequence[OwnCase], gain: Gain | None) -> tuple[Verdict, str]:
    """`gain` is on the test split, where all variants of a case count as one."""
    fixed, broke, passes = (
        sum(own.status == status for own in own_cases) for status in ("fixed", "broke", "passes")
    )
    said = f"{fixed + passes} of your {count(len(own_cases), 'case')} now "
    said += "passes" if fixed + passes == 1 else "pass"
    if all(own.draws == 1 for own in own_cases):  # The target is deterministic.
        said += f": the edits fixed {fixed or 'none'}" + f" and broke {broke}" * bool(broke)
    else:
        said += f", and new draws confirm {fixed or 'none'} as fixed"
        said += f" and {broke} as broken" * bool(broke)
    said += ". "
    if variants := sum(own.variants for own in own_cases):
        before = sum(own.seed_variants for own in own_cases)
        after = sum(own.best_variants for own in own_cases)
        said += f"Of {count(variants, 'unseen variant')} of them, {after} "
        said += f"{'passes' if after == 1 else 'pass'}, from {before}. "
        said += "Nothing is known about other kinds of request."
    elif gain is None:
        said += "Nothing was held out, so nothing is known about any other request."
    if broke or (gain and gain.mean < 0):
        return "unconfirmed", said.strip()
    if gain and gain.beyond_noise:
        return "improved", said.strip()
    return "cases_fixed" if fixed else "unconfirmed", said.strip()
