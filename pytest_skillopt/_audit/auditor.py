"""One audit: the checks, the model's review, and the score of a fix."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial

from pytest_skillopt._audit import form, leaks, links, secrets, shell
from pytest_skillopt._audit.audited_file import AuditedFile
from pytest_skillopt._audit.audited_skill import AuditedSkill
from pytest_skillopt._audit.record import Audit, Finding, read_audits, write_audits
from pytest_skillopt._audit.rescoring import Rescorer
from pytest_skillopt._audit.review import review
from pytest_skillopt._audit.trained import AUDIT_REPORT, FinishedTraining, sha256, sha256_of_all
from pytest_skillopt._audit.views import render_markdown
from pytest_skillopt._core.errors import PausedError, SkilloptError
from pytest_skillopt._core.files import write_atomically
from pytest_skillopt._core.places import relative_path
from pytest_skillopt._core.text import count, listing, one_line, redacted
from pytest_skillopt._modes.job import usage_of
from pytest_skillopt._modes.roles import named_optimizer
from pytest_skillopt._modes.run import Run
from pytest_skillopt._reports.privacy import PRIVATE, make_out_folder
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._rollouts.store import Store

_MOST_OF_A_CHECK = 20
_LIVE_ROUNDS_WITHIN = timedelta(days=1)
_NOT_REVIEWED = "Faithfulness, trigger precision, fit and less obvious harm were not reviewed"


def run_audit(
    audited: AuditedSkill, *, ask_models: bool, fresh: bool, say: Callable[[str], None]
) -> Audit:
    history = read_audits(audited.out)
    trained, suite, shipped = audited.trained, audited.suite, audited.shipped
    audit = Audit(
        skill=relative_path(audited.path, suite.root),
        sha256=sha256_of_all(shipped),
        files={name: sha256(text) for name, text in shipped.items() if len(shipped) > 1},
        other_files={
            n: file.digest for n, file in audited.folder.files.items() if n not in shipped
        },
        unchecked=dict(audited.folder.unchecked),
        training=trained.id if trained else None,
    )
    earlier = [each for each in history if _is_same_series(each, audit)]
    _check(audited, audit)
    with Run(suite.root, [suite.settings], fresh=fresh) as run:
        model, why_not = _reviewer(run, audited) if ask_models else (None, "--no-model was given")
        rescorer = None
        if audited.is_fix and any(each.check == "placeholders" for each in audit.findings):
            audit.notes.append("The fix was not scored, since its placeholders are not the seed's.")
        elif trained and audited.is_fix and ask_models:
            rescorer = Rescorer(run, audited, trained)
        elif audited.is_fix:
            audit.notes.append("The fix was not scored, since that calls the target.")
        reviewer = one_line(model.backend.spec.model) if model else ""
        audit.round = _round(audit, earlier, reviewer, scored=bool(rescorer), fresh=fresh)
        _carry_over_review(audit, earlier)
        if not audit.reviewer and not model:
            audit.notes.append(f"{_NOT_REVIEWED}: {why_not}.")
        # An audit that is killed must not leave an earlier one to pass for it.
        _save(audited, [*history, audit])
        try:
            if model:
                say(f"Reviewing with {model.backend.spec.model} ({model.backend.credential()})")
                _review(model, audited, audit, run.shared.store)
            if trained and rescorer:
                say(f"Scoring the test split on {rescorer.job.describe('target')}")
                _rescore(rescorer, trained, audit)
            audit.error = ""
        except PausedError as error:
            audit.error, audit.paused = redacted(str(error), 4000), True
        except SkilloptError as error:
            audit.error = redacted(str(error), 4000)
        audit.notes += run.notes()
        audit.usage = {"review": usage_of(model)} if model else {}
        audit.usage |= rescorer.job.usage() if rescorer else {}
    audit.findings.sort(key=lambda finding: (finding.severity, finding.file, finding.line or 0))
    _save(audited, [*history, audit])
    return audit


def _check(audited: AuditedSkill, audit: Audit) -> None:
    prompts = [file for file in audited.files if file.is_prompt]
    of_prompts = (form.check_frontmatter, form.check_size)
    of_files = (
        partial(links.check_links, folder=audited.folder),
        partial(shell.check_commands, seed=audited.whole_seed),
        form.check_placeholders,
        secrets.check_damage,
        _check_changed_code,
    )
    checks: list[tuple[Callable[[AuditedFile], Iterator[Finding]], list[AuditedFile]]] = [
        *((check, prompts) for check in of_prompts),
        *((check, audited.files) for check in of_files),
    ]
    by_check = [
        [each.model_copy(update={"file": audited.label(f)}) for f in files for each in check(f)]
        for check, files in checks
    ]
    for found in (*by_check, [*leaks.check_leaks(audited)], [*secrets.check_secrets(audited)]):
        found.sort(key=lambda finding: finding.severity)
        audit.findings += found[:_MOST_OF_A_CHECK]
        if more := found[_MOST_OF_A_CHECK:]:
            audit.notes.append(f"{len(more):,} more findings on {more[0].check} are not listed.")
    if len(names := [file.name for file in audited.files]) > 1:
        audit.notes.append(f"Checked {count(len(names), 'file')}: {listing(names)}.")
    if removed := sorted(audited.folder.removed):
        audit.notes.append(f"The fix leaves out {listing(removed)}, which training created.")
    if not audited.cases() and not audited.unread:
        audit.notes.append("No case files were found, so no leaks were looked for.")


def _check_changed_code(file: AuditedFile) -> Iterator[Finding]:
    if file.is_changed and file.is_code:
        problem = f"This code is {'not as the seed has it' if file.seed else 'new'}."
        fix = "Read the change: the cases show what it gives, and not what else it does."
        yield Finding(severity="WARN", check="code", problem=problem, fix=fix)


def _reviewer(run: Run, audited: AuditedSkill) -> tuple[Model | None, str]:
    """The model, or why there is none."""
    settings = audited.suite.settings
    if (spec := named_optimizer(settings)) is None:
        return None, "no model is named. Give --model SPEC, or --model handoff if you have no key"
    model = run.model(spec, settings, backends=audited.extensions.backends)
    if model.small:
        return None, f"{spec.model} is too small to judge them. Give a larger --model, or handoff"
    model.refuse_cost_cap_without_price()
    return model, ""


def _review(model: Model, audited: AuditedSkill, audit: Audit, store: Store) -> None:
    found, audit.unreviewed = review(model, audited, store)
    audit.findings = [finding for finding in audit.findings if not finding.by_model] + found
    audit.reviewer = one_line(model.backend.spec.model)


def _carry_over_review(audit: Audit, earlier: Sequence[Audit]) -> None:
    """Auditing the same bytes without a model, or with one that fails, clears no finding."""
    for each in [each for each in earlier if each.reviewer and each.sha256 == audit.sha256][-1:]:
        if each.is_of_same_files(audit):
            audit.reviewer, audit.unreviewed = each.reviewer, each.unreviewed
        edited = {name for name, _ in each.other_files.items() - audit.other_files.items()}
        audit.findings += [f for f in each.findings if f.by_model and f.file not in edited]


def _rescore(rescorer: Rescorer, trained: FinishedTraining, audit: Audit) -> None:
    scores = audit.rescoring = rescorer.score()
    then = trained.report.score("best", "test")
    if then is not None and round(then - scores.best, 9):
        audit.notes.append(
            f"The best skill scored {then:.2f} in the run, so settings, graders or stored "
            "results have changed since. All three scores here use the present ones."
        )
    if rescorer.unseen:
        audit.notes.append(
            f"The target does not get {listing(rescorer.unseen)}, so the score says nothing of "
            "that part of the fix."
        )
    if scores.fixed < scores.best:
        audit.findings.append(
            Finding(
                severity="WARN",
                check="score",
                problem=f"The fix scores less than the best skill: {scores.over_best}.",
                fix="If the fix removed a leak or a cheat, the lower score is the true one.",
            )
        )


def _is_same_series(earlier: Audit, audit: Audit) -> bool:
    if audit.training or earlier.training:
        return earlier.training == audit.training
    return earlier.skill == audit.skill and audit.started - earlier.started < _LIVE_ROUNDS_WITHIN


def _round(
    audit: Audit, earlier: Sequence[Audit], reviewer: str, *, scored: bool, fresh: bool
) -> int:
    """An unfinished or repeated audit is no round, and adding a review or a score completes one."""
    for last in [each for each in earlier if not each.error][-1:]:
        adds = (reviewer and not last.reviewer) or (scored and not last.rescoring)
        repeats = reviewer == last.reviewer and not fresh
        is_same = (adds or repeats) and last.is_of_same_files(audit)
        return last.round + (not is_same)
    return 1


def _save(audited: AuditedSkill, audits: list[Audit]) -> None:
    make_out_folder(audited.out, audited.suite.root)
    write_audits(audited.out, audits)
    page = render_markdown(audits[-1]).encode(errors="replace")
    write_atomically(audited.out / AUDIT_REPORT, page, PRIVATE)
