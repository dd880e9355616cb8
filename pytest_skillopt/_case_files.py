"""Which files hold cases, and for which skill. The inert plugin asks this about every file."""

import os
import re
from pathlib import Path

from pytest_skillopt._case_layouts import Skills, files_kept_in, home_of, layout_of

YAML_SUFFIXES = (".yaml", ".yml")

_CASE_FILE_NAME = re.compile(
    r"""
      (.+\.)? cases \.(jsonl? | ya?ml)
    | evals \.json
    | trigger [-_] (evals? | eval[-_]set | queries | cases) \.json | eval [-_] queries \.json
    | (skillopt-)? benchmark \.jsonl | held-out \.jsonl
    | (.+-)? tasks \.json
    """,
    re.VERBOSE,
)
_DEEPEST_SKILL = 4
_NAMES_A_SKILL = re.compile(rb"""(^|^\xef\xbb\xbf|^\{(.*,)?\s*)["']?skill["']?\s*:""", re.MULTILINE)


def is_case_file_name(name: str) -> bool:
    # macOS puts a binary `._NAME` beside each file on a foreign disk or in an archive.
    return not name.startswith(".") and _CASE_FILE_NAME.fullmatch(name) is not None


def is_promptfoo_name(name: str) -> bool:
    return name.startswith("promptfooconfig.") and name.endswith((".json", *YAML_SUFFIXES))


def promptfoo_configs_in(folder: Path) -> list[Path]:
    """The one that promptfoo would find."""
    paths = (folder / f"promptfooconfig{suffix}" for suffix in (*YAML_SUFFIXES, ".json"))
    return [path for path in paths if os.path.isfile(path)][:1]  # noqa: PTH113 - it never raises.


def is_case_file(path: Path) -> bool:
    return is_case_file_name(path.name) or layout_of(path) is not None


def can_be_named(path: Path) -> bool:
    """Whether it is read as cases when the user names it."""
    return path.suffix in (".json", ".jsonl", *YAML_SUFFIXES) or layout_of(path) is not None


def is_suite(folder: Path) -> bool:
    return has_skill(folder) or bool(promptfoo_configs_in(folder))


def has_skill(folder: Path) -> bool:
    """Whether it holds a SKILL.md, or settings that name its prompt files.

    The settings are not parsed here, so that a suite with broken ones is found and reported.
    """
    if _skill_in(folder):
        return True
    try:
        return bool(_NAMES_A_SKILL.search((folder / "skillopt.yaml").read_bytes()))
    except OSError:
        return False


def suite_folder_of(case_file: Path) -> Path | None:
    """The suite beside the file or above its `evals/`, unless that is another suite's fixture.

    In another tool's layout, it may also be one of a plugin's skills.
    """
    file = case_file.absolute()
    folder: Path | None = file.parent.parent if _is_evals(file.parent) else file.parent
    if _is_read_by_promptfoo(file):
        return None
    if folder and not (has_skill(folder) or file in promptfoo_configs_in(folder)):
        home = home_of(file) if layout_of(file) else None
        folder = home if home is None or has_skill(home) else Skills(home).tested_by(file)
    return folder if folder and not any(map(_is_evals, folder.parents)) else None


def case_files_in(folder: Path, root: Path) -> list[Path]:
    """A suite's files, with those that a plugin inside the rootdir keeps for it.

    A promptfoo config is among them only where there is no skill.
    """
    folder = folder.absolute()
    if not has_skill(folder):
        return promptfoo_configs_in(folder)
    paths = [*sorted(folder.iterdir()), *sorted(folder.glob("evals/*")), *files_kept_in(folder)]
    for home in folder.parents[:_DEEPEST_SKILL]:
        if home.is_relative_to(root) and (kept := list(files_kept_in(home))):
            skills = Skills(home)
            paths += (file for file in kept if skills.tested_by(file) == folder)
    return [p for p in dict.fromkeys(paths) if is_case_file(p) and suite_folder_of(p) == folder]


def _is_read_by_promptfoo(file: Path) -> bool:
    """A config may keep its tests under a name of ours, such as cases.yaml."""
    if file.suffix not in YAML_SUFFIXES or not is_case_file_name(file.name):
        return False
    named = re.compile(rb"(?<![\w.-])" + re.escape(os.fsencode(file.name)))
    try:
        return any(named.search(each.read_bytes()) for each in promptfoo_configs_in(file.parent))
    except OSError:
        return False


def _is_evals(folder: Path) -> bool:
    return folder.name == "evals" and has_skill(folder.parent)


def skill_file_for(case_file: Path) -> Path | None:
    """The skill beside the file or above its `evals/`, unless that is another skill's fixture."""
    folder = case_file.absolute().parent
    skill = _skill_above_evals(folder) or _skill_in(folder)
    if skill is None or any(map(_skill_above_evals, skill.parents)):
        return None
    return skill


def _skill_above_evals(folder: Path) -> Path | None:
    return _skill_in(folder.parent) if folder.name == "evals" else None


def _skill_in(folder: Path) -> Path | None:
    # Only a listing gives the real spelling on a file system that ignores case.
    try:
        found = [p for p in folder.iterdir() if p.name.lower() == "skill.md" and p.is_file()]
    except OSError:
        return None
    return min(found, key=lambda path: path.name, default=None)
