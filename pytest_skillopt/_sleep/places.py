"""Names and paths that the agent's hook needs too, so this imports nothing slow."""

import hashlib
import os
from pathlib import Path

FOLDER = ".skillopt-sleep"
MANAGED_SKILL = "skillopt-sleep-learned"


def state_file_of(project: Path) -> Path:
    return Path.home() / FOLDER / "projects" / f"{key_of(project)}.json"


def key_of(project: Path) -> str:
    return hashlib.sha256(os.fsencode(project)).hexdigest()[:16]
