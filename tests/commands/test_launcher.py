"""`skillopt train --skill S --cases C --out D`, and the flags of SkillOpt's launcher."""

import json

import pytest

from support.fronts import skillopt as skillopt
from support.project import SEED, rule, topic_cases

PROMPT = "Name the queue.\n"
LOOSE = ("--skill", "prompts/router.txt", "--cases", "data/tickets.jsonl")


@pytest.fixture(autouse=True)
def _loose_files(project):
    project.write("prompts/router.txt", PROMPT)
    project.write("data/tickets.jsonl", "\n".join(map(json.dumps, topic_cases(24))))


@pytest.fixture
def plan(skillopt):
    return lambda *flags: skillopt("train", *LOOSE, "--dry-run", *flags)


def test_the_best_skill_lands_directly_in_out(project, skillopt):
    assert skillopt("train", *LOOSE, "--out", "runs/first").ret == 0
    best = (project.path / "runs/first/best_skill.md").read_text()
    assert best.startswith(PROMPT)
    assert rule("refund") in best
    assert (project.path / "prompts/router.txt").read_text() == PROMPT
    assert not (project.path / "skillopt-out").exists()


def test_without_out_each_prompt_has_its_own_folder(project, skillopt):
    project.write("prompts/other.txt", PROMPT)
    assert skillopt("train", *LOOSE).ret == 0
    assert skillopt("train", "--skill", "prompts/other.txt", *LOOSE[2:]).ret == 0
    assert len(list(project.path.glob("skillopt-out/prompts--*/best_skill.md"))) == 2


def test_only_the_named_cases_are_used(project, skillopt):
    project.suite("data", cases=[topic_cases(1)[0] | {"id": "unwanted"}])
    for flags in LOOSE, LOOSE[2:]:
        skillopt("test", *flags).assert_outcomes(failed=24)
        assert {request.system for request in project.requests} == {
            PROMPT if "--skill" in flags else SEED
        }


def test_an_agent_gets_no_files_with_a_lone_prompt(project, skillopt):
    project.traits = {"agentic": True}
    project.write("data/answers.csv", "refund,billing")
    skillopt("test", *LOOSE).assert_outcomes(failed=24)
    assert "answers.csv" not in repr(project.requests)


def test_training_flags(plan):
    flags = "--epochs 3 --batch_size 6 --workers 2 --split_ratio 2:1:1 --learning_rate 2 "
    flags += "--lr_scheduler constant --skill_update_mode rewrite"
    plan(*flags.split()).stdout.fnmatch_lines(
        [
            "*train 12, selection 6, test 6",
            "*3 epochs of 2 steps; edits * at most 2, 2, 2, 2, 2, 2 (constant); rewrite mode*",
        ]
    )


def test_its_setting_names_work_wherever_settings_do(project, plan):
    theirs = {"lr_scheduler": "constant", "skill_update_mode": "rewrite_from_suggestions"}
    project.settings(target="fake", epochs=2, learning_rate=3, **theirs)
    plan().stdout.fnmatch_lines(["*at most 3, 3 (constant); rewrite mode*"])
    plan("--set", "max_edits=2").stdout.fnmatch_lines(["*at most 2, 2 (constant)*"])
    plan("--set", "learning_rate=1").stdout.fnmatch_lines(["*at most 1, 1 (constant)*"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_edits: 2\nlearning_rate: 3", "skillopt.yaml:2: learning_rate is another name for*"),
        ("epochs: 2\nlearning_rate: 0.001", "skillopt.yaml:2: max_edits cannot be 0.001"),
        ("skill_update_mode: full_rewrite_minibatch", "skillopt.yaml:1: mode cannot be*"),
    ],
)
def test_bad_settings_under_its_names(project, plan, text, message):
    project.write("skillopt.yaml", text)
    plan().stdout.fnmatch_lines([message])


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ("--target_backend claude_code_exec", "target: claude-code *"),
        ("--target_model haiku", "target: claude-code:haiku *"),
        ("--target_backend claude_chat --target_model m", "target: anthropic:m *"),
        ("--target_backend openai_chat --target_model qwen3:8b", "target: openai:qwen3:8b *"),
        ("--optimizer_backend claude_chat --optimizer_model m", "optimizer: anthropic:m *"),
        ("--optimizer_model gpt-x", "optimizer: openai:gpt-x *"),
        ("--optimizer_model claude-x", "optimizer: anthropic:claude-x *"),
    ],
)
@pytest.mark.usefixtures("_claude_installed")
def test_backend_names(plan, monkeypatch, flags, line):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    plan(*flags.split()).stdout.fnmatch_lines([f"skillopt {line}"])


@pytest.mark.usefixtures("_claude_installed")
def test_claude_chat_without_a_key_uses_the_login(plan):
    result = plan("--optimizer_backend", "claude_chat", "--optimizer_model", "opus")
    result.stdout.fnmatch_lines(["skillopt optimizer: claude-code:opus *"])


@pytest.fixture
def _claude_installed(project, monkeypatch):
    project.write("bin/claude", "#!/bin/sh\necho 2.1.0\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.path / "bin"), prepend=":")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cases data/tickets.jsonl", "*no SKILL.md beside it*add --skill FILE"),
        ("--skill prompts/router.txt --cases data", "*data: there is no such file*"),
        ("--skill absent.md --cases data/tickets.jsonl", "*absent.md is neither a file*"),
        (f"{' '.join(LOOSE)} prompts", "*takes one file, and goes with no PATH*"),
        ("--target fake --target_model m", "*--target_model names the target too*"),
        ("--target_backend qwen_chat", "*invalid choice*claude_code_exec*"),
    ],
)
def test_bad_input_is_refused_before_any_call(project, skillopt, flags, message):
    result = skillopt("train", *flags.split())
    assert result.ret in (2, 4)
    assert project.requests == []
    pytest.LineMatcher([" ".join(result.errlines)]).fnmatch_lines([message])


@pytest.mark.parametrize(
    ("name", "text"),
    [("c.csv", "task,expect\na,b\n"), ("c.toml", 'task = "a"\n')],
)
def test_cases_in_another_format_are_to_be_converted_not_renamed(project, skillopt, name, text):
    result = skillopt("train", *LOOSE[:2], "--cases", project.write(name, text))
    assert (result.ret, "rename" in result.stderr.str()) == (2, False)
    assert name[2:].upper() in result.stderr.str()
