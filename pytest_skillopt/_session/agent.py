"""The `agent` fixture."""

import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from pytest_skillopt._core.calls import Response
from pytest_skillopt._core.errors import CaseError
from pytest_skillopt._core.files import File, list_files, read_files, write_files
from pytest_skillopt._session.play import PLAY, Play
from skillopt_graders import Reply

_TMP_PATH = "/skillopt/tmp_path"
"""What a chat model is told in place of `tmp_path`, whose name changes on every run."""


class Agent:
    """The target, under the skill that is being tested, gated or trained."""

    def __init__(self, play: Play, workspace: Path, tmp_path: Path | None) -> None:
        self._play = play
        self._workspace = workspace
        self._tmp_path = tmp_path

    @property
    def workspace(self) -> Path:
        """An agent starts with a copy of this folder, and what it changes is written back."""
        return self._workspace

    def __call__(self, task: str) -> Reply:
        """Send one task. Calls share the workspace, but no conversation."""
        __tracebackhide__ = True
        if not isinstance(task, str):
            raise TypeError(f"the task must be a string, not {type(task).__name__}")
        play, runner = self._play, self._play.runner
        agentic = runner.target.backend.agentic
        folder, stand_in = self._workspace, "." if agentic else _TMP_PATH
        if self._tmp_path and str(self._tmp_path) in task:
            task = task.replace(str(self._tmp_path), stand_in)
            folder = self._tmp_path if agentic else folder

        files = play.guarded(partial(self._files_in, folder, agentic))
        response = play.ask_target(runner.request(play.draw, task, files))
        play.guarded(partial(_write_back, folder, response))
        if self._tmp_path and not agentic:
            response = replace(response, text=response.text.replace(stand_in, str(self._tmp_path)))
        return runner.reply(play.draw, task, response, folder, play.ask_judge)

    def _files_in(self, folder: Path, agentic: bool) -> dict[str, File]:
        files = read_files(list_files(folder, lambda path: path.name != "__pycache__"))
        if files and not agentic:
            raise CaseError(
                f"{self._play.item.nodeid} puts files in the workspace, which a chat model cannot "
                "see. Put their text in the task, or use an agent such as claude-code."
            )
        return files


def agent_for(request: pytest.FixtureRequest) -> Agent:
    if (play := request.node.stash.get(PLAY, None)) is None:
        message = "the `agent` fixture needs a skill: mark the test @pytest.mark.skill('FOLDER')"
        pytest.fail(message, pytrace=False)
    workspace = Path(tempfile.mkdtemp(prefix="skillopt-test-"))
    request.addfinalizer(partial(shutil.rmtree, workspace, ignore_errors=True))
    play.guarded(lambda: write_files(workspace, read_files(play.draw.case.files)))
    tmp_path = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    play.scratch += filter(None, (workspace, tmp_path))
    return Agent(play, workspace, tmp_path)


def _write_back(folder: Path, response: Response) -> None:
    for name in response.deleted:
        (folder / name).unlink(missing_ok=True)
    write_files(folder, response.files)
