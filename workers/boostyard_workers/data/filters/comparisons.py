"""Testing one condition of `where` on a typed Arrow column, or on the bounds of such a column.

Comparisons are exact. Whole numbers, decimals, dates and times are compared in the column's own
steps, such as cents or microseconds, and never as floats.
"""

import bisect
import math
import operator
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from boostyard.scoring.cells import PLAIN_NUMBER
from boostyard.scoring.dates import DAY_SECONDS, TICKS_PER_SECOND
from boostyard.specs.sources import Condition, Scalar
from boostyard_workers.data.cells import missing_numbers
from boostyard_workers.data.errors import for_message
from boostyard_workers.data.formats.tables import Bounds
from boostyard_workers.data.plan import ColumnType
from boostyard_workers.data.rows import Array
from boostyard_workers.data.schema.column_types import column_type_of

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
HOW_TO_WRITE = {
    ColumnType.BOOLEAN: "true or false, without quotes",
    ColumnType.INTEGER: "a number, without quotes",
    ColumnType.NUMBER: "a number, without quotes",
    ColumnType.TEXT: "text, in quotes",
    ColumnType.DATETIME: 'a date such as "2024-01-31" or "2024-01-31T09:30:00+01:00"',
    ColumnType.TIME_OF_DAY: 'a time such as "09:30:00"',
    ColumnType.DURATION: "a number of seconds",
}
"""The types of column that can be compared with a value, and how to write a value for each."""

_DECIMALS = Context(prec=100)


class WrongType(Exception):
    """A condition's value does not suit its column. The text continues "The column …"."""


class Comparison:
    """One condition, for a column of type `arrow_type`. Construction may raise `WrongType`.

    Null, NaN, empty text and the numbers in `missing` are missing values, and meet no condition but
    `is null`. The exception is a number of `missing` that the condition itself names.
    """

    def __init__(self, condition: Condition, arrow_type: Any, missing: Collection[float]) -> None:
        self._operator = condition.operator
        self._type = arrow_type.value_type if types.is_dictionary(arrow_type) else arrow_type
        self._kind = column_type_of(self._type)
        values = [] if self._kind is ColumnType.EMPTY else condition.values
        self._values = sorted({self._converted(value) for value in values})
        self._missing = []
        if self._kind in (ColumnType.INTEGER, ColumnType.NUMBER):
            self._missing = list(set(map(self._converted, missing)) - set(self._values))
        self._missing_as_text = []
        if self._kind is ColumnType.TEXT:
            named = missing_numbers.numbers_among(map(str, values), ".")
            self._missing_as_text = list(set(missing) - set(named))
        self._value_set = self._as_array(self._values)

    def matches(self, column: Any) -> Array:
        """Return a mask of the values of the Arrow array `column` that meet the condition."""
        column = self._comparable(column)
        is_missing = _as_mask(column.is_null(nan_is_null=True))
        if self._missing_as_text:
            is_number = pc.match_substring_regex(column, f"^{PLAIN_NUMBER}$")
            numbers = pc.if_else(is_number, column, None).cast(pa.string())
            is_missing |= missing_numbers.is_among(numbers, self._missing_as_text)
        if self._kind is ColumnType.TEXT:
            is_missing |= _as_mask(pc.equal(pc.binary_length(column), 0))
        if self._missing:
            is_missing |= _as_mask(pc.is_in(column, self._as_array(self._missing)))
        if self._operator == "is null":
            return is_missing
        if self._operator == "is not null" or is_missing.all():
            return ~is_missing
        if self._operator in ORDERINGS:
            return self._in_order(column) & ~is_missing
        is_listed = _as_mask(pc.is_in(column, self._value_set))
        return (is_listed if self._operator in ("==", "in") else ~is_listed) & ~is_missing

    def may_match(self, bounds: Bounds) -> Array:
        """Return a mask of the row groups or files that may have a row that meets the condition."""
        if self._operator == "is null":
            # Statistics count only true nulls.
            has_other_missing_values = self._missing or types.is_floating(self._type)
            if has_other_missing_values or self._kind is ColumnType.TEXT:
                return np.ones(len(bounds.lows), bool)
            return np.array([count != 0 for count in bounds.null_counts], bool)
        lows, highs = (self._comparable(each).to_pylist() for each in (bounds.lows, bounds.highs))
        ranges = zip(lows, highs, bounds.null_counts, bounds.rows, strict=True)
        return np.array(
            [
                (nulls is None or nulls != rows) and self._may_be_within(low, high)
                for low, high, nulls, rows in ranges
            ],
            bool,
        )

    def _may_be_within(self, low: Any, high: Any) -> bool:
        is_unknown = any(bound is None or bound != bound for bound in (low, high))  # Or NaN.
        if is_unknown or not self._values:
            return True
        if self._operator in ORDERINGS:
            nearest = low if self._operator.startswith("<") else high
            return ORDERINGS[self._operator](nearest, self._values[0])
        first = bisect.bisect_left(self._values, low)
        has_listed_value = first < len(self._values) and self._values[first] <= high
        if self._operator in ("==", "in"):
            return bool(has_listed_value)
        return not (has_listed_value and low == high)

    def _in_order(self, column: Any) -> Array:
        """Return a mask for `<`, `<=`, `>` or `>=`.

        The column may be unable to hold the value, such as 1.5 or 300 in 8-bit integers. It is then
        compared with its nearest possible value, which is included if it meets the condition.
        """
        nearest = self._nearest(self._values[0])
        is_included = ORDERINGS[self._operator](nearest, self._values[0])
        name = "less" if self._operator.startswith("<") else "greater"
        function = f"{name}_equal" if is_included else name
        return _as_mask(pc.call_function(function, [column, pa.scalar(nearest, column.type)]))

    def _comparable(self, column: Any) -> Any:
        """Return the column in a type that Arrow compares, and whose Python values sort alike."""
        if types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if self._kind is ColumnType.TEXT:
            return column.cast(pa.large_binary())
        if types.is_floating(column.type):
            return pc.add(column.cast(pa.float64()), 0.0)  # Adding 0 turns -0.0 into 0.0.
        if types.is_decimal(column.type):
            return column.cast(pa.decimal256(column.type.precision, column.type.scale))
        if types.is_temporal(column.type):
            return column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
        return column

    def _as_array(self, values: Collection[Any]) -> Any:
        """Return those of the converted `values` that the column can hold, as an Arrow array."""
        if not values:
            return None
        held = [nearest for value in values if (nearest := self._nearest(value)) == value]
        return pa.array(held, self._comparable(pa.array([], self._type)).type)

    def _converted(self, value: Scalar) -> Any:
        """Return a value of the spec in the units of `_comparable`."""
        if self._kind not in HOW_TO_WRITE:
            raise WrongType(
                f"is of type {self._type}, which suits only 'is null' and its opposite."
            )
        with suppress(ValueError):
            if isinstance(value, bool):
                if self._kind is ColumnType.BOOLEAN:
                    return value
            elif isinstance(value, str):
                return self._converted_text(value)
            else:
                return self._converted_number(value)
        raise WrongType(
            f"holds {self._kind}, so it cannot be compared with {for_message(value)}. Write the "
            f"value as {HOW_TO_WRITE[self._kind]}."
        )

    def _converted_text(self, text: str) -> Any:
        if self._kind is ColumnType.TEXT:
            return text.encode()
        if self._kind is ColumnType.DATETIME:
            moment = datetime.fromisoformat(text)
        elif self._kind is ColumnType.TIME_OF_DAY:
            moment = datetime.combine(EPOCH, time.fromisoformat(text))
        else:
            raise ValueError(text)
        since_epoch = moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH
        return self._in_ticks(Fraction(since_epoch // timedelta(microseconds=1), 10**6))

    def _converted_number(self, number: float) -> Any:
        if types.is_floating(self._type):
            # The value is rounded as the column's were, so that 0.1 matches a float32's 0.1.
            with np.errstate(over="ignore"):
                rounded = float(self._type.to_pandas_dtype()(number))
            return (rounded if math.isfinite(rounded) else float(number)) + 0.0
        if self._kind is ColumnType.DURATION:
            return self._in_ticks(Fraction(repr(number)))
        if self._kind in (ColumnType.INTEGER, ColumnType.NUMBER):
            return Fraction(repr(number))
        raise ValueError(number)

    def _in_ticks(self, seconds: Fraction) -> Fraction:
        if types.is_date32(self._type):
            return seconds / DAY_SECONDS
        return seconds * TICKS_PER_SECOND["ms" if types.is_date64(self._type) else self._type.unit]

    def _nearest(self, value: Any) -> Any:
        """Return a value that the column can hold, with none other between it and `value`."""
        if not isinstance(value, Fraction):
            return value
        if types.is_decimal(self._type):
            limit = 10**self._type.precision - 1
            steps = math.floor(value * Fraction(10) ** self._type.scale)
            return Decimal(max(-limit, min(limit, steps))).scaleb(-self._type.scale, _DECIMALS)
        count = 2**self._type.bit_width
        lowest = 0 if types.is_unsigned_integer(self._type) else -count // 2
        return max(lowest, min(lowest + count - 1, math.floor(value)))


def _as_mask(flags: Any) -> Array:
    """Return an Arrow array of booleans as a NumPy array, with false for null."""
    mask: Array = flags.fill_null(False).to_numpy(zero_copy_only=False, writable=True)
    return mask
