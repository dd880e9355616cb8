"""Which cases give evidence, which decide, and which are only scored."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from pytest_skillopt._core.errors import InputError, Problem
from pytest_skillopt._suites.case import Case, Split

_ORDER: tuple[Split, ...] = ("train", "selection", "test")
_ENOUGH = 20


@dataclass(frozen=True)
class Splits:
    train: tuple[Case, ...]
    selection: tuple[Case, ...]
    test: tuple[Case, ...]

    def ids(self) -> dict[str, list[str]]:
        return {name: [case.id for case in getattr(self, name)] for name in _ORDER}


def shuffle_key(seed: object, name: str) -> bytes:
    """An order that depends on neither the file's order nor Python's version."""
    return hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()


def task_key(task: str) -> str:
    """The same for two tasks that count as one, and so never lie in different splits."""
    return " ".join(task.lower().split())


def split_cases(cases: Sequence[Case], split: str, seed: int) -> Splits:
    placed: dict[Split, list[Case]] = {name: [] for name in _ORDER}
    free = []
    for group in _same_input(cases):
        if name := _named_split(group):
            placed[name] += group
        else:
            free.append(group)

    sizes = zip(_ORDER, _sizes(len(cases), split), strict=True)
    lacking = [max(0, size - len(placed[name])) for name, size in sizes]
    needs = _apportion(sum(map(len, free)), lacking)
    waiting = _stratified(free, seed)[::-1]
    for index, name in enumerate(_ORDER):
        goal = len(placed[name]) + needs[index] if any(needs[index + 1 :]) else math.inf
        spare = sum(need > 0 for need in needs[index + 1 :])
        while waiting and len(placed[name]) < goal and (len(waiting) > spare or not placed[name]):
            placed[name] += waiting.pop()

    def in_order(name: Split) -> tuple[Case, ...]:
        return tuple(sorted(placed[name], key=lambda case: case.id))

    return Splits(*map(in_order, _ORDER))


def _sizes(total: int, split: str) -> list[int]:
    if split != "auto":
        return _apportion(total, [int(share) for share in split.split(":")])
    train = max(round(total / 5), min(round(total / 3), _ENOUGH))
    selection = max(round(total / 10), min(math.ceil(total / 3), _ENOUGH))
    return [train, selection, total - train - selection]


def _apportion(total: int, shares: Sequence[int]) -> list[int]:
    """Sainte-Laguë's rule, after one each for the shares above zero."""
    sizes = [0] * len(shares)
    takers = [index for index, share in enumerate(shares) if share]
    for _ in range(total):
        sizes[
            max(takers, key=lambda i: shares[i] / (sizes[i] + 0.5) if sizes[i] else math.inf)
        ] += 1
    return sizes


def _same_input(cases: Sequence[Case]) -> list[list[Case]]:
    groups: dict[Hashable, list[Case]] = defaultdict(list)
    for case in cases:
        task = task_key(case.task)
        groups[(task, *sorted(case.files.values())) if task else case.id].append(case)
    return list(groups.values())


def _named_split(group: Sequence[Case]) -> Split | None:
    named = {case.split: case for case in group if case.split}
    if len(named) > 1:
        first, second, *_ = named.values()
        cause = (
            f"{second.id!r} is in {second.split}, but has the same task as {first.id!r} in "
            f"{first.split}, so it would not be held out"
        )
        raise InputError(Problem(second.source, cause, "give both one split", second.line))
    return next(iter(named), None)


def _stratified(groups: Sequence[list[Case]], seed: int) -> list[list[Case]]:
    """An order in which every stretch holds each task type in proportion."""
    strata = defaultdict(list)
    for group in groups:
        first = min(group, key=lambda case: case.id)
        strata[first.task_type].append((shuffle_key(seed, first.id), group))
    spread = [
        ((rank + 0.5) / len(stratum), key, group)
        for stratum in strata.values()
        for rank, (key, group) in enumerate(sorted(stratum, key=lambda entry: entry[0]))
    ]
    return [group for *_, group in sorted(spread, key=lambda entry: entry[:2])]
