"""Training beside what a user would do instead, on public tasks and a real small model.

Each folder in DATA is a task, with `seed.md` and `rows.jsonl` (`input` and `answer`). The
optimizer's requests appear under WORK/optimizers/METHOD, and the run waits for their answers.
Run the same command again to go on after a stop.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product
from pathlib import Path

from benchmarks.real import five_rows, shrinking
from benchmarks.real.methods import METHODS, subject_of
from benchmarks.real.models import CappedEvaluator, HandoffOptimizer, Target
from benchmarks.real.results import Result, tables
from benchmarks.real.tasks import Task, read_task
from benchmarks.simulation.tables import markdown
from pytest_skillopt._evaluator import draws_of, pass_rate

CAP = 200
"""Target calls for one method on one task, not counting the test rows."""
DEVELOPMENT = ("clinc_banking", "ii_taxonomy_animal")
HELD_OUT = ("ii_orthography_starts_with", "legalbench_diversity")
"""Run once, with the design fixed.

Three tasks of BIG-Bench Hard are left out. On each, the seed is no more than 5 points above the
majority answer. A gain there needs replies that reason, which take several times the computing.
"""


def probe(tasks: list[Task], target: Target) -> str:
    rows = []
    for task in tasks:
        rollouts = target.rollouts(draws_of(subject_of(task.seed), task.given))
        length = sum(target.tokens(each.transcript.reply) for each in rollouts) / len(rollouts)
        scores = pass_rate(rollouts), task.majority_score(task.given)
        rows.append([task.name, *(f"{score:.2f}" for score in scores), f"{length:.0f}"])
    return markdown(["Task", "Seed", "Majority answer", "Tokens in a reply"], *rows)


def run(task: Task, method: str, target: Target, work: Path) -> Result:
    evaluator = CappedEvaluator(target, CAP)
    optimizer = HandoffOptimizer(work / "optimizers" / method, target)
    prompt = METHODS[method](task, evaluator, optimizer)
    (work / "prompts" / f"{task.name}.{method}.md").write_text(prompt, encoding="utf-8")
    rollouts = target.rollouts(draws_of(subject_of(prompt), task.test))
    print(f"{task.name}, {method}: {pass_rate(rollouts):.2f}", file=sys.stderr)
    return Result(
        task=task,
        method=method,
        passes=[rollout.grade.hard for rollout in rollouts],
        target_calls=evaluator.calls,
        optimizer_calls=optimizer.calls,
        optimizer_tokens=optimizer.tokens,
        prompt_tokens=target.tokens(prompt),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks real_tasks", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--work", type=Path, default=Path(".skillopt/real_tasks"))
    parser.add_argument("--tasks", nargs="+", default=[*DEVELOPMENT, *HELD_OUT])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--probe", action="store_true", help="only score the seeds, on given rows")
    parser.add_argument("--five", action="store_true", help="train from 5 rows, and with `grow`")
    parser.add_argument("--shrink", metavar="METHOD", help="shrink the prompts that METHOD left")
    parser.add_argument("--quick", action="store_true", help="shrink with `preset: quick`")
    options = parser.parse_args()
    folders, work = [options.data / name for name in options.tasks], options.work.resolve()
    if missing := [folder for folder in folders if not (folder / "rows.jsonl").is_file()]:
        parser.error(f"there is no {missing[0] / 'rows.jsonl'}")
    tasks = list(map(read_task, folders))
    (work / "prompts").mkdir(parents=True, exist_ok=True)
    with closing(Target(work)) as target:
        if options.probe:
            print(probe(tasks, target))
            return
        print(f"Answer the requests that appear under {work / 'optimizers'}.", file=sys.stderr)
        if options.shrink:
            how = "shrink-quick" if options.quick else "shrink", options.shrink, target, work
            with ThreadPoolExecutor(len(tasks)) as pool:
                print(shrinking.table(list(pool.map(lambda t: shrinking.run(t, *how), tasks))))
            return
        jobs = list(product(tasks, five_rows.METHODS if options.five else options.methods))
        with ThreadPoolExecutor(len(jobs)) as pool:
            if options.five:
                few = pool.map(lambda job: five_rows.run(*job, target, work), jobs)
                print(five_rows.table(list(few)))
                return
            results = list(pool.map(lambda job: run(*job, target, work), jobs))
        print(tables(results, {"Development tasks": DEVELOPMENT, "Held-out tasks": HELD_OUT}))


if __name__ == "__main__":
    main()
