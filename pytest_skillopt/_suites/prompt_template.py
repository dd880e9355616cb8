"""A promptfoo prompt, which makes a case's whole request out of its `vars`."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_skillopt._case_files import YAML_SUFFIXES
from pytest_skillopt._core import limits
from pytest_skillopt._core.errors import InputError
from pytest_skillopt._core.files import clean
from pytest_skillopt._core.messages import Message
from pytest_skillopt._suites.strict_yaml import parse_cases_yaml

FILE = "file://"


class Rendered(NamedTuple):
    system: str
    history: tuple[Message, ...]
    prompt: str
    is_chat: bool = False


@dataclass(frozen=True, kw_only=True)
class PromptTemplate:
    """Texts under test are looked up by name at each call, so that other versions can be tried."""

    name: str
    part: int = 0
    """A .txt file may hold several prompts."""
    values: Mapping[str, Any]
    prefix: str = ""
    suffix: str = ""
    texts: Mapping[str, str]
    """The prompt and the files that it brings in, by name, as they were when the case was read."""
    under_test: frozenset[str]
    """Those of the texts that belong to the subject."""
    home: str
    """The config's folder, from the suite's."""
    files: tuple[Path, ...] = field(default=(), compare=False)
    """The other files that the case was read from."""
    providers: tuple[str, ...] = ()

    @property
    def own_inputs(self) -> list[Any]:
        """All that the case itself adds to a request."""
        texts = [text for name, text in self.texts.items() if name not in self.under_test]
        return [self.values, self.prefix, self.suffix, texts]

    def render(self, subject: Mapping[str, str]) -> Rendered:
        """`subject` holds its texts, the main one first. Raises ValueError with a clause."""
        name = self.name
        if name in self.under_test and name not in subject:  # At a gate's base, it had another.
            name = next(iter(subject))
        texts = {**self.texts, **subject}

        def read(reference: str) -> str:
            if (found := texts.get(name_of(self.home, reference))) is None:
                raise ValueError(f"{reference} is not one of the suite's files")
            return clean(found)

        values = resolved(self.values, read)
        prompts = prompts_in(name, clean(texts[name]), read)
        return _rendered(self.prefix + prompts[: self.part + 1][-1] + self.suffix, values)

    def damage(self, subject: Mapping[str, str], name: str, edited: str) -> str | None:
        """Why promptfoo could not use the prompt after this edit of one text, as a clause."""
        before, after = (prompts_in(name, clean(text), str) for text in (subject[name], edited))
        if name == self.name and len(before) != len(after):
            return "it adds or removes a line `---`, which parts this file's prompts"
        try:
            if self.render(subject).is_chat != self.render({**subject, name: edited}).is_chat:
                return "the file would no longer be a list of messages"
        except ValueError as error:
            return f"after it, {error}"
        return None


def name_of(home: str, reference: str) -> str:
    """As the `skill` setting names a prompt: by its path from the suite, less any leading `../`."""
    path = os.path.normpath(Path(home, reference.removeprefix(FILE).replace("\\", "/")))
    return re.sub(
        r"^(\.\./)+|^skill\.md$", lambda m: "" if m[1] else "SKILL.md", Path(path).as_posix()
    )


def is_reference(value: object) -> bool:
    return isinstance(value, str) and value.startswith(FILE)


def with_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: with_strings(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [with_strings(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def parsed(name: str, text: str) -> Any:
    """A JSON or YAML file's value."""
    try:
        return json.loads(text) if name.endswith(".json") else parse_cases_yaml(text, Path(name))[0]
    except InputError as error:
        raise ValueError(f"in {name}, {error.problems[0].cause}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not valid JSON ({error})") from None


def prompts_in(name: str, text: str, read: Callable[[str], str]) -> list[str]:
    if name.endswith(".txt"):
        parts = re.split(r"(?m)^[ \t]*---[ \t]*$", text)
        return [part.strip() for part in parts if part.strip()] or [""]
    if not name.endswith((".json", *YAML_SUFFIXES)):
        return [text]
    try:
        value = parsed(name, text)
    except ValueError:  # It may be valid once it is filled in.
        return [text]
    return [json.dumps(with_strings(value, lambda s: read(s) if is_reference(s) else s))]


def resolved(values: Mapping[str, Any], read: Callable[[str], str]) -> dict[str, Any]:
    """With files read, and with the values that name other values filled in."""
    from pytest_skillopt._suites import nunjucks

    found = dict(values)
    for name, value in values.items():
        if is_reference(value):
            is_data = value.endswith(YAML_SUFFIXES)
            text = nunjucks.js_json(parsed(value, read(value))) if is_data else read(value)
            found[name] = text.strip()
        elif isinstance(value, str):
            found[name] = value.removesuffix("\n")
    for name in list(found) * 5:  # As in promptfoo: five rounds, and one placeholder in each.
        first = isinstance(found[name], str) and re.search(r"\{\{\s*(\w+)\s*\}\}", found[name])
        if first and first[1] in found.keys() - {name}:
            found[name] = found[name].replace(first[0], nunjucks.js_text(found[first[1]]), 1)
        if first and len(found[name]) > limits.LINE_BYTES:
            raise ValueError(f"`{name}` grows past {limits.LINE_BYTES:,} characters")
    return found


def _is_partial(text: str) -> bool:
    """promptfoo does not fill in a text that leaves a tag open at the end of a line."""
    is_open = re.search(r"(?m)\{%[^%\n]*$|\{\{[^}\n]*$|\{#[^#\n]*$", text)
    return bool(is_open) and not re.search(r"\{%\s*endraw", text)


def _rendered(prompt: str, values: Mapping[str, Any]) -> Rendered:
    from pytest_skillopt._suites import nunjucks

    try:
        whole = json.loads(prompt)
    except (ValueError, RecursionError):
        if _is_partial(prompt):
            raise ValueError("the prompt leaves a {{ or {% open at the end of a line") from None
        inner = {  # Here a value is a template too, unless it names something unknown.
            name: nunjucks.render(value, values)
            for name in nunjucks.names_in(prompt)
            if isinstance(value := values.get(name), str)
            and not _is_partial(value)
            and {*re.findall(r"\{\{-?\s*([^\W\d]\w*)", value)} <= {*values, "env"}
        }
        text = nunjucks.render(prompt, {**values, **inner})
    else:
        text = nunjucks.js_json(with_strings(whole, lambda s: nunjucks.render(s, values)), 2)
    messages = None
    if text.lstrip().startswith("- role:") or re.match(r'\s*\[\s*\{\s*"(role|content)"', text):
        messages = parsed("the prompt." + ("yaml" if text.lstrip()[0] == "-" else "json"), text)
    return Rendered("", (), text) if messages is None else _chat(messages)


def _chat(messages: list[Any]) -> Rendered:
    system, said = [], list[Message]()
    for message in messages:
        match message:
            case {"role": "system" | "developer", "content": str(text)} if not said:
                system.append(text)
            case {"role": "user", "content": str(text)}:
                said.append(Message("user", text))
            case {"role": "assistant", "content": str(text)} if not message.get("tool_calls"):
                said.append(Message("assistant", text))
            case _:
                raise ValueError("the prompt has a message that is not plain text in turn")
    if not said or said[-1].role != "user":
        raise ValueError("the prompt does not end with a user's message")
    return Rendered("\n\n".join(system), tuple(said[:-1]), said[-1].content, is_chat=True)
