"""`timed.py FILE COMMAND...` writes the command's seconds, CPU seconds and peak megabytes to FILE.

A child's peak starts at its parent's size, so the parent has to be as small as this one.
"""

import json
import os
import sys
import time
from pathlib import Path

start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - start
megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
Path(sys.argv[1]).write_text(json.dumps([seconds, usage.ru_utime + usage.ru_stime, megabytes]))
sys.exit(os.waitstatus_to_exitcode(status))
