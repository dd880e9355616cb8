import itertools
import json
import random
import shutil
import subprocess

import pytest

from pytest_skillopt._suites.readers.js_pattern import as_utf16, translate
from skillopt_graders._patterns import checked_pattern, search

PIECES = r"""a b A é 😀 . ^ $ | * + ? *? {2} {,2} {1,} { } ] - (a) (a|b) (?:b) (?=a) (?!a) (?<=a)
(?<!a) (?<n>a)\k<n> (a)?\1 (?P<n>a) (?#a) [ab] [^a] [a-c] [\d-a] [\w.] [^\s] [\S] [\W] [^\D] []
[^] [[:alpha:]] [\b] [a\]] [a&&b] \d \D \w \W \s \S \b \B \A \Z \n \x41 \u00e9 \cJ \. \/ \p{L}"""
TEXTS = [
    "",
    "a",
    "aa",
    "ab\nb",
    "b\ra\n",
    "A.",
    "é",
    "😀",
    "٣",
    "1-",
    "\xa0",
    "\x1c",
    "a{,2}",
    "Z]",
]
IN_NODE = """
const [patterns, texts] = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(patterns.map((pattern) => {
  try { return texts.map((text) => new RegExp(pattern, "m").test(text)); } catch { return null; }
})));
"""


def verdicts(pattern):
    try:
        translated = checked_pattern(translate(pattern))
    except ValueError:
        return None
    return [search(translated, as_utf16(text)) for text in TEXTS]


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
@pytest.mark.parametrize("count", [300, pytest.param(20_000, marks=pytest.mark.slow)])
def test_verdicts_are_those_of_node(count):
    pieces, draw = PIECES.split(), random.Random(0)
    drawn = ("".join(draw.choices(pieces, k=draw.randint(2, 4))) for _ in range(count))
    # Engines differ on whether two groups may share a name.
    patterns = [p for p in itertools.chain(pieces, drawn) if p.count("(?<n>") < 2]
    answer = subprocess.check_output(
        ["node", "-e", IN_NODE], input=json.dumps([patterns, TEXTS]).encode()
    )
    expected = zip(patterns, json.loads(answer), strict=True)
    assert [pattern for pattern, in_node in expected if verdicts(pattern) != in_node] == []
