"""Live progress. It is drawn only from the main thread, between tests, so none captures it."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pytest

from pytest_skillopt._core.text import count, one_line
from pytest_skillopt._modes.mode import Mode

_MOST_LINES = 8
_LOG_SECONDS = 30


@contextmanager
def live_progress(config: pytest.Config, modes: Sequence[Mode]) -> Iterator[Callable[[], None]]:
    """Gives a function to call now and then."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None:
        yield lambda: None
    elif sys.stdout.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        options = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
        with Live(console=Console(file=sys.stdout), transient=True, **options) as live:  # type: ignore[arg-type]
            started = time.monotonic()

            def draw() -> None:
                lines = [_status(mode) for mode in modes if not mode.finished][:_MOST_LINES]
                lines.append(f"{time.monotonic() - started:.0f} s")
                live.update(Text("\n".join(lines), overflow="ellipsis"), refresh=True)

            yield draw
    else:
        said: dict[Mode, tuple[str, float]] = {mode: ("", time.monotonic()) for mode in modes}

        def log() -> None:
            for mode, (progress, when) in said.items():
                stale = time.monotonic() - when > _LOG_SECONDS
                if not mode.finished and (mode.job.progress != progress or stale):
                    said[mode] = (mode.job.progress, time.monotonic())
                    reporter.write_line(_status(mode))
                    reporter.flush()

        yield log


def _status(mode: Mode) -> str:
    calls = sum(model.tally.calls for model in list(mode.job.models.values()))
    waking = "" if calls else mode.job.model("target").backend.starting_note
    status = f"{mode.suite.name}: {mode.job.progress or 'running'}; {count(calls, 'call')}"
    return one_line(f"{status} {waking}", 200)
