"""Reads bare text cells as a column's kind, or names the first that does not fit."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from boostyard_workers.data.cells import date_cells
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

REMEDIES = (
    "If it stands for a missing value, add it to data.csv.null_values. If the column holds "
    "categories, name it in data.categorical."
)


@dataclass(frozen=True)
class CellFormat:
    """What the rest of the column or file has shown of how a cell is meant."""

    decimal: str = "."
    day_first: bool | None = None
    date_format: str | None = None


def read(cells: Any, kind: ColumnType, spelling: CellFormat) -> Any:
    """Dates and times come back as the numbers that the model sees."""
    if kind is ColumnType.TEXT:
        return cells
    if kind is ColumnType.EMPTY:
        return pa.nulls(len(cells))
    cells = pc.if_else(is_missing(cells), None, cells)
    if kind is ColumnType.BOOLEAN:
        _require(cells, matches(cells, PATTERNS[CellPattern.BOOLEAN]), "true or false", REMEDIES)
        return pc.equal(pc.ascii_lower(cells), "true")
    if kind is ColumnType.DATETIME:
        days_of = functools.partial(
            date_cells.days_of, date_format=spelling.date_format, day_first=spelling.day_first
        )
        advice = "For another spelling, or a two-digit year, set data.csv.date_format."
        return _each_distinct(cells, days_of, "a date", f"{advice} {REMEDIES}")
    if kind is ColumnType.TIME_OF_DAY:
        return _each_distinct(cells, date_cells.seconds_of, "a time of day", REMEDIES)
    # Whole numbers stay exact, since they may be categories or query ids.
    if kind is ColumnType.INTEGER and not matches(cells, PATTERNS[CellPattern.INTEGER]).false_count:
        return pc.cast(pc.ascii_ltrim(cells, "+"), pa.int64())
    return _numbers(cells, spelling.decimal)


def _numbers(cells: Any, decimal: str) -> Any:
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return pc.cast(cells, pa.float64())
    advice = f"Write numbers with no unit or symbol; data.csv.decimal is {decimal!r}. {REMEDIES}"
    _require(cells, matches(cells, number_pattern(decimal)), "a number", advice)
    thousands = "," if decimal == "." else "."
    plain = pc.replace_substring_regex(cells, f"[{thousands}{UNAMBIGUOUS_SEPARATORS}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
    return pc.cast(plain, pa.float64())


def _each_distinct(cells: Any, parse: Callable[[str], float], what: str, advice: str) -> Any:
    def parsed(text: str) -> float | None:
        with suppress(ValueError):
            return parse(text)
        return None

    encoded = pc.dictionary_encode(cells)
    values = pa.array(map(parsed, encoded.dictionary.to_pylist()), pa.float64())
    numbers = values.take(encoded.indices)
    _require(cells, pc.or_(numbers.is_valid(), cells.is_null()), what, advice)
    return numbers


def _require(cells: Any, is_good: Any, what: str, advice: str) -> None:
    if is_good.false_count:
        at = pc.index(is_good, False).as_py()
        raise BadCell("bad_cell", at, f"has {for_message(cells[at].as_py())}, not {what}. {advice}")
