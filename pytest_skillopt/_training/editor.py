"""Turns what the optimizer proposes into changes that keep to the limits."""

import ast
import difflib
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pytest_skillopt._core.files import clean
from pytest_skillopt._core.redaction import PLACEHOLDER, Placeholders, added_secret
from pytest_skillopt._core.text import CONTROLS, estimate_tokens, listing, one_line
from pytest_skillopt._suites.file_kinds import PROSE, is_code
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.trainable import TrainableFiles
from pytest_skillopt._training import edits, new_files
from pytest_skillopt._training.copying import Originals
from pytest_skillopt._training.edits import Edit, Status
from pytest_skillopt._training.parts import Body, Part, RefusedError, WholeFile, line_end
from pytest_skillopt._training.templates import placeholder_damage

_MARKER = re.compile(r"SLOW_UPDATE_(?:START|END)|SKILLOPT-SLEEP:", re.IGNORECASE)
_PLACEHOLDER_FOR_SECRET = "it would write a redaction mark, which stands for a secret, as text"
_DEFAULT_SKILL_TOKENS = 2000
_REWRITE_SLACK = 1.5
_PLACES_PER_EDIT = 3


@dataclass(eq=False)
class SkillChange:
    """What is proven and gated as one: an edit, a rewrite with the edits behind it, or guidance."""

    edits: list[Edit]
    apply: Callable[[Subject], Subject]
    """Raises RefusedError if it does not fit the skill."""

    def mark(self, status: Status, reason: str = "") -> None:
        for edit in self.edits:
            edit.status, edit.reason = status, reason


class Editor:
    """Every limit and check holds for each file apart."""

    def __init__(
        self, seed: Subject, part: Part, settings: Settings, trainable: TrainableFiles | None = None
    ) -> None:
        self.part = part
        self.trainable = trainable or TrainableFiles(
            list(seed.prompts) if part.kind == "body" else [seed.main_file]
        )
        self.files = {name: seed.texts[name] for name in self.trainable.names}
        """The seed's text of each file that may be edited, the prompts first."""
        self.prompts = [name for name in self.files if name in seed.prompts]
        self.creates = self.trainable.why_not_create is not None
        self.edits_folder = self.creates or list(self.files) != self.prompts
        """Whether it may change any file beside the prompts."""
        # A block is learned from the user's corrections, whose own words often make the best rule.
        self.originals = Originals(bool(settings.examples), part.kind == "block")
        self._seed = seed
        self._settings = settings
        self._secrets = Placeholders(map(clean, (seed.prompts | self.files).values()))
        self._proposed_files: set[str] = set()

    @property
    def edits_code(self) -> bool:
        return any(map(self._is_code, self.files))

    def may_edit(self, skill: Subject, file: str) -> bool:
        """A file that training has created may be edited too."""
        is_new = file not in self._seed.texts and file in skill.texts
        return file in self.files or is_new

    def hide(self, text: str) -> str:
        """A file's text for the optimizer. Applying an edit puts the seed's secrets back."""
        return self._secrets.hide(clean(text))

    def max_tokens(self, file: str) -> int:
        return self._settings.max_skill_tokens or max(
            _DEFAULT_SKILL_TOKENS, estimate_tokens(clean(self.files.get(file, ""))) * 5 // 4
        )

    def room(self, skill: Subject, file: str) -> int:
        """About how many characters the file may still gain."""
        return max(0, self.max_tokens(file) - estimate_tokens(clean(skill.texts[file]))) * 4

    def top(
        self, skill: Subject, ranked: Sequence[Edit], limit: int, rejected: Sequence[Edit] = ()
    ) -> list[SkillChange]:
        """The first `limit` edits that are valid alone and together. Invalid ones are marked."""
        changes: list[SkillChange] = []
        seen = {edit.same_change(): "it was already turned down" for edit in rejected}
        together = skill
        for edit in ranked:
            edit.file = edit.file or skill.main_file
        self._proposed_files |= {edit.file for edit in ranked if edit.op == "create"}
        for bundle in new_files.bundled(ranked):
            change = SkillChange(bundle, partial(self._apply_bundle, bundle))
            keys = [edit.same_change() for edit in bundle]
            try:
                change.apply(skill)
                if all(key in seen for key in keys):
                    raise RefusedError(seen[keys[0]])
                seen |= dict.fromkeys(keys, "it repeats another edit")
                if (counted := new_files.edits_counted(bundle)) <= limit:
                    together = change.apply(together)
                    changes.append(change)
                    limit -= counted
            except RefusedError as refusal:
                change.mark("refused", str(refusal))
        return changes

    def rewrite(
        self, skill: Subject, file: str, new: str, suggestions: list[Edit], limit: int
    ) -> SkillChange:
        """A rewrite of that file as it is in `skill`, which fits no other version of it."""
        base = self.editable(skill.prompts[file])
        new = self._secrets.restore(clean(new))
        if Body().read(base) == base:  # A body may itself begin like frontmatter.
            new = Body().read(new)

        def rewritten(text: str) -> str:
            if self.editable(text) != base:
                raise RefusedError("it rewrote a version that was not kept")
            self._refuse_sweeping_rewrite(base, new, limit)
            named = self._secrets_in("\n".join(edit.target for edit in suggestions))
            if self._secrets_in(base) - self._secrets_in(new) - named:
                raise RefusedError("the rewrite drops or alters a secret that no edit named")
            old = self.part.read(text)
            return _with_same_markers(old, edits.apply_rewrite(old, new, self._newline(file)))

        return self._change(suggestions, file, rewritten)

    def guidance(self, edit: Edit) -> SkillChange:
        def guided(text: str) -> str:
            if edit.file not in self.prompts:
                raise RefusedError(f"guidance goes into a prompt: {listing(self.prompts)}")
            self._refuse_bad_content(edit)
            content = self._secrets.restore(edit.content)
            return edits.with_guidance(self.part.read(text), content, self._newline(edit.file))

        return self._change([edit], edit.file, guided)

    def check(self, skill: Subject, file: str, text: str) -> None:
        """Raises RefusedError unless the file may get this whole text, which keeps its head."""
        if _MARKER.findall(text) != _MARKER.findall(skill.texts[file]):
            raise RefusedError("it forges or removes a marker")
        if self._changed(file, lambda _: self._part_of(file).read(text), skill).texts[file] != text:
            raise RefusedError("it would turn text into frontmatter")

    def editable(self, text: str) -> str:
        return clean(edits.without_guidance(self.part.read(text))).strip("\n")

    def _change(self, behind: list[Edit], file: str, new_part: Callable[[str], str]) -> SkillChange:
        """`new_part` is given the file's whole text, and returns what its part becomes."""
        return SkillChange(behind, partial(self._changed, file, new_part))

    def _changed(self, file: str, new_part: Callable[[str], str], skill: Subject) -> Subject:
        if not self.may_edit(skill, file):
            why = self.trainable.locked.get(file)
            why = f"may not be edited: {why}" if why else f"is not one of {listing(self.files)}"
            raise RefusedError(f"its file, {one_line(file, 100)}, {why}")
        text = skill.texts[file]
        return skill.with_texts({file: self._within_limits(skill, file, text, new_part(text))})

    def _apply_bundle(self, bundle: Sequence[Edit], skill: Subject) -> Subject:
        for edit in bundle:
            if edit.op == "create":
                skill = self._created(edit, skill)
            else:
                skill = self._changed(edit.file, partial(self._edited, edit), skill)
        # A bare name may mean a file that the task is to make.
        missing = sorted(
            file for file in self._proposed_files - {*skill.texts, *skill.files} if "/" in file
        )
        for edit in bundle:
            if edit.op == "create" and not new_files.is_reached(skill, edit.file):
                raise RefusedError(
                    f"nothing in the skill names {edit.file}, so it would not be read"
                )
            for file in missing:
                if file in edit.content and file not in edit.target:
                    raise RefusedError(f"it names {one_line(file, 100)}, which was not created")
        return skill

    def _created(self, edit: Edit, skill: Subject) -> Subject:
        self._refuse_bad_content(edit)
        if not (why_not := self.trainable.why_not_create):
            raise RefusedError("no file may be created in this training")
        if not edit.content.strip():
            raise RefusedError("it has no content")
        text = clean(self._secrets.restore(edit.content)).strip("\n") + "\n"
        clash = new_files.name_clash(edit.file, [*skill.texts, *skill.files])
        if why := f"the skill already has {clash}" if clash else why_not(edit.file, text):
            raise RefusedError(f"{one_line(edit.file, 100)} may not be created: {why}")
        self._refuse_other_files_secrets(edit, "")
        text = text.replace("\n", self._newline(edit.file))
        return skill.with_texts({edit.file: self._within_limits(skill, edit.file, "", text)})

    def _is_code(self, file: str) -> bool:
        return file not in self._seed.prompts and is_code(file, self.files.get(file, ""))

    def _part_of(self, file: str) -> Part:
        is_prose = file in self._seed.prompts or file.lower().endswith(PROSE)
        return self.part if is_prose else WholeFile()

    def _newline(self, file: str) -> str:
        return line_end(self.files.get(file, "" if self._is_code(file) else self._seed.text))

    def _edited(self, edit: Edit, text: str) -> str:
        self._refuse_bad_content(edit)
        self._refuse_other_files_secrets(edit, self.files.get(edit.file, ""))
        edit = self._with_secrets(edit)
        old = self._part_of(edit.file).read(text)
        target = clean(edit.target).strip()
        if edit.op != "append" and target not in clean(old) and target in clean(text):
            raise RefusedError("it touches the frontmatter or other protected text")
        adds = edit.op in ("append", "insert_after") and edit.content.strip()
        if adds and not self._is_code(edit.file) and _plain(edit.content) in _plain(old):
            raise RefusedError("it is already in the skill")
        return _with_same_markers(old, edits.apply_edit(old, edit, self._newline(edit.file)))

    def _refuse_other_files_secrets(self, edit: Edit, own_text: str) -> None:
        """In a new place, a password may no longer be seen for what it is."""
        for placeholder in PLACEHOLDER.findall(edit.content):
            secret = self._secrets.restore(placeholder)
            if secret != placeholder and secret not in clean(own_text):
                raise RefusedError("it would add a secret from another file")

    def _with_secrets(self, edit: Edit) -> Edit:
        """A copy, since the edit itself goes into the report and back to the optimizer."""
        target, content = map(self._secrets.restore, (edit.target, edit.content))
        lost = self._secrets_in(target) - self._secrets_in(content)
        if edit.op == "replace" and lost and "REDACTED" in content.upper():
            raise RefusedError(_PLACEHOLDER_FOR_SECRET)
        return edit.model_copy(update={"target": target, "content": content})

    def _secrets_in(self, text: str) -> Counter[str]:
        return Counter(self._secrets.used_by(text))

    def _within_limits(self, skill: Subject, file: str, text: str, new: str) -> str:
        part, code = self._part_of(file), self._is_code(file)
        old = part.read(text)
        if new == old or (new.split() == old.split() and not isinstance(part, WholeFile)):
            raise RefusedError("it changes nothing")
        _refuse_unsafe_text(clean(old), clean(new))
        if copied := self.originals.copied_by(old, new):
            # Text that moves from one file to another is no copy.
            others = [each for name, each in skill.texts.items() if self.may_edit(skill, name)]
            if text or self.originals.copied_by("\n".join(others), new):
                raise RefusedError(f"it copies {copied}")
        edited = part.write(text, new)
        if file not in skill.prompts:
            if text and not code and is_code(file, edited):
                raise RefusedError("it would turn a document into a script")
            _refuse_broken_syntax(file, text, edited)
        # No app fills in a block of learned rules, or code. A reference is read as a skill is.
        style = file if file in skill.prompts else "SKILL.md"
        filled = "" if code or part.kind == "block" else self.files.get(file, "")
        if damage := placeholder_damage(filled, edited, style):
            raise RefusedError(damage)
        for template in self.trainable.templates:
            if file in template.under_test and (
                why := template.damage(skill.prompts, file, edited)
            ):
                raise RefusedError(why)
        most = self.max_tokens(file)
        if estimate_tokens(clean(edited)) > max(most, estimate_tokens(clean(text))):
            name = "the skill" if file == skill.main_file else file
            raise RefusedError(f"{name} would pass max_skill_tokens ({most:,})")
        return edited

    def _refuse_bad_content(self, edit: Edit) -> None:
        if _MARKER.search(edit.content):
            raise RefusedError("it forges a marker")
        removed = edit.target if edit.op in ("replace", "delete") else ""
        if max(len(edit.content), len(removed)) > (most := self._settings.max_edit_chars):
            raise RefusedError(f"it exceeds max_edit_chars ({most:,})")

    def _refuse_sweeping_rewrite(self, before: str, after: str, limit: int) -> None:
        if not after.strip():
            raise RefusedError("the rewrite is empty")
        old, new = ([line for line in text.split("\n") if line.strip()] for text in (before, after))
        opcodes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        places = [(old[a:b], new[c:d]) for tag, a, b, c, d in opcodes if tag != "equal"]
        size = sum(max(len("".join(lines)) for lines in place) for place in places)
        most = _REWRITE_SLACK * limit * self._settings.max_edit_chars
        if size > most or len(places) > _PLACES_PER_EDIT * limit:
            raise RefusedError(
                f"the rewrite changes {size:,} characters in {len(places)} places, "
                f"much more than {limit} edits could"
            )


def build(skill: Subject, changes: Sequence[SkillChange]) -> tuple[Subject, list[SkillChange]]:
    """The skill with the changes that fit it, and those changes. The others are marked."""
    applied = []
    for change in changes:
        try:
            skill = change.apply(skill)
            applied.append(change)
        except RefusedError as refusal:
            change.mark("refused", str(refusal))
    return skill, applied


def _with_same_markers(old: str, new: str) -> str:
    if _MARKER.findall(new) != _MARKER.findall(old):
        raise RefusedError("it forges or removes a marker")
    if edits.guidance_block(new) != edits.guidance_block(old):
        raise RefusedError("it touches the slow-update block")
    return new


def _refuse_unsafe_text(old: str, new: str) -> None:
    """What the skill held already is the user's own, and may stay."""
    if label := added_secret(old, new):
        raise RefusedError(f"it would add a secret ({label})")
    if Counter(PLACEHOLDER.findall(new)) - Counter(PLACEHOLDER.findall(old)):
        raise RefusedError(_PLACEHOLDER_FOR_SECRET)
    if added := Counter(CONTROLS.findall(new)) - Counter(CONTROLS.findall(old)):
        raise RefusedError(f"it would add the control character U+{ord(min(added)):04X}")


def _refuse_broken_syntax(file: str, old: str, new: str) -> None:
    """Parsing runs nothing. A file that was broken already may be fixed step by step."""
    if (fault := _syntax_fault(file, new)) and not (old and _syntax_fault(file, old)):
        raise RefusedError(f"{file} would no longer parse: {one_line(fault)}")


def _syntax_fault(file: str, text: str) -> str | None:
    try:
        if file.endswith(".py"):
            with warnings.catch_warnings(action="ignore"):
                ast.parse(clean(text))
        elif file.endswith(".json"):
            json.loads(clean(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return str(error) or "it is nested too deeply"
    return None


def _plain(text: str) -> str:
    """Whole words, padded, so that one text can be looked for in another."""
    words = (word.rstrip(".") for word in text.lower().split() if word not in ("-", "*"))
    return f" {' '.join(words)} "
