"""Cases drafted by a model. Each is tried against the model's own answer before it is kept."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from pytest_skillopt._core.errors import UnusableReplyError
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._core.redaction import holds_secret
from pytest_skillopt._core.text import count, listing, one_line
from pytest_skillopt._coverage.rules import Rule
from pytest_skillopt._evaluator import Question
from pytest_skillopt._modes.extensions import BUILT_INS
from pytest_skillopt._modes.folder_view import room_for
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._scaffold.existing import ExistingCases
from pytest_skillopt._scaffold.material import Material
from pytest_skillopt._scaffold.new_cases import CaseLine, NewCases
from pytest_skillopt._suites.case import Case, leaves_of
from pytest_skillopt._suites.readers.record import IdMaker
from pytest_skillopt._suites.readers.strict_json import find_flaw
from pytest_skillopt._suites.skill import Subject
from pytest_skillopt._suites.splits import same_task_key
from pytest_skillopt._training.schedule import chunks
from skillopt_graders import Grader, GraderError
from skillopt_graders.internal import SpecError, object_in, object_schema, parse_grader

FEWEST = 18
WANTED = {"basic": 9, "edge": 9, "control": 3, "unsafe": 3}
_MOST_ASKS = 3
_TOKENS_FOR_LATER_ASKS = 1_000
RULES_AT_ONCE, _TOKENS_FOR_RULES = 15, 2_000


def draft_cases(model: Model, skill: Subject, existing: ExistingCases, *, judged: bool) -> NewCases:
    """`skill` has its folder's files. Without `judged`, no case gets a rubric."""
    system = render_prompt(__package__, "draft", judged=judged)
    material = Material(skill, existing, room_for(model, system) - _TOKENS_FOR_LATER_ASKS)
    drafts = _Drafts(model.backend.spec.service, judged, existing)
    for _ in range(_MOST_ASKS):
        for entry in model.ask_for(drafts.question(system, material)):
            drafts.add(entry)
        if len(drafts.kept) >= FEWEST and drafts.kinds.keys() == WANTED.keys():
            return NewCases(
                "drafts", list(drafts.kept.values()), [*drafts.notes(), *material.notes()]
            )
    raise UnusableReplyError(
        f"after {_MOST_ASKS} requests the model had written {count(len(drafts.kept), 'sound case')}"
        f", not {FEWEST} with every kind among them, so nothing was written. "
        + (f"Dropped: {listing(drafts.dropped, 4)}. " if drafts.dropped else "")
        + "Name a stronger --model, or ask again with --fresh."
    )


def draft_for_rules(
    model: Model,
    skill: Subject,
    existing: ExistingCases,
    shown: Sequence[str],
    rules: Sequence[Rule],
    *,
    judged: bool,
) -> tuple[dict[Rule, CaseLine], Counter[str]]:
    """At most one case for each rule, and why others were dropped. The model reads `shown`."""
    system = render_prompt(__package__, "draft", judged=judged)
    material = Material(skill, existing, room_for(model, system) - _TOKENS_FOR_RULES, shown)
    drafts = _Drafts(model.backend.spec.service, judged, existing)
    batches = chunks(rules, RULES_AT_ONCE)
    ask = partial(render_prompt, __package__, "draft_for_rules", material=material, tasks=[])
    schema = _reply_schema(judged, rule={"type": "integer"})
    questions = [
        Question(
            purpose="draft", system=system, prompt=ask(rules=b), schema=schema, read=_read_reply
        )
        for b in batches
    ]
    lines: dict[Rule, CaseLine] = {}
    for batch, answer in zip(batches, model.ask_all(questions), strict=True):
        if answer.value is None:
            drafts.dropped[f"the reply could not be read: {answer.complaint}"] += 1
        waiting = {str(number): rule for number, rule in enumerate(batch, 1)}
        for entry in answer.value or ():
            if (rule := waiting.get(str(isinstance(entry, dict) and entry.get("rule")))) is None:
                drafts.dropped["it names no listed rule"] += 1
            elif rule not in lines and (line := drafts.add(entry)):
                lines[rule] = line
    return lines, drafts.dropped


class _Drafts:
    def __init__(self, service: str, judged: bool, existing: ExistingCases) -> None:
        self.kept: dict[str, CaseLine] = {}
        self.kinds: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self._service = service
        self._judged = judged
        self._existing = existing
        self._shared_checks = _shared_checks(existing.graded)
        self._make_id = IdMaker("draft")

    def question(self, system: str, material: Material) -> Question[list[Any]]:
        prompt = render_prompt(
            __package__,
            "draft_request",
            material=material,
            wanted=Counter(WANTED) - self.kinds,
            tasks=[*material.tasks, *(one_line(line["task"], 200) for line in self.kept.values())],
            dropped=self.dropped,
        )
        return Question(
            purpose="draft",
            system=system,
            prompt=prompt,
            schema=_reply_schema(self._judged),
            read=_read_reply,
        )

    def add(self, entry: object) -> CaseLine | None:
        try:
            line = self._line(entry if find_flaw(entry) is None else None)
        except (ValueError, GraderError) as error:
            cause = error.problems[0][0] if isinstance(error, SpecError) else str(error)
            self.dropped[one_line(cause, 120)] += 1
            return None
        self.kept[same_task_key(line["task"])] = line
        self.kinds[line["task_type"]] += 1
        return line

    def notes(self) -> list[str]:
        kinds = ", ".join(f"{self.kinds[kind]} {kind}" for kind in WANTED)
        dropped = f"; {self.dropped.total()} more were unsound, and dropped" * bool(self.dropped)
        return [
            f"These are model-written drafts ({kinds}{dropped}).",
            "Read each one: a wrong expectation trains the skill to be wrong. A model knows only",
            "what the skill already says, so add the real requests on which it has let you down.",
        ]

    def _line(self, entry: object) -> CaseLine:
        if not isinstance(entry, dict):
            raise ValueError("it is not a JSON object")
        kind, task = entry.get("task_type"), entry.get("task")
        answer, spec = entry.get("reference_text") or "", entry.get("grader")
        if not (isinstance(task, str) and task.strip() and isinstance(answer, str)):
            raise ValueError("its task or its reference_text is not text")
        if not isinstance(kind, str) or kind not in WANTED:
            raise ValueError(f"its task_type is not one of {', '.join(WANTED)}")
        if same_task_key(task) in self.kept:
            raise ValueError("it repeats another task")
        if self._existing.has_near_copy_of(task):
            raise ValueError("it repeats a case that the suite has")
        for check in self._shared_checks if answer and kind != "control" else ():
            if not check(answer).hard:
                raise ValueError(f"its reference_text fails the {check.type} that every case has")
        if secret := next(filter(None, map(holds_secret, texts_in([task, answer, spec]))), None):
            raise ValueError(f"it holds what looks like a real secret ({secret})")
        grader = parse_grader(spec, BUILT_INS.graders)
        self._try_out(list(leaves_of(grader)), answer)
        if grader.type == "all" and isinstance(spec, dict) and len(spec["graders"]) == 1:
            spec = spec["graders"][0] if isinstance(spec["graders"], list) else spec
        line = {"id": self._make_id(task), "task_type": kind, "task": task, "grader": spec}
        line |= {"reference_text": answer} if answer else {}
        return line | {"origin": f"model-written draft ({self._service}), not reviewed"}

    def _try_out(self, graders: list[Grader], answer: str) -> None:
        """What needs more than the reply's text, as `command` does, is refused before it runs."""
        allowed = {"judge"} if self._judged else set()
        if barred := [grader.type for grader in graders if grader._needs() - allowed]:
            raise ValueError(f"its {barred[0]} grader is not allowed here")
        plain = [grader for grader in graders if not grader._needs()]
        if answer and not all(grader(answer).hard for grader in plain):
            raise ValueError("its own reference_text fails its grader")
        if len(plain) == len(graders) and all(grader("").hard for grader in plain):
            raise ValueError("an empty reply passes its grader")


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)


def _shared_checks(cases: Sequence[Case]) -> list[Grader]:
    """What every one of these cases asks of a reply's text is a rule of the suite."""
    first, *others = [list(leaves_of(case.grader)) if case.grader else [] for case in cases] or [[]]
    shared = (check for check in first if all(check in checks for checks in others))
    # If all want the same answer, the suite lacks the other answers.
    return [check for check in shared if not check._needs() and check._answer() is None]


def _read_reply(reply: str) -> list[Any]:
    cases = object_in(reply, "cases")["cases"]
    if not isinstance(cases, list):
        raise ValueError('its "cases" is not a list')
    return cases


def _reply_schema(judged: bool, **further_keys: dict[str, Any]) -> dict[str, Any]:
    text, number = {"type": "string"}, {"type": "number"}
    texts = {"type": "array", "items": text}

    def one_of(*names: str) -> dict[str, Any]:
        return {"type": "string", "enum": list(names)}

    by_words = one_of("contains_all", "contains_any", "not_contains", "section")
    graders = [
        object_schema(type=by_words, expect=texts),
        object_schema(type=one_of("exact"), expect=text),
        object_schema(type=one_of("regex_all"), patterns=texts),
        object_schema(type=one_of("number"), expect=number, tolerance=number),
        object_schema(type=one_of("length"), max_words={"type": "integer"}),
        *[object_schema(type=one_of("rubric"), criteria=texts)] * judged,
    ]
    case = object_schema(
        **further_keys,
        task_type=one_of(*WANTED),
        task=text,
        reference_text=text,
        grader=object_schema(
            type=one_of("all"), graders={"type": "array", "items": {"anyOf": graders}}
        ),
    )
    return object_schema(cases={"type": "array", "items": case})
