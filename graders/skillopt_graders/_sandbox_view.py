"""Which files a sandboxed command may read and write."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

from skillopt_graders._environment import ALLOWED, TOOL_FOLDERS
from skillopt_graders._reply import Context
from skillopt_graders._toolchain import entries, interpreter_of, toolchain

Access = Literal["hidden", "read", "write"]

_HOMES = ("/home", "/root", "/Users", "/System/Volumes/Data/Users", "/mnt/c/Users")
# Other programs' files, and the sockets of the machine's services.
_SHARED = ("/tmp", "/var/tmp", "/run", "/var/run")
_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/lib/", "/etc/", "/opt/", "/nix/")
_SECRET_NAME = re.compile(
    r"\.env(rc|\.(?!example|sample|template|dist).*)?|.+\.(env|pem|key|p12|pfx|tfstate|tfvars)"
    r"|\.(netrc|npmrc|pypirc|pgpass|git-credentials|dev\.vars|ssh|aws|gnupg|kube|mcp\.json)"
    r"|\.?(credentials|secrets)(\.(json|toml|ya?ml))?|id_(rsa|ecdsa|ed25519)|settings\.local\.json"
    r"|\.skillopt(-sleep)?|skillopt-out"
)
_LOGIN_IN_GIT_CONFIG = re.compile(rb"https?://[^/\s]+@|extraheader", re.IGNORECASE)
_NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}
_SEARCH_LASTS_SECONDS = 60


@dataclass
class View:
    """A path has the access of the nearest folder that is listed. Listed paths hold no links."""

    access: dict[Path, Access] = field(default_factory=lambda: {Path("/"): "read"})
    links: dict[Path, Path] = field(default_factory=dict)
    """The symbolic links on the way to what is listed, with their targets."""

    def access_to(self, path: Path) -> Access:
        return next(self.access[each] for each in (path, *path.parents) if each in self.access)

    def hide(self, paths: Iterable[Path]) -> None:
        for path in filter(_exists, paths):
            if (real := path.resolve()) != Path("/") and not real.is_char_device():
                self.access[real] = "hidden"

    def show(self, paths: Iterable[Path]) -> None:
        """A folder that was hidden by name stays so, even if it is the project or on PATH."""
        for path in sorted(filter(_exists, paths)):
            self.links.update(_links_to(path))
            if self.access_to(real := path.resolve()) == "hidden":
                self.access.setdefault(real, "read")

    def hides_in_home(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        in_home = any(real.is_relative_to(home.resolve()) for home in _homes())
        return in_home and _exists(real) and self.access_to(real) == "hidden"


def view_for(
    cmd: str, context: Context, env: Mapping[str, str], places: Mapping[str, Path], cwd: Path
) -> View:
    """`cmd` still has its placeholders. The caller adds the folders that may be written."""
    suite, workspace = places["suite_dir"], places["workspace"]
    homes = _homes()
    home = homes[0].resolve()
    temporary = Path(tempfile.gettempdir()).resolve()
    view = View()
    view.hide([*homes, temporary, *map(Path, (*_HOMES, *_SHARED))])
    closed = {*view.access, *(home / name for name in (".local", ".local/share", ".config"))}

    def may_open(path: Path) -> bool:
        """A model chose where the workspace's links lead."""
        is_closed = Path(os.path.realpath(path)) in closed
        return not is_closed and not _normal(path).is_relative_to(workspace)

    root = (context.project_dir or suite).resolve()
    repository = next((p for p in (root, *root.parents) if _exists(p / ".git")), root)
    own = [repository, root, suite, (context.case_dir or suite).resolve(), cwd]
    project = list(filter(may_open, dict.fromkeys(own)))

    words = list(_words_in(cmd, cwd, suite, home))
    named = [
        path
        for word, path in words
        if not re.search(r"^[/~]|(^|/)\.(?!\./)", word) and os.path.isfile(path)  # noqa: PTH113
        if may_open(path) and not set(path.parents).isdisjoint(own)
    ]
    programs = [path for _, path in words if path.parent.name == "bin"]
    programs += [found for script in named for found in interpreter_of(script)]

    bins = [*_paths_in(env.get("PATH", "")), Path(sys.prefix, "bin"), Path(sys.base_prefix, "bin")]
    bins += [folder / name / "bin" for folder in project for name in (".venv", "venv")]
    pointed_to = [
        path
        for name, value in env.items()
        if name in TOOL_FOLDERS or name not in ALLOWED
        for path in filter(may_open, _paths_in(value))
    ]
    bins += [folder / "bin" for folder in pointed_to]
    now = int(time.monotonic() / _SEARCH_LASTS_SECONDS)
    tools = _toolchain(tuple(filter(may_open, bins)), tuple(filter(may_open, programs)), home, now)

    # Such as a test's `tmp_path`.
    given = [path if _is_folder(path) else path.parent for word, path in words if word[0] == "/"]
    given = [p for p in given if temporary in p.resolve().parents and not view.hides_in_home(p)]

    shown = list(filter(may_open, {*project, *named, *pointed_to, *tools, *given}))
    view.show(shown)
    view.links.update(link for path in homes for link in _links_to(path))
    outermost = [folder for folder in project if set(folder.parents).isdisjoint(project)]
    secrets = [path for folder in outermost for path in _secrets_under(folder, now)]
    opened = [folder for folder, access in view.access.items() if access == "read"]
    secrets += [path for folder in opened for path in entries(folder) if _is_secret(path)]
    wanted = {*named, *pointed_to}
    private = [path for path in context.private if not any(p.is_relative_to(path) for p in project)]
    view.hide(path for path in (*secrets, *private) if path not in wanted)
    return view


def _homes() -> list[Path]:
    import pwd  # Windows lacks it.

    homes = [Path.home().absolute()]
    with suppress(KeyError):
        homes.append(Path(pwd.getpwuid(os.getuid()).pw_dir))
    return [home for home in homes if home != Path("/")] or [Path("/home")]


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _words_in(cmd: str, cwd: Path, suite: Path, home: Path) -> Iterator[tuple[str, Path]]:
    """Each word of a command that may be a path, and where it would lead."""
    cmd = re.sub(r"\$HOME\b|\$\{HOME\}", "~", cmd)
    for start, word in re.findall(r"(\{suite_dir\}/|\{workspace\}/|~/)?([\w@+./-]+)", cmd):
        if start == "~/":
            yield start + word, _normal(home / word)
        elif start != "{workspace}/":
            yield str(Path(word)), _normal((suite if start else cwd) / word)


def _paths_in(value: str) -> list[Path]:
    return [Path(part) for part in value.split(os.pathsep) if part.startswith("/")]


@lru_cache(64)
def _toolchain(bins: tuple[Path, ...], programs: tuple[Path, ...], home: Path, _: int) -> set[Path]:
    """Less the system's own programs, which are many and need no rule."""
    return {
        path
        for path in toolchain(bins, programs, home)
        if not (str(path).startswith(_SYSTEM) and str(path.resolve()).startswith(_SYSTEM))
    }


@lru_cache(64)
def _secrets_under(project: Path, _: int) -> list[Path]:
    found = []
    for parent, folders, files in os.walk(project):
        found += [Path(parent, name) for name in (*folders, *files) if _SECRET_NAME.fullmatch(name)]
        with suppress(OSError):
            config = Path(parent, ".git", "config")
            if ".git" in folders and _LOGIN_IN_GIT_CONFIG.search(config.read_bytes()):
                found.append(config)
        skipped = _NOT_SEARCHED.union(filter(_SECRET_NAME.fullmatch, folders))
        folders[:] = [name for name in folders if name not in skipped]
    return list(filter(_is_no_code, found))


def _is_secret(path: Path) -> bool:
    return bool(_SECRET_NAME.fullmatch(path.name)) and _is_no_code(path)


def _is_no_code(path: Path) -> bool:
    """A virtual environment may be called `.env`, and a package `credentials`."""
    is_code = path.name == "go.env" or _exists(path / "pyvenv.cfg")
    return not is_code and (path.name.startswith((".", "skillopt")) or not _is_folder(path))


def _links_to(path: Path) -> Iterator[tuple[Path, Path]]:
    for step in (path, *path.parents):
        if step.is_symlink():
            link = step.parent.resolve() / step.name
            yield link, link.readlink()
            yield from _links_to(link.parent / link.readlink())


# Unlike Path's methods, these never raise.
_exists = os.path.exists
_is_folder = os.path.isdir
