"""The subject of a suite: a skill's files, the target that gets them, and its sources."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Literal

from pytest_skillopt._case_files import is_case_file_name
from pytest_skillopt._core import limits
from pytest_skillopt._core.files import File, Files, clean, read_exact_text
from pytest_skillopt._core.mcp import McpServer
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._core.redaction import redact_real
from pytest_skillopt._suites import frontmatter
from pytest_skillopt._suites.file_kinds import is_code
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.project import project_top
from pytest_skillopt._suites.references import among, is_private, referenced_by
from pytest_skillopt._suites.tools import ToolSpec
from pytest_skillopt._suites.variables import filled

SKILL_NAMES = ("SKILL.md", "skill.md")
SPLITS_NAME = "skillopt-splits.txt"
MARKS_NAME = "skillopt-marks.jsonl"

_NEVER_PART = (
    *(".*", "__pycache__", "*.pyc", "node_modules", "venv", "Thumbs.db", "desktop.ini"),
    *("evals", "tests", "test_*.py", "*_test.py", "conftest.py", "pytest.ini", "skillopt.yaml"),
    *("skillopt-out", "best_skill", "best_skill.md", "skill.diff", "audit_report.md"),
    *(SPLITS_NAME, MARKS_NAME),
)
_HOMES_OF_SKILLS = {".claude", ".agents", ".codex", ".github"}


@dataclass(frozen=True)
class Subject:
    """What is under test: a skill's files, the target that gets them, and the target's sources."""

    name: str
    text: str
    """The main prompt, exactly as saved."""
    files: Files = field(default_factory=dict)
    """Its scripts, references and the like, without `SKILL.md` itself."""
    instructions: str = ""
    """Standing instructions that the target gets beside the skill, such as a `CLAUDE.md`."""
    references: Mapping[str, str] = field(default_factory=dict)
    """For a chat target, the text files that the skill linked or named, exactly as saved."""
    file_access: Literal["none", "named", "all"] = "none"
    """Which of the folder's files the target can read: no file, `references`, or `files`."""
    reads_by_tool: bool = False
    """The target is a chat model, which is given a tool that reads `files`."""
    tools: tuple[ToolSpec, ...] = ()
    """The suite's setting of that name."""
    siblings: Mapping[str, str] = field(default_factory=dict)
    """The other skills that an agent has in a trigger case: each one's `SKILL.md`, by name."""

    main_file: str = "SKILL.md"
    """The name of the file that holds `text`."""
    other_prompts: Mapping[str, str] = field(default_factory=dict)
    """An app's further prompts by name, exactly as saved. They are trained with the main one."""
    target: ModelSpec | None = None
    """None for the suite's own target."""
    max_reply_tokens: int | None = None
    """The suite's setting of that name."""
    mcp: Mapping[str, McpServer] = field(default_factory=dict)
    """The target's MCP servers. Each has an entry in `sources`, as do its files."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """The digest of each project file that the target's program, or `watch`, brings in."""
    test_sources: Mapping[str, str] = field(default_factory=dict)
    """The same for the suite's Python tests. They are graders, so this is in no call's key."""
    root: Path | None = None
    """Where the sources are: the rootdir, or its twin in a copy of another commit."""

    @property
    def prompts(self) -> dict[str, str]:
        return {self.main_file: self.text, **self.other_prompts}

    @cached_property
    def texts(self) -> dict[str, str]:
        """Each prompt, then each other text file that the target can read, exactly as saved."""
        files = {name: file.text for name, file in self.files.items() if file.text is not None}
        return self.prompts | files | dict(self.references) | self.prompts

    def with_texts(self, texts: Mapping[str, str]) -> "Subject":
        """A name that is new makes a file, which is left out if the target can read none."""
        prompts, files, references = self.prompts, dict(self.files), dict(self.references)
        for name, text in texts.items():
            if name in prompts:
                prompts[name] = text
            elif self.file_access == "named":
                references[name] = text
            elif self.file_access == "all":
                files[name] = File(text.encode(), name in files and files[name].executable)
        text = prompts.pop(self.main_file)
        return replace(self, text=text, other_prompts=prompts, files=files, references=references)

    def filled(self, values: Mapping[str, str] | None) -> "Subject":
        """With a case's `vars` in its prompts and documents. Code keeps its braces."""
        if not values:
            return self
        texts = {n: t for n, t in self.texts.items() if n in self.prompts or not is_code(n, t)}
        changed = {n: new for n, t in texts.items() if (new := filled(t, values)) != t}
        return self.with_texts(changed) if changed else self

    @cached_property
    def files_on_demand(self) -> dict[str, str]:
        """The text of each file that a chat target can ask for."""
        texts = self.texts.items() if self.reads_by_tool else ()
        return {n: t for n, t in texts if n not in self.prompts and not is_private(Path(n))}

    @property
    def is_no_skill(self) -> bool:
        return not (self.name or self.text)

    def without_skill(self) -> "Subject":
        """Like `NO_SKILL`, but on this subject's own target."""
        nothing = replace(self, name="", text="", files={}, references={}, other_prompts={})
        return replace(nothing, siblings={}, reads_by_tool=False)

    def with_text(self, text: str) -> "Subject":
        return replace(self, text=text)

    @cached_property
    def prompt(self) -> str:
        """The text as a model gets it, the same whichever editor saved it."""
        return clean(self.text)

    @cached_property
    def sent_references(self) -> dict[str, str]:
        """An edit that removes the last link to a file takes that file from the target too."""
        if not self.references:
            return {}
        found = referenced_by(self.prompt, self.name, among(self.references))
        return {name: redact_real(clean(text)) for name, text in found.items()}

    @cached_property
    def sent_prompts(self) -> dict[str, str]:
        return {name: clean(text) for name, text in self.prompts.items()}

    @cached_property
    def chat_prompt(self) -> str:
        """What a chat target gets, since it cannot open a file."""
        if not (self.sent_references or self.other_prompts):
            return self.prompt
        others = {name: self.sent_prompts[name] for name in self.other_prompts}
        return render_prompt(__package__, "with_references", skill=self, other_prompts=others)

    @cached_property
    def target_key(self) -> tuple[str, Path | None]:
        """The same for two subjects whose requests go to the same model, or copy of a program."""
        target = self.target and self.target.model_dump(exclude={"api_key_env", "price"})
        return _digest_of(target, self.sources), self.root if self.sources else None

    @cached_property
    def digest(self) -> str:
        """The same for two subjects that no run could tell apart, wherever they lie."""
        files = sorted((name, file.digest, file.executable) for name, file in self.files.items())
        names = list(self.prompts) if self.sources else None
        target = (self.target_key[0], self.max_reply_tokens, self.test_sources)
        extras: list[object] = [tool.model_dump() for tool in self.tools]
        extras += [self.siblings] if self.siblings else []
        return _digest_of(self.chat_prompt, self.instructions, files, names, target, *extras)


NO_SKILL = Subject(name="", text="")


def read_skill(path: Path, default_name: str) -> Subject:
    text = read_exact_text(path, limits.SKILL_BYTES)
    name = "SKILL.md" if path.name in SKILL_NAMES else path.name
    return Subject(frontmatter.field(text, "name") or default_name, text, main_file=name)


def without_backup_ending(name: str) -> str:
    """An editor's copy of a case file holds the answers too, and its copy of a skill is stale."""
    return re.sub(r"(~|\.bak|\.orig)$", "", name)


def skill_file_in(folder: Path) -> Path | None:
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    return next((folder / name for name in SKILL_NAMES if name in names), None)


def part_of_skill(
    folder: Path, root: Path, refused_links: dict[str, str] | None = None
) -> Callable[[Path], bool]:
    """A test for whether a file or folder under a skill's folder belongs to the skill."""
    own, top = folder.resolve(), project_top(root)

    def belongs(path: Path) -> bool:
        name = without_backup_ending(path.name)
        if is_never_part(name):
            return False
        if path.is_symlink() and (why := _why_not_followed(path, own, top)):
            if refused_links is not None:
                refused_links[path.relative_to(folder).as_posix()] = why
            return False
        if path.is_dir():
            return not _is_output(path) and skill_file_in(path) is None
        return path.parent != folder or not (name in SKILL_NAMES or is_case_file_name(name))

    return belongs


def is_never_part(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in _NEVER_PART)


def _is_output(folder: Path) -> bool:
    return (folder / "report.json").exists() and (folder / "report.md").exists()


def _why_not_followed(link: Path, skill_folder: Path, top: Path) -> str | None:
    if not link.exists():
        return "a broken link"
    if (real := link.resolve()).is_relative_to(skill_folder):
        return None
    if not real.is_relative_to(top):
        return "a link that leads out of the project"
    parts = set(real.relative_to(top).parts) - _HOMES_OF_SKILLS
    if any(map(is_never_part, parts)) or is_case_file_name(real.name) or is_private(real):
        return "a link to cases, keys or other files that a skill may not hold"
    return None


def _digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]
