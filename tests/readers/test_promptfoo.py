"""promptfoo's configs. Each expected verdict and text is what promptfoo 0.121 gives."""

import json

import pytest
import yaml

SCHEMA = {"type": "object", "required": ["a"], "properties": {"a": {"type": "integer"}}}
PARIS, LYON = ({"type": "contains", "value": city} for city in ("Paris", "Lyon"))


def read(project, *tests, **keys):
    config = {"prompts": ["{{q}}"], "defaultTest": {"vars": {"q": "Lyon"}}, "tests": list(tests)}
    return project.read(yaml.safe_dump(config | keys), "promptfooconfig.yaml")


def sent(case):
    system, history, prompt, _ = case.template.render({})
    return [*filter(None, [system]), *(each.content for each in history), prompt]


@pytest.mark.parametrize(
    ("kind", "value", "passes", "fails"),
    [
        ("equals", "Paris", "Paris", "Paris "),
        ("equals", {"b": [True], "a": 1}, '{"a": 1.0, "b": [true]}', '{"a": 1, "b": [1]}'),
        ("contains", "It's", "It's 42", "It’s 42"),
        ("contains", 4.50, "4.5", "4,5"),
        ("contains", "{{q}}", "In Lyon", "in lyon"),
        ("icontains", "école", "ÉCOLE", "ecole"),
        ("contains-any", "Lyon, 42", "42", "Paris"),
        ("contains-all", '"a, b", 4.5', "4.50 (a, b)", "a b 4.5"),
        ("icontains-all", ["PARIS", "lyon"], "Paris, Lyon", "Paris"),
        ("starts-with", "Paris", "Paris!", " Paris"),
        ("regex", r"^\w+$", "Paris", "Paris\n"),
        ("is-json", None, "42", "```json\n{}\n```"),
        ("is-json", SCHEMA, '{"a": 1}', '{"a": "1"}'),
        ("contains-json", None, "see {name} ok", "[1, 2]"),
        ("contains-json", SCHEMA, 'open {"a": 1', 'x {"a": "q" // c\n} y'),
        ("word-count", {"max": 3}, "a b c", "a b c d"),
    ],
)
def test_an_assertion_and_its_opposite(project, kind, value, passes, fails):
    tests = ({"assert": [{"type": name, "value": value}]} for name in (kind, f"not-{kind}"))
    grades = [case.grader(text).hard for case in read(project, *tests) for text in (passes, fails)]
    assert grades == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("test", "hard"),
    [
        ({"assert": [PARIS, LYON]}, 0),
        ({"assert": [PARIS, LYON | {"weight": 0}]}, 1),
        ({"assert": [PARIS, LYON], "threshold": 0.7}, 0),
        ({"assert": [PARIS | {"weight": 3}, LYON], "threshold": 0.7}, 1),
        ({"assert": [{"type": "assert-set", "threshold": 0.5, "assert": [PARIS, LYON]}]}, 1),
    ],
)
def test_weights_and_thresholds(project, test, hard):
    assert read(project, test)[0].grader("Paris").hard == hard


@pytest.mark.parametrize(
    ("test", "named"),
    [
        ({"assert": [PARIS, {"type": "javascript"}], "threshold": 0.1}, "'javascript' is not run"),
        ({"assert": [{"type": "assert-set", "assert": [PARIS, {"type": "cost"}]}]}, "'cost'"),
        ({"assert": [{"type": "contains", "value": "file://a.py"}]}, "'a.py' is code"),
        ({"assert": [PARIS | {"transform": "output.trim()"}]}, "`transform`"),
        ({"assert": [PARIS], "options": {"transform": "x"}}, "option 'transform'"),
        ({"assert": [PARIS], "provider": "echo"}, "`provider`"),
        ({"assert": [{"type": "regex", "value": "(?i)a"}]}, "not a JavaScript pattern"),
        ({"assert": [{"type": "not-contains", "value": "{{typo}}"}]}, "cannot take the value ''"),
        ({"assert": [{"type": "is-json", "value": {"format": "email"}}]}, "`format`"),
        ({"assert": [PARIS], "vars": {"q": "{{env.KEY}}"}}, "reads `env`"),
        ({"assert": [PARIS], "vars": {"q": "{{q + 1}}"}}, "`add`"),
        ({"assert": [PARIS], "vars": {"q": "file://.env"}}, "file of keys"),
        ({"asserts": [PARIS]}, "no checks"),
    ],
)
def test_what_is_not_run_is_named_and_the_case_has_no_grader(project, test, named):
    project.write(".env", "KEY=1")
    [case] = read(project, test)
    assert (case.grader, named in case.lacks) == (None, True), case.lacks


def test_prompts_are_filled_in_as_nunjucks_would(project):
    chat = [("system", "file://system.md"), ("user", "a"), ("assistant", "b"), ("user", "{{q}}")]
    project.write("chat.json", json.dumps([{"role": r, "content": c} for r, c in chat]))
    project.write("system.md", "Know {{doc}}")
    project.write("doc.txt", " this\n\n")
    project.write(
        "two.txt", "{{q | upper}}\r\n---\r\n{% if l %}{{o.items}} {{t}} {{o|dump}}{% endif %}"
    )
    values = {"q": 'say "hi"\n', "doc": "file://doc.txt", "l": [], "o": {"items": 2.0}, "t": True}
    cases = read(project, {"vars": values, "assert": [PARIS]}, prompts=["chat.json", "two.txt"])
    assert list(map(sent, cases)) == [
        ["Know this", "a", "b", 'say "hi"'],
        ['SAY "HI"'],
        ['2 true {"items":2}'],
    ]


def test_lists_scenarios_and_templates_make_cases(project):
    test = {"description": "Two cities", "vars": {"q": ["a", "b"]}, "assert": [{"$ref": "#/t/p"}]}
    scenario = {"config": [{"vars": {"q": "c"}}], "tests": [{"assert": [LYON]}]}
    cases = read(project, test, scenarios=[scenario], t={"p": PARIS})
    assert [(*sent(c), c.grader("Paris").hard) for c in cases] == [("a", 1), ("b", 1), ("c", 0)]
    assert [case.id for case in cases[:2]] == ["two-cities", "two-cities.2"]


def test_csv_tests(project):
    cells = [
        "Paris",
        "icontains: par",
        "note: Paris",
        "not-contains:Paris",
        "fn:1",
        "similar(0.8):a",
    ]
    project.write("t.csv", "\ufeffq ,__expected\r\n" + "".join(f'"a, b",{c}\r\n' for c in cells))
    cases = read(project, "file://t.csv")
    assert [case.grader and case.grader("Paris").hard for case in cases] == [1, 1, 0, 0, None, None]
    assert sent(cases[0]) == ["a, b"]
    project.write("t.csv", "q,__expected\na,latency(900)")
    assert str(read(project, "file://t.csv")[0].grader.graders[0]) == "latency at most 900 ms"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("q;__expected\na;b", "by semicolons"),
        ('"q";"__expected"\n"a";"b"', "by semicolons"),
        ("q\t__expected\na, b\tc", "by tabs"),
        ("q,__Expected\na,b", "one var"),
        ("q\na,b", "2 cells"),
        ("Title,\nq,__expected\na,b", "no name"),
        ("q", "no rows"),
    ],
)
def test_a_csv_file_that_would_be_misread_is_refused(project, rows, cause):
    project.write("t.csv", rows)
    [problem] = project.problems("tests: file://t.csv", "promptfooconfig.yaml")
    assert (problem.where.name, cause in problem.cause) == ("t.csv", True)


def test_a_value_that_only_the_provider_would_send_is_named(project):
    provider = {"id": "https", "config": {"body": {"q": "{{q}}", "image": "{{ image }}"}}}
    tests = {"assert": [PARIS]}, {"assert": [PARIS], "vars": {"image": "a.png"}}
    assert ["`image`" in c.lacks for c in read(project, *tests, providers=[provider])] == [0, 1]


def test_a_placeholder_that_no_test_fills_in_is_named(project):
    [case] = read(project, {"assert": [PARIS]}, prompts=["Ask {{question}}"])
    assert "{{question}}" in case.lacks
