"""Checking, before any call, the files that a training may edit."""

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._core.text import listing
from pytest_skillopt._modes.job import Job
from pytest_skillopt._suites.file_kinds import is_code
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.trainable import TrainableFiles, matches, trainable_files
from pytest_skillopt._training.folder_evidence import files_used
from pytest_skillopt._training.parts import Part


class TrainingFiles:
    def __init__(self, job: Job, part: Part) -> None:
        self._job = job
        self._seed = seed = job.suite.subject
        self._edits_body = part.kind == "body"
        self._patterns = (job.settings.train_files or []) if self._edits_body else []
        self._sandboxed = bool(self._patterns) and job.model("target").backend.has_sandbox()
        self.trainable = TrainableFiles([seed.main_file])
        if self._edits_body:
            self.trainable = trainable_files(job.suite, sandboxed=self._sandboxed)
        self._others = [name for name in self.trainable.names if name not in seed.prompts]
        self._code = [name for name in self._others if is_code(name, seed.texts[name])]

    def plan_lines(self) -> list[str]:
        lines = [f"note: {note}" for note in self.notes()]
        creates = self.trainable.why_not_create is not None
        if self._others or self._patterns or creates:
            names = [name for name in self.trainable.names if name not in self._code]
            parts = [listing(names)] * bool(names)
            parts += [f"the code in {listing(self._code)}"] * bool(self._code)
            parts += [
                "new files that match `train_files`" if self._patterns else "new references"
            ] * creates
            lines.insert(0, f"training may edit: {'; '.join(parts)}")
        return lines

    def notes(self) -> list[str]:
        locked = [f"{name} ({why})" for name, why in self.trainable.locked.items()]
        notes = [f"Training may not edit {listing(locked, 4)}."] * bool(locked)
        if idle := [pattern for pattern in self._patterns if not self._matched(pattern)]:
            notes.append(f"In `train_files`, {listing(idle)} matches no file that the target gets.")
        return notes

    def advice(self, best: Subject) -> list[str]:
        """The fault may be in a script, which the user has to offer."""
        rollouts = self._job.runner.finished()
        failed = [
            r
            for r in rollouts
            if r.draw.subject.digest == best.digest and not r.error and not r.grade.hard
        ]
        decided = {*self._seed.prompts, *self.trainable.names, *self.trainable.locked}
        code = [n for n, text in self._seed.texts.items() if n not in decided and is_code(n, text)]
        used = sorted({name for rollout in failed for name in files_used(code, rollout)})
        if not (used and self._edits_body and self._job.model("target").backend.agentic):
            return []
        return [
            f"Cases that still fail used {listing(used, 4)}, which training may not edit. "
            "If the fault is there, add that to `train_files`."
        ]

    def refuse_what_cannot_work(self) -> None:
        names = self.trainable.names
        for pattern in self._patterns:
            exact = not set(pattern) & set("*?[")
            if why := self.trainable.locked.get(pattern):
                raise _wrong(f"training may not edit {pattern}: {why}", "leave it out")
            if (exact or not names) and not self._matched(pattern):
                cause = f"{pattern} matches no text file of the skill that the target gets"
                raise _wrong(cause, f"name some of {listing(self._seed.texts)}")
        if not names and self.trainable.templates and not self._patterns:
            cause = "training edits files, and this prompt is written in promptfoo's config"
            fix = "move it to prompt.txt, and write `prompts: [file://prompt.txt]`"
            raise InputError(Problem(self._seed.main_file, cause, fix))
        if not names:
            raise _wrong("it leaves nothing to edit", f"add {self._seed.main_file}")
        if self._code and not self._sandboxed:
            cause = (
                f"it names code ({listing(self._code, 4)}), and a model's edits to code may run "
                "only in an agent's sandbox, which this target lacks"
            )
            fix = (
                "leave the code out, or use an agent with `permissions: workspace` and a sandbox "
                "that works here (on Linux, claude-code needs bwrap and socat)"
            )
            raise _wrong(cause, fix)
        if names == self._others and self._job.model("optimizer").small:
            cause = "a small local optimizer can edit only a prompt"
            raise _wrong(cause, f"add {self._seed.main_file}, or use a larger optimizer")

    def _matched(self, pattern: str) -> bool:
        return any(matches(name, pattern) for name in self._seed.texts)


def _wrong(cause: str, fix: str) -> InputError:
    return InputError(Problem("train_files", cause, fix))
