"""Progress at a terminal, in a log or in a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from pytest_skillopt._core.places import near
from pytest_skillopt._library.execution import Execution
from pytest_skillopt._library.progress import live_progress, status_lines
from pytest_skillopt._reports.terminal import inert_line, labelled

Tick = Callable[[], None]


@contextmanager
def progress_of(execution: Execution, shown: bool) -> Iterator[Tick]:
    """Gives the function to call while the run goes on."""
    with ExitStack() as stack:
        ticks = [_cancellation_check()]
        if shown:
            display = _in_notebook if _has_kernel() else _on_stderr
            ticks.append(stack.enter_context(display(execution)))

        def tick() -> None:
            for each in ticks:
                each()

        yield tick


def _cancellation_check() -> Tick:
    """Under `asyncio.run`, Ctrl-C only cancels the task, which blocking code would not notice."""
    task = None
    if asyncio := sys.modules.get("asyncio"):
        with suppress(RuntimeError):
            task = asyncio.current_task()
    earlier = task.cancelling() if task else 0

    def check() -> None:
        if asyncio and task and task.cancelling() > earlier:
            raise asyncio.CancelledError

    return check


def _has_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and hasattr(ipython.get_ipython(), "kernel"))


@contextmanager
def _on_stderr(execution: Execution) -> Iterator[Tick]:
    def say(line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    say("\n".join(execution.header))
    try:
        with live_progress(execution.modes, say) as tick:
            yield tick
    finally:
        say(_outcome(execution))


@contextmanager
def _in_notebook(execution: Execution) -> Iterator[Tick]:
    """One output, rewritten in place."""
    said = {"text/plain": "\n".join(execution.header)}
    output = sys.modules["IPython.display"].display(said, raw=True, display_id=True)

    def show(*lines: str) -> None:
        if (text := "\n".join([*execution.header, *lines])) != said["text/plain"]:
            said["text/plain"] = text
            output.update(dict(said), raw=True)

    try:
        yield lambda: show(*status_lines(execution.modes))
    finally:
        show(_outcome(execution))


def _outcome(execution: Execution) -> str:
    [mode] = execution.modes
    assert mode.job.out
    page = near(mode.job.out / "report.html")
    report = mode.report
    lines = [inert_line(f"skillopt {mode.suite.name}: {report.outcome}; see {page}")]
    label = "waiting:" if report.paused else "error:"
    return "\n".join(lines + [labelled(label, error) for error in report.errors[:1]])
