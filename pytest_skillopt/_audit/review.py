"""The one model pass, for what no rule can check."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pytest_skillopt._audit.audited_file import AuditedFile
from pytest_skillopt._audit.audited_skill import AuditedSkill
from pytest_skillopt._audit.record import Finding
from pytest_skillopt._core.messages import arguments_json
from pytest_skillopt._core.prompts import render_prompt
from pytest_skillopt._core.redaction import Placeholders
from pytest_skillopt._core.text import clip, estimate_tokens, one_line, printable, redacted
from pytest_skillopt._evaluator import Question
from pytest_skillopt._modes.folder_view import fitted, folder_map, room_for
from pytest_skillopt._rollouts.model import Model
from pytest_skillopt._rollouts.store import Store
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.references import is_private
from pytest_skillopt._suites.splits import shuffle_key
from skillopt_graders import ToolCall
from skillopt_graders.internal import object_in, object_schema

CHECKS = ("faithfulness", "trigger", "fit", "shell")
_CASES_SHOWN = 20
_RUNS_SHOWN = 5
_RUN_CHARS = 6_000
_CALL_CHARS = 600

_Part = tuple[str, str]
"""`text` or `seed` with a file's name, or `tools` with a case's id."""

_TEXT = {"type": "string"}
_FINDING = object_schema(
    check={"type": "string", "enum": list(CHECKS)},
    quote=_TEXT,
    problem=_TEXT,
    fix=_TEXT,
    severity={"type": "string", "enum": ["FAIL", "WARN"]},
)


def review(
    model: Model, audited: AuditedSkill, store: Store
) -> tuple[list[Finding], dict[str, str]]:
    """The findings, and why each file that the model did not read whole was not.

    It sees train cases only, since a fix that follows its advice is scored on others.
    """
    private = [f.name for f in audited.files if not f.is_prompt and is_private(f.live)]
    train, files = audited.train_ids(), [f for f in audited.files if f.name not in private]
    cases = [case for case in audited.cases() if case.id in train]
    cases.sort(key=lambda case: shuffle_key("audit", case.id))
    placeholders = Placeholders([*(f.seed or "" for f in files), *(f.text for f in files)])
    tools = _tool_calls(audited, cases[:_CASES_SHOWN], store)
    system = render_prompt(__package__, "audit", has_folder=bool(audited.folder.files or tools))

    def request(texts: Mapping[_Part, str], cases: Sequence[Case]) -> str:
        shown = [
            replace(file, text=texts["text", file.name], seed=texts.get(("seed", file.name)))
            for file in files
            if ("text", file.name) in texts
        ]
        return render_prompt(
            __package__,
            "audit_request",
            prompts=[file for file in shown if file.is_prompt],
            files=[file for file in shown if not file.is_prompt],
            created={file.name for file in files if file.seed == ""},
            folder_map=folder_map(audited.folder.files),
            cases=[(c.task, _expected(c), texts.get(("tools", c.id))) for c in cases],
        )

    room = room_for(model, system)
    cases = cases[:_CASES_SHOWN]
    while len(cases) > 1 and estimate_tokens(request({}, cases)) > room // 3:
        cases.pop()
    needed, wanted = (
        {part: printable(placeholders.hide(text)) for part, text in texts.items()}
        for texts in _by_priority(files)
    )
    wanted |= {("tools", case.id): tools[case.id] for case in cases if case.id in tools}
    fit = fitted(room - estimate_tokens(request({}, cases)), needed, wanted)
    question = Question(
        purpose="audit",
        system=system,
        prompt=request(fit.texts, cases),
        schema=object_schema(findings={"type": "array", "items": _FINDING}),
        read=partial(_read_reply, audited, placeholders),
    )
    unread = dict.fromkeys(private, "named like a file of keys")
    unread |= {name: "for lack of room" for kind, name in fit.left_out if kind == "text"}
    unread |= {name: "only the start and the end fit" for kind, name in fit.cut if kind != "tools"}
    return model.ask_for(question), unread


def _by_priority(files: Sequence[AuditedFile]) -> tuple[dict[_Part, str], dict[_Part, str]]:
    """The prompts and all that changed. Then what they name, and scripts before documents."""
    first = [file for file in files if file.is_prompt or file.is_changed]
    needed = {("text", file.name): file.text for file in first}
    needed |= {("seed", file.name): file.seed for file in first if file.is_changed and file.seed}
    said = "\n".join(file.text for file in first)
    rest = [file for file in files if ("text", file.name) not in needed]
    rest.sort(key=lambda file: (file.live.name not in said, not file.is_code, len(file.text)))
    return needed, {("text", file.name): file.text for file in rest}


def _tool_calls(audited: AuditedSkill, cases: Sequence[Case], store: Store) -> dict[str, str]:
    """What the agent did, on the few cases where most went wrong."""
    if audited.trained is None:
        return {}
    report, training = audited.trained.report, audited.trained.training
    ids = {case.id for case in cases}
    labels = {training.seed: "the seed", training.best: "the trained skill"}
    runs = {  # The last candidate may not have run on every train case.
        rollout.case: rollout
        for version in labels
        for rollout in report.rollouts
        if rollout.case in ids and rollout.version == version and rollout.trial == 0
    }
    calls = {
        name: [t for key in run.calls for c in store.find(key)[:1] for t in c.response.tool_calls]
        for name, run in runs.items()
    }
    names = sorted(filter(calls.get, calls), key=lambda n: (-sum(t.failed for t in calls[n]), n))
    return {
        name: f"With {labels[runs[name].version]}:\n\n"
        + clip("\n\n".join(map(_shown_call, calls[name])), _RUN_CHARS)
        for name in names[:_RUNS_SHOWN]
    }


def _shown_call(call: ToolCall) -> str:
    title = f"{call.name}{' (failed)' * call.failed}: {arguments_json(call)}"
    return f"{redacted(title, _CALL_CHARS)}\n{redacted(call.output, _CALL_CHARS)}".strip()


def _expected(case: Case) -> str:
    return case.all_graders.model_dump_json(exclude_unset=True) if case.all_graders else ""


def _read_reply(audited: AuditedSkill, placeholders: Placeholders, reply: str) -> list[Finding]:
    """One unreadable finding spoils the reply: dropping it might drop a FAIL."""
    entries = object_in(reply, "findings")["findings"]
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError('its "findings" is not a list of objects')
    return [_finding(entry, audited, placeholders) for entry in entries]


def _finding(entry: dict[str, Any], audited: AuditedSkill, placeholders: Placeholders) -> Finding:
    text = {key: str(entry.get(key) or "").strip() for key in _FINDING["properties"]}
    if text["severity"].upper() not in ("FAIL", "WARN") or not text["problem"]:
        raise ValueError('a finding lacks its "problem", or a "severity" of FAIL or WARN')
    quote = placeholders.restore(text["quote"]).partition("\n")[0]
    holders = [each for each in audited.files if quote and quote in each.text]
    file = next((each for each in holders if each.is_changed), holders[0] if holders else None)
    return Finding(
        severity="FAIL" if text["severity"].upper() == "FAIL" else "WARN",
        check=one_line(text["check"], 30) or "review",
        problem=one_line(text["problem"], 1000),
        fix=one_line(text["fix"], 1000),
        quote=text["quote"],
        file=audited.label(file) if file else "",
        line=file.text.partition(quote)[0].count("\n") + 1 if file else None,
        by_model=True,
    )
