"""What a training and its audits say against adopting a skill."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pytest_skillopt._audit.live_skill import LiveSkill
from pytest_skillopt._audit.record import Audit
from pytest_skillopt._audit.trained import AUDIT_REPORT, FinishedTraining
from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.places import near
from pytest_skillopt._core.text import listing, one_line
from pytest_skillopt._reports.folder import read_report


@dataclass
class Objections:
    refusals: list[str] = field(default_factory=list)
    """Only `--force` overrules these."""
    cautions: list[str] = field(default_factory=list)
    scores: str = ""


def objections_to(
    sha256: str, trained: FinishedTraining, live: LiveSkill, audits: Sequence[Audit], audit: str
) -> Objections:
    """`audit` is the command that would audit the skill."""
    found = Objections()
    same = [each for each in audits if each.sha256 == sha256]
    own = [each for each in same if each.training == trained.id]
    _weigh_training(trained, found)
    _weigh_scores(trained, own if sha256 != trained.best_sha256 else None, audit, found)
    _weigh_other_files(trained, live, own if sha256 != trained.best_sha256 else [], found)

    # Another training's audit of the same bytes counts only for its FAILs.
    for last in (own or same)[-1:]:
        found.refusals += [
            f"Its audit has a FAIL ({one_line(', '.join(filter(None, [fail.check, fail.file])))}): "
            + one_line(fail.problem, 300)
            for fail in last.failures
        ]
    if not own:
        found.cautions.append(f"It is unaudited. To check it: {audit}")
    elif own[-1].error:
        found.cautions.append(f"It is unaudited, as its audit did not finish. Run: {audit}")
    elif stale := live.changed_among(own[-1].other_files):
        found.cautions.append(f"Its audit did not see your edit of {listing(stale)}. Run: {audit}")
    elif not own[-1].reviewer:
        found.cautions.append(f"No model reviewed it in the audit. Run: {audit} --model SPEC")
    elif len(own[-1].findings) > len(own[-1].failures):
        found.cautions.append(f"Its audit has warnings: see {near(trained.out / AUDIT_REPORT)}")
    return found


def _weigh_training(trained: FinishedTraining, found: Objections) -> None:
    if trained.report.verdict == "incomplete":
        found.refusals.append(f"The run is incomplete. {one_line(trained.report.summary, 300)}")
    with suppress(InputError):
        latest = read_report(trained.folder / "report.json")
        if latest.training and latest.started != trained.report.started:
            found.cautions.append("A later run did not finish, so this is an earlier one.")


def _weigh_other_files(
    trained: FinishedTraining, live: LiveSkill, audits_of_fix: Sequence[Audit], found: Objections
) -> None:
    """A fix is scored with the live folder around it, and a training with its seed's."""
    scored = [each.other_files for each in audits_of_fix if each.rescoring]
    digests = scored[-1] if scored else trained.training.unchanged_files
    if edited := live.changed_among(digests):
        found.refusals.append(f"The scores were made before your edit of {listing(edited)}.")


def _weigh_scores(
    trained: FinishedTraining, audits_of_fix: Sequence[Audit] | None, audit: str, found: Objections
) -> None:
    before, after = (trained.report.score(version, "test") for version in ("seed", "best"))
    gain = trained.training.test_gain
    if audits_of_fix is not None:
        if not (scored := [each.rescoring for each in audits_of_fix if each.rescoring]):
            found.refusals.append(f"This fix has not been scored. Run: {audit}")
            return
        before, after, gain = scored[-1].seed, scored[-1].fixed, scored[-1].over_seed
    elif own_cases := trained.training.own_cases:
        if broke := [own.case for own in own_cases if own.status == "broke"]:
            found.refusals.append(f"New draws confirm that it breaks {listing(broke)}.")
        if not (gain and gain.mean < 0):
            found.cautions.append(one_line(trained.report.summary, 400))
            return
    if before is None or after is None or gain is None:
        found.cautions.append("The gain is unconfirmed: there is no test score.")
        return
    shrinking = trained.report.shrinking  # Its summary has a stricter bound than the interval.
    found.scores = f"from {before:.2f} to {after:.2f}" + ("" if shrinking else f": {gain}")
    if round((gain.mean + shrinking.margin) if shrinking else after - before, 9) < 0:
        found.refusals.append(f"The test score fell {found.scores}.")
    elif not (shrinking or gain.beyond_noise):
        found.cautions.append("The gain is unconfirmed: on the test split it is within noise.")
