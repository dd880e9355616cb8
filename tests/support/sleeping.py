"""Running Sleep as a user does, and a simulated model that learns one kind of rule."""

import contextlib
import io
import json
import re
from pathlib import Path
from typing import NamedTuple

from pytest_skillopt._cli.main import main
from support.transcripts import write_session

CORRECTION = 'No, always end a commit message with the line "Refs: none", as we do here.'
RULE = '- Always end a commit message with the line "Refs: none", as we do here.'
TOPICS = ("the parser", "logging", "the cache", "retries", "the docs", "the login page")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def sleep(verb, project, *options):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(["sleep", verb, "--project", str(project), *map(str, options)])
    return Result(code, out.getvalue(), err.getvalue())


def configure(**settings):
    path = Path.home() / ".skillopt-sleep" / "config.json"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text(json.dumps(settings))


def write_corrections(project, topics=TOPICS, correction=CORRECTION):
    return [write_session(project, f"Write a commit message for {t}", correction) for t in topics]


def files_under(*folders):
    return {path: path.read_bytes() for f in folders for path in f.rglob("*") if path.is_file()}


def simulated_reply(system, prompt, schema):
    """As target it obeys `end ... with ... "X"`. As miner and optimizer it reads corrections."""
    wanted = re.compile(r'[Aa]lways end [^"\n]*"([^"\n]+)"')
    keys = (schema or {}).get("properties", {})
    if "lessons" in keys:
        numbers = {}
        for entry in json.loads(prompt):
            for text in wanted.findall(" ".join(entry.get("next", []))):
                numbers.setdefault(text, []).append(entry["number"])
        lessons = [
            {
                "corrected": found,
                "checks": [{"kind": "ends_with", "value": text}],
                "criterion": text,
            }
            for text, found in numbers.items()
        ]
        return json.dumps({"lessons": lessons})
    if "edits" in keys:
        texts = dict.fromkeys(wanted.findall(prompt.replace('\\"', '"')))
        edits = [{"op": "append", "content": RULE.replace("Refs: none", text)} for text in texts]
        return json.dumps({"edits": edits})
    return "\n\n".join(["Fix it", *wanted.findall(system)])
