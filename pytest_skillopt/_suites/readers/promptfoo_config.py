"""A promptfoo config's prompts and tests, with the files that it names."""

import csv
import glob
import io
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pytest_skillopt._case_files import YAML_SUFFIXES, is_promptfoo_name
from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.files import read_text
from pytest_skillopt._core.places import absolute, relative_path
from pytest_skillopt._suites.prompt_template import (
    FILE,
    is_reference,
    name_of,
    parsed,
    prompts_in,
)
from pytest_skillopt._suites.readers.document import read_document, read_yaml
from pytest_skillopt._suites.readers.promptfoo_checks import assertion_in
from pytest_skillopt._suites.readers.record import brief
from pytest_skillopt._suites.references import is_private

_CODE = re.compile(r"^(exec|package):|\.([cm]?[jt]s|py|rb|sh|bash|pl|ps1|bat|cmd|exe)(:[\w.]+)?$")
_SERVICE = re.compile(r"(?!file:)[a-z]+://\S*$")
_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars"}
_PROMPT_SUFFIXES = (".txt", ".md", ".j2", ".json", *YAML_SUFFIXES)


class Prompt(NamedTuple):
    name: str
    part: int
    label: str
    files: dict[str, Path]
    """By name: its own file, then those that it brings in."""
    texts: dict[str, str]
    lacks: str = ""


class Test(NamedTuple):
    keys: dict[str, Any]
    line: int
    """In the config."""
    file: Path


def is_promptfoo(path: Path) -> bool:
    if is_promptfoo_name(path.name):
        return True
    with suppress(InputError):
        keys = (
            set(re.findall(r"(?m)^(\w+):", read_text(path))) if path.suffix in YAML_SUFFIXES else ()
        )
        return "providers" in keys and ("prompts" in keys or "tests" in keys)
    return False


def inline_prompt(path: Path) -> str | None:
    """A prompt that is written in a config has a path such as `promptfooconfig.yaml#2`."""
    config, _, number = path.name.rpartition("#")
    if path.exists() or not (config and number.isdecimal()):
        return None
    return Config(path.with_name(config), path.parent, path.parent).entries[int(number) - 1][0]


class Config:
    def __init__(self, path: Path, root: Path, suite_folder: Path) -> None:
        self.path, self._root = path, root
        self.home = relative_path(path.parent, suite_folder)
        document, keys = read_yaml(path) if path.suffix != ".json" else (None, self._json(path))
        self._lines = document.lines if document else {}
        if not isinstance(keys, dict) or keys.keys().isdisjoint({"prompts", "tests", "scenarios"}):
            raise self.error("it has neither `prompts` nor `tests`", "add them, in lower case")
        self.keys = keys
        self.keys = self._without_refs(keys, 0)
        self.opened: list[Path] = []
        """The files that it was read from. A reader may empty the list, to see what comes next."""

    def error(self, cause: str, fix: str, *keys: str) -> InputError:
        return InputError(Problem(self.path, cause, fix, self._lines.get(keys)))

    def file(self, reference: str) -> Path:
        """Raises ValueError with a clause, as do the other methods that take a reference."""
        name = reference.removeprefix(FILE).replace("\\", "/")
        if _CODE.search(name) or _SERVICE.match(name):
            raise ValueError(f"{brief(name)} is code or a service, which is not run")
        path = absolute(self.path.parent / name)
        if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a long name.
            raise ValueError(f"there is no file {brief(name)}")
        if not path.resolve().is_relative_to(self._root.resolve()):
            raise ValueError(f"{brief(name)} is outside the rootdir")
        if is_private(path.resolve()) or path.resolve().name.startswith("."):
            raise ValueError(f"{brief(name)} is hidden, or named like a file of keys")
        self.opened.append(path)
        return path

    def text(self, reference: str) -> str:
        try:
            return read_text(self.file(reference))
        except InputError as error:
            raise ValueError(f"{reference} is not read, as {error.problems[0].cause}") from None

    def loaded(self, value: Any) -> Any:
        """What a reference stands for. Any other value is itself."""
        if not is_reference(value):
            return value
        text = self.text(value)
        return parsed(value, text) if value.endswith((".json", *YAML_SUFFIXES)) else text

    def matches(self, reference: str) -> list[str]:
        """Each file of a glob, as a reference."""
        pattern = reference.removeprefix(FILE).replace("\\", "/")
        found = glob.iglob(pattern, root_dir=self.path.parent, recursive=True)  # noqa: PTH207
        names = sorted(itertools.islice(found, limits.WORKSPACE_FILES)) if "*" in pattern else []
        return [FILE + name for name in names or [pattern]]

    @cached_property
    def entries(self) -> list[tuple[str, str]]:
        """Each of `prompts`, and its label."""
        given = self.keys.get("prompts") or ["{{prompt}}"]
        if isinstance(given, dict):
            return [(text, str(label)) for text, label in given.items()]
        entries = []
        for each in as_list(given):
            keys = each if isinstance(each, dict) else {"raw": each}
            if not isinstance(text := keys.get("raw") or keys.get("id"), str):
                fix = "write a text, in 'single quotes' if it starts with {{, or a file://"
                raise self.error(f"{brief(each)} is not a prompt", fix, "prompts")
            entries.append((text, str(keys.get("label") or "")))
        return entries

    @cached_property
    def prompts(self) -> list[Prompt]:
        prompts = []
        for number, (text, label) in enumerate(self.entries, 1):
            name = name_of(self.home, own := f"{self.path.name}#{number}")
            inline = Prompt(name, 0, label, {name: self.path.with_name(own)}, {name: text})
            is_path = re.fullmatch(r"(exec:.*|[^\s{]+)", text) and (
                _CODE.search(text) or _SERVICE.match(text) or re.search(r"\.[a-z]\w{1,4}$", text)
            )
            try:
                if is_reference(text) or is_path:
                    prompts += [p for each in self.matches(text) for p in self._in(each, label)]
                else:
                    prompts.append(inline)
            except ValueError as error:
                prompts.append(inline._replace(lacks=f"its prompt cannot be read: {error}"))
        return prompts

    def _in(self, reference: str, label: str) -> list[Prompt]:
        files, texts = {}, {}

        def read(each: str) -> str:
            name = name_of(self.home, each)
            files[name], texts[name] = self.file(each), self.text(each)
            return texts[name]

        name, text = name_of(self.home, reference), read(reference)
        if not name.endswith(_PROMPT_SUFFIXES):
            raise ValueError(f"{name} is not a {', '.join(_PROMPT_SUFFIXES)} file")
        parts = range(len(prompts_in(name, text, read)))
        return [Prompt(name, part, label, files, texts) for part in parts]

    @cached_property
    def subject_files(self) -> dict[str, Path]:
        """The prompts, and the files that every test fills in, such as a system prompt."""
        files = {name: path for prompt in self.prompts for name, path in prompt.files.items()}
        given = [as_dict(test.keys.get("vars")).values() for test in self.tests]
        shared = [v for v in given[0] if all(v in each for each in given)] if given[1:] else []
        for value in filter(is_reference, [*as_dict(self.default.get("vars")).values(), *shared]):
            with suppress(ValueError):  # The cases say why.
                self.text(value)
                files.setdefault(name_of(self.home, value), self.file(value))
        return files

    @cached_property
    def default(self) -> dict[str, Any]:
        try:
            keys = self.loaded(self.keys.get("defaultTest")) or {}
            return self._with_vars(keys, self.path)
        except ValueError as error:
            raise self.error(str(error), "correct `defaultTest`", "defaultTest") from None

    @cached_property
    def tests(self) -> list[Test]:
        given, tests = self.keys.get("tests"), list[Test]()
        if not (given or self.keys.get("scenarios")):
            if self.keys.get("redteam"):
                fix = "have `promptfoo redteam generate` write tests, and name that file"
                raise self.error("it is a red-team plan, with no tests", fix, "redteam")
            return [Test({}, 1, self.path)]
        for key, read in (("tests", self._tests_in), ("scenarios", self._scenarios_in)):
            for index, each in enumerate(as_list(self.keys.get(key))):
                line = self._lines.get((key, str(index))) or self._lines.get((key,), 1)
                try:
                    found = itertools.islice(read(each), limits.FILE_CASES + 1 - len(tests))
                    tests += [Test(keys, line, file) for keys, file in found]
                except ValueError as error:
                    fix = "write the tests in the config, or in a YAML, JSON or CSV file"
                    raise InputError(Problem(self.path, str(error), fix, line)) from None
        return tests

    def _tests_in(self, entry: Any) -> Iterator[tuple[dict[str, Any], Path]]:
        entry = entry.get("path", entry) if isinstance(entry, dict) else entry
        if not isinstance(entry, str):
            yield self._with_vars(entry, self.path), self.path
            return
        for path in map(self.file, self.matches(entry)):
            if path.suffix == ".csv":
                found: Any = _csv_tests(path)
            elif path.suffix in YAML_SUFFIXES:
                found = read_yaml(path)[1]
            elif path.suffix in (".json", ".jsonl"):
                found = self._json(path)
            else:
                raise ValueError(f"tests are not read from a {path.suffix} file")
            yield from ((self._with_vars(each, path), path) for each in as_list(found))

    def _scenarios_in(self, entry: Any) -> Iterator[tuple[dict[str, Any], Path]]:
        found = map(self.loaded, self.matches(entry)) if is_reference(entry) else [entry]
        for scenario in (as_dict(each) for some in found for each in as_list(some)):
            tests = [
                t for each in as_list(scenario.get("tests") or {}) for t in self._tests_in(each)
            ]
            shares = [t for each in as_list(scenario.get("config")) for t in self._tests_in(each)]
            if not shares:
                raise ValueError("a scenario has no `config`")
            for (shared, _), (own, file) in itertools.product(shares, tests):
                both = {
                    k: as_dict(shared.get(k)) | as_dict(own.get(k)) for k in ("vars", "options")
                }
                checks = [*as_list(shared.get("assert")), *as_list(own.get("assert"))]
                yield shared | own | both | {"assert": checks}, file

    def _with_vars(self, keys: Any, file: Path) -> dict[str, Any]:
        """`vars` may name files of values, from the folder of the test's own file."""
        if not isinstance(keys, dict):
            raise ValueError(f"{brief(keys)} in {file.name} is not a test")
        values: dict[str, Any] = {}
        for each in as_list(keys.get("vars")):
            if isinstance(each, str):
                each = self.loaded(f"{FILE}{file.parent / each.removeprefix(FILE)}")
            if not isinstance(each, dict):
                raise ValueError(f"`vars` in {file.name} holds {brief(each)}, not names and values")
            values |= each
        return keys | {"vars": values}

    def _without_refs(self, value: Any, depth: int) -> Any:
        """`$ref: '#/assertionTemplates/x'`. One that leads nowhere stays, as in a JSON Schema."""
        if depth > limits.NESTING:
            raise self.error("a `$ref` leads back to itself", "write the value out")
        if isinstance(value, list):
            return [self._without_refs(each, depth + 1) for each in value]
        if not isinstance(value, dict):
            return value
        if (steps := str(value.get("$ref")).split("/"))[0] == "#" and steps[1:]:
            found: Any = self.keys
            for step in steps[1:]:
                found = as_dict(found).get(step)
            if isinstance(found, dict):  # What it holds is not followed, which bounds the size.
                return found | {k: v for k, v in value.items() if k != "$ref"}
            return found or value
        return {key: self._without_refs(each, depth + 1) for key, each in value.items()}

    @staticmethod
    def _json(path: Path) -> Any:
        if (document := read_document(path)).problems:
            raise InputError(*document.problems[:3])
        records = [keys for _, keys in document.records]
        return records[0] if len(records) == 1 else records


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _csv_tests(path: Path) -> list[dict[str, Any]]:
    """As in promptfoo, the first line is the header, commas part the cells, and none is trimmed."""
    csv.field_size_limit(limits.LINE_BYTES)
    reader = csv.reader(io.StringIO(text := read_text(path)), strict=True)
    rows = (cells for cells in reader if any(map(str.strip, cells)))
    fix = 'save it with commas, the header first, and "double quotes" round a cell with a comma'
    if found := re.search(r"[;\t|]", re.sub(r'"[^"]*"', "", text.lstrip()).partition("\n")[0]):
        cause = f"its cells are separated by {_SEPARATORS[found[0]]}, and only commas are read"
        raise InputError(Problem(path, f"{cause}, whatever PROMPTFOO_CSV_DELIMITER says", fix, 1))
    try:
        header, tests = [name.strip() for name in next(rows, [])], []
        for name in header:
            if re.match(r"(?i:_+expected)(?<!^__expected)", name):
                raise csv.Error(f"promptfoo would take {brief(name)} for the name of one var")
            if name and header.count(name) > 1:
                raise csv.Error(f"two columns are named {brief(name)}")
        for cells in rows:
            if len(cells) != len(header):
                raise csv.Error(f"the row has {len(cells)} cells, and the header {len(header)}")
            if any(cell.strip() and not name for name, cell in zip(header, cells, strict=True)):
                raise csv.Error("a cell's column has no name in the first line")
            if [cell.strip() for cell in cells] != header:
                tests.append(_csv_test(dict(zip(header, cells, strict=True))))
        if not tests:
            raise csv.Error("the file has no rows")
    except csv.Error as error:
        raise InputError(Problem(path, str(error), fix, reader.line_num)) from None
    return tests


def _csv_test(row: dict[str, str]) -> dict[str, Any]:
    test: dict[str, Any] = {"vars": {}, "assert": [], "options": {}}
    for name, cell in row.items():
        if not name.startswith("__"):
            test["vars"][name] = cell
        elif name.startswith(("__metadata", "__metric")) or not cell.strip():
            continue
        elif name.startswith("__expected"):
            test["assert"].append(assertion_in(cell.strip()))
        elif name in ("__description", "__providerOutput", "__threshold"):
            test[name[2:]] = cell
        else:
            test["options"][name[2:] if name in ("__prefix", "__suffix") else name] = cell
    return test
