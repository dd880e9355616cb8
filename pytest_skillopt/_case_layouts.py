"""Other tools' layouts: a folder for each case, and cases kept apart from their skill."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

Layout = Literal["plugin_eval", "tessl", "dotnet", "triggers"]

LIKELY_PATH = re.compile(
    r"(^|/)(evals|tests)/(.*/)?(eval\.ya?ml|criteria\.json|trigger[-_]cases\.json)$"
    r"|/case\.yaml$|/graders/[^/]+\.md$"
)
"""For a listing whose files cannot be opened, such as a commit's."""

HARBOR = "Harbor tasks need containers, and none is started here: run them with `harbor run`"

_HOLDS_CASES = re.compile(r"(?m)^\ufeff?(scenarios|stimuli):")
_SKILL = "[Ss][Kk][Ii][Ll][Ll]"
_OWN_SKILLS = ("*", f"{_SKILL}[Ss]/*", f"{_SKILL}[Ss]/*/*")
_FURTHER_SKILLS = ("*/skills/*", "*/*/skills/*")
_IN_TESTS = ("tests/eval.y*ml", "tests/*/eval.y*ml", "tests/*/*/eval.y*ml")
_INSIDE = re.compile(r"(\./)?\.?\w[\w-]*(/\.?\w[\w-]*)*/?")
_MOST_READ = 4_000_000


def layout_of(file: Path) -> Layout | None:
    """Other programs use these names too, so the name alone does not decide."""
    match file.name:
        case "case.yaml" | "prompt.md":
            return "plugin_eval" if file == plugin_case_in(file.parent) else None
        case "criteria.json":
            is_scenario = file.with_name("task.md").is_file() and '"checklist"' in _text(file)
            return "tessl" if is_scenario else None
        case "eval.yaml" | "eval.yml":
            return "dotnet" if is_dotnet(_text(file)) else None
        case "trigger-cases.json" | "trigger_cases.json":
            return "triggers"
    return None


def is_dotnet(text: str) -> bool:
    return _HOLDS_CASES.search(text) is not None


def plugin_case_in(folder: Path) -> Path | None:
    """The one file that stands for a case of `claude plugin eval`."""
    main = next(filter(os.path.isfile, (folder / "case.yaml", folder / "prompt.md")), None)
    listed = main and main.name == "case.yaml" and re.search("(?m)^graders:", _text(main))
    return main if main and (listed or any(folder.glob("graders/*.md"))) else None


def is_harbor_task(file: Path) -> bool:
    parts = (file, file.with_name("instruction.md"))
    return file.name == "task.toml" and all(map(os.path.isfile, parts))


def files_kept_in(home: Path) -> Iterator[Path]:
    """The files of these layouts that a skill or a plugin keeps. A case's fixtures are not."""
    for parent, folders, names in os.walk(evals_of(home)):
        files = {file: layout_of(file) for file in (Path(parent, name) for name in sorted(names))}
        yield from (file for file, layout in files.items() if layout)
        is_case = not {"plugin_eval", "tessl"}.isdisjoint(files.values())
        folders[:] = [] if is_case else sorted(n for n in folders if not n.startswith("."))
    yield from filter(layout_of, (file for each in _IN_TESTS for file in sorted(home.glob(each))))


def home_of(file: Path) -> Path | None:
    """The skill's or the plugin's folder whose `files_kept_in` would give this file."""
    for home in file.parents:
        inside = file.relative_to(home)
        if file.is_relative_to(evals_of(home)):
            above = file.parents[1:]
            is_fixture = any(plugin_case_in(p) or layout_of(p / "criteria.json") for p in above)
            return None if is_fixture else home
        if inside.parts[0] == "tests" and any(map(inside.match, _IN_TESTS)):
            return home
        if (home / ".git").exists():
            break
    return None


def evals_of(home: Path) -> Path:
    """A plugin's manifest may give the folder another name."""
    match _manifest(home):
        case {"experimental": {"evals": str(name)}} if _INSIDE.fullmatch(name):
            return home / name
    return home / "evals"


def plugin_name(home: Path) -> str:
    match _manifest(home):
        case {"name": str(name)}:
            return name
    return home.name


class Skills:
    """The skills of a plugin or a repository, among which its cases are shared out."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self.own = [each for each in self._find(_OWN_SKILLS) if not each.name.startswith(".")]
        match _manifest(home):
            case {"skills": str() | list() as listed}:
                places = map(str, [listed] if isinstance(listed, str) else listed)
                inside = [place for place in places if _INSIDE.fullmatch(place)]
                self.own += self._find([*inside, *(f"{place}/*" for place in inside)])
        self._all = [*self.own, *self._find(_FURTHER_SKILLS)]

    def tested_by(self, file: Path) -> Path | None:
        """The one in the file's path, or else the only one, or the only one that the case names."""
        parts = set(file.relative_to(self._home).parts[1:])
        if named := [skill for skill in self._all if skill.name in parts]:
            return max(named, key=lambda skill: len(parts & set(skill.parts)))
        if file.stem == "eval" and file.parent.parent != self._home:
            return None  # Its folder is named for something else, such as an agent.
        own = {skill.name: skill for skill in reversed(self.own)}
        if len(own) == 1:
            return self.own[0]
        folder = file.parent
        parts_of_case = (folder / "prompt.md", folder / "task.md", *folder.glob("graders/*.md"))
        text = "\n".join(map(_text, {file, *parts_of_case}))
        checks = "\n".join(re.findall(r"input_match:.*", text))
        # A name of one word, such as `review`, may be in any text by chance.
        for names in (
            [name for name in own if _is_in(checks, name)],
            [name for name in own if folder.name.startswith(f"{name}-")],
            [name for name in own if "-" in name and _is_in(text, name)],
        ):
            if len(names) == 1:
                return own[names[0]]
        return None

    def _find(self, patterns: Sequence[str]) -> list[Path]:
        files = (f for each in patterns for f in sorted(self._home.glob(f"{each}/{_SKILL}.md")))
        others = {"evals", "tests", "node_modules"}
        return [f.parent for f in files if others.isdisjoint(f.relative_to(self._home).parts)]


def _is_in(text: str, name: str) -> bool:
    return name in text and bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w:-])", text))


def _manifest(home: Path) -> object:
    try:
        return json.loads(_text(home / ".claude-plugin" / "plugin.json") or "null")
    except (ValueError, RecursionError):
        return None


def _text(file: Path) -> str:
    """Empty if it cannot be read. UTF-16 is kept recognisable, so that its reader can refuse it."""
    if not os.path.isfile(file):  # noqa: PTH113 - Path.is_file raises without permission.
        return ""
    try:
        with file.open(encoding="utf-8-sig", errors="ignore") as stream:
            return stream.read(_MOST_READ).replace("\0", "")
    except OSError:
        return ""
