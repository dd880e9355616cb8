"""A pytest plugin that asks a project's hooks for their graders and backends, and stops there."""

from pathlib import Path

import pytest

from pytest_skillopt._cli.pytest_front import run_pytest
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._modes.extensions import BUILT_INS, Extensions
from skillopt_graders._parse import type_name


class _AnsweredError(Exception):
    def __init__(self, extensions: Extensions) -> None:
        self.extensions = extensions


def extensions_for(folder: Path) -> Extensions:
    """What a run of the suite in `folder` would know. This imports its conftest.py files."""
    try:
        run_pytest(["-p", __name__, str(next(filter(Path.is_dir, (folder, *folder.parents))))])
    except _AnsweredError as answer:
        return answer.extensions
    fix = "mend what it reports above, or do without a model: --no-model"
    raise InputError(Problem(folder, "pytest cannot start here", fix))


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    graders, backends = dict(BUILT_INS.graders), dict(BUILT_INS.backends)
    for kinds in reversed(config.hook.pytest_skillopt_graders()):
        graders |= {type_name(kind): kind for kind in kinds}
    for factories in reversed(config.hook.pytest_skillopt_backends()):
        backends |= factories
    raise _AnsweredError(Extensions(graders, backends))
