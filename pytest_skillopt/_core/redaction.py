"""Hiding secrets in what is shown, exported or sent on. Never in what the product acts on."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pytest_skillopt._core.secret_formats import KEYS, PASSWORDS
from pytest_skillopt._core.secret_search import (
    MARK,
    SHORTEST_ENVIRONMENT_SECRET,
    Secret,
    environment_secrets,
    find_secrets,
    is_named_secret,
    is_ordinary,
)

_LABELS = "|".join(sorted({"secret", "key", *(rule.label for rule in (*KEYS, *PASSWORDS))}))
PLACEHOLDER = re.compile(rf"{re.escape(MARK)} (?:{_LABELS})(?: \d+)?\]")
"""What stands for a secret. A user's own `[REDACTED]` or `[REDACTED name]` is not one."""


def redact(text: str) -> str:
    """The text with whatever may be a secret replaced by a label. A second pass does nothing."""
    return _redact(text, environment_secrets())


def redact_parts(text: str, spans: Iterable[tuple[int, int]]) -> list[str]:
    """Parts of a text, which alone might not show that they hold a secret. Line breaks stay."""
    secrets = find_secrets(text, environment_secrets())

    def hidden(secret: str, label: str) -> str:
        return _labelled(secret, label) + "\n" * secret.count("\n")

    def within(start: int, end: int) -> list[Secret]:
        inside = (each for each in secrets if each.start < end and start < each.end)
        return [s._replace(start=max(0, s.start - start), end=s.end - start) for s in inside]

    return [_replaced(text[start:end], within(start, end), hidden) for start, end in spans]


def redact_real(text: str) -> str:
    """For text that a model may copy into a skill, where hiding too much would do harm."""
    return _replaced(text, real_secrets(text), _labelled)


def redact_all(value: Any, settled: Mapping[str, str] = {}) -> Any:
    """JSON-like data with every string redacted, keys included, or replaced as `settled` says."""
    known = environment_secrets()

    def walk(item: Any, name: str = "") -> Any:
        if isinstance(item, str):
            if item in settled:
                return settled[item]
            return f"{MARK} secret]" if is_named_secret(name, item) else _redact(item, known)
        if isinstance(item, Mapping):
            return {walk(key): walk(inner, str(key)) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            items = [walk(inner) for inner in item]
            return items if isinstance(item, list) else tuple(items)
        return item

    return walk(value)


def real_secrets(text: str) -> list[Secret]:
    """Without placeholders and plain words, which `redact` hides to be safe."""
    return find_secrets(text, environment_secrets(), real_only=True)


def holds_secret(text: str) -> str | None:
    """The label of the first real secret, such as `GitHub token`."""
    return next((secret.label for secret in real_secrets(text)), None)


def added_secret(before: str, after: str) -> str | None:
    """The label of a real secret that `after` holds more often than `before`."""
    secrets = real_secrets(after)
    counts = Counter(after[each.start : each.end] for each in secrets)
    added = {value for value, count in counts.items() if count > before.count(value)}
    return next((each.label for each in secrets if after[each.start : each.end] in added), None)


def redact_alike(*texts: str) -> tuple[str, ...]:
    """The texts with their real secrets numbered, so that they can still be compared."""
    return tuple(map(Placeholders(texts).hide, texts))


def aliases(names: Iterable[str]) -> dict[str, str]:
    """Each name itself or, if it holds a real secret, an alias that is the same in every run."""
    known = environment_secrets()
    return {
        name: f"{_redact(name, known)}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"
        if find_secrets(name, known, real_only=True)
        else name
        for name in set(names)
    }


class Placeholders:
    """A placeholder for each real secret of some texts, such as `[REDACTED GitHub token 1]`.

    They are numbered in order of appearance: a hash would let a reader test guesses of a password.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._known = environment_secrets()
        self._by_secret: dict[str, str] = {}
        texts = list(texts)
        self._taken = {found for text in texts for found in PLACEHOLDER.findall(text)}
        for text in texts:
            for secret in find_secrets(text, self._known, real_only=True):
                self._placeholder(text[secret.start : secret.end], secret.label)
        # A password that only its place gave away is hidden in other places too.
        self._known |= {
            value: "secret"
            for value in self._by_secret
            if len(value) >= SHORTEST_ENVIRONMENT_SECRET and not is_ordinary(value)
        }

    def hide(self, text: str) -> str:
        return _replaced(text, find_secrets(text, self._known, real_only=True), self._placeholder)

    def restore(self, text: str) -> str:
        secrets = {placeholder: secret for secret, placeholder in self._by_secret.items()}
        return PLACEHOLDER.sub(lambda match: secrets.get(match[0], match[0]), text)

    def used_by(self, text: str) -> list[str]:
        """The placeholder of each secret that the text holds, as itself or as its placeholder."""
        text = self.restore(text)
        return [name for secret, name in self._by_secret.items() for _ in range(text.count(secret))]

    def _placeholder(self, secret: str, label: str) -> str:
        number = len(self._by_secret)
        while secret not in self._by_secret:
            number += 1
            if (placeholder := f"{MARK} {label} {number}]") not in self._taken:
                self._taken.add(placeholder)
                self._by_secret[secret] = placeholder
        return self._by_secret[secret]


def _redact(text: str, known: Mapping[str, str]) -> str:
    return _replaced(text, find_secrets(text, known), _labelled)


def _labelled(_secret: str, label: str) -> str:
    return f"{MARK} {label}]"


def _replaced(text: str, secrets: Iterable[Secret], name: Callable[[str, str], str]) -> str:
    parts, done = [], 0
    for secret in secrets:
        parts += [text[done : secret.start], name(text[secret.start : secret.end], secret.label)]
        done = secret.end
    return "".join([*parts, text[done:]]) if parts else text
