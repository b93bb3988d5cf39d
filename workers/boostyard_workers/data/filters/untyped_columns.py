"""Giving a type to a CSV column, or to `key=value` folders, so that `where` can compare them."""

import functools
from contextlib import suppress
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from boostyard.scoring.dates import DAY_SECONDS
from boostyard.specs import CsvSpec
from boostyard.specs.sources import Condition
from boostyard_workers.data.cells import cell_values, missing_numbers
from boostyard_workers.data.cells.cell_patterns import (
    CellPattern,
    Profile,
    is_missing,
    matches,
)
from boostyard_workers.data.cells.cell_values import CellFormat
from boostyard_workers.data.filters.comparisons import ORDERINGS
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import ColumnType, CsvConventions
from boostyard_workers.data.schema import ambiguous_formats

ARROW_TYPES = {
    ColumnType.EMPTY: pa.null(),
    ColumnType.BOOLEAN: pa.bool_(),
    ColumnType.INTEGER: pa.int64(),
    ColumnType.NUMBER: pa.float64(),
    ColumnType.TEXT: pa.string(),
    ColumnType.DATETIME: pa.timestamp("us"),
    ColumnType.TIME_OF_DAY: pa.time64("us"),
}
SECONDS_PER_UNIT = {ColumnType.DATETIME: DAY_SECONDS, ColumnType.TIME_OF_DAY: 1}
"""How many seconds make one unit of what `cell_values.read` returns."""
LONG_INTEGER = pa.decimal128(38, 0)
"""The type of whole numbers that are parsed as floats, such as 19-digit ids, which that rounds."""
FRACTION_OF_SECOND = r":\d\d:\d\d[.,](?P<digits>\d{1,6})"


class UntypedColumn:
    """The text cells that one condition tests, parsed by the rules that features are parsed by."""

    def __init__(self, condition: Condition, options: CsvSpec, inherited: CsvConventions) -> None:
        self._condition = condition
        self._options = options
        self._inherited = inherited
        self._profiles: dict[Table, Profile] = {}
        self._merged = Profile()
        self._is_all_whole = True

    def add(self, table: Table) -> None:
        """Take the cells of one more file into account."""
        name, profile = self._condition.column, Profile()
        for batch in table.raw([name]):
            self._count(self._without_nulls(batch.arrays[name]), profile)
        self._profiles[table] = profile
        self._merged.merge(profile)

    @property
    def arrow_type(self) -> Any:
        is_long_integer = self._kind is ColumnType.NUMBER and self._is_all_whole
        return LONG_INTEGER if is_long_integer else ARROW_TYPES[self._kind]

    def of_folders(self, cells: Any, uri: str) -> Any:
        """Return the folders' values, one for each file, as a typed array."""
        self._count(cells, self._merged)
        day_first = self._day_first(self._merged, uri)
        return self._parse(cells, CellFormat(".", day_first, self._options.date_format))

    def of_file(self, cells: Any, table: Table) -> Any:
        """Return a batch of the cells of a file that has been added, as a typed array."""
        name, profile, decimal = self._condition.column, self._profiles[table], None
        if table.is_csv and self._kind is ColumnType.NUMBER:
            model_mark = self._inherited.decimals.get(ambiguous_formats.delimiter_of(table))
            decimal = ambiguous_formats.decimal_of(
                table, {name: profile}, {name: self._merged}, self._options, model_mark
            )
        day_first = self._day_first(profile, table.file.name)
        given = [
            each for each in self._options.null_values if each not in self._inherited.null_values
        ]
        numbers = missing_numbers.numbers_among(given, self._options.decimal)
        null_numbers = (*self._inherited.null_numbers, *numbers)
        cell_format = CellFormat(decimal or ".", day_first, self._options.date_format, null_numbers)
        return self._parse(self._without_nulls(cells), cell_format)

    def _count(self, cells: Any, profile: Profile) -> None:
        profile.add(cells, self._options.date_format)
        if self._is_all_whole:
            is_whole = matches(cells, rf"[+-]?\d{{1,{LONG_INTEGER.precision}}}")
            self._is_all_whole = not pc.or_(is_whole, is_missing(cells)).false_count

    @functools.cached_property
    def _kind(self) -> ColumnType:
        """The inferred type, or text if the condition can only mean the cells as written."""
        kind, patterns = self._merged.kind(), set(+self._merged.counts)
        texts = [value for value in self._condition.values if isinstance(value, str)]
        if kind is ColumnType.TEXT and not patterns and not texts:
            return ColumnType.EMPTY  # Every cell is a word for a missing value, such as NA.
        if not texts or (kind is ColumnType.DATETIME and all(map(_is_date, texts))):
            return kind
        is_ordering = self._condition.operator in ORDERINGS
        # Digits may be codes, but text sorts as numbers do only if it is padded to one length.
        is_code = bool(patterns) and self._is_all_whole and all(map(str.isdigit, texts))
        if is_code and (CellPattern.ZERO_PADDED in patterns or not is_ordering):
            return ColumnType.TEXT
        # A condition such as `amount != "unknown"` is a way to leave out the stray cells.
        return ColumnType.TEXT if CellPattern.OTHER in patterns and not is_ordering else kind

    def _day_first(self, profile: Profile, place: str) -> bool | None:
        if self._kind is not ColumnType.DATETIME:
            return None
        name = self._condition.column
        inherited = self._inherited.day_first.get(name)
        return ambiguous_formats.day_first_of(name, profile, self._merged, place, inherited)

    def _without_nulls(self, cells: Any) -> Any:
        """Apply `data.csv.null_values`, which staging skips for a column that predicting keeps."""
        null_values = pa.array(self._options.null_values, pa.string())
        return pc.if_else(pc.is_in(cells, null_values), None, cells) if null_values else cells

    def _parse(self, cells: Any, cell_format: CellFormat) -> Any:
        values = cell_values.read(cells, self._kind, cell_format)
        if self.arrow_type == LONG_INTEGER:
            values = pc.if_else(values.is_valid(), cells, None)
        elif self._kind in SECONDS_PER_UNIT:
            values = _microseconds(pc.multiply(values, SECONDS_PER_UNIT[self._kind]), cells)
        return values.cast(self.arrow_type)


def _microseconds(seconds: Any, cells: Any) -> Any:
    """Return `seconds`, which were parsed from `cells`, as exact microseconds.

    A float is too coarse for the microseconds of a date, so those are taken from the text. Further
    digits are cut off, so that 23:59:59.9999999 stays in its day.
    """
    digits = pc.struct_field(pc.extract_regex(cells, FRACTION_OF_SECOND), "digits")
    fraction = pc.ascii_rpad(digits.fill_null(""), 6, "0").cast(pa.int64())
    milliseconds = pc.round(pc.subtract(pc.multiply(seconds, 1e3), pc.divide(fraction, 1e3)))
    return pc.add(pc.multiply(milliseconds.cast(pa.int64()), 1000), fraction)


def _is_date(text: str) -> bool:
    with suppress(ValueError):
        return bool(datetime.fromisoformat(text))
    return False
