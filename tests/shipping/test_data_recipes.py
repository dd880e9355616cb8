"""`init --from` with templates, paths, logged conversations and other graders."""

import json

import pytest

ASKED = [{"role": "user", "content": "Refund?"}, {"role": "assistant", "content": "Which order?"}]
SYSTEM = {"role": "system", "content": "Be kind."}
LATE = {"role": "user", "content": "A7"}
REPLY = {"role": "assistant", "content": "billing"}


@pytest.fixture
def init(project, skillopt):
    project.suite()

    def run(data, *flags):
        is_csv = isinstance(data, str)
        name = "d.csv" if is_csv else "d.jsonl"
        project.write(name, data if is_csv else "\n".join(map(json.dumps, data)))
        return skillopt("init", "triage", "--from", name, *flags)

    return run


def written(project, name="cases.jsonl"):
    lines = (project.path / "triage" / name).read_bytes().splitlines()
    return [{k: v for k, v in json.loads(line).items() if k != "id"} for line in lines]


def test_a_template_joins_columns_and_never_reads_a_cell_as_a_template(project, init):
    data = "Subject line;body;queue\nLate;{{body}} C:\\new;a\n;Hello;b\n;;c\n"
    result = init(data, "--task", r"Re: {{ subject line }}\n{{body}}", "--label=queue")
    tasks = [case["task"] for case in written(project)]
    assert tasks == ["Re: Late\n{{body}} C:\\new", "Re: \nHello"]
    result.stdout.fnmatch_lines(["*no 'task': line 4.", "*empty column*'subject line': line 3."])


@pytest.mark.parametrize(("last", "is_named"), [("Grand Total:", True), ("Total loss", False)])
def test_a_last_row_that_looks_like_a_total_is_named(init, last, is_named):
    result = init(f"item,n\nPens,2\nInk,3\n{last},5\n", "--input=item", "--label=n")
    assert ("Line 4 looks like a total" in result.stdout.str()) == is_named


@pytest.mark.parametrize(
    "data",
    [
        [{"in": {"q": ["x", "Hi"]}, "out": {"queue": "a"}}],
        [{"in.q": ["Hi"], "out": "not this", "out.queue": "a"}],
        'in,out.queue\n"{""q"": [""Hi""]}",a\n',
    ],
)
def test_a_path_leads_into_objects_lists_and_cells(project, init, data):
    init(data, "--input=in.q[-1]", "--label=out.queue")
    assert written(project) == [{"task": "Hi", "grader": {"type": "exact", "expect": "a"}}]


def test_a_logged_conversation_is_replayed_up_to_its_reply(project, init, skillopt):
    parts = {"role": "user", "content": [{"type": "text", "text": "A7"}]}
    image = {"role": "user", "content": [{"type": "image_url"}, {"type": "text", "text": "This"}]}
    call = {"role": "assistant", "content": "Wait", "tool_calls": [{"id": "1"}]}
    logs = [[SYSTEM, *ASKED, parts], [LATE], [image], [ASKED[0], call, LATE]]
    flags = "--input=messages", "--label=messages.-1.content"
    result = init([{"messages": [*log, REPLY]} for log in logs], *flags)
    result.stdout.fnmatch_lines(["*assistant's text: lines 3, 4.", "*place of the logged system*"])
    project.model, project.traits = lambda request: "billing", {"takes_messages": True}
    assert skillopt("test", "triage").ret == 0
    sent = sorted([each.content for each in request.messages] for request in project.requests)
    assert sent == [["A7"], ["Refund?", "Which order?", "A7"]]


def test_a_log_with_no_reply_does_not_take_its_question_for_the_label(project, init):
    logs = [{"messages": [*ASKED, LATE]}, {"messages": ASKED}]
    init(logs, "--input=messages", "--label=messages.-1.content")
    assert [case["task"] for case in written(project)] == ["Refund?"]


def test_the_same_words_after_other_messages_are_a_new_case(project, init):
    init([{"log": [LATE]}], "--input=log", "--rubric=Is kind")
    init([{"log": [LATE]}, {"log": [*ASKED, LATE]}], "--input=log", "--rubric=Is kind")
    assert [case["messages"] for case in written(project, "unlabelled.cases.jsonl")] == [ASKED]


RUBRIC = {"type": "rubric", "criteria": ["Names A7"]}


@pytest.mark.parametrize(
    ("flags", "checks"),
    [
        (["--label=n", "--grader=number"], {"grader": {"type": "number", "expect": "2.5"}}),
        (
            ["--label=any", "--grader=contains_any"],
            {"grader": {"type": "contains_any", "expect": ["a", "b"]}},
        ),
        (["--rubric=Names {{order}}"], {"grader": RUBRIC}),
        (["--rubric=Names A7", "--label=n"], {"grader": RUBRIC, "reference_text": "2.5"}),
        (
            ["--rubric=Names A7", "--label=order", "--grader=exact"],
            {"grader": {"type": "all", "graders": [{"type": "exact", "expect": "A7"}, RUBRIC]}},
        ),
    ],
)
def test_the_choice_of_grader(project, init, flags, checks):
    init([{"q": "Hi", "n": 2.5, "any": ["a", "b"], "order": "A7"}], "--input=q", *flags)
    assert written(project) == [{"task": "Hi", **checks}]


def test_one_column_of_unlabelled_rows(project, init):
    init('"Text"\r\nHi\r\n"Late, again"\r\nHi\r\n', "--input=text", "--rubric=Is kind")
    assert [case["task"] for case in written(project)] == ["Hi", "Late, again"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input=q", "*needs a way to grade*"),
        ("--input=q --grader=number --rubric=Kind", "*needs a label"),
        ("--input=q --task={{q}} --label=n", "*either --input or --task"),
        ("--task={q} --label=n", "*write each as {{column}}"),
        ("--task={{q}}{{n}} --label=n", "*would give it away"),
        ("--task={{qq}} --label=n", "*no column is named 'qq'"),
        ("--input=in.txt --label=n", "*did you mean 'in.text'?"),
        ("--input=in --label=n", "*d.jsonl:1: 'in' holds a list or an object"),
        ("--input=q --label=n --grader=number", "*d.jsonl:1: '1,234' is not a plain number"),
        ("--input=n --label=q --grader=regex_all", "*d.jsonl:1: *not a valid pattern*"),
    ],
)
def test_a_bad_recipe_is_refused(init, flags, message):
    result = init([{"q": "(", "n": "1,234", "in": {"text": "Hi"}}], *flags.split())
    result.stderr.fnmatch_lines([message])
    assert result.ret == 2
