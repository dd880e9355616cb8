"""Putting a trained skill in place of the live one, and taking that back."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pytest_skillopt._audit.audited_file import AuditedFile
from pytest_skillopt._audit.live_skill import LiveSkill
from pytest_skillopt._audit.objections import objections_to
from pytest_skillopt._audit.record import Audit, read_audits
from pytest_skillopt._audit.recovery import restored_if_killed
from pytest_skillopt._audit.secrets import REPAIR, redaction_damage
from pytest_skillopt._audit.trained import (
    BACKUPS,
    FinishedTraining,
    read_texts,
    sha256,
    sha256_of_all,
)
from pytest_skillopt._core import live_files
from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.files import clean, make_private_folder, read_file
from pytest_skillopt._core.places import near
from pytest_skillopt._core.redaction import added_secret
from pytest_skillopt._core.text import listing
from pytest_skillopt._suites.file_kinds import is_code


def adopt(
    trained: FinishedTraining, live: LiveSkill, fixed: Path | None, *, force: bool
) -> list[str]:
    """Returns what to tell the user."""
    sources = trained.files_to_ship(fixed)
    new, audits = read_texts(sources), read_audits(trained.out)
    other = [] if fixed else _passed_fix(trained, audits)
    if not fixed and trained.changed_nothing:
        if trained.report.verdict == "incomplete":
            raise SkilloptError("the run is incomplete, and has nothing to adopt yet")
        left = _listed(live.prompts.values())
        return [f"The run did not change {left}, so there is nothing to adopt.", *other]
    if (last := _last_backup(trained)) and live_files.is_interrupted(last):
        _restore(trained, live, last)
    paths = {name: live.path(name) for name in (*new, *trained.training.files)}
    old = read_texts({n: path for n, path in paths.items() if n in live.prompts or path.exists()})
    own = [each for each in audits if each.training == trained.id]
    edited = _edited_since(trained, paths, old, new, own if fixed else None)
    if not (names := [n for n in paths if new.get(n) != old.get(n) and n not in edited]):
        return [
            f"{_listed(paths.values())} {'are' if len(paths) > 1 else 'is'} this skill already."
        ]

    for name in filter(new.__contains__, names):
        _refuse_unsafe_text(sources[name], old.get(name, ""), new[name])
        file = AuditedFile(
            name, new[name], trained.seed_of(name), paths[name], name in live.prompts
        )
        if damage := file.placeholder_damage:
            fix = "keep each placeholder as the seed has it, in a copy that you give as --fixed"
            raise InputError(Problem(sources[name], f"{damage}, so nothing was adopted", fix))
    audit = trained.command("audit", *(("--fixed", near(fixed)) if fixed else ()))
    against = objections_to(sha256_of_all(new), trained, live, audits, audit)
    against.refusals += [
        f"{near(paths[name])} was edited after the run, so the scores were made without that."
        for name in edited
    ]
    if code := [paths[n] for n in names if n not in live.prompts and is_code(n, new.get(n, ""))]:
        where = near(fixed or trained.folder / "skill.diff")
        against.cautions.insert(
            0, f"This changes code that an agent may run: {_listed(code)}. Read it in {where}."
        )
    if against.refusals and not force:
        reasons = (f"  - {reason}" for reason in against.refusals)
        lines = ["nothing was adopted.", *reasons, *other, "To adopt it anyway, add --force."]
        raise SkilloptError("\n".join(lines))

    make_private_folder(trained.out / BACKUPS)
    backup = trained.out / BACKUPS / str(max(_numbers(trained), default=0) + 1)
    changes = [
        live_files.FileChange(
            paths[name],
            sha256(old[name]) if name in old else None,
            new[name].encode() if name in new else None,
            mode=live.mode_of_new_file(name in new and read_file(sources[name]).executable),
            name=name,
        )
        for name in names
    ]
    with restored_if_killed(trained.out, backup, paths.values()):
        live_files.apply(changes, backup)
    named = () if live.prompts == trained.live_paths else ("--skill", near(live.main))
    done = _sentences(
        Updated=[paths[name] for name in names if name in old and name in new],
        Created=[paths[name] for name in names if name not in old],
        Removed=[paths[name] for name in names if name not in new],
    )
    return [
        f"{done} The backup is in {near(backup)}.",
        *[f"Its test score went {against.scores}."] * bool(against.scores),
        *(f"forced: {refusal}" for refusal in against.refusals),
        *(f"caution: {caution}" for caution in against.cautions),
        *other,
        f"To take it back: {trained.command('adopt', *named, '--undo')}",
        "Next: commit the skill and its cases. `skillopt gate` checks later edits against that.",
    ]


def _edited_since(
    trained: FinishedTraining,
    paths: Mapping[str, Path],
    old: Mapping[str, str],
    new: Mapping[str, str],
    audits_before_fix: Sequence[Audit] | None,
) -> list[str]:
    """The files that the user has edited and adoption leaves alone. Raises if it would not."""
    edited = []
    for name, path in paths.items():
        seed = trained.digest_of("seed", name)
        now, wanted = (sha256(texts[name]) if name in texts else None for texts in (old, new))
        known = {seed, wanted}
        if audits_before_fix is not None:  # A fix may follow the adoption of what it fixes.
            known.add(trained.digest_of("best", name))
            known |= {each.files.get(name, each.sha256) for each in audits_before_fix}
        if now in known:
            continue
        if wanted != seed or len(paths) == 1:
            event = "appeared" if seed is None else "gone" if now is None else "changed"
            cause = f"the file has {event} since the run, and adopting would lose that change"
            diff = near(trained.folder / "skill.diff")
            fix = f"train again, or apply {diff} by hand. If you adopted another run, undo that"
            raise InputError(Problem(path, cause, fix))
        edited.append(name)
    return edited


def _passed_fix(trained: FinishedTraining, audits: Sequence[Audit]) -> list[str]:
    """A reminder, since `adopt RUN` after a fix is an easy slip."""
    return [
        "Your fix passed its audit. To adopt that: "
        + trained.command("adopt", "--fixed", near(trained.root / last.skill))
        for last in [each for each in audits if each.training == trained.id][-1:]
        if last.rescoring and not (last.error or last.failures)
    ]


def undo(trained: FinishedTraining, live: LiveSkill) -> list[str]:
    if (backup := _last_backup(trained)) is None:
        cause = "nothing from this run is adopted"
        raise InputError(Problem(trained.folder, cause, "name the run that was"))
    paths = _restore(trained, live, backup)
    removed = [path for path in paths if not path.exists()]
    return [_sentences(Restored=[path for path in paths if path.exists()], Removed=removed)]


def _restore(trained: FinishedTraining, live: LiveSkill, backup: Path) -> list[Path]:
    allowed = [live.path(name) for name in (*live.prompts, *live_files.names_in(backup))]
    with restored_if_killed(trained.out, backup, allowed):
        return live_files.restore(backup, allowed)


def _refuse_unsafe_text(path: Path, old: str, new: str) -> None:
    if label := added_secret(clean(old), clean(new)):
        cause = f"it would add a secret ({label}) to the skill, so nothing was adopted"
        fix = "write a placeholder such as $API_KEY in a copy, and give that as --fixed"
        raise InputError(Problem(path, cause, fix))
    if damage := redaction_damage(old, new):
        line, cause = damage
        raise InputError(Problem(path, f"{cause}, so nothing was adopted", REPAIR, line))


def _listed(paths: Iterable[Path]) -> str:
    return listing(map(near, paths), 50)


def _sentences(**paths_by_verb: Sequence[Path]) -> str:
    return " ".join(f"{verb} {_listed(paths)}." for verb, paths in paths_by_verb.items() if paths)


def _last_backup(trained: FinishedTraining) -> Path | None:
    backups = (trained.out / BACKUPS / str(number) for number in reversed(_numbers(trained)))
    return next(filter(live_files.has_backup, backups), None)


def _numbers(trained: FinishedTraining) -> list[int]:
    names = (path.name for path in (trained.out / BACKUPS).glob("*"))
    return sorted(int(name) for name in names if name.isdecimal())
