import json

import pytest

from pytest_skillopt._core.errors import BackendError, FatalError, TransientError
from support.backends import build, request

pytestmark = pytest.mark.posix("runs sh")


def test_the_request_is_the_input_and_never_part_of_the_command():
    sent = {"purpose": "merge", "system": "é\n", "prompt": "$(exit 1)'", "schema": {}, "trial": 2}
    sent["skill_files"] = {"router.md": "Route it."}
    response = build("cmd:cat").complete(request(**sent))
    sent["messages"] = [{"role": "user", "content": sent["prompt"]}]
    assert (json.loads(response.text), response.usage) == (sent, None)


def test_it_runs_in_a_shell_in_the_root_with_the_environment(tmp_path, monkeypatch):
    (tmp_path / "reply").write_bytes(b"\xef\xbb\xbf a:")
    monkeypatch.setenv("WORD", "b")
    backend = build("cmd:cat reply && echo $WORD && echo noise >&2", root=tmp_path)
    assert backend.complete(request("x" * 1_000_000)).text == " a:b"


def test_no_output_is_an_empty_reply():
    assert build("cmd:true").complete(request()).text == ""


@pytest.mark.parametrize(
    ("command", "kind", "message"),
    [
        ("seq 9999 >&2; echo reply; exit 3", BackendError, r"(?s)status 3:.{,1001}\n9999$"),
        ("kill -9 $$", BackendError, "signal 9"),
        ("no-such-program", FatalError, "not found"),
        ("/dev/null", FatalError, "status 126"),
        (r"printf '\377'", BackendError, "not UTF-8"),
        ("yes", BackendError, "more than 4,000,000 bytes"),
    ],
)
def test_failures(command, kind, message):
    with pytest.raises(BackendError, match=message) as caught:
        build(f"cmd:{command}").complete(request())
    assert type(caught.value) is kind


def test_a_hang_is_retried():
    with pytest.raises(TransientError, match=r"within 0\.1 s"):
        build("cmd:sleep 60", timeout=0.1).complete(request())


def test_a_key_on_stderr_is_not_shown(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "dummy-12345678")
    with pytest.raises(BackendError, match="REDACTED") as caught:
        build("cmd:echo $MY_API_KEY >&2; false").complete(request())
    assert "12345678" not in str(caught.value)


def test_no_command():
    with pytest.raises(FatalError, match="cmd:COMMAND"):
        build("cmd")


def test_a_test_that_changes_the_environment_does_not_reach_the_command(monkeypatch):
    monkeypatch.setenv("WORD", "before")
    backend = build("cmd:echo $WORD")
    monkeypatch.setenv("WORD", "after")
    assert backend.complete(request()).text == "before"
