"""From the values of the flags, whether pytest or the command parsed them, to a run's options."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_skillopt._core.places import OUT_FOLDER, absolute, near
from pytest_skillopt._library.options import Options, skill_option
from pytest_skillopt._suites.settings import ROLES
from pytest_skillopt._suites.settings_files import Layer, flag_layer
from pytest_skillopt._suites.skill import SKILL_NAMES

_SETTINGS = (*ROLES, "workers", "trials")
_PATHS = ("skill", "out", "rootdir", "config-file")


def options_from(
    given: Mapping[str, Any],
    root: Path,
    paths: Sequence[Path],
    typed: Mapping[str, Any] | None = None,
) -> Options:
    """`given` is by flag name. Where some came from `addopts`, those that were `typed` win."""
    targets, skills = [], []
    if given["mode"] == "compare":
        targets = [
            flag_layer(f"target={each}", "--skillopt-target") for each in given["target"] or ()
        ]
        skills = [absolute(Path(each)) for each in given["skill"] or ()]
        given = {**given, "target": None, "skill": None}
    values = [(name, given[name]) for name in _SETTINGS if given[name] is not None]
    return Options(
        root=root,
        mode=given["mode"],
        paths=paths,
        flags=[*_layers(given), *_layers(typed or {})],
        skill=skill_option(absolute(Path(given["skill"]))) if given["skill"] else None,
        targets=targets,
        skills=list(dict.fromkeys(skills)),
        out=Path(given["out"] or root / OUT_FOLDER).resolve(),
        standalone=given["standalone"],
        base=given["base"],
        dry_run=given["dry-run"],
        fresh=given["fresh"],
        yes=given["yes"],
        no_model=given["no-model"],
        train_flags=[
            *(f"--{name}={near(Path(given[name]))}" for name in _PATHS if given.get(name)),
            *(f"--{name}={value}" for name, value in values),
            *(f"--set={setting}" for setting in given["set"] or ()),
        ],
    )


def paths_from(words: Iterable[str]) -> list[Path]:
    """A skill's file, and the id of a suite's verdict, stand for its folder."""
    paths = [(absolute(Path(word.partition("::")[0])), word) for word in words]
    return [
        path.parent if path.name in SKILL_NAMES or word.endswith("::verdict") else path
        for path, word in paths
    ]


def _layers(given: Mapping[str, Any]) -> list[Layer]:
    named = (name for name in _SETTINGS if given.get(name) is not None)
    layers = [Layer(f"--skillopt-{name}", {name: given[name]}) for name in named]
    return [*layers, *map(flag_layer, given.get("set") or ())]
