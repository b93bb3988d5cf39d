"""Applying a source's `where`: to its folders, then to row groups, and last to rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import CsvSpec
from boostyard.specs.sources import Condition
from boostyard.spelling import suggest
from boostyard_workers.data.errors import BadCell, DataError
from boostyard_workers.data.filters.comparisons import Comparison, WrongType
from boostyard_workers.data.filters.untyped_columns import UntypedColumn
from boostyard_workers.data.formats.tables import Bounds, Table
from boostyard_workers.data.plan import CsvConventions, SourceFile
from boostyard_workers.data.rows import Array


class RowFilter:
    """The conditions of one source.

    `missing` are the numbers that mean a missing value. `options` and `inherited`, which are the
    spec's and the input model's, say how text files write their numbers and dates.
    """

    def __init__(
        self,
        conditions: Sequence[Condition],
        missing: Sequence[float],
        options: CsvSpec,
        inherited: CsvConventions,
    ) -> None:
        self.conditions = conditions
        self._missing = missing
        self._options = options
        self._inherited = inherited
        self._comparisons: dict[tuple[int, Any], Comparison] = {}

    def may_match(self, column: str, bounds: Bounds, place: str) -> Array:
        """Return a mask of the files or row groups whose `bounds` of `column` allow a match.

        `place` is the file's or table's name, for the error about a value of the wrong type.
        """
        mask = np.ones(len(bounds.lows), bool)
        for condition in self.conditions:
            if condition.column == column:
                with _naming_column(condition, place):
                    mask &= self._comparison(condition, bounds.lows.type).may_match(bounds)
        return mask

    def in_matching_folders(self, files: Sequence[SourceFile], uri: str) -> list[SourceFile]:
        """Return the files that their `key=value` folders do not rule out. None is opened."""
        mask = np.ones(len(files), bool)
        for condition in self.conditions:
            has_key = np.array([condition.column in file.partition for file in files], bool)
            if has_key.any():
                cells = pa.array([file.partition.get(condition.column) for file in files], "string")
                column = UntypedColumn(condition, self._options, self._inherited)
                try:
                    typed = column.of_folders(cells, uri)
                except BadCell as bad:
                    where = f"In the path of {files[bad.position].name}, {condition.column!r}"
                    raise DataError(bad.code, f"{where} {bad.complaint}") from None
                with _naming_column(condition, uri):
                    mask &= self._comparison(condition, typed.type).matches(typed) | ~has_key
        return [file for file, is_kept in zip(files, mask, strict=True) if is_kept]

    def contradicts_folders(self, table: Table) -> bool:
        """Return whether a tested column is both a folder and in the file, with other values there.

        The file's column is the one that counts, so such folders cannot rule out a file. An example
        is a folder `day=2024-01-01` whose files have a column `day` with times of day.
        """
        names = {condition.column for condition in self.conditions} & table.file.partition.keys()
        return any(
            not table.is_from_folder(name) and _differs_from_folder(table, name) for name in names
        )

    def apply(self, tables: Sequence[Table]) -> None:
        """Drop the rows of `tables` that fail a condition. Their folders must match already."""
        tables = [table for table in tables if table.rows]
        # Types are inferred from all rows, so that the order of the conditions does not matter.
        untyped = [self._untyped_column(condition, tables) for condition in self.conditions]
        for table in tables:
            tests = [
                (condition, column, self._for_table(condition, column, table))
                for condition, column in zip(self.conditions, untyped, strict=True)
                if not table.is_from_folder(condition.column)
            ]
            _keep_matching(table, tests)

    def _untyped_column(self, condition: Condition, tables: Sequence[Table]) -> UntypedColumn:
        """Check that every table has the condition's column, and profile it where it is text."""
        name, column = condition.column, UntypedColumn(condition, self._options, self._inherited)
        for table in tables:
            if not table.has(name):
                message = f"where names {name!r}, but {table.file.name} has no such column."
                raise DataError("column_not_found", f"{message} {suggest(name, table.names)}")
            if table.is_untyped(name) and not table.is_from_folder(name):
                column.add(table)
        return column

    def _for_table(self, condition: Condition, column: UntypedColumn, table: Table) -> Comparison:
        name = condition.column
        with _naming_column(condition, table.file.name):
            if table.is_untyped(name):
                return self._comparison(condition, column.arrow_type)
            try:
                return self._comparison(condition, table.arrow_type(name))
            except WrongType:
                # pandas stores a column with no values as floats, whatever it holds in other files.
                if table.is_all_null(name):
                    return self._comparison(condition, pa.null())
                raise

    def _comparison(self, condition: Condition, arrow_type: Any) -> Comparison:
        """Return the comparison for a type, made once because `in` can have 100,000 values."""
        key = (id(condition), arrow_type)
        if key not in self._comparisons:
            self._comparisons[key] = Comparison(condition, arrow_type, self._missing)
        return self._comparisons[key]


def _differs_from_folder(table: Table, name: str) -> bool:
    try:
        expected = pa.array([table.file.partition[name]], "string").cast(table.arrow_type(name))
        values = (pc.unique(batch.arrays[name]) for batch in table.raw([name]))
        return any(distinct.to_pylist() != expected.to_pylist() for distinct in values)
    except pa.ArrowException:
        return True


def _keep_matching(
    table: Table, tests: Sequence[tuple[Condition, UntypedColumn, Comparison]]
) -> None:
    """Drop the row groups that their statistics rule out, and then test the remaining rows."""
    for condition, _, comparison in tests:
        if table.rows and not table.is_untyped(condition.column):
            may_match = comparison.may_match(table.bounds(condition.column))
            table.keep(np.repeat(may_match, table.row_group_sizes))
    if not (tests and table.rows):
        return
    mask = np.ones(table.rows, bool)
    for batch in table.raw(list({condition.column for condition, *_ in tests})):
        for condition, column, comparison in tests:
            values = batch.arrays[condition.column]
            if table.is_untyped(condition.column):
                with batch.locating_errors(condition.column):
                    values = column.of_file(values, table)
            mask[batch.first_row : batch.first_row + batch.rows] &= comparison.matches(values)
    table.keep(mask)


@contextmanager
def _naming_column(condition: Condition, place: str) -> Iterator[None]:
    try:
        yield
    except WrongType as error:
        message = f"where tests the column {condition.column!r}, which in {place} {error}"
        raise DataError("bad_filter", message) from None
