"""The field types for splitting rows by `data.time`: a moment, and a length of time."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from boostyard.specs.base import expecting

UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([smhdw])")


def parse_moment(text: str) -> datetime:
    """Return an ISO 8601 date or timestamp, which is in UTC unless it names a zone."""
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_duration(text: str) -> timedelta:
    """Return a length of time that is written like `7d` or `12h`, or raise `ValueError`."""
    match = _DURATION.fullmatch(text)
    seconds = float(match[1]) * UNIT_SECONDS[match[2]] if match else 0
    if not 0 < seconds < 10_000 * 366 * UNIT_SECONDS["d"]:
        raise ValueError(text)
    return timedelta(seconds=seconds)


def _checked_moment(text: str) -> str:
    parse_moment(text)
    return text


def _checked_duration(text: str) -> str:
    parse_duration(text)
    return text


Moment = Annotated[
    Annotated[str, StringConstraints(max_length=64), AfterValidator(_checked_moment)]
    | Annotated[int, Field(ge=-(2**63), lt=2**63)]
    | float,
    expecting("a date such as '2024-03-01', a time such as '2024-03-01T08:00Z', or a number"),
]
Duration = Annotated[
    Annotated[str, AfterValidator(_checked_duration)]
    | Annotated[int, Field(gt=0, lt=2**63)]
    | Annotated[float, Field(gt=0)],
    expecting(
        "a length of time above 0, such as '7d', with the unit s, m (minutes), h, d or w. For a "
        "column of numbers, give a number"
    ),
]
