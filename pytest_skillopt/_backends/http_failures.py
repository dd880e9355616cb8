"""What an HTTP error means for a run: try again, fail this call, or stop."""

import math
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from pytest_skillopt._core.errors import BackendError, FatalError, TransientError

KEY = "check the key, and that it may use this model"
BILLING = "check the account's credit and spending limits"
MODEL = "check the model's name and the server's address"
OPTIONS = "check this role's `temperature` and `extra_body`"

FATAL_STATUSES = {401: KEY, 402: BILLING, 403: KEY, 404: MODEL, 405: MODEL}
# These come as a 400 or a 429, though no later call can do better.
FATAL_PHRASES = {
    "insufficient_quota": BILLING,
    "credit balance is too low": BILLING,
    "invalid_api_key": KEY,
    "model_not_found": MODEL,
    "invalid model": MODEL,
    "not a valid model": MODEL,
    "unsupported_parameter": OPTIONS,
    "unsupported_value": OPTIONS,
    "unknown_parameter": OPTIONS,
}


def classify(status: int, headers: Mapping[str, str], message: str) -> BackendError:
    fix = FATAL_STATUSES.get(status)
    if status in (400, 422, 429):
        fix = next((fix for text, fix in FATAL_PHRASES.items() if text in message.lower()), None)
    if fix:
        return FatalError(f"{message}\n    fix: {fix}")
    advice = headers.get("x-should-retry")
    passing = status in (408, 409, 429) or (status >= 500 and status != 501)
    if advice == "true" or (passing and advice != "false"):
        return TransientError(message, _retry_after(headers), rate_limited=status in (429, 529))
    return BackendError(message)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(headers[name]) * seconds_per_unit
        except (KeyError, ValueError):
            continue
        if math.isfinite(seconds):
            return max(0.0, seconds)
    date = parsedate_tz(headers.get("retry-after", ""))
    try:
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
