"""Whole runs through the real SDKs: what a provider's cache sees, and what a second run loads."""

import json
import re
from threading import Lock

import pytest

from support.chat_server import ChatServer, Text
from support.project import SEED, topic_cases

MODELS = {"anthropic": "anthropic:claude-sonnet-4-6", "openai": "openai:gpt-4o"}
DOLLARS_PER_MILLION = {
    "anthropic": {"plain": 3, "written": 3.75, "read": 0.3, "output": 15},
    "openai": {"plain": 2.5, "written": 2.5, "read": 1.25, "output": 10},
}
SYSTEM, TASK, REPLY = 2000, 50, 10


@pytest.fixture(scope="module")
def _sdks():
    """Before pytester, which forgets what a test imported."""
    for name in (*MODELS, "genai_prices.data"):
        pytest.importorskip(name)


@pytest.fixture(params=MODELS)
def api(_sdks, request, project):
    project.settings(target=MODELS[request.param], optimizer=MODELS[request.param])
    return request.param


@pytest.fixture
def server(monkeypatch):
    """Caches a system prompt: Anthropic's way only if it is marked, OpenAI's if it comes first."""
    cached, lock = set(), Lock()

    def respond(call):
        if call.api == "anthropic":
            cacheable = "cache_control" in call.body["system"][-1]
        else:
            cacheable = call.body["messages"][0]["role"] == "system"
        with lock:
            hit = call.system in cached
            cached.update([call.system] * cacheable)
        return Text(
            json.dumps({"edits": [], "guidance": ""}),
            input_tokens=SYSTEM + TASK,
            output_tokens=REPLY,
            cache_read_tokens=SYSTEM * hit,
            cache_write_tokens=SYSTEM * (cacheable and not hit and call.api == "anthropic"),
        )

    with ChatServer(respond) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def test_the_skill_is_read_from_the_cache_and_priced_so(project, api, server):
    project.suite(cases=topic_cases(5))
    project.run("--skillopt").stdout.fnmatch_lines(["target: 5 calls*(8,000 cached)*"])
    price, used = DOLLARS_PER_MILLION[api], project.report()["usage"]["target"]
    skill = SYSTEM * (price["written"] + 4 * price["read"])
    cases = 5 * (TASK * price["plain"] + REPLY * price["output"])
    assert (used["input_tokens"], used["cached_tokens"]) == (5 * (SYSTEM + TASK), 4 * SYSTEM)
    assert used["cost"] == pytest.approx((skill + cases) / 1e6)


def test_the_optimizer_is_sent_what_is_stable_first(project, api, server):
    project.suite(cases=topic_cases(24), minibatch_size=2, batch_size=4)
    project.run("--skillopt-train")
    asked = [call for call in server.calls if call.schema]
    assert len({call.system for call in asked}) == 1
    assert project.report()["usage"]["optimizer"]["cached_tokens"] == SYSTEM * (len(asked) - 1)
    first, second = (call.prompt.partition(SEED.splitlines()[-1]) for call in asked[:2])
    assert first[:2] == second[:2]
    assert first[2] != second[2]


def test_a_second_run_makes_no_call_and_imports_no_sdk(project, api, server, monkeypatch):
    project.suite(cases=topic_cases(2))
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for expected in ({api, "httpx2", "genai_prices"}, set()):
        result = project.pytester.runpytest_subprocess("--skillopt", "-s")
        result.assert_outcomes(failed=2)
        imported = set(re.findall(r"import time:.*\| +(\w+)", result.stderr.str()))
        assert imported & {*MODELS, "httpx2", "genai_prices", "distributed"} == expected
        assert len(server.calls) == 2
