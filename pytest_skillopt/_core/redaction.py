"""Taking secrets out of text that is shown, exported or sent on.

Every pattern starts at a fixed word and never backtracks far, so the time is linear in the text.
"""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

MARK = "[REDACTED"
SHORTEST_ENVIRONMENT_SECRET = 8


class Rule(NamedTuple):
    label: str
    hints: tuple[str, ...]
    """Lower-case text of which a match holds at least one. Looking for it is much faster."""
    pattern: re.Pattern[str]
    """What its group `keep` matches, at the start, stays."""


def _rule(label: str, hints: str, pattern: str) -> Rule:
    return Rule(label, tuple(hints.split()), re.compile(pattern, re.ASCII))


# A token starts a word, which may follow an escape: \n in JSON, %20 in a URL, [31m in a terminal.
START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]|[\[\d]m)|(?<=%[0-9A-F]{2}))"
PEM = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"

RULES = (
    _rule(
        "private key",
        "-----begin",
        rf"(?s)-----BEGIN {PEM}(?:(?:(?!-----).)*+-----END {PEM}"
        r"|(?:(?:\s|\\[nr])*+[A-Za-z0-9+/=]{16,}+)++)",
    ),
    _rule("Anthropic key", "sk-ant-", START + r"sk-ant-[\w-]{16,}"),
    _rule("API key", "sk-", START + r"sk-(?=proj-|[\w-]{0,60}?[A-Za-z0-9]{16})[\w-]{16,}"),
    _rule("API key", "k_live_ k_test_", START + r"[sr]k_(?:live|test)_\w{16,}"),
    _rule("API key", "gsk_ xai- whsec_", START + r"(?:gsk_|xai-|whsec_)[A-Za-z0-9]{24,}"),
    _rule("GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", START + r"gh[pousr]_[A-Za-z0-9]{20,}"),
    _rule("GitHub token", "github_pat_", START + r"github_pat_\w{20,}"),
    _rule("GitLab token", "glpat-", START + r"glpat-[\w-]{16,}"),
    _rule("Slack token", "xox xapp-", START + r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}"),
    _rule("Slack webhook", "hooks.slack", r"(?P<keep>hooks\.slack\.com/services/)[\w/]{20,}"),
    _rule("AWS key id", "akia asia", START + r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])"),
    _rule("Google key", "aiza ya29.", START + r"(?:AIza|ya29\.)[\w-]{30,}"),
    _rule("token", "hf_ npm_", START + r"(?:hf|npm)_[A-Za-z0-9]{30,}"),
    _rule("token", "pypi-ag", START + r"pypi-Ag[\w-]{30,}"),
    _rule("JWT", "eyj", START + r"(?<![_-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"),
    _rule("password", "://", r"(?P<keep>://[^\s:/@\[]{0,200}+:)(?![$<{\[])[^\s/\"']{1,200}(?=@)"),
    _rule(
        "credentials",
        "authorization",
        r"(?i)(?P<keep>authorization[\\\"' ]{0,3}[:=][\\\"' ]{0,4}(?:bearer|basic|token) )"
        r"[\w.~+/=-]{8,}",
    ),
    _rule("token", "bearer", r"(?P<keep>\b[Bb]earer )(?=[\w.~+/-]{0,60}\d)[\w.~+/=-]{16,}"),
)

SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|account|private|secret)[_ -]?key)"
)
NAMED_HINTS = ("pass", "secret", "token", "key")
QUOTED = r"[^\"'`\\\n]"
BARE = r"[^\s\"'`\\,;()\[\]{}<>]"
REST_OF_QUOTED, REST_OF_BARE = re.compile(QUOTED + "*"), re.compile(BARE + "*", re.ASCII)
NAMED = re.compile(
    rf"(?P<name>{SECRET_WORD})(?P<sign>\\?[\"']?[ \t]{{0,8}}[:=][ \t]{{0,8}}| is | )"
    r"(?P<quote>\\?[\"'`])?"
    rf"(?P<value>(?(quote){QUOTED}{{4,100}}+|{BARE}{{4,100}}+))",
    re.IGNORECASE | re.ASCII,
)
NOT_A_VALUE = re.compile(
    r"[$<{%*~]|\.{0,2}/\w+/|https?:|(?i:your|x{4}|none$|null$|true$|false$)|[A-Z]+(?:_[A-Z]+)+$"
)
SECRET_VARIABLE = re.compile(
    r"(?:^|_)(?:(?:API)?KEY|TOKEN|SECRET|PAT|PASS|CREDENTIALS?)(?:_\d+)?$|PASSW(?:OR)?D$|_SECRET_"
)


_key_variables: set[str] = set()


def treat_as_secret(variables: Iterable[str]) -> None:
    """From now on, hide these variables' values too, whatever their names look like."""
    _key_variables.update(variables)


def redact(text: str) -> str:
    """The text with each secret replaced by a label. Redacting again changes nothing."""
    return _redact(text, _environment_secrets())


def redact_all(value: Any) -> Any:
    """JSON-like data with every string redacted, keys included."""
    secrets = _environment_secrets()

    def walk(item: Any, name: str = "") -> Any:
        if isinstance(item, str):
            return f"{MARK} secret]" if _is_named_secret(name, item) else _redact(item, secrets)
        if isinstance(item, Mapping):
            return {walk(key): walk(inner, str(key)) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            items = [walk(inner) for inner in item]
            return items if isinstance(item, list) else tuple(items)
        return item

    return walk(value)


def _redact(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, f"{MARK} secret]")
    lower = text.lower()
    for rule in RULES:
        for hint in rule.hints:
            if hint in lower:
                keep = r"\g<keep>" if "keep" in rule.pattern.groupindex else ""
                text = rule.pattern.sub(f"{keep}{MARK} {rule.label}]", text)
                break
    if any(hint in lower for hint in NAMED_HINTS):
        text = _hide_named(text)
    return text


def _hide_named(text: str) -> str:
    """Hide the value in `password=...` and the like."""
    parts, done, position = [], 0, 0
    while match := NAMED.search(text, position):
        position = match.end("name")  # What is no secret may hold the name of the next one.
        if _holds_secret(match):
            parts += [text[done : match.start("value")], f"{MARK} secret]"]
            rest = (REST_OF_QUOTED if match["quote"] else REST_OF_BARE).match(text, match.end())
            done = position = (rest or match).end()
    return "".join([*parts, text[done:]])


def _holds_secret(match: re.Match[str]) -> bool:
    name, sign, value = match["name"], match["sign"], match["value"]
    is_code = not match["quote"] and match.string[match.end() : match.end() + 1] in ("(", "[")
    if is_code or MARK in value or NOT_A_VALUE.match(value):
        return False
    is_password = name.lower().startswith("pass")
    if " " in value and not is_password:
        return False
    looks_random = bool(re.search(r"\d", value) and re.search(r"[A-Za-z]", value))
    if sign in (" ", " is "):
        return looks_random and " " not in value and len(value) >= (6 if is_password else 20)
    if match["quote"] or (sign == "=" and name.isupper()):
        return is_password or len(value) >= 8
    if is_password and sign == "=":
        return not re.search(r"(?i)\.|pass|pwd", value) or looks_random
    return looks_random and len(value) >= (6 if is_password else 12)


def _is_named_secret(name: str, value: str) -> bool:
    match = NAMED.search(f'{name[-20:]}: "{value[:200]}"') if _ends_in_secret_word(name) else None
    return match is not None and _holds_secret(match)


@lru_cache(maxsize=1024)
def _ends_in_secret_word(name: str) -> bool:
    return bool(re.search(rf"(?i){SECRET_WORD}$", name[-20:]))


@lru_cache(maxsize=1024)
def _is_secret_variable(name: str) -> bool:
    return bool(SECRET_VARIABLE.search(name.upper()))


def _environment_secrets() -> list[str]:
    """The values of secret-looking variables, longest first, since one may hold another."""
    names = (name for name in os.environ if name in _key_variables or _is_secret_variable(name))
    values = (os.environ.get(name, "").strip() for name in names)
    secrets = [v for v in values if len(v) >= SHORTEST_ENVIRONMENT_SECRET and not _is_plain(v)]
    return sorted(secrets, key=len, reverse=True)


def _is_plain(value: str) -> bool:
    """A path, or one ordinary word such as `password`: hiding those would garble other text."""
    is_word = value.isalpha() and value[1:] in (value[1:].lower(), value[1:].upper())
    return (is_word and len(value) < 12) or (value[0] == "/" and os.path.lexists(value))
