"""What must not be in a skill: the text of its cases, its graders' insides, and secrets."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from pytest_skillopt._audit.record import Finding, Severity
from pytest_skillopt._audit.subject import Subject
from pytest_skillopt._bench import Draw, Rollout, Transcript
from pytest_skillopt._core.redaction import redact
from pytest_skillopt._core.text import one_line
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.skill import NO_SKILL
from pytest_skillopt._training.copying import Originals
from skillopt_graders import Grade

_SENTENCE = re.compile(r"[^.:?!\n]*[.:?!\n]?")
_SHARED_BY = 3


def check_leaks(subject: Subject) -> Iterator[Finding]:
    """A quoted case passes by memory, so its score says nothing of new tasks."""
    if subject.unread:
        cause = one_line(str(subject.unread.problems[0]).partition("\n")[0], 200)
        yield Finding(
            severity="WARN",
            check="leaks",
            problem=f"The case files could not be read, so leaks may have been missed: {cause}",
            fix="Mend them. If a conftest.py defines their graders, compare them by eye.",
        )
    train, examples = subject.train_ids(), subject.suite.settings.examples
    cases = _without_shared_wording(subject.cases())
    tasks = [c for c in cases if not c.trigger and not (examples and c.id in train)]
    # Answers and trigger phrases are often written from the skill, and not the other way round.
    suspects: list[tuple[Originals, Severity]] = [
        (_originals(tasks, answers=False), "FAIL"),
        (_originals((c for c in cases if c.id not in train or not examples), answers=True), "WARN"),
    ]
    for first_line, lines in _paragraphs(subject.text):
        if finding := _leak_in(lines, suspects, subject.seed):
            yield finding.model_copy(update={"line": first_line + (finding.line or 0)})


def _leak_in(
    lines: list[str], suspects: Sequence[tuple[Originals, Severity]], seed: str | None
) -> Finding | None:
    text = "\n".join(lines)
    found = [(o, severity) for o, severity in suspects if o.copied_by("", text)]
    added = [o for o, _ in found if seed is not None and o.copied_by(seed, text)]
    if not found:
        return None
    originals, severity = found[0]
    before = ""
    if added and seed is not None:
        originals, severity, before = added[0], "FAIL", seed
    pairs = ["\n".join(lines[n : n + 2]) for n in range(len(lines))]
    places = (
        n for texts in (lines, pairs) for n, t in enumerate(texts) if _new(originals, before, t)
    )
    at = next(places, 0)
    problem = f"This copies {originals.copied_by(before, text)}, which makes scores look too good."
    if seed is not None and not added:
        severity, problem = "WARN", f"{problem} The seed had it already."
    fix = "State the general rule in other words, or change the case."
    return Finding(
        severity=severity, check="leaks", problem=problem, fix=fix, line=at, quote=lines[at]
    )


def _new(originals: Originals, before: str, text: str) -> bool:
    return bool(originals.copied_by("", text) and originals.copied_by(before, text))


def _originals(cases: Iterable[Case], answers: bool) -> Originals:
    originals = Originals(examples_allowed=False, references_allowed=not answers)
    originals.add(Rollout(Draw(NO_SKILL, c), Transcript(task=c.task), Grade(0, 0)) for c in cases)
    return originals


def _without_shared_wording(cases: Sequence[Case]) -> list[Case]:
    """A sentence that many tasks have is their template, and gives none of them away."""
    tasks = {case.task: _SENTENCE.findall(case.task) for case in cases}
    uses = Counter(each for sentences in tasks.values() for each in {*map(str.strip, sentences)})

    def own(task: str) -> str:
        return "".join(each for each in tasks[task] if uses[each.strip()] < _SHARED_BY)

    return [replace(case, task=own(case.task)) for case in cases]


def _paragraphs(text: str) -> Iterator[tuple[int, list[str]]]:
    number = 1
    for is_text, group in groupby(text.split("\n"), key=lambda line: bool(line.strip())):
        lines = list(group)
        if is_text:
            yield number, lines
        number += len(lines)


def check_secrets(subject: Subject) -> Iterator[Finding]:
    texts = {"": subject.text}
    if subject.is_agent_skill and subject.suite.skill_path.is_file():
        files = subject.suite.with_skill_files().skill.files
        texts |= {
            n: f.data.decode(errors="replace") for n, f in files.items() if b"\0" not in f.data
        }
    for name, text in texts.items():
        if (hidden := redact(text)) == text:
            continue
        harmless = set(hidden.split("\n"))
        numbered = enumerate(text.split("\n"), 1)
        for is_harmless, group in groupby(numbered, key=lambda entry: entry[1] in harmless):
            numbers, lines = zip(*group, strict=True)
            if not is_harmless:
                yield Finding(
                    severity="FAIL",
                    check="secrets",
                    problem="This looks like a secret.",
                    fix="Revoke it if it is real, and write a placeholder such as $API_KEY.",
                    file=name,
                    line=numbers[0],
                    quote=redact("\n".join(lines)),
                )
