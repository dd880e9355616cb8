"""What to do with a probed skill. Only evidence that it is not needed retires it."""

from pytest_skillopt._core.text import count, estimate_tokens
from pytest_skillopt._gate.difference import MARGIN, Difference, points
from pytest_skillopt._reports.report import Advice, Verdict
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.skill import Subject


def advice_for(skill: Subject, verdict: Verdict, effect: Difference | None) -> Advice:
    """`effect` is against no skill at all."""
    text = skill.prompt
    listed = " ".join(filter(None, (frontmatter.field(text, k) for k in ("name", "description"))))
    body = [text[frontmatter.body_start(text) :], *skill.other_prompts.values()]
    action, reason = _action(verdict, effect)
    return Advice.model_validate(
        {
            "action": action,
            "reason": reason,
            "description_tokens": estimate_tokens(listed),
            "body_tokens": sum(map(estimate_tokens, body)),
        }
    )


def _action(verdict: Verdict, effect: Difference | None) -> tuple[str, str]:
    finding = effect.finding if effect else "none"
    helps = {"better": "helps", "probably_better": "probably helps"}.get(finding)
    if finding == "worse":
        return "retire", "does harm"
    if verdict == "worth_training":
        return "train", f"{helps}, and has room" if helps else "has room to improve"
    if helps:
        return "keep", helps
    if effect is None:
        well = verdict == "no_headroom"
        return ("keep", "triggers well") if well else ("needs_cases", "no case tests its body")
    if verdict == "no_headroom" and finding == "none" and effect.most_gained <= MARGIN:
        return "retire", f"adds at most {points(effect.most_gained)}"
    if finding == "mixed":
        return "keep", "helps in part"
    return "needs_cases", f"may add up to {points(effect.most_gained)}"


def effect_note(effect: Difference, other: str) -> str:
    words = {
        "better": "helps",
        "probably_better": f"probably helps, on {count(effect.passes.gain.cases, 'case')}",
        "worse": "does harm",
        "mixed": "helps by one measure and does harm by the other",
        "none": "shows no effect beyond noise",
    }[effect.finding]
    figures = [
        f"{each.after:.2f} against {each.before:.2f} {measure}, {each.gain}"
        for measure, each in (("with partial credit", effect.credit), ("in passes", effect.passes))
        if each
    ]
    return f"Against {other}, the skill {words}: {'; '.join(figures)}."
