"""Applying a source's `where`: to its folders, then to row groups, and last to rows."""

import itertools
from collections import defaultdict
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
        self._ruled_out: dict[str, set[str]] = defaultdict(set)
        """For each column, the names of the files whose folder for it fails a condition."""
        self._contradicted: set[str] = set()
        """The columns whose folders rule out no file, because a file has other values in them."""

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

    def test_folders(self, files: Sequence[SourceFile], uri: str) -> None:
        """Test the conditions on the `key=value` folders of all of the source's files."""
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
                    fails = has_key & ~self._comparison(condition, typed.type).matches(typed)
                for file in itertools.compress(files, fails):
                    self._ruled_out[condition.column].add(file.name)

    def in_matching_folders(self, files: Sequence[SourceFile]) -> list[SourceFile]:
        """Return the files that their folders do not rule out, going by `test_folders`."""
        trusted = self._ruled_out.keys() - self._contradicted
        ruled_out = {name for column in trusted for name in self._ruled_out[column]}
        return [file for file in files if file.name not in ruled_out]

    def find_contradicted_folders(self, tables: Sequence[Table]) -> set[str]:
        """Return the columns of folders that one of `tables` has too, but with other values.

        The file's column is the one that counts, so from now on those folders rule out no file. An
        example is a folder `day=2024-01-01` whose files have a column `day` with times of day.
        """
        found = {
            name
            for name in self._ruled_out.keys() - self._contradicted
            if any(_contradicts_folder(table, name) for table in tables)
        }
        self._contradicted |= found
        return found

    def apply(self, tables: Sequence[Table]) -> None:
        """Drop the rows of `tables` that fail a condition."""
        tables = [table for table in tables if table.rows]
        # Types are inferred from all rows, so that the order of the conditions does not matter.
        untyped = [self._untyped_column(condition, tables) for condition in self.conditions]
        for table in tables:
            tests = [
                (condition, column, self._for_table(condition, column, table))
                for condition, column in zip(self.conditions, untyped, strict=True)
                if not table.is_from_folder(condition.column)
            ]
            failed = [name for name, files in self._ruled_out.items() if table.file.name in files]
            if any(map(table.is_from_folder, failed)):
                table.keep(np.zeros(table.rows, bool))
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


def _contradicts_folder(table: Table, name: str) -> bool:
    if name not in table.file.partition or table.is_from_folder(name):
        return False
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
