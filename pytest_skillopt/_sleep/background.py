"""What a night has when a scheduler starts it: few variables, and perhaps no login."""

import os
import re
import shutil
import stat
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_skillopt._backends.vendors import HOSTED, Vendor
from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem, SkilloptError
from pytest_skillopt._core.files import read_text, write_atomically
from pytest_skillopt._core.places import command_line
from pytest_skillopt._core.secret_search import SECRET_VARIABLE, treat_values_as_secret
from pytest_skillopt._sleep.config import HOME_VARIABLES, Config
from pytest_skillopt._sleep.places import FOLDER
from pytest_skillopt._suites.model_spec import ModelSpec

ENV_FILE = f"~/{FOLDER}/env"
PASSED_ON = (*HOME_VARIABLES.values(), "HF_HOME")
CHECK_SECONDS = 60

_SETTING = re.compile(r"""(?:export\s+)?([A-Za-z_]\w*)=(["']?)([^\0]*)\2""", re.ASCII)
_IN_ENV_FILE = f"in {ENV_FILE}, a file that only you can read (chmod 600)"
_LOGIN_FIXES = {
    "claude-code": "run `claude setup-token`, and put the line CLAUDE_CODE_OAUTH_TOKEN=TOKEN",
    "codex": "run `codex login`, or put the line CODEX_API_KEY=KEY",
}


def night_command(options: Sequence[str]) -> list[str]:
    found = shutil.which("skillopt", path=sysconfig.get_path("scripts")) or shutil.which("skillopt")
    if found is None:
        raise SkilloptError("the `skillopt` command is not installed, so no night could start")
    return [str(Path(found).absolute()), "sleep", "run", *options]


def job_variables(config: Config) -> dict[str, str]:
    """A scheduler's own PATH is bare, and the user's whole one may not fit on a crontab line."""
    names = [
        name
        for spec in _specs(config)
        for name in (spec.name.split()[:1] if spec.service == "cmd" else [config.agent])
    ]
    names += [service.removesuffix("-code") for service in agents_to_check(config)]
    found = filter(None, map(shutil.which, [*names, "node", "git", "bwrap"]))
    folders = [str(Path(program).absolute().parent) for program in found]
    path = os.pathsep.join(dict.fromkeys([*folders, "/usr/bin", "/bin"]))
    return {"PATH": path} | {name: os.environ[name] for name in PASSED_ON if name in os.environ}


def saved_variables() -> dict[str, str]:
    """The keys and tokens that the user keeps for nights, since no job's file may hold one."""
    path = Path(ENV_FILE).expanduser()
    if not path.exists():
        return {}
    if sys.platform != "win32" and stat.S_IMODE(path.stat().st_mode) & 0o077:
        fix = f"run `{command_line(['chmod', '600', str(path)])}`"
        raise InputError(Problem(path, "other users can read or change this file", fix))
    variables = {}
    for number, line in enumerate(read_text(path, limits.SETTINGS_BYTES).split("\n"), 1):
        if setting := _SETTING.fullmatch(line.strip()):
            variables[setting[1]] = setting[3]
        elif line.strip() and not line.lstrip().startswith("#"):
            raise InputError(Problem(path, "this line sets no variable", "use NAME=value", number))
    return variables


def load_saved_variables() -> None:
    """The shell's variables win, and a saved key that loses to one is still hidden."""
    saved = saved_variables()
    treat_values_as_secret(saved[name] for name in saved if SECRET_VARIABLE.search(name.upper()))
    os.environ.update(saved | dict(os.environ))


def missing_keys(config: Config) -> Iterator[str]:
    saved = {name for name, value in saved_variables().items() if value}
    for vendor in _vendors(config):
        keys = vendor.key_variables
        needed = [name for name in keys if os.environ.get(name)] or ([] if vendor.chain else keys)
        names = list(needed[:1]) if saved.isdisjoint(keys) else []
        if os.environ.get(vendor.url_variable) and vendor.url_variable not in saved:
            names.append(vendor.url_variable)
        for name in names:
            cause = f"a scheduled night lacks your shell's variables, and needs {name}"
            yield f"{cause}\n    fix: put the line {name}=VALUE {_IN_ENV_FILE}"


def unchecked_logins(config: Config) -> Iterator[str]:
    """Trying a cloud's chain of credentials would need the network."""
    known = {name for name, value in (saved_variables() | os.environ).items() if value}
    for vendor in _vendors(config):
        if vendor.chain and known.isdisjoint(vendor.key_variables):
            yield (
                f"{vendor.name} has no key, so a night needs {vendor.chain}, which was not "
                f"checked. Put a key, or any variable that the login needs, {_IN_ENV_FILE}"
            )


def agents_to_check(config: Config) -> list[str]:
    return sorted({spec.service for spec in _specs(config)} & _LOGIN_FIXES.keys())


def check_command(config: Config, result: Path) -> list[str]:
    """Run as a night would be, it writes in `result` what would stop one. It calls no model."""
    arguments = [str(result), str(config.project), *agents_to_check(config)]
    return [sys.executable, "-P", "-m", __name__, *arguments]


def _specs(config: Config) -> list[ModelSpec]:
    return list(filter(None, (config.spec, config.optimizer_spec)))


def _vendors(config: Config) -> list[Vendor]:
    return list(dict.fromkeys(filter(None, (HOSTED.get(s.service) for s in _specs(config)))))


def _problems(project: Path, services: Sequence[str]) -> Iterator[str]:
    from pytest_skillopt._backends.agents.claude_code import ClaudeCode
    from pytest_skillopt._backends.agents.codex import Codex

    try:
        list(project.iterdir())
    except OSError as error:
        yield (
            f"a background job cannot read {project}: {error.strerror}\n    fix: move the project "
            f"out of Desktop, Documents and Downloads, or give {Path(sys.executable).resolve()} "
            "Full Disk Access in System Settings"
        )
        return
    try:
        load_saved_variables()
        for service in services:
            kind = Codex if service == "codex" else ClaudeCode
            agent = kind(ModelSpec(model=service), root=project, timeout=CHECK_SECONDS)
            if agent.lacks_login():
                fix = f"{_LOGIN_FIXES[service]} {_IN_ENV_FILE}"
                yield f"a background job cannot reach {agent.credential()}\n    fix: {fix}"
    except SkilloptError as error:
        yield f"in a background job, {error}"


if __name__ == "__main__":
    _result, _project, *_services = sys.argv[1:]
    write_atomically(Path(_result), "\n".join(_problems(Path(_project), _services)).encode())
