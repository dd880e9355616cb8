"""What the optimizer is shown of a skill's other files, and of a run's tool calls."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial

from pytest_skillopt._core.files import clean
from pytest_skillopt._core.messages import arguments_json
from pytest_skillopt._core.text import estimate_tokens, redacted
from pytest_skillopt._evaluator import Rollout
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.trainable import holds_cases_or_keys
from pytest_skillopt._training.editor import Editor
from pytest_skillopt._training.evidence import Fit
from pytest_skillopt._training.new_files import mentions
from skillopt_graders import ToolCall

_LONGEST_ARGUMENTS = 2_000
_LONGEST_OUTPUT = 8_000
_UNUSED_FILE_TOKENS = 6_000
"""For files that no run opened. The fault may be in a module that a script imports."""
_WITHHELD = "[not shown, since it holds the task of a case that is not a training case]"


@dataclass(frozen=True)
class ShownFile:
    name: str
    size: int
    """In bytes."""
    room: int | None
    """The characters that edits may add. None if it may not be edited."""
    runs: int
    """How many of the runs opened or ran it."""
    text: str | None


@dataclass(frozen=True)
class ShownCall:
    number: int
    name: str
    arguments: str
    failed: bool
    output: str


class FolderEvidence:
    """For one question. Only a skill's body is trained on the texts of its files and outputs."""

    def __init__(
        self,
        skill: Subject,
        editor: Editor,
        runs: Iterable[Rollout],
        edited: Collection[str],
        room: int,
        holds_held_out_task: Callable[[str], bool],
    ) -> None:
        """`edited` are the files that the question's own edits name. `room` is in tokens."""
        self._skill, self._editor = skill, editor
        self._shows_texts = editor.part.kind == "body"
        self._holds_held_out_task = holds_held_out_task
        # A question is rendered many times while it is fitted.
        self._output = cache(self._shown_output)
        self._arguments = cache(partial(redacted, limit=_LONGEST_ARGUMENTS))
        names = skill.files if skill.file_access == "all" else skill.sent_references
        self._names = [name for name in names if name not in skill.prompts]
        self._files_used = cache(partial(_named_in, self._names))
        used = [files_used(self._names, run) for run in runs]
        counts = {name: sum(name in each for each in used) for name in self._names}
        whole = set(self._names) if skill.file_access == "named" else set()
        if self._shows_texts:
            whole |= {name for name in self._names if counts[name] or name in edited}
            whole |= self._unused_that_fit(whole, min(_UNUSED_FILE_TOKENS, room // 4))
        files = [self._file(name, counts[name], name in whole) for name in self._names]
        self.files = sorted(files, key=lambda f: (-f.runs, f.room is None, f.text is None, f.name))
        """Those that matter most come first."""

    def texts(self, fit: Fit) -> list[ShownFile]:
        return fit.first(
            [file for file in self.files if file.text is not None], "the skill's files"
        )

    def calls(self, run: Rollout, fit: Fit) -> list[ShownCall]:
        """If not all fit: those that failed, then the first and the last."""
        calls, files = run.transcript.tool_calls, frozenset(file.name for file in self.texts(fit))
        ranked = sorted(
            range(len(calls)), key=lambda n: (not calls[n].failed, min(n, len(calls) - n))
        )
        shown = sorted(fit.first(ranked, f"the tool calls in {run.case.id}"))
        return [self._shown_call(index + 1, calls[index], files) for index in shown]

    def _file(self, name: str, runs: int, whole: bool) -> ShownFile:
        skill, editor = self._skill, self._editor
        text = skill.texts.get(name)
        size = len(skill.files[name].data if text is None else text.encode())
        room = editor.room(skill, name) if editor.may_edit(skill, name) else None
        if text is None or not whole or holds_cases_or_keys(name):
            return ShownFile(name, size, room, runs, None)
        if room is not None:
            return ShownFile(name, size, room, runs, editor.hide(text))
        text = _WITHHELD if self._holds_held_out_task(text) else redacted(clean(text))
        return ShownFile(name, size, room, runs, text)

    def _unused_that_fit(self, shown: Collection[str], tokens: int) -> set[str]:
        """Those that may be edited, and that a shown file or else a prompt names."""
        skill, texts = self._skill, self._skill.texts
        unused = [n for n in self._names if n not in shown and self._editor.may_edit(skill, n)]
        unused.sort(key=lambda name: (len(texts[name]), name))
        naming = ["\n".join(texts.get(n, "") for n in names) for names in (shown, skill.prompts)]
        chosen = set()
        for name in dict.fromkeys(n for text in naming for n in unused if mentions(text, n)):
            if (size := estimate_tokens(texts[name])) <= tokens:
                chosen.add(name)
                tokens -= size
        return chosen

    def _shown_call(self, number: int, call: ToolCall, shown: frozenset[str]) -> ShownCall:
        copied = shown.intersection(self._files_used(_named(call)))
        output = self._output(call.output, copied) if self._shows_texts else ""
        arguments = self._arguments(arguments_json(call))
        return ShownCall(number, call.name, arguments, call.failed, output)

    def _shown_output(self, output: str, copied: frozenset[str]) -> str:
        lines = clean(output).split("\n")
        for name in sorted(copied):
            lines = _without_copy(lines, name, clean(self._skill.texts[name]))
        output = "\n".join(lines).strip("\n")
        return _WITHHELD if self._holds_held_out_task(output) else redacted(output, _LONGEST_OUTPUT)


def files_used(names: Sequence[str], run: Rollout) -> set[str]:
    """Those that the run opened or ran."""
    return {name for call in run.transcript.tool_calls for name in _named_in(names, _named(call))}


def _named_in(names: Sequence[str], text: str) -> list[str]:
    """By its path, the end of its path (after a `cd`), or a glob."""
    words = set(re.findall(r"[\w./*+-]+", text))
    globs = {"/".join(word.split("/")[-2:]) for word in words if "*" in word and "/" in word}
    return [
        name
        for name in names
        if name in words
        or f"/{name}" in text
        or name.rpartition("/")[2] in words
        or any(fnmatchcase(name, glob) for glob in globs if not glob.startswith("*"))
    ]


def _named(call: ToolCall) -> str:
    """Where a call names files. An error's traceback counts, and a listing does not."""
    return f"{arguments_json(call)}\n{call.output if call.failed else ''}".replace("\\n", " ")


def _without_copy(lines: Sequence[str], name: str, text: str) -> list[str]:
    """An agent's tool may put a number before each line of the file."""
    own = [line.rstrip() for line in text.strip("\n").split("\n")]
    for start in range(len(lines) - len(own) + 1 if text.strip() else 0):
        if all(lines[start + n].rstrip().endswith(line) for n, line in enumerate(own)):
            rest = lines[start + len(own) :]
            numbers_the_end = [line.strip() for line in rest] == [str(len(own) + 1)]
            return [
                *lines[:start],
                f"[all of {name}, as above]",
                *([] if numbers_the_end else rest),
            ]
    return list(lines)
