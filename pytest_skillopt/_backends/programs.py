"""A model that is the project's own code: finding its sources, and running it from any tree."""

import hashlib
import importlib.util
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_skillopt._backends import custom
from pytest_skillopt._backends.base import Backend, BackendFactory
from pytest_skillopt._backends.command import CommandBackend
from pytest_skillopt._backends.function import Functions
from pytest_skillopt._backends.python_app import PythonApp, module_and_function
from pytest_skillopt._backends.registry import is_program
from pytest_skillopt._core.env_references import REFERENCE
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import clean
from pytest_skillopt._core.mcp import FOLDER_VARIABLES, McpServer
from pytest_skillopt._core.places import absolute, relative_path
from pytest_skillopt._suites.mcp_config import McpConfig
from pytest_skillopt._suites.mentions import Mentions, mentions_in_python, mentions_in_text
from pytest_skillopt._suites.model_spec import APP_SERVICES, ModelSpec
from pytest_skillopt._suites.project import import_folders, is_installed_or_generated, project_top
from pytest_skillopt._suites.sources import SourceFinder, Sources
from pytest_skillopt._suites.suite import Suite


@dataclass(frozen=True)
class Program:
    """It is also the factory of its own backend."""

    spec: ModelSpec
    factory: BackendFactory | None
    """Today's. None if only another commit has the service."""
    home: Path
    """Today's rootdir."""
    root: Path
    """The rootdir that holds its files: today's, or that in a copy of another commit."""
    folder: str
    """The suite's folder, from the rootdir."""

    def sources(self, suite: Suite, watch: list[Path]) -> Sources:
        spec, root = self.spec, self.root
        if isinstance(self.factory, Functions):
            return self._sources_of_function(self.factory, suite, watch)
        finder = SourceFinder(root, suite.own_files, self._import_folders())
        if not is_program(spec, {spec.service: self.factory} if self.factory else {}):
            return finder.sources(watch)
        if spec.service == "cmd":
            self._add_command(finder, self._moved(spec.name), root / "command")
        elif spec.service == "python":
            for path in self._app_files(finder):
                finder.add_file(path)
        else:
            for path in self._plugin_files():
                finder.add_file(path, custom.backend_part(_text(path)))
        found = finder.sources(watch)
        if spec.service in APP_SERVICES and not found.digests:
            found.left_out["the program"] = "no file of it was found in the project"
        return found

    def mcp_servers(self, config: McpConfig) -> dict[str, McpServer]:
        """Each runs from this tree, in a folder that is given in full."""

        def placed(text: str) -> str:
            def own(found: re.Match[str]) -> str:
                return str(config.folder) if found[1] in FOLDER_VARIABLES else found[0]

            return REFERENCE.sub(own, self._moved(text))

        servers = {name: server.mapped(placed) for name, server in config.servers.items()}
        for name, server in servers.items():
            env = server.env
            if self.root != self.home and server.command:
                env = self._moved_variables() | env
            cwd = server.cwd if server.cwd.startswith("$") else absolute(config.folder / server.cwd)
            servers[name] = server.model_copy(update={"cwd": str(cwd), "env": env})
        return servers

    def sources_of_servers(self, suite: Suite, config: McpConfig) -> Sources:
        """The files that their commands name, and a digest of each entry as it is written."""
        finder = SourceFinder(self.root, suite.own_files, self._import_folders())
        entries, remote = {}, {}
        for name, server in self.mcp_servers(config).items():
            written = config.servers[name].model_dump(exclude={"description"})
            place = relative_path(config.folder, suite.folder)
            text = json.dumps([written, place], sort_keys=True)
            entries[f"MCP server {name}"] = hashlib.sha256(text.encode()).hexdigest()
            if server.url:
                remote[f"MCP server {name}"] = "it runs elsewhere"
                continue
            words = [server.command, *server.args, *(server.env[key] for key in written["env"])]
            command = REFERENCE.sub(lambda found: found[2] or ".", " ".join(words))
            here = Path(server.cwd, "command")
            self._add_command(finder, command, here if here.is_absolute() else config.file)
            finder.add_mentions(Mentions(files=set(words)), config.file)
        found = finder.sources()
        return Sources(found.digests | entries, found.left_out | remote)

    def located(self, backends: Mapping[str, BackendFactory]) -> Mapping[str, BackendFactory]:
        """`backends`, with this program in place of its service where that needs it."""
        service = self.spec.service
        if not is_program(self.spec, backends) or isinstance(self.factory, Functions):
            return backends
        if service == "python" or (
            self.root != self.home and (service == "cmd" or self._plugin_files())
        ):
            return {**backends, service: self}
        return backends

    def __call__(self, spec: ModelSpec, /, *, root: Path, timeout: float) -> Backend:
        root = root if self.root == self.home else self.root
        own = [str(absolute(root / folder)) for folder in self._import_folders()]
        path = list(dict.fromkeys([*own, *map(self._moved, sys.path)]))
        if spec.service == "python":
            return PythonApp(spec, root=root, timeout=timeout, path=path)
        if spec.service != "cmd":
            files = self._plugin_files()
            return custom.OtherTreesBackend(
                spec, root=root, timeout=timeout, files=files, path=path
            )
        backend = CommandBackend(spec, root=root, timeout=timeout)
        backend.command = self._moved(spec.name)
        backend.env |= self._moved_variables()
        return backend

    def _moved_variables(self) -> dict[str, str]:
        """A package that is installed as editable would be imported from today's tree."""
        own = [str(absolute(self.root / folder)) for folder in self._import_folders()]
        folders = [self._moved(os.environ.get("PYTHONPATH", "")), *own]
        return {
            "PATH": self._moved(os.environ.get("PATH", os.defpath)),
            "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        }

    def _import_folders(self) -> list[str]:
        suites = [self.folder] if self.spec.service == "python" else []
        return list(dict.fromkeys([*suites, *import_folders(self.home)]))

    def _moved(self, text: str) -> str:
        """With each absolute path to a file of today's project leading to this tree."""
        if self.root == self.home:
            return text
        top = project_top(self.home)

        def twin(match: re.Match[str]) -> str:
            if is_installed_or_generated(path := Path(match[0]), top):
                return match[0]
            return str(absolute(self.root / relative_path(path, self.home.resolve())))

        if sys.platform == "win32":  # Either slash, and any case.
            start = r"[\\/]+".join(map(re.escape, top.as_posix().split("/")))
            return re.sub(rf"(?i){start}(?![\w.-])[\w./\\+-]*", twin, text)
        return re.sub(rf"{re.escape(str(top))}(?![\w.-])[\w./+-]*", twin, text)

    def _add_command(self, finder: SourceFinder, command: str, here: Path) -> None:
        finder.add_mentions(mentions_in_text(command), here)
        if sys.platform == "win32":  # `cmd.exe` finds `run.bat` by the name `run`.
            words = mentions_in_text(command).files
            scripts = {word + ending for word in words for ending in (".bat", ".cmd", ".exe")}
            finder.add_mentions(Mentions(files=scripts), here)
        for word in re.findall(r"(?:^|[;&|]|\brun )\s*([\w.-]+)(?!\S)", command):
            if program := shutil.which(word):
                finder.add_program(Path(self._moved(program)), here)

    def _app_files(self, finder: SourceFinder) -> list[Path]:
        module, function = module_and_function(self.spec)
        files = finder.find_module(module, self.root / "command")
        stem = module.rpartition(".")[2]
        own = [p for p in files if stem == (p.parent.name if p.stem == "__init__" else p.stem)]
        if not own and (files or not importlib.util.find_spec(module.partition(".")[0])):
            fix = "name a module in the suite's folder, the rootdir, src/ or pytest's `pythonpath`"
            raise InputError(Problem(self.spec.model, f"there is no module {module}", fix))
        if own and not re.search(rf"\b{function}\b|import \*|__getattr__", _text(own[0])):
            cause = f"there is no {function} in this module"
            raise InputError(Problem(own[0], cause, f"name another function in {self.spec.model}"))
        return files

    def _plugin_files(self) -> list[Path]:
        """Those that may add the backend, nearest to the suite first."""
        folder, top = absolute(self.root / self.folder), project_top(self.root)
        places = [folder / "evals", folder, *folder.parents]
        files = [place / "conftest.py" for place in places if place.resolve().is_relative_to(top)]
        finder = SourceFinder(self.root, (), self._import_folders())
        for file in files:
            for name in custom.named_plugins(_text(file)):
                files += [path for path in finder.find_module(name, file) if path not in files]
        files = [file for file in files if custom.HOOK in _text(file)]
        if not (defined := self.factory and custom.defining_file(self.factory)):
            return files
        home_top = project_top(self.home)
        is_inside = defined.is_relative_to(home_top) and "pytest_skillopt" not in defined.parts
        if is_inside and not is_installed_or_generated(defined, home_top):
            return files or [path for path in [Path(self._moved(str(defined)))] if path.is_file()]
        # An installed plugin's service is the project's only if the project sets it up.
        return files if any(self.spec.service in _text(file) for file in files) else []

    def _sources_of_function(
        self, functions: Functions, suite: Suite, watch: list[Path]
    ) -> Sources:
        """An object has no earlier version, so the files that it uses are always today's."""
        found = functions.fingerprint(self.spec, self.home)
        prompts = [self.home / relative_path(path, self.root) for path in suite.own_files]
        finder = SourceFinder(self.home, prompts, self._import_folders())
        for text, path in found.code:
            mentions = mentions_in_python(text)
            finder.add_mentions(mentions, path)
            finder.add_mentions(mentions, Path.cwd() / "function")
        for path in found.modules:
            finder.add_file(path)
        watched = SourceFinder(self.root, suite.own_files, ()).sources(watch).digests
        sources = finder.sources()
        left_out = {name: why for name, why in sources.left_out.items() if name not in watched}
        if found.unknown:
            left_out[self.spec.model] = f"{found.unknown}, so no stored reply is reused"
        return Sources(sources.digests | watched | {self.spec.model: found.digest}, left_out)


def _text(path: Path) -> str:
    try:
        return clean(path.read_text(encoding="utf-8", errors="replace"))
    except OSError:
        return ""
