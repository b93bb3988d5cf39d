"""Reading `data.time` as exact values, since a float32 feature is only precise to minutes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from boostyard.scoring.dates import DAY_SECONDS, TICKS_PER_SECOND
from boostyard.scoring.floats import checked_dates
from boostyard.specs import DataSpec
from boostyard.specs.times import parse_duration, parse_moment
from boostyard.views import Period
from boostyard_workers.data.cells import arrays, missing_numbers
from boostyard_workers.data.errors import DataError, raise_first_bad_cell
from boostyard_workers.data.formats.tables import Batch, Table
from boostyard_workers.data.plan import Column, ColumnType, CsvConventions
from boostyard_workers.data.rows import Array
from boostyard_workers.data.schema.inference import TypeInferrer

TIME_TYPES = (ColumnType.DATETIME, ColumnType.INTEGER, ColumnType.NUMBER)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
DAY_MICROSECONDS = DAY_SECONDS * 10**6
PRECISE_DAYS = 1 << 15
"""Within this many days of 1970, a float64 count of days tells microseconds apart."""
DATE_FORMAT_ADVICE = "If they are dates in a file of text, set data.csv.date_format."


@dataclass(frozen=True)
class Times:
    """The time of each row of a set: a number, or for dates the microseconds since 1970 in UTC."""

    column: Column
    values: Array

    @property
    def are_dates(self) -> bool:
        return self.column.kind is ColumnType.DATETIME

    def moment(self, field: str, value: str | float) -> Fraction:
        """Return the spec's `field`, a date or a number, in the unit of `values`."""
        self._require_same_type(field, value, "a date, such as '2024-03-01'")
        if isinstance(value, str):
            return Fraction((parse_moment(value) - EPOCH) // MICROSECOND)
        return exact(value)

    def length(self, field: str, value: str | float) -> Fraction:
        """Return the spec's `field`, a duration or a number, in the unit of `values`."""
        self._require_same_type(field, value, "a length with a unit, such as '7d'")
        if isinstance(value, str):
            return Fraction(parse_duration(value) // MICROSECOND)
        return exact(value)

    def before(self, bound: Fraction) -> Array:
        """Return a mask of the rows whose time is earlier than `bound`."""
        return self.values < (float(bound) if self.values.dtype.kind == "f" else math.ceil(bound))

    def after(self, bound: Fraction) -> Array:
        """Return a mask of the rows whose time is later than `bound`."""
        return self.values > (float(bound) if self.values.dtype.kind == "f" else math.floor(bound))

    def look_like_dates(self) -> bool:
        """Return whether the times are whole numbers such as 20240131, from several months."""
        if self.are_dates or not 19_000_101 <= self.values.min() <= self.values.max() < 22_000_000:
            return False
        distinct = np.unique(self.values)
        months, days = distinct // 100 % 100, distinct % 100
        are_valid = np.isin(months, range(1, 13)) & np.isin(days, range(1, 32))
        return bool(are_valid.all() and distinct[0] // 100 != distinct[-1] // 100)

    def of(self, mask: Array) -> "Times":
        return Times(self.column, self.values[mask])

    def period(self) -> Period:
        ends = [self.values.min().item(), self.values.max().item()]
        if self.are_dates:
            ends = [np.datetime_as_string(np.datetime64(end, "us")) for end in ends]
            ends = [f"{end.removesuffix('.000000')}Z" for end in ends]
        return Period.model_validate({"from": ends[0], "to": ends[1]})

    def describe(self) -> str:
        period = self.period()
        return f"from {period.from_} to {period.to}"

    def _require_same_type(self, field: str, value: str | float, for_dates: str) -> None:
        if isinstance(value, str) != self.are_dates:
            advice = for_dates if self.are_dates else "a number"
            hint = "" if self.are_dates else f" {DATE_FORMAT_ADVICE}"
            raise DataError(
                "bad_split",
                f"data.{field} is {value!r}, but data.time, {self.column.name!r}, holds "
                f"{self.column.kind}. Give {advice}.{hint}",
            )


def exact(number: float) -> Fraction:
    """Return a number as it is written, so that 0.3 less 0.1 is 0.2."""
    return Fraction(str(number))


def read_times(
    data: DataSpec,
    tables: Sequence[Table],
    conventions: CsvConventions,
    kind: ColumnType | None = None,
) -> Times:
    """Return the times of the rows of `tables`, or raise `DataError` for a row that has none.

    `conventions` are those of the input model. `kind` is the type that the column must have, if
    the training rows have decided that already.
    """
    name = data.time
    assert name is not None
    # Parquet files often hold dates as text, so text is parsed in every format.
    tables = [table.copy(text_columns=[name]) for table in tables]
    inferrer = TypeInferrer(conventions.applied_to(data), tables, [name], "It is data.time.")
    found = inferrer.infer_types(tables, [], [])[name]
    if kind is None or ColumnType.DATETIME not in (kind, found):
        # A column with no values is read as numbers, so that the error can name its first row.
        kind = ColumnType.NUMBER if found is ColumnType.EMPTY else found
    if kind not in TIME_TYPES:
        advice = f" {DATE_FORMAT_ADVICE}" if kind is ColumnType.TEXT else ""
        message = f"data.time is {name!r}, which holds {kind}, not dates or numbers.{advice}"
        raise DataError("unusable_column", message)
    inferrer.resolve_formats({name: kind}, conventions)
    column = Column(name=name, kind=kind)
    # Time 0 is often the first step, so as with labels, `data.missing` does not apply to it.
    missing = [] if kind is ColumnType.DATETIME else [each for each in data.missing if each]
    batches = (batch for table in tables for batch in table.batches([column]))
    return Times(column, np.concatenate([_values(batch, column, missing) for batch in batches]))


def _values(batch: Batch, column: Column, missing: Sequence[float]) -> Array:
    cells = batch.arrays[column.name]
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    with batch.locating_errors(column.name):
        numbers = arrays.as_numbers(missing_numbers.without(cells, missing))
        raise_first_bad_cell(
            ~np.isfinite(numbers),
            "missing_time",
            lambda _: (
                "has no time. To leave such rows out, give the source a where with the condition "
                f"[{column.name!r}, 'is not null'], or one that excludes the value."
            ),
        )
        if column.kind is ColumnType.DATETIME:
            return _microseconds(cells, checked_dates(numbers).astype(np.float64))
        if column.kind is ColumnType.INTEGER and pa.types.is_integer(cells.type):
            return np.asarray(arrays.as_values(cells, column.kind))
        return numbers.astype(np.float64)


def _microseconds(cells: Any, days: Array) -> Array:
    """Return a timestamp's own ticks, or else `days`, as whole microseconds."""
    if pa.types.is_timestamp(cells.type):
        ticks, per_second = (
            np.asarray(cells.view(pa.int64())),
            TICKS_PER_SECOND[cells.type.unit],
        )
        return np.asarray(ticks // 1000 if per_second == 10**9 else ticks * (10**6 // per_second))
    step = np.where(np.abs(days) < PRECISE_DAYS, 1, 1000)
    microseconds: Array = np.rint(days * (DAY_MICROSECONDS // step)).astype(np.int64) * step
    return microseconds
