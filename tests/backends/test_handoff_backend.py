import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_skillopt._core.errors import FatalError, PausedError
from support.backends import build, request


def pause(root, asked):
    """The request file and the answer file that the pause names."""
    with pytest.raises(PausedError) as caught:
        build("handoff", root=root).complete(asked)
    question, answer = (
        root / line[line.index(root.anchor) :] for line in str(caught.value).splitlines()
    )
    return question, answer


def blocks(question):
    tokens = MarkdownIt().parse(question.read_text())
    return [token.content.removesuffix("\n") for token in tokens if token.type == "fence"]


@pytest.mark.posix("checks file modes")
def test_the_request_file_holds_all_that_is_needed(tmp_path):
    schema = {"type": "object"}
    question, answer = pause(tmp_path, request("Task", "Rules", "reflect", schema=schema))
    assert question.parent == answer.parent == tmp_path / ".skillopt" / "handoff"
    assert question.name.startswith("reflect-")
    assert blocks(question) == [str(answer), "Rules", "Task", json.dumps(schema, indent=2)]
    assert (tmp_path / ".skillopt").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("saved", [b"a\nb", b"\xef\xbb\xbfa\r\nb\r\n"])
def test_the_answer_is_the_reply(tmp_path, saved):
    pause(tmp_path, request())[1].write_bytes(saved)
    assert build("handoff", root=tmp_path).complete(request()).text == "a\nb"


@pytest.mark.parametrize("saved", [b"", b"\xef\xbb\xbf \r\n"])
def test_an_empty_answer_means_not_yet(tmp_path, saved):
    files = pause(tmp_path, request())
    files[1].write_bytes(saved)
    assert pause(tmp_path, request()) == files


def test_an_answer_in_another_encoding_is_named(tmp_path):
    pause(tmp_path, request())[1].write_text("yes", encoding="utf-16")
    with pytest.raises(FatalError, match=r"(?s)answer\.md.*save it as UTF-8"):
        build("handoff", root=tmp_path).complete(request())


def test_different_requests_never_share_an_answer(tmp_path):
    changes = [{}, {"trial": 1}, {"prompt": "x"}, {"system": "x"}, {"purpose": "../x"}]
    answers = {pause(tmp_path, request(**change))[1] for change in changes}
    assert len(answers) == len(changes)
    assert {answer.parent.name for answer in answers} == {"handoff"}


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["```", "`", "~~~", "\n", "# x", "$form", " "])).map("".join))
def test_no_text_leaves_its_fence(tmp_path, text):
    assert blocks(pause(tmp_path, request(text, text))[0])[1:] == [text.removesuffix("\n")] * 2


@pytest.mark.parametrize(
    ("slip", "why"), [('{"edits": [', "its JSON is not valid"), ("None.", "it holds no JSON")]
)
def test_an_answer_that_is_not_the_json_asked_for_can_be_mended_in_place(tmp_path, slip, why):
    asked = request(schema={"type": "object", "required": ["patterns", "edits"]})
    backend, answer = build("handoff", root=tmp_path), pause(tmp_path, asked)[1]
    answer.write_text(slip)
    with pytest.raises(PausedError, match=f"{answer.name} cannot be used: {why}"):
        backend.complete(asked)
    answer.write_text('Here:\n```json\n{"edits": []}\n```')
    assert backend.complete(asked).text == answer.read_text()


def test_two_answers_that_disagree_are_not_stored(tmp_path):
    asked = request(schema={"type": "object", "required": ["edits"]})
    pause(tmp_path, asked)[1].write_text('{"edits": []} or {"edits": [1]}')
    with pytest.raises(PausedError, match="2 different JSON objects"):
        build("handoff", root=tmp_path).complete(asked)
