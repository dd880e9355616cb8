"""Dividing a session into requests, each with its follow-ups, its corrections and its skill."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pytest_skillopt._sleep.corrections import CORRECTION_CHARS, is_correction
from pytest_skillopt._sleep.transcripts.session import Turn

SHORTEST_REQUEST = 12
COMMAND = re.compile(r"/([\w:-]+)(?:\s+|$)")
THANKS = re.compile(r"(?i)(?:ok\W+)?(?:(?:thanks?(?: you)?|great|perfect|(?:looks )?good)\W*)+$")
CONSENT = re.compile(
    r"(?i)(?:yes|yep|yeah|sure|ok(?:ay)?|thanks?|great|perfect|(?:looks )?good|continue|go ahead)"
    r"\b.{0,25}$"
)
DOUBT = re.compile(r"(?i)(?:why|hm+|huh|wait|are you sure)\b.{0,80}$")
REFERS_BACK = re.compile(r"(?i)(?=.{0,60}$).*\b(?:it|that|them|those|same|again|one)\b")


@dataclass
class Thread:
    turns: list[Turn]
    """The request, then the follow-ups that led to the reply which was corrected."""
    corrections: list[str] = field(default_factory=list)

    @property
    def request(self) -> str:
        """Empty if there is nothing to replay."""
        text = self.turns[0].typed
        return "" if _is_brief(text) or COMMAND.match(text) else text

    @property
    def skill(self) -> str:
        return next((turn.skill for turn in reversed(self.turns) if turn.skill), "")


def threads_of(turns: Sequence[Turn]) -> list[Thread]:
    threads = [Thread([_in_words(turn)]) for turn in turns[:1]]
    for number, turn in enumerate(turns[1:], 1):
        last, text = threads[-1], turn.typed
        is_corrected = any(map(_corrects, turns[number + 1 : number + 2]))
        if _corrects(turn):
            last.corrections.append(text)
        elif THANKS.match(text) or (is_corrected and DOUBT.match(text)):
            continue  # A correction after it is of the reply before it.
        elif last.request and not last.corrections and _follows_up(turn, is_corrected):
            last.turns.append(_in_words(turn))
        else:
            threads.append(Thread([_in_words(turn)]))
    return threads


def _follows_up(turn: Turn, is_corrected: bool) -> bool:
    """Whether it means nothing without the request before it, as "yes" or a bare `/commit`."""
    text = turn.typed
    if COMMAND.match(text):
        return bool(is_corrected and turn.skill and COMMAND.fullmatch(text))
    return bool(
        CONSENT.match(text) or (is_corrected and (_is_brief(text) or REFERS_BACK.match(text)))
    )


def _in_words(turn: Turn) -> Turn:
    """Only the user's own agent knows a skill's command."""
    if turn.skill and (command := COMMAND.match(turn.typed)):
        asked = f"Use the {command[1]} skill. {turn.typed[command.end() :]}"
        return replace(turn, typed=asked.strip())
    return turn


def _corrects(turn: Turn) -> bool:
    text = turn.typed
    is_other = len(text) > CORRECTION_CHARS or CONSENT.match(text) or COMMAND.match(text)
    return is_correction(text) or (turn.after_rejection and not is_other)


def _is_brief(text: str) -> bool:
    return len(text) < SHORTEST_REQUEST or bool(CONSENT.match(text))
