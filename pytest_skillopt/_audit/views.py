"""An audit as `audit_report.md`, and at the terminal."""

import textwrap
from collections.abc import Iterator, Mapping

from pytest_skillopt._audit.audited_skill import AuditedSkill
from pytest_skillopt._audit.record import LAST_ROUND, Audit, Finding
from pytest_skillopt._audit.trained import AUDIT_REPORT
from pytest_skillopt._core import limits
from pytest_skillopt._core.places import command_line, near
from pytest_skillopt._core.redaction import redact
from pytest_skillopt._core.text import count, fenced, listing, one_line, redacted
from pytest_skillopt._reports.folder import BEST_FILES, BEST_SKILL, TRAINING_REPORT
from pytest_skillopt._reports.markdown import escaped
from pytest_skillopt._reports.outline import usage_lines
from pytest_skillopt._reports.terminal import labelled

_NAMES_AT_THE_TERMINAL = 8


def render_markdown(audit: Audit) -> str:
    def text(words: str) -> str:
        return escaped(redact(words))

    lines = [f"# Audit of {text(audit.skill)}", "", f"**{text(_verdict(audit))}**", ""]
    lines += [fenced(audit.error), ""] * bool(audit.error)
    for finding in audit.findings:
        lines += [f"## {text(_title(finding))}", "", text(finding.problem), ""]
        lines += [fenced(redacted(finding.quote, 600)), ""] * bool(finding.quote)
        lines += [f"Fix: {text(finding.fix)}", ""] * bool(finding.fix)
    origin = f", for the run of {audit.training[:19]} UTC" if audit.training else ""
    facts = [
        *_facts(audit, limits.WORKSPACE_FILES),
        f"Audited at {audit.started:%Y-%m-%dT%H:%M:%S} UTC{origin}.",
        f"It holds only for the audited text, whose SHA-256 is {audit.sha256}.",
    ]
    return "\n".join([*lines, "## About this audit", "", *(f"- {text(f)}" for f in facts), ""])


def terminal_lines(audit: Audit, audited: AuditedSkill) -> Iterator[str]:
    yield f"Audit of {near(audited.path)}: {_verdict(audit)}"
    if audit.error:
        yield labelled("waiting:" if audit.paused else "error:", audit.error)
    for finding in audit.findings:
        details = [finding.problem, *[f"fix: {finding.fix}"] * bool(finding.fix)]
        yield f"\n{one_line(_title(finding), 200)}"
        if finding.quote:
            yield f"    | {one_line(finding.quote, 94)}"
        yield from (_wrapped(one_line(detail, 1000), "    ", "    ") for detail in details)
    yield ""
    yield from (_wrapped(fact, "", "  ") for fact in _facts(audit, _NAMES_AT_THE_TERMINAL))
    yield f"wrote {near(audited.out / AUDIT_REPORT)}"
    yield from _next_step(audit, audited)


def _verdict(audit: Audit) -> str:
    fails = len(audit.failures)
    counts = f"{fails} FAIL, {len(audit.findings) - fails} WARN"
    if audit.error:
        return f"incomplete, with {counts} so far"
    scope = "" if audit.reviewer else ", without a model's review"
    return f"{'failed' if fails else 'passed'}{scope} ({counts}; round {audit.round})"


def _title(finding: Finding) -> str:
    place = [finding.file, f"line {finding.line}" if finding.line else ""]
    where = "".join(f", {part}" for part in place if part)
    return f"{finding.severity} {finding.check}{where}{' (by the model)' * finding.by_model}"


def _facts(audit: Audit, most_names: int) -> Iterator[str]:
    if scores := audit.rescoring:
        best = BEST_FILES if audit.files else BEST_SKILL
        yield (
            f"Test split, {count(scores.over_seed.cases, 'case')}: seed {scores.seed:.2f}, "
            f"{best} {scores.best:.2f}, fixed {scores.fixed:.2f}."
        )
        noise = "" if scores.over_seed.beyond_noise else ", which is no gain beyond noise"
        yield f"The fix against the seed: {scores.over_seed}{noise}."
        yield (
            f"This split has been opened {count(scores.test_opened, 'time')}. Choosing between "
            "fixes by its score makes that score optimistic."
        )
    yield from audit.notes
    yield from _passed_over("Not checked", audit.unchecked, most_names)
    yield from _passed_over("Not read whole by the model", audit.unreviewed, most_names)
    if audit.reviewer:
        when = "" if "review" in audit.usage and not audit.error else " in an earlier audit"
        yield f"Reviewed by {audit.reviewer}{when}. A model can be wrong: check what it quotes."
    if audit.round >= LAST_ROUND and not audit.error:
        yield (
            f"This was round {audit.round}. Stop after two rounds: later ones mostly report one "
            "model's preferences."
            + " Decide on the remaining findings yourself."
            * bool(audit.findings)
        )
    yield from usage_lines(audit.usage)


def _passed_over(title: str, reasons: Mapping[str, str], most: int) -> Iterator[str]:
    for reason in dict.fromkeys(reasons.values()):
        names = (one_line(name, 200) for name in reasons if reasons[name] == reason)
        yield f"{title} ({reason}): {listing(names, most)}."


def _next_step(audit: Audit, audited: AuditedSkill) -> Iterator[str]:
    trained = audited.trained
    if audit.paused:
        yield "Next: answer the request, then run the same command again."
    elif audit.error and not audit.reviewer and "review" in audit.usage:
        yield "For another reviewer, add --model SPEC, or --model handoff if you have no key."
    elif trained is None and (audited.out / TRAINING_REPORT).exists():
        command = command_line(["skillopt", "audit", near(audited.out)])
        yield f"This was the live skill. To audit its training's result: {command}"
    if audit.error or trained is None or not trained.live_paths:
        return
    fixed = ("--fixed", near(audited.path)) if audited.is_fix else ()
    if not audit.failures:
        if audited.is_fix or not trained.changed_nothing:
            verb = "audit" if audited.is_fix and not audit.rescoring else "adopt"
            yield f"Next: {trained.command(verb, *fixed)}"
    elif audit.round < LAST_ROUND:
        name = "fixed" if audited.path.is_dir() else "fixed.md"
        copy = near(audited.path if audited.is_fix else trained.folder / name)
        step = (
            f"fix {copy}"
            if audited.is_fix
            else f"save a fixed copy of {audited.path.name} as {copy}"
        )
        yield f"Next: {step}, then run:\n  {trained.command('audit', '--fixed', copy)}"
    else:
        yield f"If the FAIL is mistaken: {trained.command('adopt', *fixed, '--force')}"


def _wrapped(text: str, first: str, rest: str) -> str:
    return textwrap.fill(
        redacted(text),
        100,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
