"""Texts that were given in place of a suite's own files."""

from collections.abc import Mapping
from dataclasses import replace

from pytest_skillopt._core.errors import InputError, Problem, did_you_mean
from pytest_skillopt._suites.suite import Suite
from pytest_skillopt._training.new_files import mentions


def with_given_texts(suite: Suite, given: str | Mapping[str, str]) -> Suite:
    """`given` is the main prompt's text, or texts by name."""
    own = suite.subject
    texts = {own.main_file: given} if isinstance(given, str) else given
    files = {name: text for name, text in texts.items() if name not in own.prompts}
    if unknown := sorted(name for name in files if not _is_of_skill(name, suite, texts)):
        cause = f"the suite has no prompt {unknown[0]!r}"
        raise InputError(Problem("skill", cause, did_you_mean(unknown[0], own.prompts)))
    return replace(suite, subject=own.with_texts(texts), given_files=files)


def _is_of_skill(name: str, suite: Suite, texts: Mapping[str, str]) -> bool:
    """A file in the skill's folder, or a new one that the skill names, as in `best_files`."""
    if suite.skill_folder is None:
        return False
    naming = (suite.subject.prompts | dict(texts)).values()
    return (suite.skill_folder / name).is_file() or any(mentions(text, name) for text in naming)
