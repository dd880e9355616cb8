"""Which of a skill's files its target gets."""

from dataclasses import replace

from pytest_skillopt._backends.base import Backend
from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import count, estimate_tokens, listing
from pytest_skillopt._suites.suite import Suite


def suite_for(target: Backend, suite: Suite) -> Suite:
    """An agent gets the skill's folder, and a chat model the text files that the skill names."""
    if target.agentic:
        suite = suite.with_skill_files()
        siblings = {name: each.text for name, each in suite.siblings().items()}
        return replace(suite, subject=replace(suite.subject, siblings=siblings))
    if suite.settings.skill_files == "tool":
        return _with_file_tool(target, suite)
    suite = suite.with_references()
    if suite.subject.references and (window := target.context_window):
        _refuse_what_does_not_fit(suite, window)
    return suite


def skill_file_notes(suite: Suite) -> list[str]:
    notes = []
    if untracked := [f"{name} ({why})" for name, why in suite.untracked.items()]:
        notes.append(
            f"Changes to these are not tracked: {listing(untracked, 4)}. If a file decides the "
            "replies, add it to `watch`."
        )
    if references := suite.subject.references:
        tokens = sum(map(estimate_tokens, references.values()))
        notes.append(
            f"The target is sent {count(len(references), 'file')} with the skill, about "
            f"{count(tokens, 'token')} a call: {listing(references)}."
        )
    if files := suite.subject.files_on_demand:
        notes.append(
            f"The target can read {count(len(files), 'file')} by a tool: {listing(files)}."
        )
    if siblings := suite.subject.siblings:
        others = count(len(siblings), "other skill")
        notes.append(f"Trigger cases run with {others} installed: {listing(siblings, 4)}.")
    if unsent := [f"{name} ({why})" for name, why in sorted(suite.unsent_files.items())]:
        notes.append(f"Named by the skill, but not sent to the target: {listing(unsent, 4)}.")
    return notes


def _with_file_tool(target: Backend, suite: Suite) -> Suite:
    if not target.takes_tools:
        cause = f"`tool` needs a target that takes tools, and {target.spec.service} does not"
        raise InputError(Problem("skill_files", cause, "use `inline`, or an API model"))
    suite = suite.with_skill_files()
    return replace(suite, subject=replace(suite.subject, reads_by_tool=True))


def _refuse_what_does_not_fit(suite: Suite, window: int) -> None:
    task = max((estimate_tokens(case.task) for case in suite.cases), default=0)
    if (needed := estimate_tokens(suite.subject.chat_prompt) + task) < window:
        return
    sizes = {name: estimate_tokens(text) for name, text in suite.subject.references.items()}
    largest = [f"{name} ({sizes[name]:,})" for name in sorted(sizes, key=lambda n: -sizes[n])]
    cause = (
        f"the skill, its files and the longest task take about {needed:,} tokens, and do not fit "
        f"the target's context window of {window:,}. The files are {listing(largest, 4)}"
    )
    fix = (
        "shorten them, use an agent or a larger model as the target, or set "
        "`skill_files: hidden` to test the skill without them"
    )
    raise InputError(Problem(suite.skill_path, cause, fix))
