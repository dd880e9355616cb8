"""promptfoo's tests as cases: one for each prompt, and for each choice from a list of values."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from pytest_skillopt._core import limits
from pytest_skillopt._core.places import relative_path
from pytest_skillopt._suites import nunjucks
from pytest_skillopt._suites.case import Case
from pytest_skillopt._suites.prompt_template import (
    PromptTemplate,
    is_reference,
    name_of,
    prompts_in,
    resolved,
    with_strings,
)
from pytest_skillopt._suites.readers.promptfoo_checks import check_for, why_not_run
from pytest_skillopt._suites.readers.promptfoo_config import Config, Prompt, Test, as_dict, as_list
from pytest_skillopt._suites.readers.record import IdMaker, ReadContext, brief
from pytest_skillopt._suites.readers.translation import Translation, Weighted

_UNREAD_KEYS = ("provider", "providerOutput", "assertScoringFunction", "$ref")
_UNREAD_IN_ASSERTION = ("transform", "contextTransform", "rubricPrompt")
_OPTIONS = (
    *("prefix", "suffix", "disableVarExpansion", "disableDefaultAsserts"),
    *("provider", "runSerially", "repeat", "cache", "timeout", "disableConversationVar"),
)


class _AssertSet(Weighted):
    def __str__(self) -> str:
        return f"assert-set ({'; '.join(map(str, self.graders))})"


def read_promptfoo(path: Path, context: ReadContext) -> list[Case]:
    return _Reader(Config(path, context.root, context.skill_dir), context).cases()


class _Reader:
    def __init__(self, config: Config, context: ReadContext) -> None:
        self._config, self._context = config, context
        self._given = {
            name
            for keys in (config.default, *(t.keys for t in config.tests))
            for name in keys.get("vars", ())
        }
        self._shared_files = list(dict.fromkeys(config.opened))
        self._providers = as_list(config.keys.get("providers") or config.keys.get("targets"))
        self._belongs_to_cases = cache(self._is_not_tested)
        placeholders = re.findall(r"\{\{\s*(\w+)", str(self._providers))
        self._sent_by_providers = set(placeholders) - {"prompt"}
        self._hash_id = IdMaker("test")
        self._ids: Counter[str] = Counter()

    def cases(self) -> list[Case]:
        config, cases = self._config, list[Case]()
        for test in config.tests:
            keys = config.default | {k: v for k, v in test.keys.items() if v is not None}
            for key in ("vars", "options", "metadata"):
                keys[key] = as_dict(config.default.get(key)) | as_dict(test.keys.get(key))
            inherits = as_dict(test.keys.get("options")).get("disableDefaultAsserts") is not True
            keys["assert"] = [
                config.default.get("assert") if inherits else [],
                test.keys.get("assert"),
            ]
            choices = {name: self._choices(v, keys["options"]) for name, v in keys["vars"].items()}
            number = math.prod(map(len, choices.values())) * len(config.prompts)
            if len(cases) + number > limits.FILE_CASES:
                cause = f"it makes more than the limit of {limits.FILE_CASES:,} cases"
                raise config.error(cause, "split it", "tests")
            for chosen in itertools.product(*choices.values()):
                cases += self._cases(test, keys, dict(zip(choices, chosen, strict=True)))
        if not cases:
            raise config.error("it has no tests", "add one", "tests")
        return cases

    def _choices(self, value: Any, options: dict[str, Any]) -> list[Any]:
        if options.get("disableVarExpansion"):
            return [value]
        if is_reference(value):
            return self._config.matches(value)
        return value if isinstance(value, list) and value and isinstance(value[0], str) else [value]

    def _cases(self, test: Test, keys: dict[str, Any], values: dict[str, Any]) -> Iterator[Case]:
        words = re.findall(r"\w+", str(test.keys.get("description") or "").lower())
        name = "-".join(words)[:60].strip("-") or self._hash_id(nunjucks.js_json(values))
        self._ids[name] += 1
        name += f".{self._ids[name]}" * (self._ids[name] > 1)
        prompts, wanted = self._config.prompts, keys.get("prompts")
        chosen = [p for p in prompts if wanted is None or _is_among(p, as_list(wanted))]
        for number, prompt in enumerate(prompts, 1):
            if prompt in chosen or (wanted and not chosen):
                label = f"prompt-{number}" if prompts[1:] else ""
                lacks = "" if chosen else f"its `prompts` names no prompt's label: {brief(wanted)}"
                case = self._case(test, keys, values, prompt._replace(lacks=prompt.lacks or lacks))
                yield replace(case, id=f"{name}.{label}".rstrip("."), task_type=label)

    def _case(
        self, test: Test, keys: dict[str, Any], values: dict[str, Any], prompt: Prompt
    ) -> Case:
        config, made, texts = self._config, Translation(), dict(prompt.texts)
        config.opened = [test.file, *self._shared_files, *prompt.files.values()]

        def read(reference: str) -> str:
            return texts.setdefault(name_of(config.home, reference), config.text(reference))

        made.refuse(prompt.lacks)
        for key in self._unread(keys):
            made.refuse(f"{key} is not read")
        if test.file.suffix == ".csv" and not test.keys["assert"]:
            for name in test.keys["vars"]:
                if name.lower() == "expected" and name not in str([keys["assert"], texts]):
                    made.refuse(f"nothing uses its column {name!r}: name that `__expected`")
        template = PromptTemplate(
            name=prompt.name,
            part=prompt.part,
            values=values,
            prefix=str(keys["options"].get("prefix") or ""),
            suffix=str(keys["options"].get("suffix") or ""),
            texts=texts,
            under_test=frozenset(prompt.texts).intersection(self._context.prompt_names),
            home=config.home,
            providers=tuple(map(_provider_name, self._providers)),
        )
        task, threshold = brief(values), None
        try:
            threshold = _number(keys, "threshold")
            filled = resolved(values, read)
            self._add_all(made, keys["assert"], filled, threshold is not None)
            if not prompt.lacks:
                template, task = self._with_task(template, filled, read)
        except ValueError as error:
            made.refuse(str(error))
        case = made.case(
            id="",
            task=task,
            source=config.path,
            line=test.line,
            threshold=threshold,
            template=replace(
                template, files=tuple(filter(self._belongs_to_cases, dict.fromkeys(config.opened)))
            ),
            metadata=keys["metadata"],
        )
        is_elsewhere = case.lacks and test.file != config.path
        return replace(case, lacks=f"{case.lacks} (in {test.file.name})") if is_elsewhere else case

    def _is_not_tested(self, path: Path) -> bool:
        name = name_of(".", relative_path(path, self._context.skill_dir))
        return (
            name not in self._context.prompt_names and path != self._config.path and path.exists()
        )

    def _with_task(
        self, template: PromptTemplate, values: dict[str, Any], read: Callable[[str], str]
    ) -> tuple[PromptTemplate, str]:
        """For the judge, the optimizer and reports, the task is the values that are sent."""
        sent = template.render(template.texts).prompt
        source = prompts_in(template.name, template.texts[template.name], read)[template.part]
        strings: list[str] = []
        try:
            with_strings(json.loads(source), strings.append)
        except ValueError:
            strings = [template.prefix + source + template.suffix]
        missing = {name for text in strings for name in nunjucks.needed_by(text)} - values.keys()
        names = [name for name in values if any(name in nunjucks.names_in(s) for s in strings)]
        for name in sorted(missing - self._given if names else missing):  # Others are optional.
            raise ValueError(f"it has no value for {{{{{name}}}}}")
        if not sent.strip():
            raise ValueError("its prompt is empty once it is filled in")
        own, tested = {}, set(template.under_test)
        for name in names:
            given, value = template.values[name], values[name]
            file = name_of(template.home, given) if is_reference(given) else ""
            if file in self._context.prompt_names:
                tested.add(file)
                inner = re.findall(r"\{\{\s*(\w+)", template.texts[file])
                names += [each for each in dict.fromkeys(inner) if each in values.keys() - {*names}]
            else:
                own[name] = value if isinstance(value, str) else nunjucks.js_json(value)
        for name in sorted(self._sent_by_providers & values.keys() - {*names}):
            raise ValueError(f"its provider sends `{name}`, and a target gets only the prompt")
        task = "\n".join(f"{name}: {text}" if len(own) > 1 else text for name, text in own.items())
        return replace(
            template, under_test=frozenset(tested)
        ), task if tested and task.strip() else sent

    def _unread(self, keys: dict[str, Any]) -> Iterator[str]:
        """What changes the request or the graded text."""
        yield from (f"its `{key}`" for key in _UNREAD_KEYS if keys.get(key))
        yield from (f"its option {brief(key)}" for key in keys["options"] if key not in _OPTIONS)
        if self._config.keys.get("extensions"):
            yield "the code in `extensions`"
        if any(as_dict(provider).get("transform") for provider in self._providers):
            yield "a provider's `transform`"

    def _add_all(self, made: Translation, given: Any, values: dict[str, Any], scored: bool) -> None:
        """`given` is an assertion, a file of them, or a list of these."""
        if isinstance(given := self._config.loaded(given), list):
            for each in given:
                self._add_all(made, each, values, scored)
        elif given is not None:
            name = as_dict(given).get("type")
            try:
                if not isinstance(name, str):
                    raise ValueError("has no `type`")
                self._add(made, given, values, scored)
            except ValueError as error:
                made.refuse(f"its assertion {brief(name or given)} {error}")

    def _add(
        self, made: Translation, keys: dict[str, Any], values: dict[str, Any], scored: bool
    ) -> None:
        def filled(value: Any) -> Any:
            try:
                if not is_reference(value):
                    return nunjucks.render(value, values) if isinstance(value, str) else value
                found = self._config.loaded(value)
                return found.strip() if isinstance(found, str) else found
            except ValueError as error:
                raise ValueError(f"cannot be read: {error}") from None

        if why := why_not_run(keys["type"]):
            raise ValueError(why)
        for key in filter(keys.get, _UNREAD_IN_ASSERTION):
            raise ValueError(f"has a `{key}`, which is not read")
        weight, threshold = _number(keys, "weight"), _number(keys, "threshold")
        if keys["type"] != "assert-set":
            value = keys.get("value")
            value = list(map(filled, value)) if isinstance(value, list) else filled(value)
            check = check_for(keys["type"], value, threshold)
            if weight != 0:  # There, it passes whatever the reply is.
                made.add(check, weight or 1)
            return
        if scored or weight == 0:
            raise ValueError("is not read under a `threshold`, or with no weight")
        inner = Translation()
        self._add_all(inner, keys.get("assert"), values, scored=True)
        whole = inner.case(id="", task="", source=self._config.path, threshold=threshold)
        made.refuse(whole.lacks)
        if whole.grader:
            made.add(_AssertSet(**dict(whole.grader)), weight or 1)


def _number(keys: dict[str, Any], key: str) -> float | None:
    if (value := keys.get(key)) is None:
        return None
    if not re.fullmatch(r"\s*[0-9]*\.?[0-9]+\s*", str(value)):
        raise ValueError(f"has the `{key}` {brief(value)}, which is not a number")
    return float(value)


def _is_among(prompt: Prompt, names: list[Any]) -> bool:
    label = prompt.label or prompt.name
    return any(fnmatchcase(label, str(name)) or label.startswith(f"{name}:") for name in names)


def _provider_name(provider: Any) -> str:
    """Without the rest of an address, which may hold a key."""
    name = provider.get("id", next(iter(provider), "")) if isinstance(provider, dict) else provider
    return re.sub(r"^(https?|wss?)://.*", r"\1", str(name))
