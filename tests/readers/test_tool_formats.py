"""`claude plugin eval`, dotnet/skills, Tessl, trigger-cases.json and Skeval's checks."""

import json

import pytest
import yaml

from skillopt_graders import Reply, ToolCall
from skillopt_graders.internal import Context


@pytest.fixture
def did(tmp_path):
    """A reply that left these files. Its judge fails the criteria that hold `hard`."""

    def judge(system, prompt, schema, read):
        lines = prompt.rpartition("<criteria-")[2].splitlines()[1:-1]
        verdicts = [
            {"criterion": number, "reason": "So.", "passed": "hard" not in line}
            for number, line in enumerate(lines, 1)
        ]
        return read(json.dumps({"verdicts": verdicts}))

    def reply(text="Done.", files=(), **more):
        (workspace := tmp_path / "workspace").mkdir(exist_ok=True)
        for name, content in dict(files).items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(content)
        return Reply(text, workspace=workspace, _context=Context(judge=judge), **more)

    return reply


def plugin_case(project, *graders, **keys):
    graders = [{"name": f"g{number}", **each} for number, each in enumerate(graders)]
    text = yaml.safe_dump({"execution": {"prompt": "Go"}, "graders": graders, **keys})
    return project.read(text, "evals/group/one/case.yaml")[0]


SAYS_DONE = {"type": "regex", "pattern": "Done"}
LOADS = {"type": "tool_used", "tool": "Skill", "input_match": r'"skill"\s*:\s*"(?:[\w-]+:)?notes"'}


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_plugin_case_in_markdown(project, did, save):
    project.write("evals/a/graders/tone.md", save("---\ntype: llm\nweight: 3\n---\n\nIt is hard\n"))
    project.write("evals/a/graders/word.md", save("---\ntype: regex\nflags: i\n---\n^done\n"))
    [case] = project.read(save("---\nmax_turns: 5\n---\n\nTake notes.\n"), "evals/a/prompt.md")
    assert (case.id, case.task, case.unforced, case.trigger) == ("a", "Take notes.", True, False)
    grade = case.grader(did())
    assert (grade.hard, grade.soft) == (0, 0.25)


def test_a_mistake_in_a_plugin_case_is_shown_in_its_own_file(project):
    grader = project.write("evals/a/graders/tone.md", "---\ntype: llm\nweight: a: b\n---\nKind\n")
    [problem] = project.problems("Go", "evals/a/prompt.md")
    assert (problem.where, problem.line) == (grader, 3)
    project.write("evals/a/graders/tone.md", "---\ntype: llm\nKind\n")
    assert "'tone' has no frontmatter" in project.read("Go", "evals/a/prompt.md")[0].lacks


def test_loading_the_skill_is_scored_only_where_the_cli_scores_it(project, did):
    unloaded = did(skill_triggered=False)
    shown = plugin_case(project, SAYS_DONE, LOADS)
    assert (shown.id, shown.trigger, shown.grader(unloaded).hard) == ("group/one", False, 1)
    for graders in ([LOADS], [SAYS_DONE, LOADS | {"arm": "both"}]):
        scored = plugin_case(project, *graders)
        assert (scored.trigger, scored.grader(unloaded).hard) == (True, 0)
    assert plugin_case(project, LOADS | {"min": 0, "max": 0}).grader(unloaded).hard
    none_at_all = plugin_case(project, {"type": "tool_used", "tool": "Skill", "min": 0, "max": 0})
    sibling = ToolCall("Skill", {"skill": "other"})
    assert not none_at_all.grader(did(skill_triggered=False, tool_calls=(sibling,))).hard


def test_a_given_file_is_not_one_that_was_created(project, did):
    project.write("evals/group/one/data/a.csv")
    check = {"type": "file_exists", "path": "**/*.csv"}
    case = plugin_case(project, check, context={"add_dirs": ["data"]})
    assert list(case.files) == ["data/a.csv"]
    assert [case.grader(did(files={name: ""})).hard for name in ("data/a.csv", "b.csv")] == [0, 1]


@pytest.mark.parametrize(
    ("grader", "keys", "named"),
    [
        ({"type": "baseline", "baseline_file": "a.jsonl"}, {}, "'baseline'"),
        (SAYS_DONE | {"target": "trace"}, {}, "'trace'"),
        (SAYS_DONE | {"flags": "y"}, {}, "flags 'y'"),
        (SAYS_DONE | {"negate": True}, {}, "'negate'"),
        ({"type": "regex", "pattern": "(?i)done"}, {}, "invalid pattern"),
        ({"type": "tool_used", "tool": "mcp__x__y"}, {}, "'mcp__x__y'"),
        (LOADS | {"input_match": "other"}, {}, "`input_match`"),
        (SAYS_DONE, {"context": {"scaffold_script": "a.sh"}}, "`scaffold_script`"),
        (SAYS_DONE, {"execution": {"prompt": "/plug:deploy now"}}, "/deploy"),
        (SAYS_DONE, {"plugins": ["../elsewhere"]}, "'../elsewhere'"),
    ],
)
def test_what_a_plugin_case_cannot_have_here_is_named(project, grader, keys, named):
    case = plugin_case(project, SAYS_DONE, grader, **keys)
    assert case.grader is None
    assert named in case.lacks


def dotnet_case(project, kind="scenarios", head=(), **keys):
    text = yaml.safe_dump({kind: [{"name": "One", "prompt": "Go", **keys}], **dict(head)})
    return project.read(text, "tests/eval.yaml")[0]


@pytest.mark.parametrize(
    ("validator", "vally", "passes"),
    [
        ({"type": "output_contains", "value": "DONE"}, {"substring": "DONE"}, (1, 1)),
        ({"type": "output_not_contains", "value": "done"}, {"substring": "done"}, (0, 0)),
        ({"type": "output_matches", "pattern": "DONE"}, {"pattern": "DONE"}, (1, 0)),
        ({"type": "output_matches", "pattern": "(?im)^BYE"}, {"pattern": "(?im)^BYE"}, (1, 1)),
        ({"type": "output_not_matches", "pattern": "^bye"}, {"pattern": "^bye"}, (1, 1)),
        ({"type": "file_exists", "path": "*.cs"}, {"path": "*.cs"}, (0, 0)),
        ({"type": "file_exists", "path": "**/a.CS"}, {"path": "**/a.CS"}, (1, 0)),
        ({"type": "file_not_exists", "path": "src/*.md"}, {"path": "src/*.{md,cs}"}, (1, 0)),
        ({"type": "file_contains", "path": "src/*", "value": "CLASS"}, None, (0, 0)),
        ({"type": "file_not_contains", "path": "none", "value": "x"}, None, (0, 1)),
        ({"type": "exit_success"}, {}, (1, 1)),
    ],
)
def test_each_generation_of_dotnet_keeps_its_meaning(project, did, validator, vally, passes):
    config = {k: v for k, v in validator.items() if k != "type"} if vally is None else vally
    graders = [{"type": validator["type"].replace("_", "-"), "config": config}]
    cases = (
        dotnet_case(project, assertions=[validator]),
        dotnet_case(project, "stimuli", graders=graders),
    )
    reply = did("Done.\nbye", {"src/A.cs": "class A {}"})
    assert tuple(case.grader(reply).hard for case in cases) == passes


def test_a_scenario_gets_its_files_and_its_tools(project, did):
    copied, named = project.write("tests/app/a.cs"), project.write("fixtures/log.txt")
    files = [{"path": "b.cs", "content": "B"}, {"path": "in.txt", "source": "fixtures/log.txt"}]
    setup = {"copy_test_files": True, "files": files}
    case = dotnet_case(project, setup=setup, expect_tools=["bash"], rubric=["Fixes it"])
    assert dict(case.files).pop("b.cs").data == b"B"
    assert (case.input_paths, list(case.files)) == ([copied, named], ["app/a.cs", "in.txt", "b.cs"])
    assert [case.grader(did(tool_calls=c)).soft for c in ((), (ToolCall("Bash"),))] == [0.5, 1]
    escaping = "scenarios:\n- {name: a, prompt: b, setup: {files: [{path: ../x, content: c}]}}"
    assert "not a path in the workspace" in project.problems(escaping, "eval.yaml")[0].cause


def test_vally_weighs_by_type_against_its_threshold(project, did):
    source = project.write("tests/app/a.cs")
    head = {
        "agent_environment": {"files": [{"src": "app", "dest": "."}]},
        "scoring": {"threshold": 0.7, "weights": {"prompt": 0.4, "exit-success": 0.6}},
    }
    graders = [{"type": "prompt"}, {"type": "exit-success"}]
    case = dotnet_case(project, "stimuli", head, graders=graders, rubric=["easy", "hard"])
    grade = case.grader(did())
    assert (case.files, grade.hard, round(grade.soft, 6)) == ({"a.cs": source}, 1, 0.8)


@pytest.mark.parametrize(
    ("kind", "keys", "named"),
    [
        ("scenarios", {"setup": {"commands": ["dotnet build"]}}, "`commands`"),
        ("scenarios", {"max_turns": 3}, "'max_turns'"),
        ("scenarios", {"assertions": [{"type": "run_command_and_assert"}]}, "'run_command_and"),
        ("stimuli", {"graders": [{"type": "tool-calls"}]}, "'tool-calls'"),
        ("stimuli", {"environment": "shared"}, "'shared'"),
        ("stimuli", {"turns": ["a", "b"]}, "`turns`"),
    ],
)
def test_what_an_eval_yaml_cannot_have_here_is_named(project, kind, keys, named):
    assert named in dotnet_case(project, kind, rubric=["Fine"], **keys).lacks


def test_a_tessl_scenario_is_a_weighted_rubric(project, did):
    items = [("Easy", 80), ("Other hard", 20)]
    checklist = [{"name": name, "description": "Does it", "max_score": n} for name, n in items]
    criteria = {"context": "Why", "type": "weighted_checklist", "checklist": checklist}
    project.write("evals/s-1/task.md", "# Task\n")
    given, shared = project.write("evals/s-1/inputs/a.txt"), project.write("evals/repo/b.txt")
    fixture = {"type": "directory", "path": "../repo", "installPath": "."}
    project.write("evals/s-1/scenario.json", {"fixtures": {"code": fixture}})
    [case] = project.read(criteria, "evals/s-1/criteria.json")
    assert (case.id, case.task, case.reference_text) == ("s-1", "# Task", "Why")
    assert case.files == {"inputs/a.txt": given, "b.txt": shared}
    assert (case.grader(did()).hard, case.grader(did()).soft) == (0, 0.8)
    project.write("evals/s-1/scenario.json", {"fixtures": {"code": {"type": "commit"}}})
    project.write("evals/s-1/setup.sh")
    [case] = project.read(criteria, "evals/s-1/criteria.json")
    assert "'code'" in case.lacks
    assert "setup script" in case.lacks


@pytest.mark.parametrize(
    "content",
    [
        [{"prompt": "a", "expected": "trigger"}, {"prompt": "b", "expected": "no_trigger"}],
        {"cases": [{"input": "a", "expect": True}, {"input": "b", "expect": "do-not-select"}]},
        {"shouldTrigger": ["a"], "shouldNotTrigger": ["b"]},
        {"positive": [{"text": "a"}], "negative": [{"text": "b"}]},
    ],
)
def test_trigger_cases_in_their_many_spellings(project, content):
    cases = project.read(content, "evals/trigger-cases.json")
    assert [(case.task, case.grader.expect) for case in cases] == [("a", True), ("b", False)]


@pytest.mark.parametrize(
    ("check", "passes"),
    [
        ({"type": "file-exists", "path": "out/a.md"}, 1),
        ({"type": "file-exists", "path": "out"}, 0),
        ({"type": "json-valid", "path": "out/a.md"}, 0),
        ({"kind": "output", "method": "judge", "prompt": "hard", "mustPass": True}, 0),
        ({"kind": "workspace", "method": "file-contains", "path": "out/a.md", "pattern": "tw"}, 1),
        ({"type": "file-absent", "path": "out/a.md"}, 0),
        ({"type": "regex-match", "pattern": "^DONE", "flags": "i"}, 1),
        ({"type": "regex-match", "pattern": "^two", "target": {"file": "out/a.md"}}, 0),
        ({"type": "file_exists", "path": "out/*.md"}, 1),
        ({"type": "file_matches_glob", "glob": "**/*.{md,txt}", "min_count": 2}, 0),
        ({"type": "file_matches_glob", "glob": "**/*.md", "content_pattern": "tw."}, 1),
    ],
)
def test_typed_checks_of_evals_json(project, did, check, passes):
    [case] = project.read({"evals": [{"prompt": "Go", "assertions": [check]}]}, "evals/evals.json")
    assert case.grader(did(files={"out/a.md": "one\ntwo"})).hard == passes


def test_skevals_setup_is_read_or_refused(project):
    source = project.write("evals/files/repo/a.txt")
    seeded = {
        "kind": "seeded",
        "sources": [{"from": "files/repo"}],
        "mountMode": "flatten-contents",
    }
    evals = [{"prompt": "Go", "assertions": ["Fine"], "setup": s} for s in (seeded, {"kind": "x"})]
    first, second = project.read({"evals": evals}, "evals/evals.json")
    assert (first.files, first.lacks) == ({"a.txt": source}, "")
    assert "`setup`" in second.lacks
