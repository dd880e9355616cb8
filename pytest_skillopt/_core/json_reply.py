"""Asking a model for JSON, and finding it in the reply."""

import itertools
import json
import re
from typing import Any

from pytest_skillopt._core import limits

_MOST_STARTS = 50


def object_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    """An object in the closed, all-required form that services' strict modes accept."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def object_in(reply: str, key: str) -> dict[str, Any]:
    """The first JSON object with this key, whatever prose or fence surrounds it.

    Broken JSON is not mended: that would pass a reply that was cut off for a whole one.
    """
    if reply.lstrip().startswith("<think>"):
        reply = reply.partition("</think>")[2]
    decoder = json.JSONDecoder(strict=False)
    complaints = []
    effort = 0  # An object inside another is decoded again for each of them.
    for start in itertools.islice(re.finditer(r'\{\s*"', reply), _MOST_STARTS):
        end = len(reply)
        try:
            value, end = decoder.raw_decode(reply, start.start())
            if key in value:
                text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
                return dict(json.loads(text))
        except (ValueError, RecursionError) as error:
            complaints.append(f"its JSON is not valid: {error}")
            end = getattr(error, "pos", end)
        if (effort := effort + end - start.start()) > limits.REPLY_BYTES:
            break
    raise ValueError(complaints[0] if complaints else f'it holds no JSON object with "{key}"')
