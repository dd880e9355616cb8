"""A skill with rules to spare, and a scripted model that can shrink it."""

import json
import re

from support.project import SEED, TOPICS, rule

WORDY = "- It is very important to remember, at all times, that parcel goes to shipping"
UNTESTED = "- Never promise a date"
SKILL = (
    f"{SEED}\n{rule('refund')}\n{WORDY}\n{rule('refund')}\n{UNTESTED}\n\n"
    f"## Known to all\n\n{rule('login')}\n{rule('crash')}\n"
)
SMALLER = f"{SEED}\n{rule('refund')}\n{rule('parcel')}\n{UNTESTED}\n"


def listed(request):
    found = re.findall(r'^Rule (\d+) \(.*?\): (".*")$', request.prompt, re.MULTILINE)
    return {int(number): json.loads(text) for number, text in found}


def scripted(shorter=None, knows=lambda task: task.split()[-1] in ("login", "crash")):
    """The target needs only the rules for refunds and parcels."""
    shorter = {WORDY: rule("parcel")} if shorter is None else shorter

    def answer(request):
        if request.purpose == "target":
            topic = request.prompt.split()[-1]
            told = any(rule(topic)[2:] in text for text in request.skill_files.values())
            return TOPICS[topic] if told or knows(request.prompt) else "unknown"
        if request.purpose == "audit":
            return json.dumps({"findings": []})
        rules = listed(request).items()
        if request.purpose == "coverage":
            exercised = [{"rule": n, "cases": [1]} for n, text in rules if "goes to" in text]
            return json.dumps({"exercised": exercised})
        cuts = [{"rules": [n], "text": shorter[text]} for n, text in rules if text in shorter]
        return json.dumps({"cuts": cuts})

    return answer
