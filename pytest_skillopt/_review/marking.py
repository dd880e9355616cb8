"""Show verdicts in the terminal, one at a time, and save each mark as it is given."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_skillopt._core import limits
from pytest_skillopt._core.redaction import redact
from pytest_skillopt._core.text import redacted
from pytest_skillopt._reports.report import Report, RoleUsage
from pytest_skillopt._reports.terminal import inert_line, labelled
from pytest_skillopt._review.sample import RunVerdict
from pytest_skillopt._rollouts.judgments import material_of
from pytest_skillopt._rollouts.store import Store
from pytest_skillopt._suites.marks import JudgeInput, Mark, Marks, Picked
from pytest_skillopt._suites.skill import MARKS_NAME

_QUESTION = "Is the judge right? [y]es, [n]o, [s]kip, [m]ore text, [b]ack, [q]uit: "
_ANSWERS = ("yes", "no", "skip", "more", "back", "quit")
_MOST_KEPT = 200_000
"""Characters of what the judge saw, for one reply."""
_AT_FIRST = {"task": 800, "reference": 500, "reply": 2000}
_OTHERS_AT_FIRST, _BLOCKS_AT_FIRST = 500, 8


class Marking:
    def __init__(
        self, report: Report, folder: Path, store: Store | None, say: Callable[..., None]
    ) -> None:
        self._report, self._folder, self._store, self._say = report, folder, store, say

    def run(self, sample: Sequence[tuple[RunVerdict, Picked]]) -> None:
        total, shown, place = len({each.name for each, _ in sample}), list[int](), 0
        again = False
        while place < len(sample):
            verdict, picked = sample[place]
            marks = Marks.read(self._folder)  # Each time, as the user may have edited it.
            if (mark := marks.by_verdict.get(verdict.name)) and not again:
                if picked == "random" != mark.picked:
                    self._save(mark.model_copy(update={"picked": picked}), None)
            elif again or all(sample[earlier][0] is not verdict for earlier in shown):
                number = len({each.name for each, _ in sample[: place + 1]})
                answer = self._review(verdict, picked, f"{number} of {total}", bool(shown))
                if answer == "quit":
                    return
                if again := answer == "back":
                    place = shown.pop()
                    continue
                shown.append(place)
            place += 1

    def _review(self, verdict: RunVerdict, picked: Picked, number: str, has_back: bool) -> str:
        judgment, rollout = verdict.judgment, verdict.rollout
        judge = self._report.usage.get("judge", RoleUsage()).model if judgment.call else "function"
        material, can_keep = None, False
        for stored in self._store.find(judgment.call)[:1] if self._store and judgment.call else ():
            criteria = [v["criterion"] for v in rollout.verdicts if v["call"] == judgment.call]
            material, judge = material_of(stored, criteria), stored.model
            material.blocks = [(name, redact(text)) for name, text in material.blocks]
            can_keep = not any(message.images for message in stored.messages)
        self._show(verdict, number, material, whole=False)
        while (answer := self._ask()) == "more" or (answer == "back" and not has_back):
            self._show(verdict, number, material, whole=answer == "more")
        if answer in ("yes", "no"):
            kept = material if material and can_keep and self._has_room(material) else None
            mark = Mark(
                reply=judgment.reply,
                case=rollout.case,
                criterion=judgment.criterion,
                passed=judgment.judged == (answer == "yes"),
                judge=judge,
                judged=judgment.judged,
                picked=picked,
                material=kept.id if kept else "",
            )
            self._save(mark, kept)
        return answer

    def _show(
        self, verdict: RunVerdict, number: str, material: JudgeInput | None, whole: bool
    ) -> None:
        say, judgment, rollout = self._say, verdict.judgment, verdict.rollout
        say("")
        say(inert_line(f"--- {number}: case {rollout.case} ---"), bold=True)
        if material:
            blocks = material.blocks
        else:
            say("The judge's call is not stored here, so this is what the report kept.")
            blocks = [("task", self._report.tasks.get(rollout.case, "")), ("reply", rollout.reply)]
            blocks += [("tool-calls", "\n".join(rollout.tool_calls))] * bool(rollout.tool_calls)
        for name, text in blocks if whole else blocks[:_BLOCKS_AT_FIRST]:
            limit = None if whole else _AT_FIRST.get(name, _OTHERS_AT_FIRST)
            say(labelled(inert_line(f"{name.replace('-', ' ')}:"), redacted(text, limit)))
        if blocks[_BLOCKS_AT_FIRST:] and not whole:
            say(f"and {len(blocks) - _BLOCKS_AT_FIRST:,} more outputs or files")
        say("")
        say(labelled("criterion:", redacted(judgment.criterion)), bold=True)
        outcome, colour = ("met", "green") if judgment.judged else ("not met", "red")
        say(f"the judge: {outcome}", **{colour: True})
        say(labelled("reason:", redacted(judgment.reason)))
        if verdict.doubts:
            say(f"doubtful: {'; '.join(verdict.doubts)}", yellow=True)

    def _ask(self) -> str:
        while True:
            print(_QUESTION, end="", flush=True)
            line = sys.stdin.readline()
            if not (line and sys.stdin.isatty()):
                print()
            typed = line.strip().lower() if line else "quit"
            if answer := next((each for each in _ANSWERS if typed in (each, each[0])), None):
                return answer

    def _has_room(self, material: JudgeInput) -> bool:
        path, size = self._folder / MARKS_NAME, sum(len(text) for _, text in material.blocks)
        is_full = path.exists() and path.stat().st_size > limits.FILE_BYTES / 2
        return size <= _MOST_KEPT and not is_full

    def _save(self, mark: Mark, material: JudgeInput | None) -> None:
        marks = Marks.read(self._folder)
        marks.add(mark, material)
        marks.write(self._folder)
