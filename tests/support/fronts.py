"""The `skillopt` command, run on the `project` fixture."""

import sys

import pytest

from pytest_skillopt._cli.main import main
from support.project import _Plugin


@pytest.fixture
def skillopt(project, monkeypatch, capfd):
    """Runs the command in this process, where the model `fake` is known."""
    real_main = pytest.main

    def with_fake_model(arguments, plugins):
        return real_main(arguments, [*plugins, _Plugin(project)])

    def run(*arguments):
        project.requests = []
        modules, path = dict(sys.modules), sys.path[:]
        with monkeypatch.context() as patch:
            patch.setattr(pytest, "main", with_fake_model)
            try:
                code = main([str(argument) for argument in arguments])
            except SystemExit as stop:
                code = stop.code
        for name in sys.modules.keys() - modules.keys():
            if str(project.path) in str(getattr(sys.modules[name], "__file__", "")):
                del sys.modules[name]
        sys.modules.update(modules)
        sys.path[:] = path
        out, err = capfd.readouterr()
        return pytest.RunResult(code, out.splitlines(), err.splitlines(), 0)

    return run
