import json

import pytest

CASES = [{"id": "a", "task": "Where is A7?", "grader": {"type": "exact", "expect": "yes"}}]
SHOP = {"command": "python", "args": ["${CLAUDE_PROJECT_DIR}/server.py"]}
WRITTEN = "pk4Xw9-in-the-settings"


@pytest.fixture
def project(project):
    project.traits = {"agentic": True, "mcp_transports": ("stdio", "http"), "deterministic": True}
    project.model = lambda request: "yes"
    project.suite(cases=CASES)
    return project


def commit(project):
    for arguments in (["init"], ["add", "."], ["commit", "-m", "base"]):
        project.git(*arguments)


def test_a_file_beside_the_suite_is_neither_ignored_nor_started_unasked(project):
    project.write("triage/.mcp.json", json.dumps({"mcpServers": {"shop": SHOP}}))
    project.run("--skillopt").stdout.fnmatch_lines(["*.mcp.json: *", "*set `mcp: .mcp.json`*"])
    assert project.requests == []
    project.run("--skillopt", mcp="{}").assert_outcomes(passed=1)
    assert project.requests[0].mcp == {}
    project.run("--skillopt", mcp=".mcp.json").assert_outcomes(passed=1)
    assert project.requests[0].mcp["shop"].args == (f"{project.path / 'triage'}/server.py",)

    project.traits = {}
    project.run("--skillopt").stdout.fnmatch_lines(["*.mcp.json is not used: only an agent*"])
    project.run("--skillopt", mcp=".mcp.json").stdout.fnmatch_lines(["*which fake cannot use*"])
    assert project.requests == []


def test_a_change_to_a_server_makes_new_calls(project, monkeypatch):
    def calls():
        project.run("--skillopt").assert_outcomes(passed=1)
        return len(project.requests)

    shop = SHOP | {"env": {"KEY": "${SHOP_KEY}", "STOCK": "stock.csv"}}
    project.write("tools/servers.json", json.dumps({"shop": shop}))
    project.settings("triage", mcp="../tools/servers.json")
    for name in ("orders.py", "stock.csv", "other.py"):
        project.write(f"tools/{name}", "")
    project.write("tools/server.py", "import orders")
    assert calls() == 1
    project.write("tools/other.py", "a = 1")
    monkeypatch.setenv("SHOP_KEY", "another")
    assert calls() == 0
    for name in ("orders.py", "stock.csv"):
        project.write(f"tools/{name}", "a = 1")
        assert calls() == 1
    project.write("tools/servers.json", json.dumps({"store": shop}))
    assert calls() == 1


def test_the_gate_names_a_changed_server_and_shows_none_of_its_values(project):
    project.write("triage/server.py", "")
    project.settings("triage", mcp={"shop": SHOP | {"env": {"PLACE": WRITTEN}}})
    commit(project)
    project.write("notes.txt", "Not the server's.")
    project.git("add", ".")
    project.run("--skillopt-gate", "--skillopt-base=main")
    assert project.requests == []
    project.settings("triage", mcp={"shop": SHOP})
    result = project.run("--skillopt-gate", "--skillopt-base=main")
    assert len({request.mcp["shop"].cwd for request in project.requests}) == 2
    shown = result.stdout.str() + project.out("report.json").read_text()
    assert "MCP server shop" in shown
    assert WRITTEN not in shown


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{\n"shop": {},\n}', "servers.json:*: *"),
        ("[]", "*this lists no MCP servers"),
        ('{\n"shop": {"comand": "x"}}', "servers.json:2: *unknown key 'comand'"),
        ('{"shop": {"command": "x", "url": "y"}}', "*either `command` or `url`"),
        ('{"shop": {"url": "y", "env": {"A": "b"}}}', "*has `env`, which no http server takes"),
        (f'{{"shop": {{"command": "x", "env": "{WRITTEN}"}}}}', "*has a wrong `env`"),
        ('{"../shop": {"command": "x"}}', "*a name that not every agent takes"),
        (None, "*`mcp` names servers.json, which is not a file"),
    ],
)
def test_a_mistake_is_found_before_any_call(project, text, problem):
    if text:
        project.write("triage/servers.json", text)
    result = project.run("--skillopt", mcp="servers.json")
    result.stdout.fnmatch_lines([f"*{problem}*"])
    assert WRITTEN not in result.stdout.str()
    assert result.ret != 0
    assert project.requests == []
