"""Training a skill's references and scripts, with a scripted target and optimizer."""

import hashlib
import json
import os
import re

import pytest

import pytest_skillopt as skillopt
from pytest_skillopt import Response
from skillopt_graders import ToolCall
from support.project import SEED, TOPICS, rule, topic_cases
from support.talking import calling

RULES = "references/rules.md"
LINKED = f"{SEED}See [the rules]({RULES}).\n"


def best_folder(project):
    folder = project.out("best_skill")
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize("agentic", [False, True])
def test_best_skill_holds_the_whole_folder_but_no_cases_settings_or_keys(project, agentic):
    project.traits = {"agentic": agentic}
    project.suite(cases=topic_cases(8), skill=LINKED, epochs=1)
    files = {RULES: b"\xef\xbb\xbfnone\r\n", "logo.png": b"\x89\0", "scripts/run.sh": b"true\n"}
    for name, data in (files | {"evals/a.md": b"", "prod.env": b"", ".env": b""}).items():
        project.write(f"triage/{name}", data)
    (project.path / "triage/scripts/run.sh").chmod(0o755)
    project.run("--skillopt-train")
    assert best_folder(project) == files | {"SKILL.md": project.out("best_skill.md").read_bytes()}
    assert os.access(project.out("best_skill/scripts/run.sh"), os.X_OK)
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert project.report()["training"]["unchanged_files"] == digests


HOME = ".claude/skills/triage"
SCRIPT = "scripts/route.py"
RIGHT = "".join(f"{rule(topic)}\n" for topic in TOPICS)
WRONG = RIGHT.replace("billing", "sales")
KEY = "ghp_" + "Zq7xK2mP9" * 4


def edit(op, file, content="", target=""):
    return {"op": op, "file": file, "content": content, "target": target}


FIX = edit("replace", RULES, rule("refund"), "- refund goes to sales")


def target(request):
    """Follows the first rule for its topic, in the skill or in a file that the skill names."""
    texts, calls = [request.system], []
    if request.skill:
        files = {name: file.text for name, file in request.skill.files.items()}
        texts = [files["SKILL.md"]]
        for name in (name for name in files if name in files["SKILL.md"]):
            texts.append(files[name])
            numbered = [f"{n}\t{line}" for n, line in enumerate(files[name].splitlines(), 1)]
            calls.append(
                ToolCall("Read", {"file_path": f"{HOME}/{name}"}, False, "\n".join(numbered))
            )
    found = re.search(rf"{request.prompt.split()[-1]} goes to (\w+)", "\n".join(texts))
    return Response(found[1] if found else "unknown", tool_calls=tuple(calls))


def model_with(*edits, target=target):
    reply = json.dumps({"edits": edits, "guidance": "", "notes": ""})
    return lambda request: target(request) if request.purpose == "target" else reply


def train(project, *edits, files={RULES: WRONG}, skill=LINKED, cases=None, run=target, **settings):  # noqa: B006
    project.traits = {"agentic": True, "deterministic": True} | project.traits
    project.model = model_with(*edits, target=run)
    project.suite(cases=cases or topic_cases(24), skill=skill, epochs=1, examples=False, **settings)
    for name, text in files.items():
        project.write(f"triage/{name}", text)
    return project.run("--skillopt-train")


def refusals(project):
    dropped = project.report()["steps"][0]["dropped"]
    return [edit["reason"] for edit in dropped if edit["status"] == "refused"]


def reflection(project):
    return project.asked("reflect")[0].prompt


def with_sandbox(project):
    project.traits["has_sandbox"] = lambda self: True


@pytest.mark.parametrize("mode", ["patch", "rewrite"])
@pytest.mark.parametrize("agentic", [False, True])
def test_a_fault_in_a_reference_is_fixed_there(project, agentic, mode):
    project.traits = {"agentic": agentic}
    saved = "\ufeff" + WRONG.replace("\n", "\r\n")
    result = train(project, FIX, files={RULES: saved}, mode=mode)
    assert project.report()["scores"]["best"] == {"selection": 1, "test": 1}
    fixed = saved.replace("sales", "billing").encode()
    assert best_folder(project) == {"SKILL.md": LINKED.encode(), RULES: fixed}
    assert (project.path / "triage" / RULES).read_bytes() == saved.encode()
    result.stdout.fnmatch_lines([f"changed: triage/{RULES} (+1 -1)", "*best_skill.md lacks*"])
    assert f'<h3 class="file">triage/{RULES}' in project.out("report.html").read_text("utf-8")
    project.git("init")
    project.git("apply", project.out("skill.diff"))
    assert (project.path / "triage" / RULES).read_bytes() == fixed


@pytest.mark.parametrize("agentic", [False, True])
def test_a_new_file_and_its_link_are_one_edit(project, agentic):
    project.traits = {"agentic": agentic}
    rare, new = "Rare: refund goes to sales, unless it is a gift card.", "references/money.md"
    move = edit("replace", "SKILL.md", f"For money, read {new}.", rare)
    files = {RULES: RIGHT.replace(f"{rule('refund')}\n", "")}
    edits = move, edit("create", new, rule("refund"))
    result = train(project, *edits, files=files, skill=f"{LINKED}{rare}\n", max_edits=1)
    assert best_folder(project)[new] == f"{rule('refund')}\n".encode()
    assert rare not in project.out("best_skill.md").read_text("utf-8")
    assert project.report()["training"]["files"][new]["created"]
    result.stdout.fnmatch_lines([f"*create {new}: - refund*", f"changed: *{new} (new, +1)"])
    project.git("init")
    project.git("apply", project.out("skill.diff"))
    assert project.run("--skillopt").ret == 0


def test_a_reference_that_a_chat_model_reads_by_tool_is_fixed(project):
    def reader(request):
        if not request.steps:
            return calling("read_skill_file", path=RULES)
        return re.search(rf"{request.prompt.split()[-1]} goes to (\w+)", request.steps[-1].content)[
            1
        ]

    project.traits = {"agentic": False, "takes_tools": True}
    train(project, FIX, run=reader, skill_files="tool")
    assert project.report()["scores"]["best"] == {"selection": 1, "test": 1}
    assert best_folder(project) == {"SKILL.md": LINKED.encode(), RULES: RIGHT.encode()}
    assert (reflection(project).count(WRONG), "read_skill_file" in reflection(project)) == (1, True)


def test_best_files_can_be_evaluated(project):
    new = "references/money.md"
    link = edit("replace", RULES, "See money.md.", "- refund goes to sales")
    model = model_with(link, edit("create", new, rule("refund")))
    project.suite(cases=topic_cases(24), skill=LINKED, epochs=1)
    project.write(f"triage/{RULES}", WRONG)
    trained = skillopt.train("triage", target=model, optimizer=model)
    assert trained.best_files.keys() == {"SKILL.md", RULES, new}
    assert skillopt.evaluate("triage", target=model).verdict == "failed"
    assert skillopt.evaluate("triage", skill=trained.best_files, target=model).verdict == "passed"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("../outside.md", "not a plain path"),
        ("/outside.md", "not a plain path"),
        (".claude/rules.md", "not a plain path"),
        ("evals/more.md", "kept for cases"),
        ("references/cases.json", "kept for cases"),
        ("references/skillopt.yaml", "kept for cases"),
        ("references/SKILL.md", "kept for cases"),
        ("CLAUDE.md", "kept for cases"),
        ("references/RULES.md", "already has references/rules.md"),
        ("References/new.md", "its path is taken"),
        ("shared/new.md", "leads through a link"),
        ("inner/new.md", "out of the skill"),
        ("input.txt", "its path is taken"),
        ("scripts/new.py", "it would be code"),
        ("requirements.txt", "it would be code"),
    ],
)
def test_files_that_may_not_be_created(project, name, reason):
    project.write("shared/a.md", "a")
    (project.suite() / "shared").symlink_to("../shared")
    files = {RULES: WRONG, "inner/SKILL.md": SEED, "input.txt": "input"}
    edits = edit("create", name, rule("refund")), edit("append", "SKILL.md", f"Read {name}.")
    train(project, *edits, files=files, cases=topic_cases(24, files=["input.txt"]))
    assert [reason in each for each in refusals(project)] == [True, True]
    assert project.report()["verdict"] == "unchanged"


def test_a_new_file_must_be_named_and_a_lone_chat_skill_stays_one_file(project):
    create = edit("create", "references/new.md", rule("refund"))
    train(project, create)
    assert "nothing in the skill names references/new.md" in refusals(project)[0]
    project.traits["agentic"] = False
    train(project, create, edit("append", "SKILL.md", "Read references/new.md"), skill=SEED)
    assert refusals(project)[0] == "no file may be created in this training"
    assert "create" not in json.dumps(project.asked("reflect")[0].schema) + reflection(project)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (edit("append", RULES, "word " * 300), "exceeds max_edit_chars"),
        (edit("append", RULES, "word " * 100), f"{RULES} would pass max_skill_tokens"),
        (edit("append", RULES, f"Use {KEY}"), "add a secret"),
        (edit("append", RULES, "So please take a look at message 7"), "copies the words"),
        (edit("replace", "notes.md", "x", "title: Notes"), "touches the frontmatter"),
        (edit("delete", "references/a.json", target="}"), "no longer parse"),
        (edit("append", SCRIPT, "pass"), "is not one of SKILL.md"),
        (edit("append", "LICENSE.txt", "More."), "is not one of SKILL.md"),
        (edit("append", "cases.jsonl", "{}"), "is not one of SKILL.md"),
        (edit("append", "skillopt.yaml", "seed: 1"), "is not one of SKILL.md"),
        (edit("append", "linked.md", "More."), "symbolic link"),
    ],
)
def test_the_limits_hold_in_every_file(project, change, reason):
    project.write("shared.md", "Shared.")
    (project.suite() / "linked.md").symlink_to("../shared.md")
    files = {RULES: WRONG, "notes.md": "---\ntitle: Notes\n---\nText.\n", "references/a.json": "{}"}
    files |= {SCRIPT: "pass\n", "LICENSE.txt": "MIT"}
    cases = [
        c | {"task": f"So please take a look at message 7 {c['task']}"} for c in topic_cases(24)
    ]
    train(project, change, files=files, cases=cases, max_skill_tokens=100)
    assert reason in refusals(project)[0]


def test_an_edit_to_a_reference_must_fix_its_case(project):
    train(project, edit("append", RULES, "- Be kind."), FIX | {"file": f"{HOME}/{RULES}"})
    [step] = project.report()["steps"]
    assert [edit["status"] for edit in step["dropped"]] == ["unproven"]
    assert best_folder(project)[RULES] == RIGHT.encode()


def test_a_secret_in_a_reference_is_hidden_and_written_back_whole(project):
    seed = WRONG.replace("sales", f"sales with {KEY}") + 'page_token: "next_page_cursor"\n'
    hidden = "with [REDACTED GitHub token 1]"
    fix = edit("replace", RULES, f"billing {hidden}", f"sales {hidden}")
    train(project, edit("append", "SKILL.md", f"Log in {hidden}."), fix, files={RULES: seed})
    assert best_folder(project)[RULES] == seed.replace("sales", "billing").encode()
    assert refusals(project) == ["it would add a secret from another file"]
    assert 'page_token: "next_page_cursor"' in reflection(project)
    views = [
        project.out(n).read_text("utf-8") for n in ("report.json", "report.html", "skill.diff")
    ]
    assert KEY not in "".join([reflection(project), *views])


CODE = "#!/usr/bin/env python3\n" + "".join(f"print({line!r})\n" for line in WRONG.splitlines())
RUNS_CODE = {"files": {SCRIPT: CODE}, "skill": f"{SEED}Run {SCRIPT}.\n"}
CODE_FIX = edit("replace", SCRIPT, "billing", "sales")


def test_a_script_is_edited_only_if_named_and_is_then_flagged(project):
    with_sandbox(project)
    result = train(project, CODE_FIX, **RUNS_CODE)
    assert project.report()["verdict"] == "unchanged"
    result.stdout.fnmatch_lines([f"*still fail used {SCRIPT}*add that to `train_files`*"])

    (project.path / "triage" / SCRIPT).chmod(0o755)
    broken = edit("replace", SCRIPT, "billing'", "sales")
    edits = broken, edit("append", "SKILL.md", "More."), CODE_FIX
    result = train(project, *edits, **RUNS_CODE, train_files="scripts/*.py", slow_update=True)
    assert best_folder(project)[SCRIPT] == CODE.replace("sales", "billing").encode()
    assert os.access(project.out(f"best_skill/{SCRIPT}"), os.X_OK)
    assert ["no longer parse" in each for each in refusals(project)] == [True, False]
    assert project.report()["training"]["files"][SCRIPT]["code"]
    warning = f"Training changed code: triage/{SCRIPT}."
    result.stdout.fnmatch_lines([f"*may edit: the code in {SCRIPT}; new*", f"warning: {warning}*"])
    assert all(
        warning in project.out(name).read_text("utf-8") for name in ("report.md", "report.html")
    )


@pytest.mark.parametrize(
    ("traits", "named", "message"),
    [
        ({}, "scripts", "only in an agent's sandbox"),
        ({"agentic": False}, "**", "only in an agent's sandbox"),
        ({}, ["SKILL.md", "scripts/rout.py"], "scripts/rout.py matches no text file"),
        ({}, "cases.jsonl", "cases.jsonl matches no text file"),
        ({}, "docs/*.md", "matches no text file"),
        ({}, "../other/*.md", "inside the skill's folder"),
        ({"small": True}, "notes.md", "can edit only a prompt"),
    ],
)
def test_train_files_is_checked_before_any_call(project, traits, named, message):
    project.traits = traits
    project.write("triage/notes.md", "Notes.")
    result = train(project, CODE_FIX, **RUNS_CODE, train_files=named)
    assert (result.ret != 0, project.requests) == (True, [])
    assert message in " ".join(result.stdout.str().split())


def test_what_a_grader_runs_or_imports_is_never_edited(project):
    with_sandbox(project)
    command = {"type": "command", "cmd": "echo scripts/check.py", "sandbox": False}
    cases = topic_cases(24)
    cases[0]["grader"] = {"type": "all", "graders": [cases[0]["grader"], command]}
    files = {SCRIPT: CODE, "scripts/check.py": "import limits\n", "scripts/limits.py": "MOST = 1\n"}
    edits = [edit("append", name, "MORE = 2") for name in list(files)[1:]]
    skill = f"{SEED}Run {SCRIPT}, then scripts/check.py.\n"
    train(project, *edits, CODE_FIX, files=files, skill=skill, cases=cases, train_files="**")
    assert ["a case or a grader uses it" in each for each in refusals(project)] == [True, True]
    assert list(project.report()["training"]["files"]) == [SCRIPT]


def with_calls(*calls):
    def run(request):
        response = target(request)
        return Response(response.text, tool_calls=(*response.tool_calls, *calls))

    return run


def test_the_optimizer_sees_the_map_the_files_read_and_each_calls_output(project):
    error = f'File "{HOME}/{SCRIPT}", line 2\nKeyError: refund, with {KEY}'
    calls = ToolCall("Bash", {"command": "make"}, True, error), ToolCall("Bash", {}, False, "fine")
    code = CODE.replace("print", "say") + "# See short.md and long.md.\n"
    files = {RULES: WRONG, SCRIPT: code, "scripts/unused.py": "unused = 1", "a.md": "unnamed"}
    files |= {"logo.png": b"\0", "references/long.md": "long " * 9000, "short.md": "Brief."}
    train(project, files=files, run=with_calls(*calls))
    prompt = reflection(project)
    assert all(f'- "{name}": ' in prompt for name in files)
    assert re.search(rf'"{SCRIPT}": \d+ bytes; you cannot edit it; used in \d', prompt)
    assert (prompt.count(WRONG), "say(" in prompt, "Brief." in prompt) == (1, True, True)
    assert not any(
        text in prompt for text in ("unused = 1", "unnamed", "long long", "1\t- refund", KEY)
    )
    assert '2. Bash {"command": "make"} (failed)\n```text\nFile' in prompt
    assert all(text in prompt for text in ("KeyError: refund", "\nfine\n", f"[all of {RULES}"))


def test_long_runs_are_fitted_to_the_window_and_keep_their_errors(project):
    project.traits = {"context_window": 16_000}
    calls = [ToolCall("Bash", {"command": f"step {n}"}, False, "noise " * 900) for n in range(200)]
    calls[100] = ToolCall("Bash", {"command": "step 100"}, True, f"{'noise ' * 900}No such queue")
    train(project, run=with_calls(*calls))
    request = project.asked("reflect")[0]
    assert len(request.system + request.prompt) <= 4 * 8_000
    assert all(text in request.prompt for text in ("No such queue", WRONG, "of 201 are shown"))
    assert any("To fit what the optimizer" in note for note in project.report()["notes"])


def test_an_output_that_holds_a_held_out_case_is_not_shown(project):
    printed = "\n".join(map(json.dumps, topic_cases(24)))
    train(project, run=with_calls(ToolCall("Bash", {"command": "git show"}, False, printed)))
    splits = project.report()["splits"]
    held_out = [f"message {name[1:]}" for name in splits["selection"] + splits["test"]]
    assert "git show" in reflection(project)
    assert not any(task in reflection(project) for task in held_out)
