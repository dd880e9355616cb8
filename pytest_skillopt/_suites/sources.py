"""The project's files that a program or a test imports or names, and so depends on."""

import glob
import hashlib
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from pytest_skillopt._case_files import is_case_file_name
from pytest_skillopt._core import limits
from pytest_skillopt._core.files import clean
from pytest_skillopt._core.places import absolute, relative_path
from pytest_skillopt._suites.mentions import Mentions, mentions_in_python, mentions_in_text
from pytest_skillopt._suites.project import is_installed_or_generated, project_top

_OUR_PACKAGES = ("pytest_skillopt", "skillopt_graders")
_SCRIPTS = (
    *(".sh", ".bash", ".bat", ".cmd", ".ps1"),
    *(".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".lua", ".awk"),
)
_NAME_OTHER_FILES = (*_SCRIPTS, ".json", ".yaml", ".yml", ".toml", ".ini", ".j2", ".jinja")
_JS_ENDINGS = (".js", ".mjs", ".cjs", ".ts", ".json", "/index.js", "/index.ts")
_UNKNOWN_START = re.compile(r"^(\*?/)+")
_PYTHON_SHEBANG = re.compile(r"#!.*(python|\buv\b)")


@dataclass(frozen=True)
class Sources:
    digests: dict[str, str] = field(default_factory=dict)
    """By path from the rootdir."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why a change to something that the program uses will not be seen."""


def find_sources(
    root: Path,
    entries: Iterable[Path],
    *,
    watch: Iterable[Path] = (),
    skip: Collection[Path] = (),
    search: Sequence[str] = (".", "src"),
) -> Sources:
    """`search` holds the folders that modules are imported from, relative to `root`."""
    finder = SourceFinder(root, skip, search)
    for path in entries:
        finder.add_file(path)
    return finder.sources(watch)


class SourceFinder:
    def __init__(self, root: Path, skip: Collection[Path], search: Sequence[str]) -> None:
        self._given_root, self._root, self._top = root, root.resolve(), project_top(root)
        self._skip = {path.resolve() for path in skip}
        self._search = [absolute(self._root / folder) for folder in search]
        self._working_folders = [self._root]
        self._found: dict[Path, str] = {}
        self._outputs: set[Path] = set()
        self._left_out: dict[str, str] = {}
        self._waiting: list[tuple[Mentions, Path]] = []

    def add_file(self, path: Path, text: str | None = None) -> None:
        """With `text`, only that part of the file counts."""
        path = self._real_start(path)
        if path in self._found or not self._is_own(path):
            return
        self._found[path] = _digest(path) if text is None else _digest_of_text(text)
        if text is None:
            text = _start_of(path)
        if path.suffix == ".py" or _PYTHON_SHEBANG.match(text):
            self.add_mentions(mentions_in_python(text), path)
        elif path.suffix in _NAME_OTHER_FILES or text.startswith("#!") or not path.suffix:
            found = mentions_in_text(text)
            is_script = path.suffix in _SCRIPTS or not path.suffix
            self.add_mentions(found if is_script else Mentions(files=found.files), path)

    def add_program(self, path: Path, source: Path) -> None:
        """One on the PATH. An installed script may only start one of the project's modules."""
        self.add_file(path)
        if _PYTHON_SHEBANG.match(text := _start_of(path)):
            self.add_mentions(Mentions(modules=mentions_in_python(text).modules), source)

    def add_mentions(self, mentions: Mentions, source: Path) -> None:
        """`source` need not exist: only its folder matters."""
        self._waiting.append((mentions, self._real_start(source)))

    def find_module(self, module: str, source: Path) -> list[Path]:
        """Its file and those of the packages above it. `a.b` may also be a name in module `a`."""
        name = module.lstrip(".")
        parts = list(filter(None, name.split(".")))
        if level := len(module) - len(name):
            folders = list(source.parents)[level - 1 : level]
        elif parts and parts[0] not in _OUR_PACKAGES:
            folders = [*self._search, *(p for p in source.parents if p.is_relative_to(self._top))]
        else:
            return []
        ways = ["/".join(parts[:end]) for end in range(0 if level else 1, len(parts) + 1)]
        names = [each for way in ways for each in (f"{way}.py", f"./{way}/__init__.py")]
        # Which folder comes first depends on how the program is started, so all of them count.
        return [path for folder in folders for each in names for path in _matches(folder, each)]

    def sources(self, watch: Iterable[Path] = ()) -> Sources:
        while self._waiting:
            self._follow(*self._waiting.pop(0))
        digests = {}
        for path, digest in self._found.items():
            written = path.suffix == ".log" or not self._outputs.isdisjoint([path, *path.parents])
            if written and path.suffix not in (".py", *_SCRIPTS):
                self._left_out[self._name(path)] = "the program writes it"
            else:
                digests[self._name(path)] = digest
        for path in map(self._real_start, watch):
            if path.resolve() not in self._skip and not is_installed_or_generated(path, self._top):
                digests[self._name(path)] = _digest(path)
        left_out = {name: why for name, why in self._left_out.items() if name not in digests}
        return Sources(dict(sorted(digests.items())), dict(sorted(left_out.items())))

    def _follow(self, mentions: Mentions, source: Path) -> None:
        near = [folder for folder in source.parents if folder.is_relative_to(self._top)]
        folders = list(dict.fromkeys([*near, *self._working_folders]))
        for name in sorted(mentions.search):
            added = [path for path in self._places(name, folders) if path.is_dir()]
            for each in (self._search, self._working_folders, folders):
                each += added
        if mentions.computed_imports:
            self._left_out[f"what {self._name(source)} imports"] = "the name is computed"
        for module in sorted(mentions.modules):
            for path in self.find_module(module, source):
                self.add_file(path)
        for name in mentions.outputs:
            written = self._places(name, folders) if re.search(r"\w", name) else []
            self._outputs.update(path for path in written if not source.is_relative_to(path))
        endings = ["", *(_JS_ENDINGS if source.suffix in (".js", ".mjs", ".cjs", ".ts") else ())]
        for name in sorted(mentions.files | mentions.paths):
            if re.search(r"\w", name) and ("*" not in name or name in mentions.paths):
                whole = name in mentions.paths and not any(
                    other.startswith(f"{name.rstrip('/')}/") for other in mentions.paths
                )
                for ending in endings if name.startswith(".") else [""]:
                    self._add_named(name, self._places(name + ending, folders), source, whole)

    def _add_named(self, name: str, paths: list[Path], source: Path, whole_folders: bool) -> None:
        """A folder brings its data. Its modules count only once they are imported."""
        for path in paths:
            if not path.is_relative_to(self._top):
                if path.suffix in (".py", *_NAME_OTHER_FILES, ".txt", ".md") and path.is_file():
                    self._left_out[name] = "it is outside the project"
            elif whole_folders and path.is_dir() and not source.is_relative_to(path):
                inside = _matches(path, "**/*")
                if len(inside) > limits.WORKSPACE_FILES:
                    self._left_out[self._name(path)] = "it holds too many files"
                    continue
                for each in inside:
                    if each.suffix != ".py" and not is_case_file_name(each.name):
                        self.add_file(each)
            else:
                self.add_file(path)

    def _places(self, name: str, folders: Sequence[Path]) -> list[Path]:
        """A path that starts with `/` may have been joined to a folder."""
        if Path(name).root and "*" not in name and (found := _matches(self._root, name)):
            return list(map(self._real_start, found))
        rest = _UNKNOWN_START.sub("", name)
        return [path for folder in folders for path in _matches(folder, rest)]

    def _is_own(self, path: Path) -> bool:
        if not (path.is_relative_to(self._top) and path.is_file()):
            return False
        return path.resolve() not in self._skip and not is_installed_or_generated(path, self._top)

    def _real_start(self, path: Path) -> Path:
        """The rootdir may be reached through a link. Links below it keep their names."""
        if path.is_relative_to(self._given_root):
            path = self._root / path.relative_to(self._given_root)
        return absolute(path)

    def _name(self, path: Path) -> str:
        return relative_path(path, self._root)


def _matches(folder: Path, pattern: str) -> list[Path]:
    if "\0" in pattern or not pattern.isprintable():
        return []
    if sys.platform == "win32" and re.match(r"[\\/]{2}", pattern):
        return []  # Most often the rest of a URL, which Windows would look for on the network.
    wanted = "*".join(map(glob.escape, pattern.split("*")))
    names: Iterator[str] = glob.iglob(wanted, root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(absolute(folder / name) for name in islice(names, limits.WORKSPACE_FILES + 1))


def _digest(path: Path) -> str:
    """A file that cannot be read is no error of ours: the program may never open it."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _start_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limits.SKILL_BYTES)
    except OSError:
        return ""
    return "" if b"\0" in data else clean(data.decode(errors="replace"))
