"""`skillopt grow --untested`: drafts a case for each rule that the last coverage run left bare."""

import json
import math
from collections.abc import Callable
from pathlib import Path

from pytest_skillopt._case_files import case_files_in
from pytest_skillopt._core.errors import InputError, Problem, UnusableReplyError
from pytest_skillopt._core.places import command_line, near
from pytest_skillopt._core.text import count, estimate_tokens, listing
from pytest_skillopt._coverage.rules import Rule, rules_of
from pytest_skillopt._modes.coverage import DRAFTED_FOR
from pytest_skillopt._modes.estimate import QUESTION
from pytest_skillopt._modes.extensions import Extensions
from pytest_skillopt._modes.holdout import Holdout
from pytest_skillopt._modes.job import Job
from pytest_skillopt._modes.run import Run
from pytest_skillopt._reports.history import runs_in
from pytest_skillopt._reports.outline import usage_lines
from pytest_skillopt._reports.phrases import dollars
from pytest_skillopt._rollouts.runner import needs_judge
from pytest_skillopt._scaffold.drafts import RULES_AT_ONCE, draft_for_rules
from pytest_skillopt._scaffold.existing import ExistingCases
from pytest_skillopt._scaffold.grow import append_cases, case_writer
from pytest_skillopt._suites.case import Case, spec_of
from pytest_skillopt._suites.readers import ReadContext
from pytest_skillopt._suites.suite import Suite, slug_of
from skillopt_graders import Usage

UNTESTED_NAME = "untested.cases.jsonl"
_CASE_TOKENS = 300


def grow_untested(
    suite: Suite,
    extensions: Extensions,
    say: Callable[[str], None],
    *,
    out: Path,
    dry_run: bool,
    fresh: bool,
) -> None:
    command = command_line(["skillopt", "coverage", near(suite.folder)])
    with Run(suite.root, [suite.settings], fresh=fresh) as run:
        job = Job(run, suite, out=out / slug_of(suite.name), backends=extensions.backends)
        if not (rules := _lacking_cases(job, command)):
            say(f"Every rule has a case, or a draft in {UNTESTED_NAME}.")
            return
        model, skill = case_writer(job), job.suite.subject
        calls = math.ceil(len(rules) / RULES_AT_ONCE)
        sent = calls * (2 * QUESTION + sum(map(estimate_tokens, skill.texts.values())))
        price = model.price(Usage(input_tokens=sent, output_tokens=len(rules) * _CASE_TOKENS))
        lead = "A dry run, so nothing was called. It would draft" if dry_run else "Drafting"
        say(
            f"{lead} cases for {count(len(rules), 'rule')}, for {count(calls, 'optimizer call')} "
            f"(cost {'about ' * bool(price)}{dollars(price)}), with {job.describe('optimizer')}."
        )
        if dry_run:
            return
        context = ReadContext(suite.root, suite.folder, skill.name, extensions.graders)
        existing = ExistingCases(
            case_files_in(suite.folder, suite.root), context, suite.settings.exclude
        )
        shown = [_as_written(case) for case in Holdout(job).splits.train if case.grader]
        # Later runs lack this command's `--model`, so only these show that they have a judge.
        judged = bool(suite.settings.judge) or any(map(needs_judge, suite.cases))
        try:
            lines, dropped = draft_for_rules(model, skill, existing, shown, rules, judged=judged)
        finally:
            for line in (*usage_lines({"drafting": job.usage()["optimizer"]}), *run.notes()):
                say(line)
    if dropped:
        say(f"dropped: {listing(f'{why} ({number})' for why, number in dropped.items())}")
    if not lines:
        raise UnusableReplyError(
            "no draft was sound, so nothing was written. "
            "Name a stronger --model, or ask again with --fresh."
        )
    path = suite.folder / UNTESTED_NAME
    append_cases(path, [line | {DRAFTED_FOR: rule.shown} for rule, line in lines.items()])
    say(f"wrote {count(len(lines), 'model-written draft')} to {near(path)}")
    if bare := [f"{rule.file}:{rule.line}" for rule in rules if rule not in lines]:
        say(f"Still without a case: {listing(bare, 20)}")
    say("Read each draft: it expects what its rule says, whether or not the rule is right.")
    say(f"Next: {command}")


def _lacking_cases(job: Job, command: str) -> list[Rule]:
    """A rule with only test cases counts too, so that the test split chooses nothing."""
    assert job.out is not None
    reports = [report for report in runs_in(job.out).values() if report.coverage]
    rules = rules_of(job.suite.subject)
    measured = reports[-1].coverage or [] if reports else []
    if [each.text for each in measured] != [rule.shown for rule in rules] or not rules:
        cause = "the skill has changed since its last" if reports else "there is no finished"
        raise InputError(Problem(job.out, f"{cause} coverage run", f"run `{command}` first"))
    tested = set(reports[-1].splits["test"])
    drafted = [case.metadata.get(DRAFTED_FOR) for case in job.suite.all_cases]
    return [
        rule
        for rule, found in zip(rules, measured, strict=True)
        if tested.issuperset(found.cases) and rule.shown not in drafted
    ]


def _as_written(case: Case) -> str:
    assert case.grader is not None
    keys = {
        "task": case.task,
        "reference_text": case.reference_text,
        "grader": spec_of(case.grader),
    }
    return json.dumps({key: value for key, value in keys.items() if value}, ensure_ascii=False)
