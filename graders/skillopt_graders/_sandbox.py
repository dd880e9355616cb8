"""Running a command under bubblewrap: no network, and writes to the given folders alone."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from skillopt_graders._process import Finished, ProcessError, run_process

# bubblewrap's own failure is exit code 1, like a miss. Only a working sandbox prints this.
_STARTED = "sandboxed:"
_ISOLATION = "--unshare-all --die-with-parent --new-session --cap-drop ALL"
_SYSTEM = "--ro-bind / / --dev /dev --proc /proc"
# The machine's services listen on sockets here, which a read-only mount would leave open.
_EMPTIED = (Path("/tmp"), Path("/run"))


def sandbox_problem() -> str | None:
    """Why no command can be sandboxed on this machine, or None if one can."""
    root = Path("/")
    try:
        argv = sandboxed(["/bin/sh", "-c", ":"], cwd=root, readable=(), writable=())
        unwrapped(run_process(argv, cwd=root, env={}, timeout=30, max_output=100_000))
    except ProcessError as error:
        return f"a sandboxed command {error}"
    return None


def sandboxed(
    argv: Sequence[str], *, cwd: Path, readable: Sequence[Path], writable: Sequence[Path]
) -> list[str]:
    """The command line that runs `argv` in a sandbox. Its result goes through `unwrapped`."""
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise ProcessError("needs bubblewrap (Linux only), and `bwrap` is not on PATH")
    options = [*_ISOLATION.split(), *_SYSTEM.split()]
    for folder in filter(Path.is_dir, _EMPTIED):
        options += ["--tmpfs", str(folder)]
    for folder in (Path(sys.prefix), Path(sys.base_prefix), cwd, *readable):
        if any(emptied in folder.parents for emptied in _EMPTIED):
            options += ["--ro-bind", str(folder), str(folder)]
    for folder in writable:
        options += ["--bind", str(folder), str(folder)]
    options += ["--chdir", str(cwd), "--setenv", "TMPDIR", "/tmp"]
    return [bwrap, *options, "--", "/bin/sh", "-c", f'printf {_STARTED}; exec "$@"', "sh", *argv]


def unwrapped(finished: Finished) -> Finished:
    if not finished.stdout.startswith(_STARTED.encode()):
        said = finished.stderr.decode(errors="replace").strip()
        raise ProcessError(f"could not start under bubblewrap: {said}")
    return Finished(finished.returncode, finished.stdout[len(_STARTED) :], finished.stderr)
