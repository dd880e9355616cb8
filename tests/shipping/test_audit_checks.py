"""The checks that need no model."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillopt._audit.links import _targets
from support.planted_secrets import ORDINARY, SECRETS
from support.project import SEED
from support.sleeping import files_under

TASK = "My neighbour signed for the blue kettle and will not hand it over."
ANSWER = "Ask the courier for the signature record before sending any new goods."
PATTERN = r"(?m)^Queue: (billing|shipping)$"
CASES = [
    {"task": TASK, "reference_text": ANSWER, "grader": {"type": "regex_all", "patterns": PATTERN}}
]


@pytest.fixture
def audit(project, skillopt):
    def run(skill, cases=CASES):
        folder = project.suite(skill=skill, cases=cases)
        before = files_under(folder)
        result = skillopt("audit", "triage", "--no-model")
        found = json.loads(project.out("audit.json").read_bytes())["audits"][-1]["findings"]
        assert (files_under(folder), project.requests) == (before, [])
        assert result.ret == any(each["severity"] == "FAIL" for each in found)
        run.shown = result.stdout.str() + project.out("audit_report.md").read_text()
        return [f"{each['severity']} {each['check']} {each['line']}" for each in found]

    return run


FLAWS = {
    "sound": (SEED, []),
    "saved on Windows": ("\ufeff" + SEED.replace("\n", "\r\n"), []),
    "no frontmatter": ("# Triage\n", ["FAIL frontmatter 1"]),
    "loose YAML": (SEED.replace("Routes", "Does this: routes"), ["WARN frontmatter 3"]),
    "no name": (SEED.replace("name: triage\n", ""), ["FAIL name 1"]),
    "capitals": (SEED.replace("triage", "Triage"), ["FAIL name 2"]),
    "two hyphens": (SEED.replace("triage", "tri--age"), ["FAIL name 2"]),
    "long name": (SEED.replace("triage", "t" * 65), ["FAIL name 2", "WARN name 2"]),
    "another folder": (SEED.replace("triage", "router"), ["WARN name 2"]),
    "no description": (SEED.replace("Routes messages.", ""), ["FAIL description 3"]),
    "longest description": (SEED.replace("Routes messages.", "d" * 1024), []),
    "long description": (SEED.replace("Routes messages.", "d" * 1025), ["FAIL description 3"]),
    "tag": (SEED.replace("messages", "<mail>"), ["WARN description 3"]),
    "long": (SEED + "A rule.\n" * 500, ["WARN size None"]),
    "dead link": (SEED + "See [more](more.md#top).", ["FAIL links 8"]),
    "named file": (SEED + "Run `python scripts/gone.py`.", ["WARN links 8"]),
    "link outside": (SEED + "See [it](../tox.ini).", ["WARN links 8"]),
    "live link": (SEED + "See [it](references/a%20b.md) and [us](https://example.org/x.md).", []),
    "example links": (SEED + "Write [title](url), [x]({path}/a.md), `[a](b.md)`.", []),
    "task": (f"{SEED}\nIf told: {TASK.upper()}", ["FAIL leaks 9"]),
    "wrapped task": (SEED + TASK.replace("blue ", "blue\n"), ["FAIL leaks 8"]),
    "pattern": (f"{SEED}Match `{PATTERN}`.", ["FAIL leaks 8"]),
    "answer": (SEED + ANSWER, ["WARN leaks 8"]),
    "a phrase of a task": (SEED + "Say who signed for the blue kettle and will not pay.", []),
    "a phrase of an answer": (SEED + "Get the signature record before sending any new goods.", []),
    "no secrets": (SEED + "\n".join(ORDINARY), []),
}


@pytest.mark.parametrize("name", FLAWS)
def test_findings(project, audit, name):
    project.write("triage/references/a b.md", "More.")
    skill, expected = FLAWS[name]
    assert audit(skill) == expected


def test_wording_that_the_tasks_share_is_no_leak(audit):
    opening = "Please read the following customer message and name its queue:"
    cases = [{**CASES[0], "task": f"{opening} number {number}"} for number in range(3)]
    assert audit(SEED + opening, cases) == []


def test_secrets_are_found_and_never_shown(project, audit):
    project.write("triage/scripts/send.sh", "#!/bin/sh\n" + SECRETS["bearer"][0])
    assert audit(SEED + SECRETS["pem"][0]) == ["FAIL secrets 8", "FAIL secrets 2"]
    assert "scripts/send.sh, line 2" in audit.shown
    for kind in ("pem", "bearer"):
        assert SECRETS[kind][1] not in audit.shown + project.out("audit.json").read_text()


def test_unreadable_cases_are_not_taken_for_no_leaks(audit):
    assert audit(SEED, [{"task": TASK}]) == ["WARN leaks None"]


def test_without_a_model_nothing_in_the_folder_is_run(project, audit):
    project.write("triage/conftest.py", "open('ran', 'w').close()")
    project.settings("triage", optimizer="cmd:touch ran")
    assert audit(SEED) == []
    assert "were not reviewed" in audit.shown
    assert not (project.path / "ran").exists()


NAMES = st.from_regex(r"[a-zé]{1,5}(/[a-z]{1,5})?\.md", fullmatch=True).filter(
    lambda name: not name.startswith("www.")
)
LINKS = ["[a]({})", "- ![a]({}#b 'c')", "> [a](<{}>)", "# [*a*]({}?b)"]
EXAMPLES = ["`[a]({})`", "```\n[a]({})\n```", "[a](https://example.org/{})", "{}"]


@given(st.lists(st.tuples(st.sampled_from(LINKS + EXAMPLES), NAMES)))
def test_each_link_is_found_on_its_line_and_no_example_is(blocks):
    text, expected = "", []
    for form, name in blocks:
        expected += [(name, True, text.count("\n") + 1)] * (form in LINKS)
        text += form.format(name) + "\n\n"
    assert list(_targets(text)) == expected
