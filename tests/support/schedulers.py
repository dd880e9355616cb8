"""Stand-ins for `crontab` and `launchctl`, which keep their state beside themselves."""

import os
import plistlib
import subprocess
import sys
from pathlib import Path

CRONTAB = """#!/bin/sh
table="$(dirname "$0")/table"
if [ "$1" != -l ]; then cat > "$table"
elif [ -e "$table.denied" ]; then echo "you are not allowed to use this program" >&2; exit 1
elif [ -e "$table" ]; then cat "$table"
else echo "no crontab for you" >&2; exit 1
fi
"""
# A trial job really runs only if the file `real` is there. Otherwise it finds nothing wrong.
LAUNCHCTL = f"""#!/bin/sh
here="$(dirname "$0")"
case "$2" in gui/"$(id -u)" | gui/"$(id -u)"/*) ;; *) exit 64 ;; esac
job="$here/loaded/$(basename "${{3:-$2}}" .plist)"
case "$1" in
enable) ;;
print) [ -e "$job" ] || exit 113 ;;
bootout) rm "$job" || exit 3 ;;
bootstrap)
    if [ -e "$job" ] || grep -qsFf "$here/refused" "$3"; then
        echo "Bootstrap failed: 5: Input/output error" >&2; exit 5
    fi
    cp "$3" "$job"
    if ! grep -q RunAtLoad "$3"; then :
    elif [ -e "$here/real" ]; then "{sys.executable}" "{__file__}" "$3"
    else touch "$(dirname "$3")/result"
    fi ;;
*) exit 64 ;;
esac
"""


def install(folder, monkeypatch):
    (folder / "loaded").mkdir()
    for name, script in (("crontab", CRONTAB), ("launchctl", LAUNCHCTL)):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


def start_as_launchd(path):
    job = plistlib.loads(Path(path).read_bytes())
    env = {"HOME": os.environ["HOME"]} | job["EnvironmentVariables"]
    with Path(job["StandardOutPath"]).open("ab") as log:
        command = job["ProgramArguments"]
        return subprocess.call(
            command, cwd="/", env=env, stdout=log, stderr=log, umask=job["Umask"]
        )


if __name__ == "__main__":
    start_as_launchd(sys.argv[1])
