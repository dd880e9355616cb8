"""`bare_pool.py API MODEL WORKERS` grades the suite in this folder with an SDK and nothing else."""

import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

api, model, workers = sys.argv[1:]
sdk = importlib.import_module(api)
client = sdk.OpenAI() if api == "openai" else sdk.Anthropic()
skill = Path("SKILL.md").read_text()
cases = [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]


def ask(task):
    user = {"role": "user", "content": task}
    if api == "anthropic":
        message = client.messages.create(
            model=model, system=skill, messages=[user], max_tokens=4096
        )
        return message.content[0].text
    messages = [{"role": "system", "content": skill}, user]
    completion = client.chat.completions.create(model=model, messages=messages, max_tokens=4096)
    return completion.choices[0].message.content


with ThreadPoolExecutor(int(workers)) as pool:
    passed = list(pool.map(lambda case: ask(case["task"]) == case["grader"]["expect"], cases))
sys.exit(not all(passed))
