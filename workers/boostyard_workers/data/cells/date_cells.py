"""Dates and times of day as people write them."""

import functools
import re
from contextlib import suppress
from datetime import UTC, datetime, time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

DAY_SECONDS = 86_400

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}"
ANY_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}})"
)
TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?(?i:am|pm))?"
_ZONE = r"\s?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)"
TIME_AFTER_DATE = rf"(?:(?:T|,? ){TIME}(?:{_ZONE})?)?"

_DATE_AND_TIME = re.compile(rf"({ANY_DATE})(?:(?:T|,? )({TIME})({_ZONE})?)?")
_PLAIN_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def matches_format(cells: Any, date_format: str) -> Any:
    """Which cells are written in the format that the user gave."""

    def does(text: str) -> bool:
        with suppress(ValueError):
            moment = _strptime(text, date_format)
            return not text.isdigit() or moment.strftime(date_format) == text
        return False

    distinct = pc.unique(cells)
    if not any(map(does, distinct[:20].to_pylist())):
        return cells.is_null()
    return pc.is_in(cells, distinct.filter(pa.array(map(does, distinct.to_pylist()), pa.bool_())))


def days_of(text: str, date_format: str | None, day_first: bool | None) -> float:
    """Days since 1970 in UTC, or `ValueError`. A time with no zone is taken to be UTC."""
    if date_format:
        with suppress(ValueError):
            return _strptime(text, date_format).timestamp() / DAY_SECONDS
    match = _DATE_AND_TIME.fullmatch(text)
    if match is None:
        raise ValueError(text)
    date, clock, zone = match.groups()
    seconds = _midnight(date, day_first) + (seconds_of(clock) if clock else 0)
    return (seconds - (_zone_seconds(zone.strip()) if zone else 0)) / DAY_SECONDS


def seconds_of(clock: str) -> float:
    if not re.fullmatch(TIME, clock):
        raise ValueError(clock)
    digits = clock.lower().rstrip("apm").strip().replace(",", ".")
    hours, minutes, seconds, *_ = [*map(float, digits.split(":")), 0]
    if clock[-1] in "mM":
        hours = hours % 12 + (12 if clock[-2] in "pP" else 0)
    time(int(hours), int(minutes), int(seconds))  # Refuses 25:00.
    return hours * 3600 + minutes * 60 + seconds


@functools.lru_cache(maxsize=1 << 16)
def _midnight(date: str, day_first: bool | None) -> float:
    formats = list(_PLAIN_FORMATS)
    if day_first is not None or "." in date:  # Nobody writes the month first with points.
        formats.append("%d %m %Y" if day_first or "." in date else "%m %d %Y")
    for date_format in formats:
        with suppress(ValueError):
            return _strptime(" ".join(re.findall(r"\w+", date)), date_format).timestamp()
    raise ValueError(date)


def _zone_seconds(zone: str) -> float:
    if zone in ("Z", "UTC"):
        return 0
    minutes = int(zone[1:3]) * 60 + int(zone[3:].lstrip(":") or 0)
    return minutes * 60 * (-1 if zone[0] == "-" else 1)


def _strptime(text: str, date_format: str) -> datetime:
    moment = datetime.strptime(text, date_format)  # noqa: DTZ007
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
