"""`max_cost` through the real Claude Code, which works out each call's cost itself."""

import pytest

from support.agent_server import AgentServer
from support.project import topic_cases

pytestmark = pytest.mark.slow


def test_the_reported_cost_is_counted_and_capped_with_no_model_named(project, monkeypatch):
    with AgentServer(lambda turn: "billing") as server:
        server.serve("claude-code", monkeypatch)
        project.settings(target="claude-code", min_score=0)
        project.suite(cases=topic_cases(1))
        assert project.run("--skillopt", max_cost=5).ret == 0
        one = project.report()["usage"]["target"]["cost"]
        assert one > 0

        project.suite(cases=topic_cases(8))
        result = project.run("--skillopt", "--skillopt-fresh", max_cost=f"{2.5 * one:.9f}")
    used = project.report()["usage"]["target"]
    assert (result.ret, used["calls"], used["cost"]) == (1, 2, pytest.approx(2 * one))
    result.stdout.fnmatch_lines(["*claude-code cannot be stopped in mid-call*"])
