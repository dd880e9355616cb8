"""What a report says, as plain text. The terminal and Markdown views only lay it out."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_skillopt._core.text import count, listing, one_line
from pytest_skillopt._gate.comparison import Flip
from pytest_skillopt._reports import phrases
from pytest_skillopt._reports.coverage import BACKED_UP, marked_rules
from pytest_skillopt._reports.diffs import diff_size, diffs_by_file
from pytest_skillopt._reports.phrases import dollars, edit_text, step_outcome
from pytest_skillopt._reports.report import Gating, Judging, Probing, Report, RoleUsage, Training
from pytest_skillopt._training.edits import Edit

_FLIPS_QUOTED = 3
_DROPPED_SHOWN = 8
_LISTED = 20


@dataclass(frozen=True)
class Line:
    text: str
    depth: int = 0
    quote: str | None = None
    """Someone's text, shown whole under the line."""
    to_paste: bool = False
    """The quote is ours, for the user to copy."""
    table: Sequence[Sequence[str]] = ()
    """Rows to show in place of `text`. The first has the headings."""


def outline(report: Report) -> Iterator[Line]:
    label = "waiting:" if report.paused else "error:"
    yield from (Line(label, quote=e) if "\n" in e else Line(f"{label} {e}") for e in report.errors)
    if report.shrinking:
        yield from _cuts(report, report.shrinking.cuts)
    elif report.training:
        yield from _training(report, report.training)
    if report.gate:
        yield from _gate(report, report.gate)
    if report.probe:
        yield from _probe(report, report.probe)
    if report.compare:
        yield from map(Line, report.compare.answers[1:])
        yield Line("", table=report.compare.table())
    yield from _lists(phrases.takers(report))
    if report.judge:
        yield from _judge(report, report.judge)
    if report.coverage_details:
        yield from _coverage(report)
        yield from _lists(phrases.coverage_lists(report.coverage_details))
    if flaky := [case for case in report.cases if case.flaky]:
        rates = (f"{c.id} ({round((c.hard or 0) * c.trials)}/{c.trials})" for c in flaky)
        yield Line(f"flaky: {listing(rates, 20)}")
    if len(report.task_types) > 1 and not report.compare:
        scores = (f"{name} {score:.2f}" for name, score in report.task_types.items())
        whose = {"train": "test ", "shrink": "test ", "gate": "head "}.get(report.mode, "")
        yield Line(f"{whose}by task type: {listing(scores, 12)}")
    if report.excluded:
        yield Line(f"excluded: {listing(report.excluded)}")
    yield from (Line(f"note: {note}") for note in report.notes)
    yield from map(Line, usage_lines(report.usage))


def usage_lines(usage: Mapping[str, RoleUsage]) -> Iterator[str]:
    for role, used in usage.items():
        if role != "target" and not (used.calls or used.reused):
            continue
        parts = [count(used.calls, "call")]
        if used.oldest_reused:
            parts.append(f"{used.reused:,} reused (up to {phrases.age(used.oldest_reused)} old)")
        tokens = count(used.input_tokens + used.output_tokens, "token")
        cached = f" ({used.cached_tokens:,} cached)" if used.cached_tokens else ""
        parts.append(f"{'about ' * used.tokens_estimated}{tokens}{cached}")
        yield f"{role}: {', '.join(parts)}, cost {dollars(used.cost)}"
    if any(used.uncounted for used in usage.values()):
        yield phrases.UNCOUNTED


def _training(report: Report, training: Training) -> Iterator[Line]:
    if (seed := report.score("seed", "selection")) is not None:
        train = f"seed: train {phrases.score(report.score('seed', 'train'))}"
        yield Line(train + f", selection {seed:.2f}" * bool(report.splits["selection"]))
    yield from _steps(report, training)
    yield from _rejected_edits(report)
    if len(training.trained_files) > 1:
        yield from _changed(report)
    if warning := phrases.changed_code(report):
        yield Line(f"warning: {warning}")
    for split in ("selection", "test"):
        before, after = report.score("seed", split), report.score("best", split)
        if before is not None and after is not None and report.splits[split]:
            line = f"{split}: {before:.2f}" + f" -> {after:.2f}" * (training.best != training.seed)
            line += f" on {count(len(report.splits[split]), 'case')}"
            if split == "test" and (opened := training.test_opened):
                line += f"; this split has been opened {count(opened, 'time')}"
            yield Line(line)
    for own in training.own_cases:
        line = f"{own.case}: {own.status} (draws: {own.seed_passes}/{own.draws} -> "
        line += f"{own.best_passes}/{own.draws}"
        if total := own.variants:
            line += f"; unseen variants: {own.seed_variants}/{total} -> {own.best_variants}/{total}"
        yield Line(f"{line})")


def _cuts(report: Report, cuts: Sequence[Edit]) -> Iterator[Line]:
    if cuts:
        tally = Counter(cut.status for cut in cuts)
        yield Line("cuts: " + ", ".join(f"{n:,} {status}" for status, n in sorted(tally.items())))
    kept = [cut for cut in cuts if cut.status == "accepted"]
    yield from (Line(edit_text(cut, report.training), 1) for cut in kept[:_DROPPED_SHOWN])
    if (more := len(kept) - _DROPPED_SHOWN) > 0:
        yield Line(f"and {more:,} more, in report.html", 1)
    yield from _changed(report)


def _steps(report: Report, training: Training) -> Iterator[Line]:
    """A decision on the edits of several steps is shown once, as the gain is not one step's."""
    titled = phrases.titled_steps(report)
    sharing = Counter(step.decision.version for _, step, _ in titled if step.decision)
    shared = {step.decision.version: step for _, step, _ in titled if step.decision}
    for outcome, group in itertools.groupby(titled, lambda e: None if e[1].edits else e[2]):
        entries = list(group)
        if outcome and len(entries) > 2 and all(title != "slow update" for title, *_ in entries):
            yield Line(f"steps {entries[0][1].number} to {entries[-1][1].number}: {outcome}")
            continue
        for title, step, outcome_text in entries:
            decision = step.decision
            together = decision and sharing[decision.version] > 1
            if together:
                outcome_text = f"{count(len(step.edits), 'edit')} for the gate"
            train = phrases.score(step.train_score)
            yield Line(f"{title} (epoch {step.epoch}): train {train}; {outcome_text}")
            rewrites = training.mode == "rewrite" and title != "slow update"
            for edit in step.edits:
                steers = rewrites and (edit.file or training.main_file) in training.prompts
                yield Line("suggested: " * steers + edit_text(edit, training), 1)
            if decision and together and shared[decision.version] is step:
                steps = count(sharing[decision.version], "step")
                yield Line(f"gate, on the edits of {steps} together: {step_outcome(step)}")


def _rejected_edits(report: Report) -> Iterator[Line]:
    titled = phrases.titled_steps(report)
    dropped = [(title, edit) for title, step, _ in titled for edit in step.dropped]
    gated = sum(edit.status == "rejected" for _, step, _ in titled for edit in step.edits)
    parts = [f"{count(gated, 'edit')} rejected by the gate (above)"] * bool(gated)
    parts += [f"{count(len(dropped), 'edit')} dropped before the gate"] * bool(dropped)
    if parts:
        yield Line(f"rejected buffer: {', '.join(parts)}")
    for title, edit in dropped[:_DROPPED_SHOWN]:
        text = edit_text(edit, report.training, 80)
        yield Line(f"{title}: {text} ({one_line(edit.reason, 120)})", 1)
    if (more := len(dropped) - _DROPPED_SHOWN) > 0:
        yield Line(f"and {more:,} more, in report.html", 1)


def _gate(report: Report, gate: Gating) -> Iterator[Line]:
    scores = [(side, report.scores.get(side)) for side in ("base", "head")]
    scored = ", ".join(f"{side} {score:.2f}" for side, score in scores if score is not None)
    yield Line(f"against {gate.ref} at {gate.commit[:10]}{': ' * bool(scored)}{scored}")
    yield from (Line(str(change), 1) for change in gate.usage)
    if check := gate.min_score:
        yield Line(f"min_score {check.min_score:g}: {phrases.min_score(check)}", 1)
    if sentence := phrases.sensitivity(report):
        yield Line(sentence, 1)
    yield from _changed(report, gate.changed)
    yield from _flips("broke", gate.broke, report, gate)
    yield from (Line(f"eased: {each.case} broke, and {each.how}") for each in gate.eased[:_LISTED])
    if rest := gate.eased[_LISTED:]:
        yield Line(f"also eased: {listing((each.case for each in rest), 100)}")
    if gate.how_to_retire:
        yield Line(phrases.HOW_TO_RETIRE, quote=gate.how_to_retire, to_paste=True)
    yield from (Line(f"retired: {case} ({one_line(r, 300)})") for case, r in gate.retired.items())
    yield from _flips("fixed", gate.fixed, report, gate)
    if gate.changes.renamed_from:
        yield Line(f"renamed from {gate.changes.renamed_from}")
    yield from _lists(phrases.gate_lists(gate))


def _changed(report: Report, others: Sequence[str] = ()) -> Iterator[Line]:
    flags = phrases.file_flags(report)
    changes = {
        name: f"{name} ({', '.join([*flags.get(name, []), diff_size(hunks)])})"
        for name, hunks in diffs_by_file(report).items()
    }
    if names := [*changes.values(), *phrases.without_diff(others, changes)]:
        yield Line(f"changed: {listing(names, _LISTED)}")


def _flips(title: str, flips: Sequence[Flip], report: Report, gate: Gating) -> Iterator[Line]:
    for flip in flips[:_FLIPS_QUOTED]:
        checks = f" [{one_line(', '.join(flip.checks))}]" if flip.checks else ""
        passes = f"base {flip.base_passes}/{flip.draws}, head {flip.head_passes}/{flip.draws}"
        alone = "" if flip.confirmed else "; not confirmed on its own"
        yield Line(f"{title}: {flip.case}{checks} ({passes}{alone})")
        versions = {"base": gate.base, "head": gate.head}
        sides = {side: report.rollout(flip.case, v, flip.trial) for side, v in versions.items()}
        # The first turn that failed on one side alone.
        failed = [set(each.failed_turns if each else ()) for each in sides.values()]
        turn = min(failed[0] ^ failed[1] or failed[0], default=0)
        if turn and (either := sides["head"] or sides["base"]):
            yield Line(f"turn {turn}:", 1, either.said_in(turn, "user"))
        else:
            yield Line("task:", 1, report.tasks.get(flip.case, ""))
        for side, rollout in sides.items():
            if rollout:
                reply = rollout.said_in(turn, "call", "assistant") if turn else rollout.reply
                yield Line(f"{side}:", 1, reply)
                if not rollout.hard and rollout.detail:
                    yield Line(f"{side} missed: {one_line(rollout.detail, 200)}", 1)
    if rest := flips[_FLIPS_QUOTED:]:
        yield Line(f"also {title}: {listing((flip.case for flip in rest), 100)}")


def _probe(report: Report, probe: Probing) -> Iterator[Line]:
    for version, scores in report.scores.items():
        if isinstance(scores, dict):
            shown = (f"{split} {score:.2f}" for split, score in scores.items() if score is not None)
            yield Line(f"{version.replace('_', ' ')}: {', '.join(shown)}")
    if probe.advice:
        yield Line(f"advice: {phrases.advice(probe.advice)}")
    yield from _lists(phrases.probe_lists(probe))
    for hard, title in ((1, "a pass"), (0, "a failure")):
        matching = (r for r in report.rollouts if (r.version, r.hard) == (probe.skill, hard))
        if rollout := next(matching, None):
            yield Line(f"{title} to check by eye: {rollout.case}")
            yield Line("task:", 1, report.tasks.get(rollout.case, ""))
            yield Line("reply:", 1, rollout.reply)
            if not hard:
                yield Line("missed:", 1, rollout.detail)


def _judge(report: Report, judging: Judging) -> Iterator[Line]:
    if sentences := phrases.judge_sentences(report, judging):
        yield Line(" ".join(sentences))
    for kind, criteria in phrases.judge_findings(judging).items():
        for criterion, found in list(criteria.items())[:_DROPPED_SHOWN]:
            cases = listing(dict.fromkeys(each.case for each in found), 4)
            yield Line(f"{kind}: {one_line(criterion, 160)} ({cases})", 1)
        if (more := len(criteria) - _DROPPED_SHOWN) > 0:
            yield Line(f"{kind}: {more:,} more, in report.html", 1)


def _coverage(report: Report) -> Iterator[Line]:
    titles = {"redundant": "redundant, in a model's opinion"}
    for status in ("guarded", "redundant", "untested"):
        rules = [each for each in marked_rules(report) if each[0].status == status]
        if rules:
            yield Line(f"{titles.get(status, status)}: {count(len(rules), 'rule')}")
        for rule, backed_up in rules[:_LISTED]:
            about = listing(rule.cases, 3) + f"; {BACKED_UP}" * backed_up
            text = one_line(rule.text, 70) + f" ({about})" * bool(about)
            yield Line(f"{rule.file}:{rule.line}: {text}", 1)
        if (more := len(rules) - _LISTED) > 0:
            yield Line(f"and {more:,} more, in report.html", 1)


def _lists(lists: Mapping[str, Sequence[str]]) -> Iterator[Line]:
    return (Line(f"{title}: {listing(names, 20)}") for title, names in lists.items())
