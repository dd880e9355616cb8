"""`inspect_eval.py MODEL WORKERS` grades the suite in this folder with Inspect AI."""

import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate, system_message

model, workers = sys.argv[1:]
task = inspect_ai.Task(
    dataset=json_dataset(
        "cases.jsonl",
        lambda case: Sample(id=case["id"], input=case["task"], target=case["grader"]["expect"]),
    ),
    solver=[system_message(Path("SKILL.md").read_text()), generate()],
    scorer=exact(),
)
# Its own advice for speed: no display, and no live sample database.
[log] = inspect_ai.eval(
    task,
    model=f"openai/{model}",
    model_args={"responses_api": False},
    max_connections=int(workers),
    display="none",
    log_realtime=False,
    score_display=False,
)
sys.exit(log.error.message if log.error else log.results.scores[0].metrics["mean"].value != 1)
