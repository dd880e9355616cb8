"""One case, graded by the real `claude plugin eval` and by us."""

import json
import subprocess

import pytest
import yaml

from support.agent_server import AgentServer, Call, Load, Write, steps

A_FILE = {"source": "file", "path": "./a.md"}
GRADERS = [
    {"type": "tool_used", "tool": "Skill", "input_match": '"skill":"(plug:)?triage"'},
    {"type": "tool_used", "tool": "Read"},
    {"type": "tool_used", "tool": "Write", "max": 1},
    {"type": "tool_used", "tool": "Write", "input_match": '"file_path":"/.*/out/b\\.md"'},
    {"type": "tool_used", "tool": "Write", "input_match": "café"},
    {"type": "tool_used", "tool": "Write", "input_match": "CAFÉ"},
    {"type": "tool_used", "tool": "Edit", "min": 0, "max": 0},
    {"type": "tool_order", "before": "Read", "after": {"tool": "Write", "input_match": "caf"}},
    {"type": "tool_order", "before": "Write", "after": "Read"},
    {"type": "regex", "pattern": "^done"},
    {"type": "regex", "pattern": "^done", "flags": "im", "match": "count:2"},
    {"type": "regex", "pattern": "Done.+done", "flags": "s", "match": "not_contains"},
    {"type": "regex", "pattern": "^a\\.md\\nout/b\\.md$", "target": "files"},
    {"type": "regex", "pattern": "caf\\w", "target": A_FILE},
    {"type": "regex", "pattern": "x", "match": "not_contains", "target": A_FILE},
    {"type": "regex", "pattern": "x", "match": "not_contains", "target": A_FILE | {"path": "no"}},
    *({"type": "file_exists", "path": p} for p in ("b.md", "**/a.md", "o**.md", "out", "{a,z}.md")),
    {"type": "file_exists", "path": "*/?.md", "exists": False},
]


def test_every_grader_gives_the_clis_verdict(project, monkeypatch):
    project.suite("skills/triage")
    project.write(".claude-plugin/plugin.json", '{"name": "plug"}')
    project.write("evals/one/prompt.md", "---\nallowed_tools: [Read, Skill, Write]\n---\nGo")
    for number, keys in enumerate(GRADERS):  # With these weights, a score tells every verdict.
        text = yaml.safe_dump({**keys, "weight": 2**number, "arm": "both"})
        project.write(f"evals/one/graders/{number}.md", f"---\n{text}---\n")
    missing = Call("Read", {"file_path": str(project.path / "missing")})
    script = steps(
        Load("triage"), missing, Write("out/b.md", ""), Write("a.md", "café"), "Done\ndone"
    )
    command = "claude plugin eval . --trust-plugin --runs 1 --ablation none --no-publish"
    with AgentServer(script) as server:
        target = server.serve("claude-code", monkeypatch)
        arguments = [*command.split(), "--json", "theirs.json", "--allow-tools", "Write"]
        subprocess.run(arguments, cwd=project.path, capture_output=True, timeout=120, check=False)
        project.run("--skillopt", target=target)
    theirs = json.loads((project.path / "theirs.json").read_bytes())["cases"][0]["arms"]["with"][0]
    ours = project.report("skills--triage")["cases"][0]
    assert 0 < theirs["score"] < 1
    assert ours["soft"] == pytest.approx(theirs["score"], abs=1e-9)
