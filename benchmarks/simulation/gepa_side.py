"""The real GEPA, with the simulated target and proposer. This runs in GEPA's own environment.

Standard input is a JSON list of `optimize`'s arguments, and standard output a list of its results.
"""

import itertools
import json
import sys
from typing import Any

import gepa
from gepa.core.adapter import EvaluationBatch

from benchmarks.simulation.world import NOISES, SEED_SKILL, Outcome, World

_MOST_ITERATIONS = 300
"""Ends a deterministic run, in which repeats are free and so may never spend the budget."""


class Adapter:
    def __init__(self, world: World) -> None:
        self.asked_at: list[int] = []
        """The target calls made before each call of the proposer."""
        self.validated_at: dict[str, int] = {}
        """The target calls made by the time that each skill had its selection score."""
        self._world = world
        self._trials = itertools.repeat(0) if world.noise.deterministic else itertools.count()
        self._draws: set[tuple[str, str, int]] = set()

    @property
    def calls(self) -> int:
        return len(self._draws)

    def evaluate(
        self, batch: list[str], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        skill = candidate["skill"]
        draws = [(skill, case, next(self._trials)) for case in batch]
        self._draws.update(draws)
        scores = [float(self._world.passes(*draw)) for draw in draws]
        if batch[0] in self._world.selection:
            self.validated_at.setdefault(skill, self.calls)
        return EvaluationBatch(outputs=batch, scores=scores, trajectories=batch)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, list[dict[str, Any]]]:
        runs = zip(eval_batch.trajectories, eval_batch.scores, strict=True)
        return {"skill": [{"case": case, "score": score} for case, score in runs]}

    def propose_new_texts(
        self, candidate: dict[str, str], reflective_dataset: Any, components_to_update: list[str]
    ) -> dict[str, str]:
        self.asked_at.append(self.calls)
        failed = [run["case"] for run in reflective_dataset["skill"] if not run["score"]]
        lines = self._world.propose(candidate["skill"], failed).values()
        return {"skill": candidate["skill"] + "".join(f"{line}\n" for line in lines)}


class Silent:
    def log(self, message: str) -> None:
        pass


def optimize(
    seed: int, size: int, noise: str, budgets: list[int], options: dict[str, Any]
) -> list[Outcome]:
    """GEPA does not plan for its budget, so one run gives its best skill at each of them."""
    world = World(seed, size, NOISES[noise])
    adapter = Adapter(world)
    result = gepa.optimize(
        seed_candidate={"skill": SEED_SKILL},
        trainset=world.train,
        valset=world.selection,
        adapter=adapter,
        stop_callbacks=lambda state: adapter.calls >= max(budgets) or state.i >= _MOST_ITERATIONS,
        logger=Silent(),
        seed=seed,
        **options,
    )
    skills = [candidate["skill"] for candidate in result.candidates]
    scores = dict(zip(skills, result.val_aggregate_scores, strict=True))
    assert max(skills, key=scores.__getitem__) == result.best_candidate["skill"]
    outcomes = []
    for budget in budgets:
        within = [skill for skill in skills if adapter.validated_at[skill] <= budget]
        best = max(within, key=scores.__getitem__)
        asked = sum(calls < budget for calls in adapter.asked_at)
        outcomes.append(world.outcome(best, min(budget, adapter.calls), asked))
    return outcomes


if __name__ == "__main__":
    json.dump([optimize(**arguments) for arguments in json.load(sys.stdin)], sys.stdout)
