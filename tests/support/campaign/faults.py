"""What goes wrong in a trial: a service that misbehaves, a strike on the process, or a twin run."""

import random
import threading
from collections import Counter
from dataclasses import dataclass

from support.campaign.launcher import Strike
from support.chat_server import Drop, Hang, Malformed, Status, Text

MARK = "simulated failure"
"""Is in every bad reply that has a body, so that it can be looked for where it must not be."""
SECONDS_TO_GIVE_UP = 3
_MOST_HANGS = 2
_ROOMS = (0, 0, 5, 333, 5555, 55_555)

BAD_REPLIES = {
    "429": [Status(429, message=MARK), Status(429, {"retry-after-ms": "5"}, MARK)],
    "5xx": [Status(status, message=MARK) for status in (500, 501, 502, 503, 529)],
    "dropped connection": [Drop()],
    "hang": [Hang()],
    "cut-off reply": [Drop(midway=True), Malformed(b'{"content": [{"text": "%b' % MARK.encode())],
    "malformed reply": [
        Malformed(body % MARK.encode())
        for body in (b"<html>%b</html>", b'{"error": "%b"}', b'"%b"', b"\xff\x00%b")
    ],
}
# Only for a request with a schema. From the target, these would be its own answer, and be graded.
UNREADABLE = {"cut-off reply": Text('{"edits": [{"op', "cut_off"), "malformed reply": Text("Sure!")}
BLOWS = {"full disk": ["no_bytes", "no_inodes"], "Ctrl-C": ["interrupt"], "SIGKILL": ["kill"]}
TWINS = "two runs at once"
KINDS = (*BAD_REPLIES, *BLOWS, TWINS)


@dataclass(frozen=True)
class Fault:
    kind: str
    seed: int
    service: str | None = None
    """The kind of bad reply."""
    first_bad: int = 0
    share_bad: float = 0
    """From the first bad reply on. At 1 the service is down, and the run must fail."""
    strike: Strike | None = None


def draw_fault(kind, seed, moments, calls):
    """`moments` and `calls` are those of an undisturbed run. Some strikes meet a bad service."""
    draw = random.Random(f"{kind} {seed}")
    service, strike = kind if kind in BAD_REPLIES else None, None
    if kind in BLOWS:
        clock = draw.choice(sorted(moments))
        room = draw.choice(_ROOMS) if kind == "full disk" else 0
        strike = Strike(draw.choice(BLOWS[kind]), clock, draw.randint(1, moments[clock]), room)
        service = draw.choice([None, None, None, "hang", draw.choice(list(BAD_REPLIES))])
    return Fault(kind, seed, service, draw.randrange(calls), draw.choice([0.2, 0.5, 1]), strike)


class Weather:
    """A ChatServer's `respond`: the scenario's model, behind a fault."""

    def __init__(self, reply):
        self._reply = reply
        self._lock = threading.Lock()
        self.set(None)

    def set(self, fault):
        """Begin a run."""
        with self._lock:
            self._fault = fault
            self._draw = random.Random(repr(fault))
            self.seen = []
            self.answered = Counter()
            self.bad = []

    def __call__(self, call):
        with self._lock:
            self.seen.append(call)
            if bad := self._bad_reply(call):
                self.bad.append(bad)
                return bad
            self.answered[call.model, call.system, call.prompt] += 1
        return self._reply(call)

    def _bad_reply(self, call):
        fault = self._fault
        if not fault or not fault.service or len(self.seen) <= fault.first_bad:
            return None
        if fault.service == "hang" and len(self.bad) == _MOST_HANGS:
            return None
        if self.bad and self._draw.random() >= fault.share_bad:
            return None
        if call.schema and fault.service in UNREADABLE and self._draw.random() < 0.5:
            return UNREADABLE[fault.service]
        return self._draw.choice(BAD_REPLIES[fault.service])
