import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillopt_graders import Grade, Grader, contains_all, regex_all
from skillopt_graders._parse import BUILT_IN, SpecError, parse_grader, type_name


class Shouts(Grader):
    type: str = "shouts"
    marks: int

    def grade(self, reply):
        hard = int(reply.text.count("!") >= self.marks)
        return Grade(hard, hard)


TYPES = {type_name(kind): kind for kind in (*BUILT_IN, Shouts)}


def problems(spec):
    with pytest.raises(SpecError) as caught:
        parse_grader(spec, TYPES)
    return caught.value.problems


@pytest.mark.parametrize(
    ("spec", "cause", "fix"),
    [
        ("exact", "not an object", "write it like"),
        ({"expect": "a"}, "no 'type'", "use one of all, command"),
        ({"type": "exactly"}, "unknown grader type 'exactly'", "did you mean 'exact'?"),
        ({"type": "exact"}, "lacks the key 'expect'", "add it"),
        ({"type": "exact", "expect": 1, "ignorecase": 1}, "unknown key", "mean 'ignore_case'?"),
        ({"type": "exact", "expect": " "}, "'expect' of the 'exact' grader is empty", "some text"),
        ({"type": "exact", "expect": True}, "not a string", "quotes"),
        ({"type": "contains_any", "expect": []}, "empty list", "at least one"),
        ({"type": "not_contains", "expect": ["a", ""]}, "is empty", "some text"),
        ({"type": "regex_all", "patterns": ""}, "is empty", "some text"),
        ({"type": "regex_all", "patterns": ["a", "("]}, "not a valid pattern: '('", "escape"),
        ({"type": "all", "graders": []}, "empty list", "at least one"),
        ({"type": "all"}, "lacks the key 'graders'", "add it"),
        ({"type": "command", "cmd": "true", "timeout": 0}, "greater than 0", "correct"),
        ({"type": "number", "expect": float("nan")}, "finite", "correct"),
        ({"type": "length", "min_words": 0}, "no bound", "max_words"),
        ({"type": "length", "min_words": 3, "max_words": 2}, "above its maximum", "swap"),
        ({"type": "exact", "expect": "a", "file": "../a"}, "inside the workspace", "relative"),
        ({"type": "file_exists", "path": "/a"}, "inside the workspace", "relative"),
        ({"type": "file_exists", "path": "out\\a"}, "backslash", "'/'"),
        ({"type": "json_schema", "schema": {"type": "text"}}, "not a valid JSON", "correct"),
        ({"type": "json_schema", "schema": {"pattern": "("}}, "not a valid pattern", "escape"),
        ({"type": "shouts", "marks": "many"}, "'marks' of the 'shouts' grader", "correct"),
    ],
)
def test_a_fault_has_a_cause_and_a_fix(spec, cause, fix):
    [(said_cause, said_fix)] = problems(spec)
    assert cause in said_cause
    assert fix in said_fix


def test_every_fault_inside_all_is_listed():
    inner = {"type": "all", "graders": [{"type": "shouts", "marks": 1}, {"type": "exact"}]}
    found = problems({"type": "all", "mode": 1, "graders": [{"type": "x"}, inner]})
    assert [cause for cause, _ in found] == [
        "unknown key 'mode' in the 'all' grader",
        "in 'all', item 1: unknown grader type 'x'",
        "in 'all', item 2: in 'all', item 2: the 'exact' grader lacks the key 'expect'",
    ]


def test_a_users_own_type_works_inside_all():
    grader = parse_grader({"type": "all", "graders": [{"type": "shouts", "marks": 2}]}, TYPES)
    assert grader("a!!").hard == 1
    assert grader("a!").detail == "shouts failed"


def test_endless_nesting_is_refused():
    spec = {"type": "all"}
    spec["graders"] = [spec]
    assert "nested over 50 deep" in problems(spec)[0][0]


def test_constructors_refuse_what_case_files_do():
    with pytest.raises(ValueError, match="empty list"):
        contains_all([])


@pytest.mark.parametrize(
    "pattern",
    [
        "a{9999999}",
        "(a{3000}){3000}",
        "(?x)(a{ 3000 }) # )\n { 3000 }",
        "[[:alpha:][](a{3000}){3000}]",
        "(a)?(?(1)b|(?=(c{3000}?){3000}+))",
        "(" * 22 + "ab" + ")+" * 22,
        "(" * 4000 + ")" * 4000,
        "a" * 20_000,
        r"(?fi)[\w-ß]{5000}",
        "(?R)",
    ],
    ids=lambda pattern: pattern[:30],
)
def test_a_pattern_that_would_exhaust_memory_is_refused(pattern):
    assert len(problems({"type": "regex_all", "patterns": pattern})) == 1


def test_long_ordinary_patterns_are_not_refused():
    uuid = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    pattern = r"(?x) ^ (\p{L}+ \s)+ .{0,1000000}" + uuid * 20
    assert regex_all(pattern)("é " + "01234567-0123-0123-0123-0123456789ab" * 20).hard


KEYS = sorted({field.alias or key for k in BUILT_IN for key, field in k.model_fields.items()})
WORDS = st.sampled_from([*TYPES, *KEYS, "$ref", "$id", "$schema", "#", "pattern", "items"])
PATTERNS = st.text(r"()[]{}?*+|\^$<>=!:#,19axPRVL-", max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | WORDS | PATTERNS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@st.composite
def specs(draw):
    name = draw(st.sampled_from(sorted(TYPES)))
    keys = [field.alias or key for key, field in TYPES[name].model_fields.items()]
    return draw(st.dictionaries(st.sampled_from(keys), VALUES, max_size=3)) | {"type": name}


@settings(max_examples=300)
@given(specs() | VALUES)
def test_any_spec_gives_a_grader_or_our_own_error(spec):
    try:
        outcome = [(parse_grader(spec, TYPES).type, "")]
    except SpecError as error:
        outcome = error.problems
    assert outcome
    assert all(cause and isinstance(fix, str) for cause, fix in outcome)
