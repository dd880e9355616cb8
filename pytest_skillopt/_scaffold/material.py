"""What the drafter reads: the skill, the author's cases and the skill's files, as far as fits."""

from collections.abc import Sequence
from pathlib import Path

from pytest_skillopt._core.files import clean
from pytest_skillopt._core.text import count, estimate_tokens, listing, one_line, redacted
from pytest_skillopt._modes.folder_view import Fitted, fitted, folder_map
from pytest_skillopt._scaffold.existing import ExistingCases
from pytest_skillopt._suites.file_kinds import is_code
from pytest_skillopt._suites.references import among, is_private, referenced_by
from pytest_skillopt._suites.skill import Subject

_MOST_CASES = 60
_CASE_CHARS = 6_000
_MOST_TASKS = 50
_LONGEST_TEXT = 100_000


def skill_texts(skill: Subject, room: int) -> Fitted[str]:
    """A file that the skill never leads to decides no reply. Documents come before code."""
    texts = {name: text for name, text in skill.texts.items() if not is_private(Path(name))}
    named = referenced_by(skill.prompt, skill.name, among(texts))
    names = sorted(named.keys() - skill.prompts, key=lambda n: (is_code(n, named[n]), n))
    wanted = {name: redacted(clean(named[name]), _LONGEST_TEXT) for name in names}
    return fitted(room, {skill.main_file: redacted(skill.prompt, _LONGEST_TEXT)}, wanted)


class Material:
    def __init__(
        self, skill: Subject, existing: ExistingCases, room: int, shown: Sequence[str] | None = None
    ) -> None:
        """`shown` has the cases that the drafter may read, if not all of the author's."""
        shown = existing.authors if shown is None else shown
        self.map = folder_map(skill.files) or list(skill.references)
        self.tasks = [one_line(task, 200) for task in existing.model_written_tasks[:_MOST_TASKS]]
        room -= estimate_tokens("\n".join([*self.map, *self.tasks]))

        self.cases = [redacted(case, _CASE_CHARS) for case in shown[:_MOST_CASES]]
        while len(self.cases) > 1 and estimate_tokens("\n".join(self.cases)) > room // 3:
            self.cases.pop()
        self._all_cases = len(shown)
        room -= estimate_tokens("\n".join(self.cases))

        fit = skill_texts(skill, room)
        self.files = dict(fit.texts)
        self.skill = self.files.pop(skill.main_file)
        self._unread = [*fit.cut, *fit.left_out]

    def notes(self) -> list[str]:
        some = f"{len(self.cases)} of " * (len(self.cases) < self._all_cases)
        read = [f"{some}your {count(self._all_cases, 'case')}"] * bool(self.cases)
        read += [f"{count(len(self.files), 'file')} that the skill names"] * bool(self.files)
        notes = [f"With the skill, the model read {' and '.join(read)}."] * bool(read)
        return notes + [f"It had no room for all of {listing(self._unread, 4)}."] * bool(
            self._unread
        )
