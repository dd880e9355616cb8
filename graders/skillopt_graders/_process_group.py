"""A program and all that it starts, as a process group or, on Windows, a job object."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

if sys.platform == "win32":
    import win32job

    _CREATE_SUSPENDED = 0x4

    class ProcessGroup(subprocess.Popen[bytes]):
        """Ctrl-C does not reach it, and Windows ends it when we end."""

        def __init__(self, argv: Sequence[str] | str, **options: Any) -> None:
            self._job = win32job.CreateJobObject(None, "")
            kind = win32job.JobObjectExtendedLimitInformation
            limits = win32job.QueryInformationJobObject(self._job, kind)
            basic = limits["BasicLimitInformation"]
            basic["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(self._job, kind, limits)
            # Suspended, so that it can start nothing before it is in the job.
            flags = subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED
            super().__init__(argv, creationflags=flags, **options)
            win32job.AssignProcessToJobObject(self._job, self._handle)
            psutil.Process(self.pid).resume()

        def terminate_all(self) -> None:
            """Windows has no signal that asks a program to end."""

        def kill_all(self) -> None:
            win32job.TerminateJobObject(self._job, 1)

else:

    class ProcessGroup(subprocess.Popen[bytes]):
        """Ctrl-C does not reach it."""

        def __init__(self, argv: Sequence[str] | str, **options: Any) -> None:
            super().__init__(argv, start_new_session=True, **options)

        def terminate_all(self) -> None:
            self._signal_all(signal.SIGTERM)

        def kill_all(self) -> None:
            self._signal_all(signal.SIGKILL)

        def _signal_all(self, number: int) -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)
