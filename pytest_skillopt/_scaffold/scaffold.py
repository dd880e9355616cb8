"""Writing a skill's first settings and cases, and never over a file that is there."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from string import Template

import yaml

from pytest_skillopt._backends.defaults import default_optimizer, default_target
from pytest_skillopt._case_files import case_files_in, skill_file_for
from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import (
    BackendError,
    InputError,
    Problem,
    SkilloptError,
    UnusableReplyError,
    did_you_mean,
)
from pytest_skillopt._core.files import write_atomically
from pytest_skillopt._core.places import absolute, command_line, near, relative_path
from pytest_skillopt._core.redaction import holds_secret
from pytest_skillopt._core.text import count
from pytest_skillopt._modes.extensions import BUILT_INS, Extensions
from pytest_skillopt._modes.job import usage_of
from pytest_skillopt._modes.roles import named_optimizer, spec_for
from pytest_skillopt._modes.run import Run
from pytest_skillopt._reports.outline import usage_lines
from pytest_skillopt._scaffold import schemas
from pytest_skillopt._scaffold.drafts import FEWEST, draft_cases
from pytest_skillopt._scaffold.existing import ExistingCases
from pytest_skillopt._scaffold.new_cases import CaseLine, NewCases
from pytest_skillopt._suites.model_spec import ModelSpec
from pytest_skillopt._suites.readers import ReadContext
from pytest_skillopt._suites.settings import ROLES
from pytest_skillopt._suites.settings_files import SETTINGS_NAME, Layer
from pytest_skillopt._suites.skill import Subject, read_skill, skill_file_in
from pytest_skillopt._suites.suite import Suite, load_settings

_HERE = Path(__file__).parent
_PLACEHOLDERS = "todo-*"
_OTHER_DRAFTERS = (
    "No cases or settings were written. To draft with another model, add --model SPEC, or\n"
    "--model handoff if you have no key. For a template, give --no-model."
)


def skill_to_start(given: Path) -> Path:
    path = absolute(given)  # A linked skill's suite lies by the link.
    skill = skill_file_in(path if path.is_dir() else path.parent)
    if skill and path in (skill, skill.parent):
        if skill_file_for(skill.with_name("cases.jsonl")) == skill:
            return skill
        cause, fix = "this lies in another skill's evals/, so it is no suite", "move it out"
    elif path.is_dir():
        cause, fix = "this folder has no SKILL.md", "name the skill's own folder, or write one"
    elif path.exists():
        cause = "a suite's skill must be named SKILL.md"
        fix = "copy it to NAME/SKILL.md, or train it as it is: skillopt train --skill FILE --cases"
    else:
        cause, fix = "there is no such file or folder", "name a SKILL.md, or its folder"
    raise InputError(Problem(given, cause, fix))


class Scaffold:
    def __init__(
        self,
        root: Path,
        skill_path: Path,
        flags: Sequence[Layer],
        target: str | None,
        extensions: Callable[[], Extensions],
        say: Callable[[str], None],
    ) -> None:
        """`target` is the one to write into new settings."""
        self._root, self._folder = root, skill_path.parent
        self._skill_path, self._target = skill_path, target
        self._extensions = extensions
        self._say = say
        self.skill = read_skill(skill_path, self._folder.name)
        self._settings = load_settings(root, self._folder, flags)
        self._case_files = case_files_in(self._folder, root)
        self.has_cases = bool(self._case_files)
        if not self.skill.prompt.strip():
            raise InputError(Problem(skill_path, "the skill is empty", "say what it is for"))
        service = self._settings.target.service if target and self._settings.target else None
        if service and service not in BUILT_INS.backends and service not in extensions().backends:
            cause = f"unknown service {service!r}; a model is named as SERVICE or SERVICE:NAME"
            fix = did_you_mean(service, extensions().backends)
            fix += " (for a service from your conftest.py, add --trust)"
            raise InputError(Problem("--target", cause, fix))
        if target and holds_secret(target):
            cause = f"it holds a secret, which would be saved in {SETTINGS_NAME}"
            raise InputError(Problem("--target", cause, "have the command read it from a variable"))

    def drafts(self, *, fresh: bool) -> NewCases | None:
        """None if no model that can write cases is named."""
        if (spec := named_optimizer(self._settings)) is None:
            return None
        self._file_for("drafts")
        try:
            new = self._drafts_by(spec, fresh=fresh)
        except (BackendError, UnusableReplyError) as error:
            raise SkilloptError(f"{error}\n{_OTHER_DRAFTERS}") from None
        return new and NewCases(new.source, new.lines, [*new.notes, *self._optimizer_advice(spec)])

    def _drafts_by(self, spec: ModelSpec, *, fresh: bool) -> NewCases | None:
        if self._existing.problems:
            raise InputError(*self._existing.problems[:3])
        skill = self._with_files()
        with Run(self._root, [self._settings], fresh=fresh) as run:
            model = run.model(spec, self._settings, backends=self._extensions().backends)
            if model.small:
                self._say(f"{spec.model} is too small to write sound cases, so it was not asked.")
                return None
            model.refuse_cost_cap_without_price()
            self._say(f"Drafting cases with {spec.model} ({model.backend.credential()})")
            try:
                return draft_cases(model, skill, self._existing, judged=self._has_judge())
            finally:
                for line in (*usage_lines({"drafting": usage_of(model)}), *run.notes()):
                    self._say(line)

    def template(self) -> NewCases | None:
        if self.has_cases:
            return None
        lines = list(map(json.loads, (_HERE / "template.jsonl").read_bytes().splitlines()))
        found = self._found_target()
        drafter = default_optimizer(found).model if found and found.service != "local" else "SPEC"
        init = self._command("init")
        notes = [
            "No model was called, so this is only a template: two cases that suit most skills, and",
            f"two placeholders ({_PLACEHOLDERS}) to rewrite and rename. Training wants {FEWEST} or "
            "more. To get them:",
            f"  {init} --model {drafter}    # a strong model drafts them",
            f"  {init} --model handoff    # no key: any assistant can answer the request",
            f"  {init} --from FILE.csv --input COLUMN --label COLUMN",
            f"  {init} --from-transcripts",
        ]
        return NewCases("template", lines, notes)

    def later_models(self) -> list[ModelSpec]:
        """The models that will see the suite's cases, as far as that is known now."""
        models = []
        for role in ROLES:
            with suppress(InputError):  # No target is named, and none was found.
                models.append(spec_for(role, self._settings))
        return models

    def write(self, new: NewCases | None) -> None:
        lines = self._existing.without_repeats(new.lines) if new else []
        path = self._file_for(new.source) if new and lines else None
        text = as_json_lines(lines)
        self._write_settings(has_placeholders=bool(new and new.source == "template"))
        for kept in self._case_files:
            self._say(f"kept  {near(kept)}")
        if new and len(lines) < len(new.lines):
            self._say(f"The suite already has {count(len(new.lines) - len(lines), 'such case')}.")
        if new and path:
            _create(path, text)
            self._say(f"wrote {near(path)}: {count(len(lines), 'case')}\n")
            for note in new.notes:
                self._say(note)
        self._say(f"\n{self._target_advice()}Next: {self._command('probe')}")

    def _file_for(self, source: str) -> Path:
        paths = [self._folder / "cases.jsonl", self._folder / f"{source}.cases.jsonl"]
        for path in paths:
            if not os.path.lexists(path):
                return path
        fix = "rename it, say to first.cases.jsonl, and run this again"
        raise InputError(Problem(paths[1], "this file is there, and init never overwrites", fix))

    @cached_property
    def _existing(self) -> ExistingCases:
        context = ReadContext(self._root, self._folder, self.skill.name, BUILT_INS.graders)
        return ExistingCases(self._case_files, context, [*self._settings.exclude, _PLACEHOLDERS])

    def _with_files(self) -> Subject:
        suite = Suite(
            root=self._root,
            folder=self._folder,
            skill_path=self._skill_path,
            subject=self.skill,
            all_cases=tuple(self._existing.cases),
            settings=self._settings,
        )
        if self._settings.skill_files == "hidden":
            return self.skill
        try:
            return suite.with_skill_files().subject
        except InputError:  # The folder is too large to list, as a whole repository may be.
            return suite.with_references().subject

    def _write_settings(self, has_placeholders: bool) -> None:
        schema = relative_path(schemas.copy_into(self._root), self._folder)
        path = self._folder / SETTINGS_NAME
        if os.path.lexists(path):
            saved = load_settings(self._root, self._folder, []).target
            unsaved = self._target and self._target != (saved and saved.model)
            self._say(f"kept  {near(path)}" + ", so --target is not saved" * bool(unsaved))
            return
        # A list here would replace the project's, and bring back what that leaves out.
        inherited = load_settings(self._root, self._folder, []).exclude
        excluded = json.dumps([*inherited, _PLACEHOLDERS], ensure_ascii=False)
        target = yaml.safe_dump({"target": self._target}, allow_unicode=True, width=10_000)
        text = Template((_HERE / "skillopt.yaml.in").read_text(encoding="utf-8")).substitute(
            schema=Path(schema, schemas.SETTINGS_SCHEMA).as_posix(),
            target=target.rstrip() if self._target else "# target: claude-code",
            exclude=f"exclude: {excluded}" if has_placeholders else '# exclude: ["slow-*"]',
        )
        _create(path, text)
        self._say(f"wrote {near(path)}")

    def _has_judge(self) -> bool:
        """Whether later runs can judge a rubric. They will not have this command's `--model`."""
        saved, judge = load_settings(self._root, self._folder, []), self._later_optimizer()
        return bool(saved.judge) or (judge is not None and judge.service != "local")

    def _later_optimizer(self) -> ModelSpec | None:
        saved = load_settings(self._root, self._folder, [])
        target = self._settings.target or self._found_target()
        return named_optimizer(saved.model_copy(update={"target": target}))

    def _optimizer_advice(self, drafter: ModelSpec) -> list[str]:
        if (later := self._later_optimizer()) is None or later.model == drafter.model:
            return []
        return [
            f"\n--model is not saved, so {later.model} will propose edits and audit them.",
            f"To keep {drafter.model}, make it the `optimizer` in "
            f"{near(self._folder / SETTINGS_NAME)}.",
        ]

    def _found_target(self) -> ModelSpec | None:
        with suppress(InputError):
            return default_target()
        return None

    def _target_advice(self) -> str:
        if (named := load_settings(self._root, self._folder, []).target) and named.model:
            return ""
        where = near(self._folder / SETTINGS_NAME)
        if found := self._found_target():
            return f"No target is named in {where}, so cases will run on {found.model}.\n"
        return f"No model was found on this machine: set `target` in {where} first.\n"

    def _command(self, verb: str) -> str:
        return command_line(["skillopt", verb, near(self._folder)])


def as_json_lines(lines: Sequence[CaseLine]) -> str:
    texts = [json.dumps(line, ensure_ascii=False) + "\n" for line in lines]
    sizes = [len(text.encode()) for text in texts]
    if sum(sizes) > limits.FILE_BYTES or max(sizes, default=0) > limits.LINE_BYTES:
        cause = (
            f"the cases would pass the limit of {limits.FILE_BYTES:,} bytes in a file, or of "
            f"{limits.LINE_BYTES:,} in a line"
        )
        raise InputError(Problem("init", cause, "take fewer with --sample, or shorter ones"))
    return "".join(texts)


def _create(path: Path, text: str) -> None:
    if os.path.lexists(path):
        raise InputError(Problem(path, "this file has just appeared", "run this again"))
    write_atomically(path, text.encode())
