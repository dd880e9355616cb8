"""How two subjects differ: the names of what changed, and a diff of the files."""

from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from pytest_skillopt._core import limits
from pytest_skillopt._core.diffs import unified_diff
from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.files import read_text
from pytest_skillopt._core.places import relative_path
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.suite import Suite

_HOLD_SECRETS = (
    ".env*",
    "*.env",
    "*.pem",
    "*.key",
    "*secret*",
    "*credential*",
    ".*rc",
    "*mcp.json",
)


def subject_diff(old: Suite, new: Suite, app_files: Iterable[str]) -> tuple[list[str], str]:
    """`app_files` are further files that differ, from the rootdir. So are the names returned."""
    before, after = old.subject, new.subject
    pairs = {new.skill_path: old.skill_path} if before.prompt != after.prompt else {}
    was, now = _digests(before), _digests(after)
    for name in sorted(was.keys() | now.keys()):
        if was.get(name) != now.get(name):
            pairs[new.folder / name] = old.folder / name
    sources = {name for name, _ in before.sources.items() ^ after.sources.items()}
    pairs |= {new.root / name: old.root / name for name in sorted({*sources, *app_files})}
    named = {relative_path(p, new.root): (pairs[p], p) for p in pairs}
    diffs = (_diff(name, *paths) for name, paths in named.items())
    return [*named, *_target_changes(before, after)], "".join(diffs)


def _digests(subject: Subject) -> dict[str, object]:
    files = {name: (file.digest, file.executable) for name, file in subject.files.items()}
    return {**files, **subject.sent_references, **subject.other_prompts}


def _target_changes(old: Subject, new: Subject) -> list[str]:
    before, after = (
        (side.target.model_dump(exclude={"price", "api_key_env"}) if side.target else {})
        for side in (old, new)
    )
    changed = [key for key in after if before.get(key) != after[key]]
    names = ["target" if key == "model" else f"target.{key}" for key in changed]
    siblings = sorted({name for name, _ in old.siblings.items() ^ new.siblings.items()})
    names += [f"sibling skill {name}" for name in siblings]
    names += ["tools"] * (old.tools != new.tools)
    return names + ["max_reply_tokens"] * (old.max_reply_tokens != new.max_reply_tokens)


def _diff(name: str, old: Path, new: Path) -> str:
    # Redaction knows the forms of many secrets, and a file like these can hold any other.
    if new.suffix == ".md" or not any(fnmatch(new.name.lower(), each) for each in _HOLD_SECRETS):
        with suppress(InputError):
            texts = [read_text(p, limits.SKILL_BYTES) if p.exists() else "" for p in (old, new)]
            return unified_diff(texts[0], texts[1], name)
    return f"Binary files a/{name} and b/{name} differ\n"
