import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillopt_graders as g
from skillopt_graders import GraderError, Reply, ToolCall
from skillopt_graders._text import graded_text


def test_check_raises_with_the_detail():
    assert g.contains_all("fixed").check("Fixed a bug").hard == 1
    with pytest.raises(AssertionError, match=r"^missing 'added'$"):
        g.contains_all(["fixed", "added"]).check("fixed a bug")


def test_importing_is_light():
    heavy = "{'pytest', 'pytest_skillopt', 'regex', 'jsonschema', 'markdown_it'}"
    code = f"import sys, skillopt_graders; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("text", "graded"),
    [
        (" plain \n", " plain \n"),
        ("\n<think>no</think>\n\nyes", "yes"),
        ("<think>cut off", ""),
        ("a <think>b</think>", "a <think>b</think>"),
        ("<think>a</think>\n<think>b</think>yes", "yes"),
        ("<think>a</think><think>b", ""),
        ("<think>I end with `</think>`. Maybe no", ""),
        ('<think>{"a": "</think>"} no\n</think>\nyes', "yes"),
        ("<think>no</think>`yes`", "`yes`"),
        ("<think>no</think>Write `</think>` last", "Write `</think>` last"),
        ("Maybe no.\n</think>\n\nyes", "yes"),
        ("Maybe no.</think>yes", "yes"),
        ("no</think>no again</think>yes", "yes"),
        ("<answer>no</answer>\n</think>\nyes", "yes"),
        ("I am in <think> tags. No?\n</think>\nyes", "yes"),
        ('He is 5" tall.</think>{"a": 1}', '{"a": 1}'),
        ('So "no"</think>"yes"', '"yes"'),
        ("```\nno\n</think>\n```\nyes\n```", "```\nyes\n```"),
        ("no\n</think>", ""),
        *(
            (text, text)
            for text in (
                '{"tag": "a \\"b</think>c"}',
                "Split on `</think>` first",
                "Split on '</think>' first",
                "The </think> tag ends it",
                "Like so:\n```\nhm\n</think>\nyes\n```",
                "A template:\n<think>\nhm\n</think>\nyes",
            )
        ),
        pytest.param("a</think>" * 100_000 + "yes", "yes", id="many-closing-tags"),
        ("<think><answer>no</answer></think>yes", "yes"),
        ("<answer>no</answer> or <answer>\nyes\n</answer>.", "yes"),
        ("I use <answer> tags: <answer>yes</answer></answer>", "yes"),
        ("<answer>yes</answer><answer>cut off", "yes"),
        ("<answer></answer>no", ""),
        ("</answer><answer>", "</answer><answer>"),
        pytest.param("<answer>" * 500_000, "<answer>" * 500_000, id="many-open-tags"),
    ],
)
def test_what_is_graded(text, graded):
    assert graded_text(Reply(text)) == graded


def test_a_detail_is_short_and_holds_no_terminal_escape():
    detail = g.exact("yes")("\x1b[2J" + "no\n" * 100_000).detail
    assert detail.isprintable()
    assert len(detail) < 400


def test_a_backtracking_pattern_is_an_error():
    with pytest.raises(GraderError, match="did not finish matching"):
        g.regex_all("^(a|aa)+$")("a" * 100 + "!")


@pytest.mark.parametrize(("unit", "count"), [("chars", 14), ("words", 3), ("lines", 2)])
def test_length_bounds_are_inclusive(unit, count):
    text = "\none two\n\nthree\n"
    assert g.length(**{f"min_{unit}": count, f"max_{unit}": count})(text).hard
    assert "too many" in g.length(**{f"max_{unit}": count - 1})(text).detail
    assert "too few" in g.length(**{f"min_{unit}": count + 1})(text).detail


@pytest.mark.parametrize(
    ("text", "hard"),
    [
        ("intro\r\n## key risks\r\n", 1),
        ("# **Key Risks:** ##", 1),
        ("```\n# x\n```\n### Key Risks", 1),
        ("```code``` here\n# Key Risks", 1),
        ("````md\n```\n## Key Risks\n````", 0),
        ("## Key Risks and more", 0),
        ("##Key Risks", 0),
        ("Key Risks", 0),
        ("<!--\n## Key Risks\n-->", 0),
        ("<div>\n<!--\n\n## Key Risks\n-->\n</div>", 0),
        ("<pre>\n## Key Risks\n</pre>", 0),
        ("    ## Key Risks", 0),
        ("> ## Key Risks", 0),
        ("<report>\n## Key Risks\n</report>", 1),
        ("Key Risks\n=========", 1),
        ("## Key\xa0Risks", 1),
    ],
)
def test_section(text, hard):
    assert g.section("Key Risks")(text).hard == hard
    assert g.section("## Key Risks")(text).hard == hard


def test_all_names_its_parts_and_every_miss():
    grade = g.all([g.contains_all(["a", "b"]), g.all_of([g.exact("a"), g.regex_all("z")])])("a")
    assert grade.detail == "missing 'b'\nno match for 'z'"
    assert grade.parts == {
        "1. contains_all: a": True,
        "1. contains_all: b": False,
        "2. all: 1. exact": True,
        "2. all: 2. regex_all: z": False,
    }


def test_all_speaks_for_its_graders():
    graders = [g.exact("a"), g.regex_all("b+"), g.not_contains("c"), g.command("x", sandbox=True)]
    grader = g.all(graders)
    assert (grader._answer(), grader._wanted(), grader._internals()) == ("a", ("a",), ("b+", "x"))
    assert grader._needs() == {"shell", "sandbox"}
    assert g.all([g.exact("a"), g.number(1)])._answer() is None
    assert g.all([g.exact("a", file="f")])._needs() == {"agent", "workspace"}


EVERY_KIND = g.all(
    [
        *(make(["a", "b"]) for make in (g.contains_all, g.contains_any, g.regex_all, g.section)),
        *(make(1) for make in (g.exact, g.number, g.not_contains)),
        g.length(max_words=2),
        g.json_schema({"items": {"type": "integer"}, "uniqueItems": True}),
    ]
)
PIECES = ["<think>", "</think>", "<answer>", "</answer>", "```", "\ud800", *"\n #ab19e-.,[]{}"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_any_reply_gets_a_grade_with_the_same_parts(text):
    grade = EVERY_KIND(text)
    assert 0 <= grade.soft < 1
    assert grade.detail.encode()
    assert list(grade.parts) == list(EVERY_KIND("").parts)


@pytest.fixture
def reply(tmp_path):
    workspace = tmp_path / "workspace"
    (workspace / "out").mkdir(parents=True)
    (workspace / "out/a.txt").write_text("\ufeff<answer>a</answer> b", encoding="utf-8")
    (workspace / "inside").symlink_to("out/a.txt")
    (tmp_path / "private").write_text("a")
    (workspace / "outside").symlink_to(tmp_path / "private")
    (workspace / "up").symlink_to(tmp_path)
    (workspace / "loop").symlink_to("loop")
    os.mkfifo(workspace / "pipe")
    return Reply("the reply", workspace=workspace)


@pytest.mark.posix("makes symlinks")
@pytest.mark.parametrize("name", ["out/a.txt", "inside"])
def test_a_file_is_graded_whole_in_place_of_the_reply(reply, name):
    assert g.exact("<answer>a</answer> b", file=name)(reply).hard
    assert g.contains_all("reply", file=name)(reply).detail == f"{name}: missing 'reply'"


@pytest.mark.posix("makes symlinks")
@pytest.mark.parametrize("name", ["none", "out", "outside", "up/private", "loop", "pipe"])
def test_what_is_no_file_of_the_workspace_is_a_miss(reply, name):
    assert g.not_contains("z", file=name)(reply).detail == f"the workspace has no file {name!r}"
    assert g.regex_all("^", file=name)(reply).parts == {"^": False}


@pytest.mark.posix("makes symlinks")
def test_a_file_past_the_limit_is_an_error(reply):
    os.truncate(reply.workspace / "out/a.txt", 10**9)
    with pytest.raises(GraderError, match="over the limit"):
        g.contains_all("a", file="out/a.txt")(reply)


@pytest.mark.posix("makes symlinks")
def test_file_exists(reply):
    grade = g.file_exists(["out/", "out/a.txt", "none", "outside"])(reply)
    assert (grade.hard, grade.soft) == (0, 0.5)
    assert grade.detail == "the workspace has no 'none', 'outside'"


@pytest.mark.parametrize(
    "grader", [g.file_exists("a"), g.exact("a", file="a"), g.skill_triggered(False)]
)
def test_a_chat_reply_cannot_be_graded_on_actions(grader):
    with pytest.raises(GraderError, match="use an agent"):
        grader("a")


@pytest.mark.parametrize("expect", [True, False])
@pytest.mark.parametrize("loaded", [True, False])
def test_skill_triggered(expect, loaded):
    assert g.skill_triggered(expect)(Reply("", skill_triggered=loaded)).hard == (expect == loaded)


@pytest.mark.parametrize(
    ("grader", "detail"),
    [
        (g.tool_called("bash"), ""),
        (g.tool_called("Bash", arguments_contain='fill.py "a"'), ""),
        (g.tool_called("Bash", arguments_contain="argv", expect=False), ""),
        (g.tool_called("Read"), "no call of 'Read'; called 'Bash', 'Write'"),
        (g.tool_called("Write"), "every call of 'Write' failed"),
        (g.tool_called("Write", expect=False), "must not call 'Write'"),
    ],
)
def test_tool_called(grader, detail):
    calls = (ToolCall("Bash", {"argv": ["-c", 'fill.py "a"']}), ToolCall("Write", failed=True))
    grade = grader(Reply("", tool_calls=calls))
    assert (grade.hard, grade.detail) == (not detail, detail)
