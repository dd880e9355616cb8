"""What an agent's tools may not read: the answers, and the user's keys."""

import os
from collections.abc import Iterable
from pathlib import Path

from pytest_skillopt._backends.agents.environment import SHELL_FILES, user_folder

_KEYS_IN_HOME = """
    .ssh .gnupg .password-store .local/share/keyrings Library/Keychains
    .aws .azure .config/gcloud .oci .kube .docker/config.json .vault-token
    .terraform.d/credentials.tfrc.json .config/gh .config/glab-cli .config/git/credentials
    .git-credentials .netrc .pgpass .my.cnf .npmrc .pypirc .gem/credentials .cargo/credentials
    .cargo/credentials.toml .cache/huggingface/token .cache/huggingface/stored_tokens
    .config/anthropic .claude.json .skillopt-sleep/env
"""
# Not their whole folders, from which the programs and their shells may run.
_LOGINS = {
    ("CLAUDE_CONFIG_DIR", ".claude"): (".credentials.json", ".claude.json", "settings.json"),
    ("CODEX_HOME", ".codex"): ("auth.json", "config.toml"),
    ("COPILOT_HOME", ".copilot"): ("config.json",),
}


def key_paths(home: Path, project: Path) -> list[Path]:
    paths = [home / name for name in (*_KEYS_IN_HOME.split(), *SHELL_FILES)]
    paths += [user_folder(*folder) / name for folder, names in _LOGINS.items() for name in names]
    # A folder of such a name is a virtual environment.
    return paths + [path for path in project.glob(".env*") if path.is_file()]


def deniable(paths: Iterable[Path | str], needed: Iterable[Path]) -> list[Path]:
    """Sandboxes mount over each path, so it must exist, be no link, and lie in no other.

    A folder that holds one of `needed` is left out.
    """
    real = {Path(os.path.realpath(path)) for path in paths if os.access(path, os.F_OK)}
    real -= {folder for path in needed for folder in (path, *path.parents)}
    return sorted(path for path in real if real.isdisjoint(path.parents))
