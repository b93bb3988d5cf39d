"""Parses untyped text cells as values of their column's type."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from boostyard.scoring import dates
from boostyard_workers.data.cells import missing_numbers
from boostyard_workers.data.cells.cell_patterns import (
    PATTERNS,
    UNAMBIGUOUS_SEPARATORS,
    CellPattern,
    is_missing,
    matches,
    number_pattern,
)
from boostyard_workers.data.errors import BadCell, for_message
from boostyard_workers.data.plan import ColumnType

NULL_VALUES_ADVICE = "If it stands for a missing value, add it to data.csv.null_values."
CATEGORICAL_ADVICE = "If the column holds categories, name it in data.categorical."


@dataclass(frozen=True)
class CellFormat:
    """How to read ambiguous cells, as decided by the spec or by the rest of the column or file."""

    decimal: str = "."
    """The decimal mark: a point or a comma."""
    day_first: bool | None = None
    """Whether the day comes first in a date such as 01/02/2024. None rejects such dates."""
    date_format: str | None = None
    """The `strptime` format to try before the built-in ones."""
    null_numbers: tuple[float, ...] = ()
    """The numbers among `data.csv.null_values`, which are missing however they are spelt.

    For dates, times and booleans, these include `data.missing`.
    """
    remedy: str = field(default="Correct the value.", compare=False)
    """The advice that ends the error for a cell that cannot be read."""


def read(cells: Any, column_type: ColumnType, cell_format: CellFormat) -> Any:
    """Parse text cells as `column_type`, or raise `BadCell` for the first that is not valid.

    Dates and times are returned as the numbers that the model sees: days since 1970, and seconds
    since midnight.
    """
    if column_type is ColumnType.EMPTY:
        return pa.nulls(len(cells))
    if column_type in (ColumnType.INTEGER, ColumnType.NUMBER):
        numbers = _read_numbers(
            pc.if_else(is_missing(cells), None, cells), column_type, cell_format
        )
        return missing_numbers.without(numbers, cell_format.null_numbers)
    cells = missing_numbers.without(cells, cell_format.null_numbers)
    if column_type is ColumnType.TEXT:
        return cells
    remedy = cell_format.remedy
    cells = pc.if_else(is_missing(cells), None, cells)
    if column_type is ColumnType.BOOLEAN:
        _require(cells, matches(cells, PATTERNS[CellPattern.BOOLEAN]), "true or false", remedy)
        return pc.equal(pc.ascii_lower(cells), "true")
    if column_type is ColumnType.DATETIME:
        parse_date = functools.partial(
            dates.parse_date,
            date_format=cell_format.date_format,
            day_first=cell_format.day_first,
        )
        advice = "For another spelling, or a two-digit year, set data.csv.date_format."
        return _parse_each_distinct(cells, parse_date, "a date", f"{advice} {remedy}")
    if column_type is ColumnType.TIME_OF_DAY:
        return _parse_each_distinct(cells, dates.parse_time_of_day, "a time of day", remedy)
    return _read_numbers(cells, column_type, cell_format)


def _read_numbers(cells: Any, column_type: ColumnType, cell_format: CellFormat) -> Any:
    # Whole numbers are not converted to floats, since categories and query ids must stay exact.
    if (
        column_type is ColumnType.INTEGER
        and not matches(cells, PATTERNS[CellPattern.INTEGER]).false_count
    ):
        return pc.cast(pc.ascii_ltrim(cells, "+"), pa.int64())
    return _parse_numbers(cells, cell_format.decimal, cell_format.remedy)


def _parse_numbers(cells: Any, decimal: str, remedy: str) -> Any:
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return pc.cast(cells, pa.float64())
    advice = f"Write numbers with no unit or symbol; data.csv.decimal is {decimal!r}. {remedy}"
    _require(cells, matches(cells, number_pattern(decimal)), "a number", advice)
    thousands = "," if decimal == "." else "."
    plain = pc.replace_substring_regex(cells, f"[{thousands}{UNAMBIGUOUS_SEPARATORS}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
    return pc.cast(plain, pa.float64())


def _parse_each_distinct(
    cells: Any, parse: Callable[[str], float], expected: str, advice: str
) -> Any:
    """Convert the cells to floats with `parse`, calling it only once for each distinct text."""

    def parse_or_none(text: str) -> float | None:
        with suppress(ValueError):
            return parse(text)
        return None

    encoded = pc.dictionary_encode(cells)
    values = pa.array(map(parse_or_none, encoded.dictionary.to_pylist()), pa.float64())
    numbers = values.take(encoded.indices)
    _require(cells, pc.or_(numbers.is_valid(), cells.is_null()), expected, advice)
    return numbers


def _require(cells: Any, is_valid: Any, expected: str, advice: str) -> None:
    """Raise `BadCell` for the first cell for which `is_valid` is false."""
    if is_valid.false_count:
        position = pc.index(is_valid, False).as_py()
        raise BadCell(
            "bad_cell",
            position,
            f"has {for_message(cells[position].as_py())}, not {expected}. {advice}",
        )
