"""Parses dates and times of day in the formats that people commonly write."""

import functools
import re
from contextlib import suppress
from datetime import UTC, datetime, time

DAY_SECONDS = 86_400
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}"
ANY_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}})"
)
TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?(?i:am|pm))?"
_ZONE = r"\s?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)"
TIME_AFTER_DATE = rf"(?:(?:T|,? ){TIME}(?:{_ZONE})?)?"

_DATE_AND_TIME = re.compile(rf"({ANY_DATE})(?:(?:T|,? )({TIME})({_ZONE})?)?")
_ISO_TIME = re.compile(r"([01]\d|2[0-3]):([0-5]\d):([0-5]\d(?:\.\d{1,9})?)", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def is_day_first(date_format: str | None) -> bool | None:
    """Return True if `date_format` starts with day and month, and False for month and day."""
    start = re.match(r"%d\W?%m|%m\W?%d", date_format or "")
    return start[0].startswith("%d") if start else None


def parse_date(text: str, date_format: str | None, day_first: bool | None) -> float:
    """Return a date, which may include a time, as days since 1970-01-01 UTC.

    A time with no zone is taken to be UTC. Raise `ValueError` if `text` is not a date.
    """
    if date_format:
        with suppress(ValueError):
            return strptime_default_utc(text, date_format).timestamp() / DAY_SECONDS
    match = _DATE_AND_TIME.fullmatch(text)
    if match is None:
        raise ValueError(text)
    date, clock, zone = match.groups()
    seconds = _midnight_timestamp(date, day_first) + (parse_time_of_day(clock) if clock else 0)
    return (seconds - (_utc_offset_seconds(zone.strip()) if zone else 0)) / DAY_SECONDS


def parse_time_of_day(clock: str) -> float:
    """Return a 12-hour or 24-hour time as seconds since midnight, or raise `ValueError`."""
    if iso := _ISO_TIME.fullmatch(clock):  # The usual spelling needs no further checks.
        return int(iso[1]) * 3600 + int(iso[2]) * 60 + float(iso[3])
    if not re.fullmatch(TIME, clock):
        raise ValueError(clock)
    digits = clock.lower().rstrip("apm").strip().replace(",", ".")
    hours, minutes, seconds, *_ = [*map(float, digits.split(":")), 0]
    if clock[-1] in "mM":
        hours = hours % 12 + (12 if clock[-2] in "pP" else 0)
    time(int(hours), int(minutes), int(seconds))  # Raises for a time such as 25:00.
    return hours * 3600 + minutes * 60 + seconds


@functools.lru_cache(maxsize=1 << 16)
def _midnight_timestamp(date: str, day_first: bool | None) -> float:
    """Return the Unix time at which `date` begins in UTC, or raise `ValueError`."""
    if _ISO_DATE.fullmatch(date):  # `strptime` would give the same, but is ten times slower.
        return datetime.fromisoformat(f"{date}T00:00Z").timestamp()
    formats = list(_UNAMBIGUOUS_FORMATS)
    # A date written with points, such as 01.02.2024, always has the day before the month.
    if day_first is not None or "." in date:
        formats.append("%d %m %Y" if day_first or "." in date else "%m %d %Y")
    # British English shortens September to "Sept", which `strptime` does not know.
    fields = re.sub(r"(?i)\bsept\b", "Sep", " ".join(re.findall(r"\w+", date)))
    for date_format in formats:
        with suppress(ValueError):
            return strptime_default_utc(fields, date_format).timestamp()
    raise ValueError(date)


def _utc_offset_seconds(zone: str) -> float:
    if zone in ("Z", "UTC"):
        return 0
    minutes = int(zone[1:3]) * 60 + int(zone[3:].lstrip(":") or 0)
    return minutes * 60 * (-1 if zone[0] == "-" else 1)


def strptime_default_utc(text: str, date_format: str) -> datetime:
    moment = datetime.strptime(text, date_format)  # noqa: DTZ007
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
