"""Which files hold cases, and for which skill. The inert plugin asks this about every file."""

import os
import re
from pathlib import Path

YAML_SUFFIXES = (".yaml", ".yml")
CASE_SUFFIXES = (".json", ".jsonl", *YAML_SUFFIXES)
"""A file with one of these endings is read as cases when it is named, whatever its name."""

_CASE_FILE_NAME = re.compile(
    r"""
      (.+\.)? cases \.(jsonl? | ya?ml)
    | evals \.json
    | trigger [-_] (evals? | eval[-_]set | queries) \.json | eval [-_] queries \.json
    | (skillopt-)? benchmark \.jsonl | held-out \.jsonl
    | (.+-)? tasks \.json
    | promptfooconfig \.(ya?ml | json)
    """,
    re.VERBOSE,
)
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
    """The suite beside the file or above its `evals/`, unless that is another suite's fixture."""
    folder = case_file.absolute().parent
    folder = folder.parent if _is_evals(folder) else folder
    # What lies beside a promptfoo config is its own, even under a name such as cases.yaml.
    is_home = has_skill(folder) or case_file.absolute() in promptfoo_configs_in(folder)
    return folder if is_home and not any(map(_is_evals, folder.parents)) else None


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
