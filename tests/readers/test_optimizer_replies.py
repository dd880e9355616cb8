import pytest

from pytest_skillopt._core import limits
from pytest_skillopt._core.json_reply import object_in
from pytest_skillopt._training.replies import read_proposal


def test_a_whole_number_may_have_a_point():
    assert read_proposal('{"edits": [], "budget": 2.0}').budget == 2


def test_the_search_inside_wrappers_is_bounded(monkeypatch):
    reply = '{"a":' * 20 + '{"edits": []}' + "}" * 20
    assert object_in(reply, "edits") == {"edits": []}
    monkeypatch.setattr(limits, "REPLY_BYTES", len(reply))
    with pytest.raises(ValueError, match="no JSON object"):
        object_in(reply, "edits")
