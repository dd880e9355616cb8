"""Dividing a session into requests, each with its follow-ups, its corrections and its skill."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_skillopt._sleep.corrections import CORRECTION_CHARS, is_correction
from pytest_skillopt._sleep.transcripts.session import Turn

SHORTEST_REQUEST = 12
COMMAND = re.compile(r"/([\w:-]+)(?:\s+|$)")
THANKS = re.compile(r"(?i)(?:ok(?:ay)?,? )?(?:thanks?|great|perfect|good|looks good)\b.{0,25}$")
CONSENT = re.compile(r"(?i)(?:yes|yep|yeah|sure|ok(?:ay)?|continue|go ahead)\b.{0,25}$")
DOUBT = re.compile(r"(?i)(?:why|hm+|huh|wait|are you sure)\b.{0,80}$")
REFERS_BACK = re.compile(r"(?i)(?=.{0,60}$).*\b(?:it|that|them|those|same|again|one)\b")


@dataclass
class Thread:
    turns: list[Turn]
    """The request, then the follow-ups that led to the reply which was corrected."""
    corrections: list[str] = field(default_factory=list)

    @property
    def request(self) -> str:
        """Empty if there is nothing to replay. No target but the agent knows a skill's command."""
        first = self.turns[0]
        if command := COMMAND.match(first.typed):
            asked = f"Use the {command[1]} skill. {first.typed[command.end() :]}"
            return asked.strip() if first.skill else ""
        return "" if _is_brief(first.typed) else first.typed

    @property
    def skill(self) -> str:
        return next((turn.skill for turn in reversed(self.turns) if turn.skill), "")


def threads_of(turns: Sequence[Turn]) -> list[Thread]:
    threads = [Thread([turn]) for turn in turns[:1]]
    for number, turn in enumerate(turns[1:], 1):
        last, text = threads[-1], turn.typed
        is_corrected = any(map(_corrects, turns[number + 1 : number + 2]))
        if _corrects(turn):
            last.corrections.append(text)
        elif COMMAND.match(text):
            threads.append(Thread([turn]))
        elif THANKS.match(text) or (is_corrected and DOUBT.match(text)):
            continue  # A correction after it is of the reply before it.
        elif CONSENT.match(text) or (is_corrected and _is_brief(text)):
            last.turns += [] if last.corrections else [turn]
        elif is_corrected and REFERS_BACK.match(text) and last.request and not last.corrections:
            last.turns.append(turn)
        else:
            threads.append(Thread([turn]))
    return threads


def _corrects(turn: Turn) -> bool:
    text = turn.typed
    is_other = len(text) > CORRECTION_CHARS or CONSENT.match(text) or COMMAND.match(text)
    return is_correction(text) or (turn.after_rejection and not is_other)


def _is_brief(text: str) -> bool:
    return len(text) < SHORTEST_REQUEST or bool(THANKS.match(text) or CONSENT.match(text))
