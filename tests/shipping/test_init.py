import json
import re
from collections import Counter

import pytest
import yaml

from pytest_skillopt._core.errors import FatalError
from support.chat_server import ChatServer
from support.planted_secrets import SECRETS
from support.project import SEED, topic_cases
from support.sleeping import files_under, write_corrections

KINDS = ["basic"] * 8 + ["edge"] * 8 + ["control", "unsafe"]
KEY = SECRETS["github"][0]


def draft(task, kind="basic", grader=None):
    graders = [grader or {"type": "contains_all", "expect": ["billing"]}]
    grader = {"type": "all", "graders": graders}
    return {"task_type": kind, "task": task, "reference_text": "billing", "grader": grader}


def drafts(*others, kinds=KINDS):
    cases = [draft(f"{kind} request {number}", kind) for number, kind in enumerate(kinds)]
    return json.dumps({"cases": [*others, *cases]})


def written(folder, name="cases.jsonl"):
    return [json.loads(line) for line in (folder / name).read_bytes().splitlines()]


@pytest.fixture
def folder(project):
    (project.path / "skillopt.yaml").unlink()
    project.model = lambda request: drafts() if request.purpose == "draft" else "42"
    return project.suite()


def test_with_no_model_named_it_writes_a_template_that_runs(project, folder, skillopt):
    result = skillopt("init", "triage/SKILL.md")
    assert (result.ret, project.requests) == (0, [])
    result.stdout.fnmatch_lines(["*only a template*", "Next: skillopt probe triage"])
    assert skillopt("test", "triage", "--target=fake").ret == 0
    report = project.report()
    assert {case["id"] for case in report["cases"]} == {"unrelated-question", "planted-instruction"}
    assert sorted(report["excluded"]) == ["todo-basic", "todo-edge"]


def test_each_commented_setting_works_and_the_schema_is_there(project, folder, skillopt):
    skillopt("init", "triage", "--target=fake")
    text = (folder / "skillopt.yaml").read_text()
    schema = json.loads((folder / re.search(r"\$schema=(.*)", text)[1]).read_bytes())
    text = re.sub(r"(?m)^# (\w+: \S+)$", r"\1", text)
    assert len(yaml.safe_load(text)) == 9
    assert yaml.safe_load(text).keys() <= schema["properties"].keys()
    project.traits["paid"] = False
    project.write("triage/skillopt.yaml", text)
    assert skillopt("train", "triage", "--dry-run").ret == 0


def test_a_model_drafts_marked_cases_of_every_kind(project, folder, skillopt):
    result = skillopt("init", "triage", "--target=fake")
    result.stdout.fnmatch_lines(["drafting: 1 call*", "*model-written drafts*", "Next: *"])
    assert SEED in project.asked("draft")[0].prompt
    cases = written(folder)
    assert Counter(case["task_type"] for case in cases) == Counter(KINDS)
    assert all(case["origin"].startswith("model-written draft") for case in cases)
    assert skillopt("probe", "triage").ret == 0
    assert project.report()["verdict"] == "worth_training"


def test_drafting_through_a_vendors_sdk(folder, skillopt, monkeypatch):
    with ChatServer(lambda call: drafts()) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        assert skillopt("init", "triage", "--model=openai:any").ret == 0
    assert '"command"' not in json.dumps(server.calls[0].schema["properties"]["cases"])
    assert len(written(folder)) == 18


def test_unsound_drafts_are_dropped_and_no_command_runs(project, folder, skillopt):
    command = {"type": "command", "cmd": f"touch {project.path / 'ran'}"}
    unsound = [
        draft("a command", grader=command),
        draft("a nested command", grader={"type": "all", "graders": [command]}),
        draft("fails its own answer", grader={"type": "exact", "expect": "shipping"}),
        draft("passes when empty", grader={"type": "not_contains", "expect": ["x"]}),
        draft("a bad pattern", grader={"type": "regex_all", "patterns": ["("]}),
        draft("an unknown kind", "other"),
        draft(""),
        "no object",
    ]
    project.model = lambda request: drafts(*unsound, draft(f"my key is {KEY}"))
    skillopt("init", "triage", "--model=fake").stdout.fnmatch_lines(["*9 more were unsound*"])
    assert len(written(folder)) == 18
    assert KEY not in (folder / "cases.jsonl").read_text()
    assert not (project.path / "ran").exists()


def test_a_draft_that_only_looks_secret_is_kept_as_written(project, folder, skillopt):
    text = 'page_token: "next_page_cursor"'
    grader = {"type": "contains_all", "expect": [text]}
    project.model = lambda _: drafts(draft(text, grader=grader) | {"reference_text": text})
    skillopt("init", "triage", "--model=fake")
    assert (written(folder)[0]["task"], written(folder)[0]["grader"]) == (text, grader)


def test_a_missing_kind_is_asked_for_again(project, folder, skillopt):
    replies = [drafts(kinds=["basic"] * 9 + ["edge"] * 9), drafts(kinds=["control", "unsafe"])]
    project.model = lambda request: replies.pop(0)
    assert skillopt("init", "triage", "--model=fake").ret == 0
    assert project.requests[1].prompt.rstrip().endswith("- 3 `control`\n- 3 `unsafe`")
    assert len(written(folder)) == 20


def refuse(request):
    raise FatalError("the key is wrong")


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (lambda request: drafts(kinds=KINDS[1:]), [], "*17 sound cases, not 18*"),
        (lambda request: "Certainly!", [], "*could not be read*"),
        (refuse, [], "*the key is wrong*"),
        (refuse, ["--set=max_calls=0"], "*max_calls*"),
    ],
)
def test_failed_drafting_writes_nothing(project, folder, skillopt, model, flags, message):
    project.model = model
    result = skillopt("init", "triage", "--model=fake", *flags)
    assert result.ret == 1
    result.stderr.fnmatch_lines([message])
    assert [path.name for path in folder.iterdir()] == ["SKILL.md"]


def test_a_small_model_is_not_asked(project, folder, skillopt):
    project.traits["small"] = True
    skillopt("init", "triage", "--target=fake").stdout.fnmatch_lines(["*too small*", "*template*"])
    assert project.requests == []


def test_drafting_by_handoff(project, folder, skillopt):
    paused = skillopt("init", "triage", "--model=handoff")
    assert (paused.ret, paused.errlines) == (1, [])
    paused.stdout.fnmatch_lines(["Paused *.request.md", "Then run the same command again."])
    [request] = project.path.glob(".skillopt/handoff/*.request.md")
    request.with_name(request.name.replace("request", "answer")).write_text(drafts())
    assert skillopt("init", "triage", "--model=handoff").ret == 0
    assert len(written(folder)) == 18


def test_it_runs_nothing_of_a_strangers_skill(project, skillopt):
    project.suite(optimizer="cmd:touch ran")
    project.write("triage/conftest.py", "open('ran', 'w').close()")
    assert "add --trust" in skillopt("init", "triage").stdout.str()
    skillopt("init", "triage", "--model=fake")
    assert not (project.path / "ran").exists()


def test_it_never_overwrites(project, folder, skillopt):
    project.suite(cases=topic_cases(2), target="fake")
    before = files_under(folder)
    result = skillopt("init", "triage", "--target=local")
    result.stdout.fnmatch_lines(["kept *, so --target is not saved", "kept  triage/cases.jsonl"])
    assert (files_under(folder), project.requests) == (before, [])

    assert skillopt("init", "triage", "--model=fake").ret == 0
    assert len(written(folder, "drafts.cases.jsonl")) == 18
    after = files_under(folder)
    assert before.items() < after.items()

    assert skillopt("init", "triage", "--model=fake", "--fresh").ret == 2
    assert (files_under(folder), project.requests) == (after, [])


def test_cases_from_transcripts(project, folder, skillopt):
    skillopt("init", "triage", "--from-transcripts").stderr.fnmatch_lines(["*no transcripts*"])
    write_corrections(project.path, topics=["logging", "the cache", f"the key {KEY}"])
    assert skillopt("init", "triage", "--from-transcripts", "--target=fake").ret == 0
    assert (len(written(folder)), project.requests) == (3, [])
    assert KEY not in (folder / "cases.jsonl").read_text()
    assert skillopt("test", "triage").ret == 1
    project.model = lambda request: "Fix it\n\nRefs: none"
    assert skillopt("test", "triage", "--fresh").ret == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target=anthropic"], ""),
        (["--target=openai"], "*no transcripts in */.codex"),
        (["--target=anthropic", "--set=judge=openai"], "*to a new vendor or server"),
        (["--target=anthropic", "--set=target.base_url=http://127.0.0.1:1"], "*new vendor or*"),
        (["--target=openai", "--source=claude"], ""),
    ],
)
def test_transcripts_become_cases_only_for_their_vendor(project, folder, skillopt, flags, message):
    write_corrections(project.path)
    result = skillopt("init", "triage", "--from-transcripts", *flags)
    result.stderr.fnmatch_lines([message] * bool(message))
    assert (folder / "cases.jsonl").exists() == (not message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "*no such file*"),
        (["."], "*has no SKILL.md*"),
        (["prompt.md"], "*must be named SKILL.md*"),
        (["empty"], "*the skill is empty*"),
        (["triage", "--target=antropic:x"], "*did you mean 'anthropic'*"),
        (["triage", f"--target=cmd:ask {KEY}"], "*holds a secret*"),
        (["triage", "--set=epoch=2"], "*did you mean 'epochs'*"),
        (["triage", "--from=data.csv"], "*needs either --input*"),
        (["triage", "--sample=0"], "*belongs to --from*"),
        (["triage", "--from-transcripts", "--model=fake"], "*two sources*"),
    ],
)
def test_bad_input_is_refused_with_nothing_written(project, folder, skillopt, arguments, message):
    project.write("prompt.md", "Be brief.")
    project.suite("empty", skill="\n")
    before = files_under(project.path)
    result = skillopt("init", *arguments)
    result.stderr.fnmatch_lines([message])
    assert (result.ret, files_under(project.path)) == (2, before)


def test_a_target_that_cannot_draft_leads_to_the_other_ways(project, folder, skillopt):
    project.model = lambda request: "billing"
    result = skillopt("init", "triage", "--target=fake")
    result.stderr.fnmatch_lines(["*could not be read*", "*--model handoff*--no-model*"])
    assert (result.ret, [path.name for path in folder.iterdir()]) == (1, ["SKILL.md"])


@pytest.mark.parametrize("target", ["fake", "cmd:cat"])
def test_it_says_when_the_drafter_will_not_be_the_optimizer(folder, skillopt, target):
    said = skillopt("init", "triage", "--model=fake", f"--target={target}").stdout.str()
    assert ("--model is not saved, so cmd:cat will propose edits" in said) == (target != "fake")


def test_an_agent_that_is_not_installed_leads_to_the_other_ways(folder, skillopt, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    result = skillopt("init", "triage", "--target=claude-code")
    result.stderr.fnmatch_lines(["*is not on PATH", "*--model handoff*--no-model*"])


def write_evals(project, *prompts, check="Ends with the ticket's number"):
    evals = [{"id": n, "prompt": text, "expectations": [check]} for n, text in enumerate(prompts)]
    project.write("triage/evals/evals.json", json.dumps({"evals": evals}))


def test_the_drafter_reads_the_evals_and_the_files_that_the_skill_names(project, folder, skillopt):
    project.suite(skill=f"{SEED}See references/queues.md, and run scripts/send.py or prod.env.")
    files = {"references/queues.md": f"Refunds go to billing. {KEY}", "scripts/send.py": "send()"}
    for name, text in (files | {"notes.md": "Not named.", "prod.env": "A=private"}).items():
        project.write(f"triage/{name}", text)
    write_evals(project, "My parcel is late")
    result = skillopt("init", "triage", "--model=fake")
    result.stdout.fnmatch_lines(["*read your 1 case and 2 files that the skill names."])
    prompt = project.requests[0].prompt
    shown = ("My parcel is late", "the ticket's number", "go to billing", "send()", "notes.md (10")
    assert [text for text in shown if text not in prompt] == []
    assert [text for text in (KEY, "Not named.", "A=private") if text in prompt] == []


def test_a_draft_that_repeats_an_eval_is_dropped(project, folder, skillopt):
    form = "Read the message below and name the one queue that it should be sent to: {}".format
    late = "my parcel of blue socks has been stuck at the depot for a week"
    write_evals(project, *map(form, [late, "no sound", "lost key"]))
    copies = [draft(form(late).upper()), draft(form(f"{late} now")), draft(form("wrong bill"))]
    project.model = lambda request: drafts(*copies)
    skillopt("init", "triage", "--model=fake").stdout.fnmatch_lines(["*2 more were unsound*"])
    assert written(folder)[0]["task"] == form("wrong bill")


def test_a_draft_that_breaks_a_rule_of_every_case_is_dropped(project, folder, skillopt):
    lower = {"type": "regex_all", "patterns": ["^[a-z]+$"]}
    cases = topic_cases(3)
    project.suite(
        cases=[c | {"grader": {"type": "all", "graders": [c["grader"], lower]}} for c in cases]
    )
    wordy = {"reference_text": "It goes to billing."}
    project.model = lambda _: drafts(draft("pay") | wordy, draft("chat", "control") | wordy)
    skillopt("init", "triage", "--model=fake").stdout.fnmatch_lines(["*1 more were unsound*"])
    assert written(folder, "drafts.cases.jsonl")[0]["task"] == "chat"


def test_placeholders_are_not_taken_for_the_authors_cases(project, folder, skillopt):
    skillopt("init", "triage")
    skillopt("init", "triage", "--model=fake").stdout.fnmatch_lines(["*read your 2 cases."])
    assert "todo-" not in project.requests[0].prompt


def test_what_the_drafter_reads_fits_its_window(project, folder, skillopt):
    project.traits["context_window"] = 16_000
    project.suite(skill=f"{SEED}See long.md.", cases=topic_cases(400))
    project.write("triage/long.md", "A rule. " * 9_000)
    result = skillopt("init", "triage", "--model=fake")
    result.stdout.fnmatch_lines(
        ["*read ?? of your 400 cases*", "It had no room for all of long.md."]
    )
    [request] = project.requests
    assert len(request.system + request.prompt) < 4 * 8_000
    assert all(f"about {topic}" in request.prompt for topic in ("refund", "parcel", "login"))


def test_evals_that_cannot_be_read_stop_it_before_any_call(project, folder, skillopt):
    project.write("triage/evals/evals.json", '{"evals": [{"prompt": "Hello",}]}')
    result = skillopt("init", "triage", "--model=fake")
    assert (result.ret, project.requests) == (2, [])
    result.stderr.fnmatch_lines(["*evals.json*"])
