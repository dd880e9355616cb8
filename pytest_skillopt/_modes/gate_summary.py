"""The sentences of a gate's summary."""

from collections.abc import Mapping, Sequence

from pytest_skillopt._core.text import count, listing, one_line
from pytest_skillopt._reports.report import Gating


def what_changed(gating: Gating) -> str:
    return listing(gating.changed, 3) or "the skill"


def nothing_ran(gating: Gating, differ: bool) -> str:
    sentence = "The skill and its target are as before, so nothing was run."
    if differ:
        sentence = f"No case is left to test the change to {what_changed(gating)}."
    if removed := gating.changes.removed:
        sentence += f" The change removes {count(len(removed), 'case')}."
    return sentence


def what_broke(gating: Gating) -> str:
    if any(flip.confirmed or flip.head_passes == 0 for flip in gating.broke):
        ids = {each.ran_as: each.case for each in gating.eased}
        names = listing(ids.get(flip.case, flip.case) for flip in gating.broke)
        sentence = f"The change broke {count(len(gating.broke), 'case')}: {names}."
    else:
        sentence = "The change made the skill worse: its cases pass less often than they did."
    for how in dict.fromkeys(each.how for each in gating.eased):
        names = listing(each.case for each in gating.eased if each.how == how)
        sentence += f" For {names}, the change also hides the failure: {how}."
    return sentence


def nothing_broke(gating: Gating, cases: int, fixed: int) -> str:
    if fixed:
        sentence = f"The change fixed {count(fixed, 'case')}, and none was found broken."
    elif len(gating.failing_on_both) == cases:
        return "No case passes on either side, so this run could not have seen a regression."
    else:
        sentence = (
            f"No regression was found on {count(cases, 'case')}. Behaviour that no case covers "
            "was not checked."
        )
    if names := gating.changed_expectations:
        sentence += f" Changed expectations: {listing(names)}."
    return f"{sentence} {gating.sensitivity or ''}".rstrip()


def without_base(why: str, has_stored: bool) -> str:
    held_to = "the base's stored results" if has_stored else "`min_score`"
    cause = one_line(why, 300)
    return f"The base's target cannot run ({cause}), so the head was held to {held_to}."


def new_marks(cases: Sequence[str]) -> Sequence[str]:
    sentence = (
        f"The change edits {count(len(cases), 'mark')} on the judge's verdicts "
        f"({listing(dict.fromkeys(cases))}). They count only once merged, so read them now."
    )
    return [sentence] * bool(cases)


def retirements(retired: Mapping[str, str]) -> Sequence[str]:
    cases: dict[str, list[str]] = {}
    for name, reason in retired.items():
        cases.setdefault(reason, []).append(name)
    return [f"Retired: {listing(names)} ({one_line(why, 200)})." for why, names in cases.items()]
