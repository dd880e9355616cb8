"""The cases that a suite has already, which new ones may neither repeat nor contradict."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_skillopt._core.errors import InputError
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.readers import ReadContext, read_cases
from pytest_skillopt._suites.readers.document import TASK_KEYS, read_document
from pytest_skillopt._suites.splits import same_task_key, shuffle_key
from pytest_skillopt._suites.suite import is_excluded
from pytest_skillopt._training.copying import words_in

_FEWEST_FOR_A_PATTERN = 3
_NEAR_COPY = 0.8
"""The share of two tasks' words that both have."""
_BY_A_MODEL = ("model-written", "variant:")


class ExistingCases:
    """Each is taken as it is written, so any format will do, and so will a project's own grader."""

    def __init__(self, paths: Sequence[Path], context: ReadContext, exclude: Sequence[str]) -> None:
        documents = list(map(read_document, paths))
        self._paths, self._context, self._exclude = paths, context, exclude
        self._records = [keys for document in documents for _, keys in document.records]
        self.problems = [problem for document in documents for problem in document.problems]
        self.task_keys = {same_task_key(_task_of(keys)) for keys in self._records}

    @cached_property
    def authors(self) -> list[str]:
        """As JSON, in an order whose every start has the kinds mixed."""
        records = [keys for keys in self._records if self._is_authors(keys)]
        records.sort(key=lambda keys: shuffle_key("draft", _task_of(keys)))
        seen: Counter[str] = Counter()
        ranked = []
        for keys in records:
            seen[kind := str([keys.get("task_type"), "should_trigger" in keys])] += 1
            ranked.append((seen[kind], json.dumps(keys, ensure_ascii=False)))
        return [text for _, text in sorted(ranked, key=lambda each: each[0])]

    @property
    def model_written_tasks(self) -> list[str]:
        return [_task_of(keys) for keys in self._records if _is_by_a_model(keys)]

    @cached_property
    def cases(self) -> list[Case]:
        """Empty if any needs more than the built-in graders or cannot be read."""
        with suppress(InputError):
            return [case for path in self._paths for case in read_cases(path, self._context)]
        return []

    @property
    def graded(self) -> list[Case]:
        """The author's cases that check a reply, if they are enough to show a pattern."""
        by_model = set(self.model_written_tasks)
        cases = [case for case in self.cases if case.task not in by_model and not case.trigger]
        cases = [case for case in cases if not is_excluded(self._exclude, case.id)]
        return cases if len(cases) >= _FEWEST_FOR_A_PATTERN else []

    def without_repeats(self, lines: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """The same words after other messages are another case."""

        def key(keys: dict[str, Any]) -> tuple[str, str]:
            return same_task_key(_task_of(keys)), str(keys.get("messages") or "")

        known = set(map(key, self._records))
        return [line for line in lines if key(line) not in known]

    def has_near_copy_of(self, task: str) -> bool:
        template, others = self._words
        own = set(words_in(task)) - template
        return same_task_key(task) in self.task_keys or any(
            own and len(own & other) >= _NEAR_COPY * len(own | other) for other in others
        )

    @cached_property
    def _words(self) -> tuple[set[str], list[set[str]]]:
        """Those that every task has, which are their template, and each task's others."""
        tasks = [set(words_in(_task_of(keys))) for keys in self._records]
        template = set.intersection(*tasks) if len(tasks) >= _FEWEST_FOR_A_PATTERN else set()
        return template, [words - template for words in tasks]

    def _is_authors(self, keys: dict[str, Any]) -> bool:
        name = str(keys.get("id", keys.get("task_id", "")))
        return not (_is_by_a_model(keys) or is_excluded(self._exclude, name))


def _task_of(keys: dict[str, Any]) -> str:
    return str(next(filter(None, map(keys.get, TASK_KEYS)), ""))


def _is_by_a_model(keys: dict[str, Any]) -> bool:
    return str(keys.get("origin")).startswith(_BY_A_MODEL)
