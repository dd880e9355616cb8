"""What a report says, as plain text. The terminal and Markdown views only lay it out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from pytest_skillopt._core.text import count, listing, one_line
from pytest_skillopt._gate.comparison import Flip
from pytest_skillopt._reports.report import Gating, Probing, Report, RoleUsage, Training
from pytest_skillopt._training.edits import Edit
from pytest_skillopt._training.history import Step

_FLIPS_QUOTED = 5


@dataclass(frozen=True)
class Line:
    text: str
    depth: int = 0
    quote: str | None = None
    """Someone's text, shown whole under the line."""


def outline(report: Report) -> Iterator[Line]:
    yield from (
        Line("error:", quote=e) if "\n" in e else Line(f"error: {e}") for e in report.errors
    )
    if report.training:
        yield from _training(report, report.training)
    if report.gate:
        yield from _gate(report, report.gate)
    if report.probe:
        yield from _probe(report, report.probe)
    if flaky := [case for case in report.cases if case.flaky]:
        rates = (f"{c.id} ({round((c.hard or 0) * c.trials)}/{c.trials})" for c in flaky)
        yield Line(f"flaky: {listing(rates, 20)}")
    if len(report.task_types) > 1:
        scores = (f"{name} {score:.2f}" for name, score in report.task_types.items())
        yield Line(f"by task type: {listing(scores, 12)}")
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
            parts.append(f"{used.reused:,} reused (up to {_age(used.oldest_reused)} old)")
        tokens = count(used.input_tokens + used.output_tokens, "token")
        cached = f" ({used.cached_tokens:,} cached)" if used.cached_tokens else ""
        parts.append(f"{'about ' * used.tokens_estimated}{tokens}{cached}")
        yield f"{role}: {', '.join(parts)}, cost {dollars(used.cost)}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        return "under $0.0001"
    return f"${cost:,.{4 if 0 < cost < 0.1 else 2}f}"


def step_outcome(step: Step) -> str:
    if step.decision:
        return f"{'accepted' if step.accepted else 'rejected'}, {step.decision}"
    if step.edits:
        return "waiting for the gate"
    if step.dropped:
        return "nothing kept"
    return "nothing to fix" if step.train_score == 1 and not step.calls else "nothing proposed"


def edit_text(edit: Edit, limit: int = 160) -> str:
    content, target = one_line(edit.content, limit), one_line(edit.target, 60)
    wordings = {
        "insert_after": f'insert after "{target}": {content}',
        "replace": f'replace "{target}" with: {content}',
        "delete": f'delete "{target}"',
    }
    return wordings.get(edit.op, f"{one_line(edit.op, 20)}: {content}")


def _training(report: Report, training: Training) -> Iterator[Line]:
    if (seed := report.score("seed", "selection")) is not None:
        yield Line(f"seed: train {report.score('seed', 'train'):.2f}, selection {seed:.2f}")
    titled = [(f"step {step.number} (epoch {step.epoch})", step) for step in report.steps]
    titled += [(f"slow update (epoch {step.epoch})", step) for step in training.slow_updates]
    titled.sort(key=lambda entry: entry[1].number)
    for title, step in titled:
        yield Line(f"{title}: train {step.train_score:.2f}; {step_outcome(step)}")
        yield from (Line(edit_text(edit), 1) for edit in step.edits)

    dropped = [(title, edit) for title, step in titled for edit in step.dropped]
    gated = sum(edit.status == "rejected" for _, step in titled for edit in step.edits)
    if dropped or gated:
        above = f", {gated} of them rejected above" if gated else ""
        yield Line(f"rejected buffer: {count(len(dropped) + gated, 'edit')}{above}")
        for title, edit in dropped:
            yield Line(f"{title.partition(' (')[0]}: {edit_text(edit, 80)} ({edit.reason})", 1)

    for split in ("selection", "test"):
        before, after = report.score("seed", split), report.score("best", split)
        if before is not None and after is not None:
            line = f"{split}: {before:.2f} -> {after:.2f}"
            line += f" on {count(len(report.splits[split]), 'case')}"
            if split == "test" and training.test_opened:
                line += f"; this split has been opened {count(training.test_opened, 'time')}"
            yield Line(line)


def _gate(report: Report, gate: Gating) -> Iterator[Line]:
    scores = [(side, report.scores.get(side)) for side in ("base", "head")]
    scored = ", ".join(f"{side} {score:.2f}" for side, score in scores if score is not None)
    yield Line(f"against {gate.ref} at {gate.commit[:10]}{': ' * bool(scored)}{scored}")
    yield from _flips("broke", gate.broke, report, gate)
    yield from _flips("fixed", gate.fixed, report, gate)
    changes = gate.changes
    if changes.renamed_from:
        yield Line(f"renamed from {changes.renamed_from}")
    yield from _lists(
        {
            "changed at first, but new draws did not bear it out": gate.noisy,
            "fail on both sides, and so guard nothing": gate.failing_on_both,
            "cases removed by this change": changes.removed,
            "graders altered": changes.regraded,
            "settings altered": changes.settings,
            "cases altered": [name for name in changes.altered if name not in changes.regraded],
            "new cases": changes.new,
        }
    )


def _flips(title: str, flips: Sequence[Flip], report: Report, gate: Gating) -> Iterator[Line]:
    for flip in flips[:_FLIPS_QUOTED]:
        checks = f" [{one_line(', '.join(flip.checks))}]" if flip.checks else ""
        passes = f"base {flip.base_passes}/{flip.draws}, head {flip.head_passes}/{flip.draws}"
        alone = "" if flip.confirmed else "; not confirmed on its own"
        yield Line(f"{title}: {flip.case}{checks} ({passes}{alone})")
        yield Line("task:", 1, report.tasks.get(flip.case, ""))
        for side, version in (("base", gate.base), ("head", gate.head)):
            if rollout := report.rollout(flip.case, version, flip.trial):
                missed = "" if rollout.hard else f" ({one_line(rollout.detail, 120)})"
                yield Line(f"{side}{missed}:", 1, rollout.reply)
    if rest := flips[_FLIPS_QUOTED:]:
        yield Line(f"also {title}: {listing((flip.case for flip in rest), 100)}")


def _probe(report: Report, probe: Probing) -> Iterator[Line]:
    for version, scores in report.scores.items():
        if isinstance(scores, dict):
            shown = (f"{split} {score:.2f}" for split, score in scores.items() if score is not None)
            yield Line(f"{version.replace('_', ' ')}: {', '.join(shown)}")
    yield from _lists(
        {
            "pass with no skill at all": probe.pass_without_skill,
            "tasks that hold their own answer": probe.give_away,
        }
    )
    for hard, title in ((1, "a pass"), (0, "a failure")):
        matching = (r for r in report.rollouts if (r.version, r.hard) == (probe.skill, hard))
        if rollout := next(matching, None):
            yield Line(f"{title} to check by eye: {rollout.case}")
            yield Line("task:", 1, report.tasks[rollout.case])
            yield Line("reply:", 1, rollout.reply)
            if not hard:
                yield Line("missed:", 1, rollout.detail)


def _lists(lists: Mapping[str, Sequence[str]]) -> Iterator[Line]:
    return (Line(f"{title}: {listing(names, 20)}") for title, names in lists.items() if names)


def _age(then: datetime) -> str:
    minutes = (datetime.now(UTC) - then).total_seconds() / 60
    for unit, size in (("day", 1440), ("hour", 60)):
        if minutes >= 2 * size:
            return count(round(minutes / size), unit)
    return count(max(1, round(minutes)), "minute")
