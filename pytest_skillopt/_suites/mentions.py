"""What one source file imports, names and writes, read from its text without running it."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

_JOINS = ("join", "joinpath", "Path", "PurePath", "glob", "rglob", "with_name")
_SAME_PATH = ("str", "fspath", "abspath", "realpath", "normpath", "resolve", "absolute", "as_posix")
_TAKES_PATH = re.compile(r"(?i)path|dir|loader|glob|walk|open|files")
_WRITES_ITSELF = ("write_text", "write_bytes", "touch", "unlink", "mkdir")
_WRITES_ARGUMENT = re.compile(r"\w*FileHandler|basicConfig|makedirs|to_csv|to_json|savefig")
_WRITE_MODE = re.compile(r"[bt]?([wax][bt+]*|r[bt]?\+[bt]?)")
_SQL_WRITE = re.compile(r"(?i)\s*insert\s+(or\s+\w+\s+)?into\b")
_LONGEST_PATH = 300

_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))(?:#|//).*")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_ASSIGNMENT = re.compile(r"""(?m)^\s*(?:export )?(\w+)=["']?([^\s"';]+)""")
_DIRNAME = re.compile(r"""\$\(dirname [^)]*\)["']?/""")
_WORD = re.compile(r"[\w./*+@-]+")
_QUOTED = re.compile(r"""["']([^"'\n]+ [^"'\n]+\.\w+)["']""")
_MODULE = re.compile(r"(?:\s-m|\bimport|\bfrom)\s+([A-Za-z_][\w.]*)")
_CD = re.compile(r"""\bcd\s+["']?([\w./-]+)""")
_OUTPUT = re.compile(
    r"""(?:(?<![=-])>|\btee(?: -a)?\s|\btouch\s|\b(?:append|write)File(?:Sync)?\()"""
    r"""\s*["']?([\w./+-]+)"""
)
_BUILD_FILES = {
    re.compile(r"\b(npm|pnpm|yarn|bun) (run|start)\b"): ("package.json",),
    re.compile(r"(^|[;&|] *)make\b"): ("Makefile",),
    re.compile(r"\bcargo run\b"): ("Cargo.toml", "Cargo.lock", "src/**/*.rs"),
    re.compile(r"\bgo run\b"): ("go.mod", "**/*.go"),
}
"""What a build tool reads without being told to."""


@dataclass
class Mentions:
    """A path is relative to some folder that is not known, and `*` stands for a computed part."""

    modules: set[str] = field(default_factory=set)
    """A relative import keeps its leading dots."""
    files: set[str] = field(default_factory=set)
    """All that may be a file's path. Most of it names no file."""
    paths: set[str] = field(default_factory=set)
    """What is used as a path, and so may also be a folder or a pattern."""
    search: set[str] = field(default_factory=set)
    """Folders that it changes to, or imports from."""
    outputs: set[str] = field(default_factory=set)
    computed_imports: bool = False


def mentions_in_text(text: str) -> Mentions:
    """For a command, a script in any language, or a file of settings."""
    text = _DIRNAME.sub("", _COMMENT.sub("", text))
    if sys.platform == "win32":  # There a backslash may part folders, and `%~dp0` is a script's.
        text += "\n" + text.replace("%~dp0", "").replace("\\", "/")
    values = dict(_ASSIGNMENT.findall(text))
    for _ in range(2):
        text = _VARIABLE.sub(lambda match: values.get(match[1], "."), text)
    words = {word.rstrip(".") for word in _WORD.findall(text)} | set(_QUOTED.findall(text))
    words |= {name for tool, names in _BUILD_FILES.items() if tool.search(text) for name in names}
    modules = set(_MODULE.findall(text))
    return Mentions(
        modules=modules | {f"{name}.__main__" for name in modules},
        files=words,
        paths={word for word in words if "*" in word and "/" in word},
        search=set(_CD.findall(text)),
        outputs=set(_OUTPUT.findall(text)),
    )


def parse_python(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def mentions_in_python(text: str) -> Mentions:
    tree = parse_python(text)
    return _PythonReader(tree).found if tree else mentions_in_text(text)


class _PythonReader(ast.NodeVisitor):
    def __init__(self, tree: ast.Module) -> None:
        self.found = Mentions()
        self._values: dict[str, list[ast.expr]] = {}
        self._inserts = False
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self._values.setdefault(ast.unparse(target), []).append(node.value)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                self._inserts |= bool(_SQL_WRITE.match(node.value))
        self.visit(tree)
        for value in self._values.get("pytest_plugins", ()):
            self.found.modules.update(self._strings(value))

    def visit_Import(self, node: ast.Import) -> None:
        self.found.modules.update(each.name for each in node.names)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        package = "." * node.level + (f"{node.module}." if node.module else "")
        self.found.modules.update(package + each.name.strip("*") for each in node.names)

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):  # A docstring names files that it never reads.
            self.visit(node.value)

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str) and len(node.value) < _LONGEST_PATH:
            self.found.files.add(node.value)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> None:
        path = self._path(node)
        (self.found.paths if "/" in path else self.found.files).add(path)
        self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> None:
        if isinstance(node.op, ast.Div):
            self.found.paths.add(self._path(node))
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        name, found = _called(node), self.found
        arguments = [*node.args, *(each.value for each in node.keywords)]
        if ast.unparse(node.func).startswith("sys.path.") or name in ("chdir", "addsitedir"):
            found.search.update(map(self._path, arguments))
            return
        if name in ("import_module", "__import__", "run_module") and arguments:
            module = self._path(arguments[0])
            found.computed_imports |= not module.strip("*.")
            found.modules.add(module if module.strip("*.") else "")
        elif name in ("system", "run", "Popen", "check_output", "check_call") and arguments:
            command = mentions_in_text(" ".join(self._strings(arguments[0])))
            found.files |= command.files
            found.modules |= command.modules
        elif name in _JOINS:
            found.paths.add(self._path(node))
        elif _TAKES_PATH.search(name):
            found.paths.update(map(self._path, arguments))
        found.outputs.update(map(self._path, self._written_by(node, arguments)))
        self.generic_visit(node)

    def _written_by(self, node: ast.Call, arguments: list[ast.expr]) -> list[ast.expr]:
        name = _called(node)
        owner = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        if name == "open":
            modes = [bool(_WRITE_MODE.fullmatch(self._path(each))) for each in arguments[:3]]
            return [] if not any(modes) else owner if modes[0] else arguments[:1]
        if _WRITES_ARGUMENT.fullmatch(name) or (name == "connect" and self._inserts):
            return [*node.args[:1], *(k.value for k in node.keywords if k.arg == "filename")]
        return owner if name in _WRITES_ITSELF else []

    def _strings(self, node: ast.expr) -> Iterator[str]:
        return map(self._path, node.elts if isinstance(node, ast.List | ast.Tuple) else [node])

    def _path(self, node: ast.expr, depth: int = 0) -> str:
        """The text that an expression gives, as far as the file shows it."""

        def joined(separator: str, *parts: ast.expr) -> str:
            return re.sub(r"\*+", "*", separator.join(self._path(p, depth + 1) for p in parts))

        match node:
            case _ if depth > 8:
                return "*"
            case ast.Constant(value=str(text)):
                return text[:_LONGEST_PATH]
            case ast.JoinedStr(values=parts):
                return joined("", *parts)
            case ast.FormattedValue(value=value):
                return joined("", value)
            case ast.BinOp(op=ast.Div() | ast.Add()):
                return joined("/" if isinstance(node.op, ast.Div) else "", node.left, node.right)
            case ast.Name() | ast.Attribute() if values := self._values.get(ast.unparse(node)):
                earlier = [each for each in values if each.lineno < node.lineno]
                return joined("", max(earlier or values, key=lambda each: each.lineno))
            case ast.Call(func=ast.Attribute(value=owner, attr="with_name"), args=[name]):
                return joined("/", owner).rpartition("/")[0] + "/" + joined("", name)
            case ast.Call(func=ast.Attribute(value=owner, attr="rglob"), args=[pattern]):
                return f"{joined('', owner)}/**/{joined('', pattern)}"
            case ast.Call() if _called(node) in (*_JOINS, *_SAME_PATH):
                owners = [node.func.value] if isinstance(node.func, ast.Attribute) else []
                return joined("/", *owners, *node.args) or "*"
            case ast.Call(args=[_, default]) if _called(node) in ("get", "getenv"):
                return joined("", default)
        return "*"


def _called(node: ast.Call) -> str:
    return str(getattr(node.func, "attr", getattr(node.func, "id", "")))
