"""Shrinking the prompts that an earlier run trained. The test rows choose nothing."""

import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.real.methods import subject_of
from benchmarks.real.models import REPLY_TOKENS, CappedEvaluator, HandoffOptimizer, Target
from benchmarks.real.tasks import Task
from benchmarks.simulation.tables import markdown
from pytest_skillopt._evaluator import draws_of
from pytest_skillopt._gate.statistics import gain
from pytest_skillopt._shrinking.search import Shrinker
from pytest_skillopt._suites.settings import Settings
from pytest_skillopt._training.editor import Editor
from pytest_skillopt._training.optimizer import TargetFacts
from pytest_skillopt._training.parts import Body

PRESETS = {"shrink": None, "shrink-quick": "quick"}


@dataclass(frozen=True)
class Shrunk:
    task: str
    tokens: list[int]
    passes: list[list[int]]
    """Each before, and after."""
    calls: tuple[int, int]


def run(task: Task, method: str, trained_by: str, target: Target, work: Path) -> Shrunk:
    prompts = work / "prompts"
    seed = subject_of((prompts / f"{task.name}.{trained_by}.md").read_text(encoding="utf-8"))
    settings, evaluator = Settings(preset=PRESETS[method]), CappedEvaluator(target)
    optimizer = HandoffOptimizer(work / "optimizers" / method, target)
    shrinker = Shrinker(
        seed=seed,
        editor=Editor(seed, Body(), settings),
        train=task.train,
        selection=task.selection,
        settings=settings,
        evaluator=evaluator,
        optimizer_model=optimizer,
        target=TargetFacts(f"local:{Target.name}", REPLY_TOKENS),
        on_progress=lambda text: print(f"{task.name}: {text}", file=sys.stderr),
    )
    shrinker.shrink()
    (prompts / f"{task.name}.{method}.md").write_text(shrinker.best.text, encoding="utf-8")
    sides = seed, shrinker.best
    return Shrunk(
        task=task.name,
        tokens=[target.tokens(side.text) for side in sides],
        passes=[[r.grade.hard for r in target.rollouts(draws_of(s, task.test))] for s in sides],
        calls=(evaluator.calls, optimizer.calls),
    )


def table(results: list[Shrunk]) -> str:
    def row(name: str, group: list[Shrunk]) -> list[str]:
        old, new = (fmean(each.tokens[side] for each in group) for side in (0, 1))
        before, after = ([p for each in group for p in each.passes[side]] for side in (0, 1))
        calls = (fmean(each.calls[role] for each in group) for role in (0, 1))
        return [
            name,
            f"{old:.0f} to {new:.0f} ({new / old - 1:+.0%})",
            f"{fmean(before):.3f} to {fmean(after):.3f}",
            str(gain([b - a for a, b in zip(before, after, strict=True)])),
            ", ".join(f"{number:.0f}" for number in calls),
        ]

    rows = [*(row(each.task, [each]) for each in results), row("Mean", results)]
    return markdown(["Task", "Tokens", "Test score", "Change", "Target, optimizer calls"], *rows)
