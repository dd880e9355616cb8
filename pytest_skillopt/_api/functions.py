"""The public functions. Bad input raises `InputError`, and every verdict is returned."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from pytest_skillopt._api.call import call
from pytest_skillopt._api.keywords import Model, SettingKeywords
from pytest_skillopt._api.suites import AnyPath, Cases, Skill
from pytest_skillopt._reports.report import Report


def evaluate(
    suite: AnyPath | None = None,
    *,
    skill: Skill | None = None,
    cases: Cases | None = None,
    out: AnyPath | None = None,
    fresh: bool = False,
    progress: bool = True,
    **settings: Unpack[SettingKeywords],
) -> Report:
    """Run each case under the skill. The verdict is `passed`, `failed` or `incomplete`.

    Give a suite's folder, or `skill` (text, a Path, or prompts by name) and `cases` (dicts, or a
    Path). `out` is where reports go, and `fresh` ignores stored replies. Any setting can be given
    by its name, and `target`, `optimizer` and `judge` may be functions of a `Request`.
    """
    return call("test", **locals())


def probe(
    suite: AnyPath | None = None,
    *,
    skill: Skill | None = None,
    cases: Cases | None = None,
    out: AnyPath | None = None,
    fresh: bool = False,
    progress: bool = True,
    **settings: Unpack[SettingKeywords],
) -> Report:
    """Say whether training is worth paying for. The arguments are those of `evaluate`."""
    return call("probe", **locals())


def train(
    suite: AnyPath | None = None,
    *,
    skill: Skill | None = None,
    cases: Cases | None = None,
    out: AnyPath | None = None,
    fresh: bool = False,
    progress: bool = True,
    **settings: Unpack[SettingKeywords],
) -> Report:
    """Train the skill, then score it on held-out cases. The arguments are those of `evaluate`.

    The trained text is in the report's `best_skill` and `best_files`. No prompt file is changed.
    """
    return call("train", **locals())


def gate(
    suite: AnyPath | None = None,
    *,
    base: str | None = None,
    skill: Skill | None = None,
    cases: Cases | None = None,
    out: AnyPath | None = None,
    fresh: bool = False,
    progress: bool = True,
    **settings: Unpack[SettingKeywords],
) -> Report:
    """Say whether the skill is worse than at `base`, a git branch or commit.

    The other arguments are those of `evaluate`.
    """
    return call("gate", **locals())


def compare(
    suite: AnyPath | None = None,
    *,
    targets: Sequence[Model] = (),
    skills: Sequence[AnyPath | Mapping[str, str]] = (),
    skill: Skill | None = None,
    cases: Cases | None = None,
    out: AnyPath | None = None,
    fresh: bool = False,
    progress: bool = True,
    **settings: Unpack[SettingKeywords],
) -> Report:
    """Score no skill, the suite's own and each of `skills` on each of `targets`.

    The report's `summary` says whether one can replace another, and `compare` holds the table.
    The other arguments are those of `evaluate`.
    """
    return call("compare", **locals())
