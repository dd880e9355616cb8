"""Whatever a file holds, it gives usable cases or our own error."""

import json
from pathlib import PurePosixPath

from hypothesis import given
from hypothesis import strategies as st

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._suites.readers.strict_json import holds_more_than

RULE = {"kind": "rule", "checks": [{"op": "regex", "arg": "a"}, {"op": "max_chars", "arg": 9}]}
CHECKS = [
    "contains 'a' or is valid JSON",
    {"check": "regex", "pattern": "a", "flags": "i", "scope": "body"},
    {"check": "substring_all", "values": ["a"]},
    {"type": "file_exists", "path": "a"},
]
SAMPLES = [
    [{"id": "a", "task": "t", "grader": {"type": "exact", "expect": "a"}, "files": ["a"]}],
    {"fixture_root": "f", "evals": [{"prompt": "p", "assertions": CHECKS, "files": ["a"]}]},
    {"skill": "s", "cases": [{"question": "q", "expected_skill": "s", "must_not": ["a"]}]},
    [{"query": "q", "should_trigger": True, "split": "test"}],
    {"should_trigger": ["a"], "should_not_trigger": ["b"]},
    {"task_id": "a", "task": "t", "judge": RULE},
    {"reviewed": True, "tasks": [{"intent": "t", "reference_kind": "rule", "judge": RULE}]},
]
TEXT = st.text('ab./\\\0([{*?"\ud800😀 \n', max_size=6) | st.sampled_from(["..", "a" * 5000])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def check(project, content, name):
    try:
        cases, problems = project.read(content, name), ()
    except InputError as error:
        cases, problems = [], error.problems
    assert cases or problems
    assert all(problem.fix and str(problem).encode() for problem in problems)
    for case in cases:
        assert case.id.strip()
        assert case.task.encode().strip()
        assert case.grader or case.lacks
        assert all(source.is_relative_to(project.root) for source in case.files.values())
        assert not any({"..", "/"} & set(PurePosixPath(name).parts) for name in case.files)
        if case.grader and not case.grader._needs():
            assert 0 <= case.grader("a").soft <= 1


@given(sample=st.sampled_from(SAMPLES), value=VALUES)
def test_any_value_in_any_place(project, sample, value):
    project.write("a")
    sample = json.loads(json.dumps(sample))
    for holder, key in list(places(sample)):
        original, holder[key] = holder[key], value
        check(project, sample, "any.json")
        holder[key] = original


@given(
    sample=st.sampled_from(SAMPLES),
    indent=st.sampled_from([None, 0, 2]),
    name=st.sampled_from(["cases.jsonl", "evals.json"]),
    patch=st.binary(max_size=2) | st.text('{}[],:"\\\n#0 ', max_size=4).map(str.encode),
    data=st.data(),
)
def test_any_damage_to_the_text(project, sample, indent, name, patch, data):
    text = json.dumps(sample, indent=indent).encode()
    start = data.draw(st.integers(0, len(text)))
    check(project, text[:start] + patch + text[start + data.draw(st.integers(0, 3)) :], name)
    check(project, text[:start], name)


@given(st.lists(st.text('[{,:"\\\n a'), min_size=1))
def test_what_strings_hold_does_not_count_as_values(texts):
    data = json.dumps(texts, indent=1).encode()
    assert holds_more_than(data, len(texts) - 1)
    assert not holds_more_than(data, len(texts))


RULE_PIECES = [
    "contains ",
    "does not contain ",
    "matches regex ",
    "has at least ",
    " lines",
    " or ",
]


@given(st.lists(st.sampled_from([*RULE_PIECES, *"'\"/\\(a9 "]), max_size=8).map("".join))
def test_any_sentence_as_a_check(project, sentence):
    check(project, [{"prompt": "p", "assertions": [sentence]}], "evals.json")


@given(st.text(r"a1\[]^$-(){},?*+<>=!:|ckux", max_size=10))
def test_any_javascript_pattern(project, pattern):
    judge = {"kind": "rule", "checks": [{"op": "regex", "arg": pattern}]}
    check(project, {"task_id": "a", "task": "t", "judge": judge}, "benchmark.jsonl")
