"""Encoding one column's Python values as a predict job encodes the same values in a file.

Each class has `one`, which takes any single value and defines the encoding. Some also take a whole
NumPy array in `many`, which is only a faster way to the same numbers.
"""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from . import cells, dates, floats
from .cells import BadCell, for_message
from .columns import CONVERSION_ADVICE, Column, ColumnType, CsvConventions
from .floats import Array
from .values import built_in, float_bits, is_list, is_spark_vector, kind_of

MISSING = math.nan
UNSEEN = float("nan")
"""The NaN that stands for a category that the model has not seen. Test for it with `is`."""

_PLAIN_TYPES = frozenset([str, int, float, bool, list, dict, type(None)])
_GAPS = frozenset(["", *cells.MISSING_WORDS, *cells.MISSING_MARKS])
_PLAIN_NUMBER = re.compile(cells.PLAIN_NUMBER, re.ASCII)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ISO_DURATION = re.compile(r"-?P(\d+D)?(T[\d.HMS]+)?", re.ASCII)
"""Matches a duration in ISO 8601 that has no months or years, whose lengths vary."""
_TIMEDELTA = TypeAdapter(timedelta)


@dataclass(frozen=True)
class Rules:
    """What decides the encoding, apart from the column itself."""

    csv: CsvConventions
    missing: tuple[float, ...]
    infinite_as_missing: bool
    is_json: bool
    """Whether the values are those of records. `csv.null_values` does not apply to a table."""


class Feature:
    """Encodes one column. This base class serves a column that had no values in training."""

    def __init__(self, column: Column, rules: Rules) -> None:
        self.column = column
        self.name = column.name
        self._rules = rules
        self._missing = frozenset(rules.missing)
        self._null_values = frozenset(rules.csv.null_values if rules.is_json else ())

    def one(self, value: Any) -> Any:
        """Return the value's number, or a vector's list of numbers, or raise `BadCell`."""
        return MISSING

    def many(self, values: Array, kind: ColumnType) -> Array | None:
        """Return the numbers for an array that holds `kind`, or None if each needs `one`."""
        return None

    def _plain(self, value: Any) -> Any:
        """Return the built-in value that `value` stands for, or None if it is missing."""
        if type(value) not in _PLAIN_TYPES:
            is_narrow = self._missing and isinstance(value, np.float32 | np.float16)
            if is_narrow and float(value) in floats.as_stored(
                self._rules.missing, float_bits(value)
            ):
                return None
            value = built_in(value)
        if type(value) is str:
            return None if value in self._null_values else value
        return None if type(value) is float and value != value else value

    def _spells_missing_number(self, text: str, numbers: frozenset[float]) -> bool:
        return bool(numbers and _PLAIN_NUMBER.fullmatch(text)) and float(text) in numbers

    def _whole_number_in(self, text: str) -> int | None:
        """Return the number in text of only digits, or None for text that means a missing value."""
        trimmed = text.strip()
        if trimmed.lower() in _GAPS or self._spells_missing_number(text, self._missing):
            return None
        is_boolean = self.column.kind is ColumnType.BOOLEAN
        if is_boolean or not re.fullmatch(cells.DIGITS, trimmed, re.ASCII):
            raise self._conflict(text)
        return int(trimmed)

    def _conflict(self, value: Any, expected: str | None = None) -> BadCell:
        shown = f"{for_message(value):.80} ({type(value).__name__})"
        complaint = f"has {shown}, but the model takes {expected or self.column.kind}."
        advice = CONVERSION_ADVICE.get(self.column.kind, "")
        return BadCell("type_conflict", 0, f"{complaint} {advice}".rstrip())


class Number(Feature):
    """Encodes numbers or booleans."""

    def __init__(self, column: Column, rules: Rules) -> None:
        super().__init__(column, rules)
        self._passed_over = frozenset(rules.csv.null_numbers) - self._missing
        """The numbers that were missing only as text in training, and so are values here."""
        self._markers = self._missing | self._passed_over

    def one(self, value: Any) -> Any:
        kind = type(value)
        is_number = kind is float or kind is int or kind is bool
        if is_number and -_FLOAT32_MAX <= value <= _FLOAT32_MAX and value not in self._markers:
            return float(value)
        value = self._plain(value)
        if type(value) is str:
            value = self._whole_number_in(value)
        elif value is not None:
            if not isinstance(value, int | float | Decimal):
                raise self._conflict(value)
            value = self._unless_missing(value)
        if value is None:
            return MISSING
        if abs(value) <= _FLOAT32_MAX:
            return float(value)
        return float(self._finite(np.array([value]))[0])

    def many(self, values: Array, kind: ColumnType) -> Array | None:
        if kind is not ColumnType.NUMBER or values.ndim != 1:
            return None
        return self._encode_array(values)

    def _unless_missing(self, value: float | Decimal) -> float | None:
        try:
            number = float(value)
        except OverflowError:
            complaint = "has a number beyond XGBoost's limit of 3.4e38. Scale the column down."
            raise BadCell("value_too_large", 0, complaint) from None
        if number in self._passed_over:
            self._warn_of_null_numbers()
        return None if number in self._missing else number

    def _encode_array(self, values: Array) -> Array:
        numbers = values if values.dtype == np.float32 else values.astype(np.float64)
        if self._passed_over and np.isin(numbers, list(self._passed_over)).any():
            self._warn_of_null_numbers()
        if self._missing:
            missing = floats.as_stored(self._rules.missing, float_bits(values))
            numbers = np.where(np.isin(numbers, missing), np.nan, numbers)
        return self._finite(numbers)

    def _finite(self, numbers: Array) -> Array:
        try:
            return floats.finite_float32(numbers, self._rules.infinite_as_missing)[0]
        except BadCell as bad:
            complaint = bad.complaint.replace("set data.", "load the model with ")
            raise BadCell(bad.code, bad.position, complaint) from None

    def _warn_of_null_numbers(self) -> None:
        warnings.warn(
            f"Column {self.name!r} has a number that was missing in the training data's text. As "
            "in a predict job, it is scored as a number. To make it missing, load the model with "
            f"missing={sorted(self._passed_over)}.",
            stacklevel=2,
        )


class Vector(Number):
    """Encodes lists of numbers or Spark ML vectors, as one feature for each element."""

    def __init__(self, column: Column, rules: Rules) -> None:
        super().__init__(column, rules)
        self._element = Number(Column(name=column.name, kind=ColumnType.NUMBER), rules)

    def one(self, value: Any) -> Any:
        value, width = self._plain(value), self.column.width
        if value is None or (type(value) is str and not value.strip()):
            return [MISSING] * width
        if is_spark_vector(value):
            value = self._from_spark(value)
        if not is_list(value):
            raise self._conflict(value)
        self._check_length(len(value))
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "biuf":
                return self._encode_array(value).tolist()
            value = list(value)
        if str in map(type, value):
            raise self._conflict(value, "vectors of numbers")
        return list(map(self._element.one, value))

    def many(self, values: Array, kind: ColumnType) -> Array | None:
        fits = kind is ColumnType.NUMBER and values.shape[1:] == (self.column.width,)
        return self._encode_array(values) if fits else None

    def _check_length(self, length: int) -> None:
        if length != self.column.width:
            raise BadCell("bad_cell", 0, cells.wrong_length(length, self.column.width))

    def _from_spark(self, vector: Mapping[str, Any]) -> Any:
        """Return the elements of a Spark ML vector. Those that a sparse one leaves out are zero."""
        indices, values = vector["indices"], vector["values"]
        if vector["type"] != cells.SPARK_SPARSE:
            return values
        self._check_length(vector["size"])
        places = range(self.column.width)
        are_lists = is_list(indices) and is_list(values) and len(indices) == len(values)
        if not (are_lists and all(index in places for index in indices)):
            raise BadCell("bad_cell", 0, cells.BAD_SPARSE_VECTOR)
        entries = dict(zip(indices, values, strict=True))
        return [entries.get(place, 0) for place in places]


class Category(Feature):
    """Encodes text or whole numbers as their index among the column's categories."""

    def __init__(self, column: Column, rules: Rules) -> None:
        super().__init__(column, rules)
        categories: Sequence[Any] = column.categories or []
        self._is_text = column.kind is ColumnType.TEXT
        self._codes = {category: float(code) for code, category in enumerate(categories)}
        numbers = cells.as_whole_numbers(categories) if self._is_text else None
        self._by_number = {str(number): float(code) for code, number in enumerate(numbers or [])}
        self._type = str if self._is_text else int
        self._known = {category: self._look_up(category) for category in categories}

    def one(self, value: Any) -> Any:
        if type(value) is self._type and (code := self._known.get(value)) is not None:
            return code
        return self._look_up(value)

    def _look_up(self, value: Any) -> float:
        value = self._plain(value)
        if type(value) is str:
            if self._is_text:
                return self._code_of_text(value)
            value = self._whole_number_in(value)
        elif value is not None:
            value = self._whole_number(value)
        if value is None:
            return MISSING
        if self._is_text:
            return self._by_number.get(str(value), UNSEEN)
        return self._codes.get(value, UNSEEN)

    def _whole_number(self, value: Any) -> int | None:
        """Return a number as an integer, or None if it is one of those that mean missing."""
        takes_numbers = self._by_number or not self._is_text
        if not (takes_numbers and type(value) in (int, float, Decimal)):
            raise self._conflict(value)
        if abs(value) <= _FLOAT32_MAX and float(value) in self._missing:
            return None
        if not -(2**63) <= value < 2**63 or value != int(value):
            raise cells.not_a_category(value)
        return int(value)

    def _code_of_text(self, written: str) -> float:
        normalizes = self._rules.csv.normalizes_text
        text = written.strip() if normalizes else written
        # A model that matches text as written may have empty text as a category.
        if not written.strip() and (normalizes or written not in self._codes):
            return MISSING
        if self._spells_missing_number(text, self._missing):
            return MISSING
        if text in self._codes or not normalizes:
            return self._codes.get(text, UNSEEN)
        return self._by_number.get(re.sub(cells.ZERO_FRACTION, "", text), UNSEEN)


class Time(Feature):
    """Encodes dates, times of day or durations."""

    def __init__(self, column: Column, rules: Rules) -> None:
        super().__init__(column, rules)
        self._is_date = column.kind is ColumnType.DATETIME
        # A job takes no text for a time in a table, so the rules for records apply there too.
        self._null_values = frozenset(rules.csv.null_values)
        self._missing_as_text = self._missing | set(rules.csv.null_numbers)
        self._format = rules.csv.date_format
        self._day_first = rules.csv.day_first.get(column.name, dates.is_day_first(self._format))

    def one(self, value: Any) -> Any:
        if type(value) is str and value not in self._null_values:
            return self._parse(value.strip())
        value, kind = self._plain(value), self.column.kind
        if value is None:
            return MISSING
        if type(value) is str:
            return self.one(value)
        if isinstance(value, np.datetime64 | np.timedelta64):
            array = np.array([value])
            if (numbers := self.many(array, kind_of(array))) is not None:
                return float(numbers[0])
        elif isinstance(value, date) and self._is_date:
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            is_naive = moment.utcoffset() is None
            return self._number((moment.replace(tzinfo=UTC) if is_naive else moment) - _EPOCH)
        elif isinstance(value, time) and kind is ColumnType.TIME_OF_DAY:
            return self._number(datetime.combine(_EPOCH, value, UTC) - _EPOCH)
        elif isinstance(value, timedelta) and kind is ColumnType.DURATION:
            return self._number(value)
        raise self._conflict(value)

    def many(self, values: Array, kind: ColumnType) -> Array | None:
        if kind is not self.column.kind or values.ndim != 1:
            return None
        unit, step = np.datetime_data(values.dtype)
        if unit not in dates.TICKS_PER_SECOND or step != 1:
            unit = "s" if unit in ("Y", "M", "W", "D", "h", "m", "s") else "ns"
            values = values.astype(f"{values.dtype.kind}8[{unit}]")
        ticks = np.where(np.isnat(values), np.nan, values.astype(np.int64))
        numbers: Array = floats.from_ticks(ticks, unit, self._is_date)
        return floats.checked_dates(numbers) if self._is_date else numbers

    def _number(self, span: timedelta) -> float:
        return float(floats.from_ticks(float(span // _MICROSECOND), "us", self._is_date))

    def _parse(self, text: str) -> float:
        if text.lower() in _GAPS or self._spells_missing_number(text, self._missing_as_text):
            return MISSING
        try:
            if self._is_date:
                return dates.parse_date(text, self._format, self._day_first)
            if self.column.kind is ColumnType.TIME_OF_DAY:
                return dates.parse_time_of_day(text)
            if _ISO_DURATION.fullmatch(text):
                return self._number(_TIMEDELTA.validate_python(text))
        except ValueError:
            if self._is_date:
                return self._parse_in_either_order(text)
        example = "14:30:00" if self.column.kind is ColumnType.TIME_OF_DAY else "P1DT2H30M"
        complaint = f"has {for_message(text)}, but takes {self.column.kind} such as {example}."
        raise BadCell("bad_cell", 0, complaint)

    def _parse_in_either_order(self, text: str) -> float:
        """Return a date such as 25/01/2024, if the model has no order of day and month for it."""
        readings = set()
        for day_first in (True, False):
            with suppress(ValueError):
                readings.add(dates.parse_date(text, None, day_first))
        if len(readings) == 1 and self._day_first is None:
            return readings.pop()
        start, advice = f"has {for_message(text)}", "Write it as 2024-03-01."
        if not readings:
            raise BadCell("bad_cell", 0, f"{start}, not a date. {advice}")
        problem = "in which the day may come first or second"
        if self._day_first is not None:
            # Whoever wrote this date writes 01/02/2024 too, which would be misread with no error.
            problem = f"but in training the {'day' if self._day_first else 'month'} came first"
        raise BadCell("ambiguous_date", 0, f"{start}, {problem}. {advice}")


def for_column(column: Column, rules: Rules) -> Feature:
    if column.categories is not None:
        return Category(column, rules)
    by_kind = {ColumnType.EMPTY: Feature, ColumnType.VECTOR: Vector}
    is_time = column.feature_type == "time"
    return by_kind.get(column.kind, Time if is_time else Number)(column, rules)
