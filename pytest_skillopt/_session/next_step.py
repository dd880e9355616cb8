"""The command that follows from a verdict, ready to paste where the run was started."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_skillopt._core.places import near
from pytest_skillopt._reports.folder import BEST_SKILL
from pytest_skillopt._reports.report import Report
from pytest_skillopt._suites.settings import ROLES


def next_step(report: Report, config: pytest.Config) -> Iterator[str]:
    if report.verdict == "worth_training":
        yield f"Next: {shlex.join(['skillopt', 'train', *_same_run(report, config)])}"
    elif report.verdict in ("improved", "unconfirmed"):
        out = shlex.quote(near((config.rootpath / report.paths[BEST_SKILL]).parent))
        yield f"Next: skillopt audit {out}"
        gain = report.training and report.training.test_gain
        if not (gain and gain.mean < 0):  # Adopting refuses a skill whose test score fell.
            yield f"Then: skillopt adopt {out}"


def _same_run(report: Report, config: pytest.Config) -> Iterator[str]:
    """Without the probe's own flags, training would pay for another target, or have no cap."""
    option = config.option
    if option.skillopt_standalone:
        yield f"--cases={near(Path(config.args[0]))}"
    else:
        yield near(config.rootpath / report.suite)
    paths = {
        "skill": option.skillopt_skill,
        "out": option.skillopt_out,
        "rootdir": option.rootdir,
        "config-file": option.inifilename,
    }
    yield from (f"--{name}={near(Path(path))}" for name, path in paths.items() if path)
    for name in (*ROLES, "workers", "trials"):
        if (value := config.getoption(f"skillopt_{name}")) is not None:
            yield f"--{name}={value}"
    yield from (f"--set={setting}" for setting in option.skillopt_set or ())
