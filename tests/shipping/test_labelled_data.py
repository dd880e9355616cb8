import csv
import io
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._scaffold.tables import read_rows
from support.planted_secrets import ORDINARY, SECRETS

ROWS = [("Late, again", "billing"), ('Où est "mon"\ncolis', "shipping")]
CSV = 'text,queue\n"Late, again",billing\n"Où est ""mon""\ncolis",shipping\n'
RECORDS = [{"text": text, "queue": queue} for text, queue in ROWS]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def init(project, skillopt):
    project.suite()

    def run(data, *flags, name="data.csv"):
        project.write(name, data)
        return skillopt("init", "triage", "--from", name, "--input=text", "--label=queue", *flags)

    return run


def pairs(project):
    lines = (project.path / "triage" / "cases.jsonl").read_bytes().splitlines()
    return [(case["task"], case["grader"]["expect"]) for case in map(json.loads, lines)]


FORMS = {
    "plain.csv": CSV,
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "titled.csv": "Export of March\n\n" + CSV + ",\n\n",
    "typed.csv": CSV.replace("text,queue", " Text , QUEUE,").replace(",billing", ", billing "),
    "joined.csv": CSV.replace("billing\n", "billing\ntext,queue\n"),
    "semicolons.csv": 'queue;n;text\nbilling;1,5;Late, again\nshipping;2;"Où est ""mon""\ncolis"',
    "commas_too.csv": 'text;a, b;queue\nLate, again;;billing\n"Où est ""mon""\ncolis";;shipping',
    "tabs.tsv": 'text\tqueue\nLate, again\tbilling\n"Où est ""mon""\ncolis"\tshipping',
    "lines.jsonl": JSONL,
    "array.json": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_same_cases_however_the_file_was_saved(project, init, name):
    assert init(FORMS[name], name=name).ret == 0
    assert (pairs(project), project.requests) == (ROWS, [])


def test_the_cases_run_and_the_label_decides(project, init, skillopt):
    init(CSV)
    project.model = lambda request: "billing"
    skillopt("test", "triage")
    assert [case["status"] for case in project.report()["cases"]] == ["passed", "failed"]


def test_rows_that_are_left_out_are_named(project, init):
    result = init("text,queue\na,x\nb,\n,x\nc,x\nc,y\nA,x\n")
    result.stdout.fnmatch_lines(
        ["*no 'queue': line 3.", "*no 'text': line 4.", "*labels: lines 5, 6.", "*before: line 7."]
    )
    assert pairs(project) == [("a", "x")]


def test_a_row_with_a_secret_is_left_out_and_the_others_are_exact(project, init):
    key = SECRETS["github"][0]
    ordinary = [(text, "x") for text in ORDINARY]
    rows = [(f"My token is {key}", "x"), ("Which token?", key), *ordinary]
    lines = (json.dumps({"text": text, "queue": queue}) + "\n" for text, queue in rows)
    result = init("".join(lines), name="data.jsonl")
    result.stdout.fnmatch_lines(["Left out, for a secret*: lines 1, 2."])
    assert (pairs(project), key in result.stdout.str()) == (ordinary, False)


def test_a_label_gets_its_usual_spelling(project, init):
    spellings = ["Café", "café", "café", "cafe\u0301", "café.", "\uff43afé"]
    result = init("text,queue\n" + "".join(f"m{n},{s}\n" for n, s in enumerate(spellings)))
    assert {label for _, label in pairs(project)} == {"café"}
    result.stdout.fnmatch_lines(["*usual spelling*lines 2, 5, 6, 7.", "*does not name 1 of*café*"])


def test_the_plain_spelling_wins_a_tie(project, init):
    init("text,queue\na,bugs.\nb,\uff42ugs\nc,bugs\n")
    assert {label for _, label in pairs(project)} == {"bugs"}


def test_numbers_and_booleans_are_labels(project, init):
    init('{"text": "a", "queue": 0}\n{"text": "b", "queue": false}\n', name="data.jsonl")
    assert pairs(project) == [("a", "0"), ("b", "false")]


def test_a_long_document_fits_in_a_cell(project, init):
    init(f"text,queue\n{'w' * 200_000},x\n")
    assert pairs(project) == [("w" * 200_000, "x")]


def test_a_sample_keeps_the_labels_in_proportion(project, init):
    init("text,queue\n" + "".join(f"m{n},{'ab'[n >= 75]}\n" for n in range(100)), "--sample=20")
    assert Counter(label for _, label in pairs(project)) == {"a": 15, "b": 5}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("d.csv", CSV.encode("cp1252"), "*d.csv:3: byte 0xF9 is not UTF-8"),
        ("d.csv", CSV.encode("utf-16"), "*UTF-16*"),
        ("d.csv", "texts,queue\na,b\n", "*did you mean 'texts'?"),
        ("d.csv", "text,queue,Queue\na,b,c\n", "*d.csv:1: two columns*"),
        ("d.csv", "text,queue\na,b\nLate, again,billing\n", "*d.csv:3: the row has 3 cells*"),
        ("d.csv", 'text,queue\n"open,b\nc,d\n', "*d.csv:2: this is not valid CSV*"),
        ("d.csv", "text,queue\n", "*has no rows"),
        ("d.csv", "text,queue\na,\n", "*no row can be a case*"),
        ("d.csv", "", "*is empty"),
        ("d.xlsx", "PK", "*export it as CSV*"),
        ("d.jsonl", JSONL + '{"text": "a",\n', "*d.jsonl:*"),
        ("d.jsonl", '{"text": "a", "queue": ["b"]}', "*d.jsonl:1: 'queue' holds a list*"),
    ],
)
def test_bad_data_is_refused_with_nothing_written(project, init, name, data, message):
    result = init(data, name=name)
    result.stderr.fnmatch_lines([message])
    assert result.ret == 2
    assert [path.name for path in (project.path / "triage").iterdir()] == ["SKILL.md"]


def table(path):
    return [(line, *values.values()) for line, values in read_rows(path, ["text", "queue"])]


CELLS = st.text(" ab,;|\t\n\"'é語\u2028\\{", max_size=8).map(str.strip).filter(bool)
TABLES = st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5)


@given(TABLES, st.sampled_from(",;\t|"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_any_csv_table_is_read_back_with_its_lines(tmp_path, rows, delimiter, quoting):
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter, quoting=quoting)
    writer.writerow(["queue", "spare", "text"])
    expected = []
    for text, queue in rows:
        expected.append((stream.getvalue().count("\n") + 1, text, queue))
        writer.writerow([queue, "", text])
    (tmp_path / "d.csv").write_bytes(stream.getvalue().encode())
    assert table(tmp_path / "d.csv") == expected


@given(TABLES, st.booleans())
def test_any_json_lines_table_is_read_back_with_its_lines(tmp_path, rows, escaped):
    lines = (json.dumps({"text": t, "queue": q}, ensure_ascii=escaped) for t, q in rows)
    (tmp_path / "d.jsonl").write_bytes("\n".join(lines).encode())
    expected = [(line, *row) for line, row in enumerate(rows, 1)]
    assert table(tmp_path / "d.jsonl") == expected


PIECES = [
    b"text",
    b"queue",
    b'"text"',
    b'"queue"',
    b"\xff",
    *(bytes([c]) for c in b',;"\n\r{}[]:1'),
]


@given(st.sampled_from([("d.csv", CSV), ("d.jsonl", JSONL)]), st.data())
def test_a_damaged_file_gives_rows_or_an_error_that_names_it(tmp_path, file, data):
    path, content = tmp_path / file[0], file[1].encode()
    at = data.draw(st.integers(0, len(content)))
    noise = b"".join(data.draw(st.lists(st.sampled_from(PIECES), max_size=6)))
    path.write_bytes(content[:at] + noise + content[at + data.draw(st.integers(0, 9)) :])
    try:
        places = [path for _ in table(path)]
    except InputError as error:
        places = [problem.where for problem in error.problems]
    assert set(places) <= {path}
