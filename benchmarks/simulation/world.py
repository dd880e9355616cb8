"""The simulated target and proposer. Peers import this too, so it needs only the standard library.

A case belongs to one of eight topics, and the seed handles two. A line of the skill reads
`- edit7: +3 -5`: it teaches topic 3 and breaks topic 5. The last line on a topic decides.
"""

import hashlib
import random
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

TOPICS = range(8)
SEED_SKILL = "# Skill\n\n- Answer the question.\n"
_KNOWN_AT_FIRST = frozenset({0, 1})
_LINE = re.compile(r"^- edit\d+:(.*)$", re.MULTILINE)


class Noise(NamedTuple):
    """The chance that a draw passes, without and with the rule for its topic."""

    without_rule: float
    with_rule: float
    coin_flips: float = 0
    """The share of cases that pass half their draws under any skill."""

    @property
    def deterministic(self) -> bool:
        return self == (0, 1, 0)


NOISES = {
    "none": Noise(0, 1),
    "mild": Noise(0.10, 0.90),
    "heavy": Noise(0.25, 0.75),
    "coin flips": Noise(0.05, 0.95, 0.25),
}


class Reading(NamedTuple):
    """What a skill's lines amount to."""

    known: frozenset[int]
    useless: int
    """Lines that change nothing where they stand."""
    harmful: int
    """Lines that break a topic."""


class Outcome(NamedTuple):
    """The end of one training run."""

    score: float
    useless: int
    harmful: int
    calls: int
    optimizer_calls: int


@lru_cache(maxsize=1024)
def read(skill: str) -> Reading:
    known, useless, harmful = _KNOWN_AT_FIRST, 0, 0
    for line in _LINE.findall(skill):
        effects = line.split()
        taught, broken = ({int(e[1:]) for e in effects if e[0] == sign} for sign in "+-")
        before, known = known, (known | taught) - broken
        useless += known == before
        harmful += bool(before - known)
    return Reading(known, useless, harmful)


def does_nothing(line: str) -> bool:
    return line.endswith(":")


def luck(*key: object) -> float:
    """A uniform number that depends on the key alone, so that the order of draws cannot matter."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=6).digest()) / 2**48


class World:
    def __init__(self, seed: int, size: int, noise: Noise, only_useless: bool = False) -> None:
        """`size` is the number of cases in each of train and selection."""
        self.seed = seed
        self.noise = noise
        self.train = [f"train{index}" for index in range(size)]
        self.selection = [f"selection{index}" for index in range(size)]
        self._random = random.Random(seed)
        cases = self.train + self.selection
        self.topic = {case: self._random.choice(TOPICS) for case in cases}
        self._coins = {case for case in cases if self._random.random() < noise.coin_flips}
        self._helpful = 0 if only_useless else self._random.uniform(0.4, 0.7)
        self._harmful = 0 if only_useless else self._random.uniform(0.1, 0.2)
        self._edits = 0

    def passes(self, skill: str, case: str, trial: int) -> bool:
        chance = 0.5 if case in self._coins else self._chance(skill, self.topic[case])
        return luck(self.seed, skill, case, trial) < chance

    def outcome(self, skill: str, calls: int, optimizer_calls: int) -> Outcome:
        """The score is the true one: the exact pass rate on new cases from every topic."""
        steady = sum(self._chance(skill, topic) for topic in TOPICS) / len(TOPICS)
        score = self.noise.coin_flips / 2 + (1 - self.noise.coin_flips) * steady
        return Outcome(score, read(skill).useless, read(skill).harmful, calls, optimizer_calls)

    def propose(self, skill: str, failed: Iterable[str]) -> dict[str, str]:
        """One line for each topic among the failed cases, under the case that it means to fix."""
        one_each = {self.topic[case]: case for case in failed}
        return {case: self._line(read(skill).known, topic) for topic, case in one_each.items()}

    def _line(self, known: frozenset[int], topic: int) -> str:
        """Half the harmful lines also fix their own case, as a rule that is too general does."""
        self._edits += 1
        kind = self._random.random()
        teaches, effects = kind < self._helpful, ""
        if kind >= 1 - self._harmful and (others := sorted(known - {topic})):
            teaches, effects = self._random.random() < 0.5, f" -{self._random.choice(others)}"
        # A failure under the right rule was bad luck, and saying the rule again does nothing.
        if teaches and topic not in known:
            effects = f" +{topic}{effects}"
        return f"- edit{self._edits}:{effects}"

    def _chance(self, skill: str, topic: int) -> float:
        return self.noise.with_rule if topic in read(skill).known else self.noise.without_rule
