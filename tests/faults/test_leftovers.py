"""What a killed run leaves in temporary folders, and what a full one does."""

import errno
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pytest_skillopt._core import files
from skillopt_graders import GraderError, command
from skillopt_graders._scratch import Scratch, sweep

WRITER = """
import sys
from pathlib import Path
from pytest_skillopt._core.files import write_atomically
from skillopt_graders._scratch import Scratch

scratch = Scratch("test", Path(sys.argv[1]))
(scratch.path / "locked").mkdir(0o000)
Path.replace = lambda *_: (print(flush=True), input())
write_atomically(Path(sys.argv[1], "[a].md"), b"theirs")
"""


def test_a_killed_runs_folder_and_draft_are_swept_and_a_live_ones_are_not(tmp_path):
    users = {tmp_path / "skillopt-test-mine", tmp_path / ".[a].md.tmp", tmp_path / "[a].md"}
    for path in users:
        path.touch()

    def next_run():
        files._sweep_drafts.cache_clear()
        files.write_atomically(tmp_path / "[a].md", b"ours")
        sweep("test", tmp_path)
        return set(tmp_path.iterdir()) - users

    argv, pipe = [sys.executable, "-c", WRITER, tmp_path], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe) as writer:
        writer.stdout.readline()
        assert {path.suffix for path in next_run()} == {".scratch", ".tmp"}
        writer.kill()
    assert next_run() == set()
    assert all(map(Path.exists, users))


def test_the_first_folder_of_a_kind_sweeps_that_kind(tmp_path):
    (tmp_path / "skillopt-test-12345678.scratch").mkdir()
    with Scratch("test", tmp_path) as folder:
        assert list(tmp_path.iterdir()) == [folder]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.posix("needs the command grader")
def test_a_command_that_fails_on_a_full_disk_gives_no_score(monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    assert command("true", sandbox=False)("").hard == 1
    with pytest.raises(GraderError, match="No space left"):
        command("false", sandbox=False)("")
