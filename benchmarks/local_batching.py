"""16 cases on the local model, beside one `generate()` per case on the same weights and dtype.

Loading is outside both timings. Ours includes computing the skill's prefix.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.simulation.tables import judged, markdown, met
from pytest_skillopt._backends.local.backend import DEFAULT_MODEL, Local
from pytest_skillopt._core.calls import Request
from pytest_skillopt._suites.model_spec import ModelSpec

WORKERS = 8
QUICK_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SKILL = """\
---
name: building-desk
description: Routes a tenant's message to the crew that can deal with it.
---

# Building desk

You work at the front desk of a block of flats. Tenants write in about things that have gone wrong,
and you pass each message to exactly one crew. Reply with the crew's name alone, in lower case.

## Crews

- plumbing: taps, drains, toilets, pipes, leaks and water pressure.
- electrical: sockets, switches, lights, fuses and power cuts.
- locksmith: keys, locks, fobs, and doors that will not open or shut.
- pests: mice, rats, insects, birds, and their nests or droppings.

## Rules

- Route by the cause of the trouble, not by the room in which it happens.
- Do not apologise, ask a question, or promise a time.
- If a message names two problems, route the first.

## Examples

Message: The bath takes an hour to empty.
Crew: plumbing

Message: The bulb over the stairs keeps flickering.
Crew: electrical

Message: My key turns but nothing happens.
Crew: locksmith

Message: Something is scratching inside the wall at night.
Crew: pests
"""
CASES = [
    ("The kitchen tap has dripped all week.", "plumbing"),
    ("Half of the sockets in my living room are dead.", "electrical"),
    ("I have lost my keys and cannot get into my flat.", "locksmith"),
    ("I saw a mouse run under the cooker this morning.", "pests"),
    ("The toilet will not flush.", "plumbing"),
    ("The fuse trips whenever I switch on the kettle.", "electrical"),
    ("The lock on the bike shed is jammed.", "locksmith"),
    ("Wasps are building a nest outside my bedroom window.", "pests"),
    ("Water is leaking from a pipe under the basin, and the floor is wet.", "plumbing"),
    ("None of the lights in the hallway come on.", "electrical"),
    ("My key snapped off in the front door.", "locksmith"),
    ("There are ants all over the pantry.", "pests"),
    ("The shower drain is blocked again.", "plumbing"),
    ("The light switch in the bathroom sparks when I press it.", "electrical"),
    ("My fob no longer opens the main entrance.", "locksmith"),
    ("We found rat droppings beside the bins.", "pests"),
]
TASKS = [f"Message: {message}\nCrew:" for message, _ in CASES]


def _ours(name, tokens):
    backend = Local(ModelSpec(model=f"local:{name}"), root=Path.cwd(), timeout=3600)

    def ask(task, system=SKILL, limit=tokens):
        request = Request(purpose="target", system=system, prompt=task, max_tokens=limit)
        return backend.complete(request).text

    try:
        ask("Hello.", system="", limit=2)
        start = time.perf_counter()
        with ThreadPoolExecutor(WORKERS) as pool:
            return list(pool.map(ask, TASKS)), time.perf_counter() - start
    finally:
        backend.close()


def _one_by_one(name, tokens, device, dtype):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    network = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)

    def ask(task, system=SKILL, limit=tokens):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        ).to(device)
        reply = network.generate(**inputs, max_new_tokens=limit, do_sample=False)
        return tokenizer.decode(reply[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    ask("Hello.", system="", limit=2)
    start = time.perf_counter()
    return [ask(task) for task in TASKS], time.perf_counter() - start


def _grades(replies):
    return [reply.strip().lower() == crew for reply, (_, crew) in zip(replies, CASES, strict=True)]


def measure(quick: bool = False) -> dict:
    from pytest_skillopt._backends.local.loading import hardware

    name, tokens = (QUICK_MODEL, 2) if quick else (DEFAULT_MODEL, Local.default_max_tokens)
    device, dtype = hardware()
    plain, plain_seconds = _one_by_one(name, tokens, device, dtype)
    ours, seconds = _ours(name, tokens)
    return {
        "model": name,
        "device": device,
        "dtype": str(dtype).removeprefix("torch."),
        "cases": len(CASES),
        "workers": WORKERS,
        "one_by_one_seconds": round(plain_seconds, 2),
        "batched_seconds": round(seconds, 2),
        "speedup": round(plain_seconds / seconds, 2),
        "passed": sum(_grades(ours)),
        "same_grades": _grades(ours) == _grades(plain),
        "same_replies": sum(a == b for a, b in zip(ours, plain, strict=True)),
    }


def table(result: dict) -> str:
    cases, speedup, same = result["cases"], result["speedup"], result["same_grades"]
    setting = "{cases} cases, {model}, {device}, {dtype}".format(**result)
    return markdown(
        [setting, "Measured", "Target"],
        ["One `generate()` per case", f"{result['one_by_one_seconds']:.1f} s", ""],
        [f"pytest-skillopt, {result['workers']} workers", f"{result['batched_seconds']:.1f} s", ""],
        ["Times faster", f"{speedup:.2f}", judged([speedup], "{:g}", at_least=3.5)],
        ["Grades", f"{result['passed']} of {cases} pass", f"the same on both sides: {met(same)}"],
        ["Replies that are the same", f"{result['same_replies']} of {cases}", ""],
    )


if __name__ == "__main__":
    print(table(measure("--quick" in sys.argv)))
