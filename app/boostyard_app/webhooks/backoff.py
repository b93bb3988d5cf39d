"""How long a delivery waits after a failed try."""

import random
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

MINUTE, HOUR = 60, 3600
DELAYS_SECONDS = (5, MINUTE, 5 * MINUTE, 30 * MINUTE, *(n * HOUR for n in (2, 5, 10, 14, 20, 24)))
"""The schedule that Standard Webhooks suggests, plus one minute for a receiver that restarts."""
JITTER = 0.2
"""A delay is lengthened by up to this share, so that failed deliveries do not return together."""
MAX_RETRY_AFTER_SECONDS = 24 * HOUR


def next_try_at(failures: int, retry_after: str, current_time: datetime) -> datetime | None:
    """Return when to try again after `failures` failed tries, or None if no retry is left.

    `retry_after` is the receiver's `Retry-After` header, which can only lengthen the delay.
    """
    if failures > len(DELAYS_SECONDS):
        return None
    requested = min(_requested_seconds(retry_after, current_time), MAX_RETRY_AFTER_SECONDS)
    seconds = max(DELAYS_SECONDS[failures - 1], requested) * random.uniform(1, 1 + JITTER)
    return current_time + timedelta(seconds=seconds)


def _requested_seconds(retry_after: str, current_time: datetime) -> float:
    """Read `Retry-After`, which is a number of seconds or a date. Anything else counts as 0."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return 0
    return (date.replace(tzinfo=date.tzinfo or UTC) - current_time).total_seconds()
