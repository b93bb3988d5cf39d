"""Reads one input file, as Parquet, in batches of bounded size."""

import copy
import functools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from boostyard.specs.data import FileFormat
from boostyard_workers.data.cells import cell_values, missing_numbers
from boostyard_workers.data.cells.arrays import is_text
from boostyard_workers.data.cells.cell_patterns import Profile
from boostyard_workers.data.cells.cell_values import CellFormat
from boostyard_workers.data.errors import BadCell, DataError
from boostyard_workers.data.formats.column_mapping import ColumnMapping
from boostyard_workers.data.formats.parsed_columns import ParsedColumns
from boostyard_workers.data.formats.selections import Selection
from boostyard_workers.data.plan import Column, ColumnType, SourceFile
from boostyard_workers.data.rows import Array
from boostyard_workers.data.sources.disks import blaming_disk
from boostyard_workers.data.sources.source_files import InputFiles, naming_file_in_errors

BATCH_CELLS = 1 << 21
MAX_BATCH_ROWS = 1 << 17
LOCAL_BUFFER_BYTES = 1 << 16
EDGE_ROWS = 5
"""How many rows at each end of a CSV file or a sheet may not be records, if a cell is bad."""


@dataclass(frozen=True)
class Bounds:
    """What statistics say of one column, in each of several row groups or files.

    `lows` and `highs` are Arrow arrays of the column's type. No value lies outside them, apart from
    NaN. Null, or None in the counts, stands for unknown.
    """

    lows: Any
    highs: Any
    null_counts: Sequence[int | None]
    rows: Sequence[int | None]


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file, as an Arrow array for each column name."""

    table: "Table"
    first_row: int
    """The index in the table of the batch's first row, counting from 0."""
    rows: int
    arrays: dict[str, Any]

    @contextmanager
    def locating_errors(self, column: str) -> Iterator[None]:
        """Turn a `BadCell` in the block into a `DataError` that names the file, row and column.

        The message counts all the file's rows from 1, even those left out, but not the header.
        """
        try:
            yield
        except BadCell as bad:
            row = int(np.flatnonzero(self.table.stored_mask())[self.first_row + bad.position]) + 1
            message = f"In {self.file_name}, data row {row:,}, column {column!r} {bad.complaint}"
            if self.table.format in ("csv", "xlsx") and bad.code in ("bad_cell", "missing_label"):
                message += _advice_on_skipping(row, self.table.stored_rows)
            raise DataError(bad.code, message) from None

    @property
    def file_name(self) -> str:
        return self.table.file.name


def _advice_on_skipping(row: int, rows: int) -> str:
    """Return a sentence on how to skip `row`, counted from 1, if it is near an end of its file."""
    rows_from_end = rows - row + 1
    if min(row, rows_from_end) > EDGE_ROWS:
        return ""
    setting = "skip_after_header" if row <= rows_from_end else "skip_footer"
    return f" If the row is not a record, skip it with data.csv.{setting}."


class Table:
    """The rows of one input file, with an extra column for each of its `key=value` folders.

    A Parquet file is read in place. For any other format, `staged` is the path of the Parquet copy
    in the scratch folder that is read instead. `text_columns` are the columns whose text may stand
    for numbers or dates, which in a CSV file is true of every column. `parsed` has the values of
    those that hold only plain numbers.

    A file of a Delta or Iceberg table has that table's columns, whatever the file's own are.

    A table may have fewer rows than its file: see `keep`. Its row numbers and counts are of the
    rows that it has, except where a name says `stored`.
    """

    def __init__(
        self,
        sources: InputFiles,
        file: SourceFile,
        staged: Path | None = None,
        format: FileFormat = "parquet",
        text_columns: Collection[str] = (),
        parsed: ParsedColumns | None = None,
    ) -> None:
        self.file = file
        self._parsed = parsed
        self.staged = staged
        self.format = format
        self.is_csv = format == "csv"
        self._text_columns = frozenset(text_columns)
        self.cell_formats: dict[str, CellFormat] = {}
        """How to parse each untyped column. Type inference fills this in."""
        self._sources = sources
        self.schema, metadata = sources.store.with_retries(self._read_footer)
        self._mapping: ColumnMapping | None = None
        if file.table_schema:
            self._mapping = ColumnMapping(
                sources.table_schema(file.table_schema), self.schema, file
            )
            self.schema = self._mapping.schema
        self._file_columns = Counter(self.schema.names)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        self._stored_group_sizes: list[int] = [group.num_rows for group in groups]
        self.stored_rows: int = metadata.num_rows
        self.rows, self.row_group_sizes = self.stored_rows, self._stored_group_sizes
        self._selection: Selection | None = None
        if file.selection:
            self._select(Selection.load(sources.store.get(file.selection)))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._file_columns, *self.file.partition]))

    @property
    def largest_stored_group(self) -> int:
        """The row count of the largest row group, which decides how much a reader holds."""
        return max(self._stored_group_sizes)

    def keep(self, mask: Array) -> None:
        """Leave out the rows for which `mask`, which has a value for each current row, is false.

        A row group with no rows left is never read again.
        """
        if not mask.all():
            stored_mask = self.stored_mask()
            stored_mask[stored_mask.copy()] = mask
            self._select(Selection.of(stored_mask))

    def copy(self, text_columns: Collection[str] = ()) -> Self:
        """Return a table of the same rows, whose later changes do not affect this one.

        The copy treats those of `text_columns` that the file stores as text as untyped.
        """
        table = copy.copy(self)
        stored = (name for name in text_columns if name in self._file_columns)
        table._text_columns |= {name for name in stored if is_text(self.arrow_type(name))}
        table.file, table.cell_formats = self.file.model_copy(), dict(self.cell_formats)
        return table

    def stored_mask(self) -> Array:
        """Return a mask of the file's rows that the table has."""
        if self._selection is None:
            return np.ones(self.stored_rows, bool)
        return self._selection.mask(0, self.stored_rows)

    def store_selection(self, key: str) -> None:
        """Record in `file` which rows the table has, so that a rank can open the same table."""
        if self._selection and not self.staged:
            self.file.selection = self._sources.store.put(key, self._selection.dump())

    def _select(self, selection: Selection) -> None:
        self._selection = selection
        self.row_group_sizes = selection.counts(self._stored_group_sizes)
        self.rows = sum(self.row_group_sizes)

    def bounds(self, name: str) -> Bounds:
        """Return what the statistics of each row group say of a column of the file's own."""
        with naming_file_in_errors(self.file.name):
            _, metadata = self._sources.store.with_retries(self._read_footer)
        arrow_type = self.arrow_type(name)
        if self._mapping is None:
            return _row_group_bounds(metadata, name, arrow_type)
        stored = self._mapping.stored_fields.get(name)
        if stored is None or stored.type != arrow_type:
            return _row_group_bounds(metadata, None, arrow_type)
        return _row_group_bounds(metadata, stored.name, arrow_type)

    @property
    def has_resolved_formats(self) -> bool:
        """Whether any column is parsed with something other than the default `CellFormat`.

        Ranks do not run type inference, so they cannot read such a file in place.
        """
        return any(cell_format != CellFormat() for cell_format in self.cell_formats.values())

    def has(self, name: str) -> bool:
        return name in self._file_columns or name in self.file.partition

    def is_untyped(self, name: str) -> bool:
        """Return whether a column is unparsed text, from a text file or a `key=value` folder."""
        return self.is_csv or name in self._text_columns or self.is_from_folder(name)

    def is_from_folder(self, name: str) -> bool:
        """Return whether a column comes from a `key=value` folder, and so holds one value."""
        return name not in self._file_columns

    def arrow_type(self, name: str) -> Any:
        if self._file_columns[name] > 1:
            message = f"{self.file.name} has several columns named {name!r}. Rename them."
            raise DataError("duplicate_column", message)
        return self.schema.field(name).type

    def is_all_null(self, name: str) -> bool:
        null_masks = (batch.arrays[name].is_null(nan_is_null=True) for batch in self.raw([name]))
        return not any(is_null.false_count for is_null in null_masks)

    def known_profile(self, name: str) -> Profile | None:
        """Return an untyped column's profile, with no date format, if staging has found it."""
        return self._parsed.profile(name) if self._parsed and not self._selection else None

    def batches(
        self, columns: Sequence[Column], start: int = 0, stop: int | None = None
    ) -> Iterator[Batch]:
        """Yield the rows from `start` up to `stop`, with untyped text parsed by column type."""
        names = [column.name for column in columns]
        width = sum(column.width for column in columns)
        untyped = [
            (column.name, column.kind, self.cell_formats.get(column.name, CellFormat()))
            for column in columns
            if self.is_untyped(column.name)
        ]
        parsed = {
            name: kind
            for name, kind, cell_format in untyped
            if self._parsed and self._parsed.can_read(name, kind, cell_format.decimal)
        }
        for batch in self.raw(names, start, stop, width, parsed):
            for name, kind, cell_format in untyped:
                array = batch.arrays[name]
                if name in parsed:
                    batch.arrays[name] = missing_numbers.without(array, cell_format.null_numbers)
                else:
                    with batch.locating_errors(name):
                        batch.arrays[name] = cell_values.read(array, kind, cell_format)
            yield batch

    def raw(
        self,
        names: Sequence[str],
        start: int = 0,
        stop: int | None = None,
        width: int = 0,
        parsed: Mapping[str, ColumnType] = {},
    ) -> Iterator[Batch]:
        """Yield the rows from `start` up to `stop` as they are stored, without parsing any text.

        `width` is the number of values in a row, if vectors make that more than the number of
        columns. Wider rows are read in smaller batches. The columns in `parsed` come as the numbers
        that staging found, with the given types.
        """
        stop = self.rows if stop is None else stop
        batch_rows = max(1024, min(MAX_BATCH_ROWS, BATCH_CELLS // max(width, len(names))))
        names_in_file = [name for name in names if name in self._file_columns]
        numbers = {name: parsed[name] for name in names if name in parsed}
        stream: Iterator[Any] | None = None

        def next_batch(position: int) -> Any:
            nonlocal stream
            try:
                stream = stream or self._stream(names_in_file, numbers, position, batch_rows)
                return next(stream)
            except OSError:
                stream = None  # The retry then reopens the file at the same row.
                raise

        while start < stop:
            with naming_file_in_errors(self.file.name):
                rows, arrays = self._sources.store.with_retries(
                    functools.partial(next_batch, start)
                )
            rows = min(rows, stop - start)
            arrays = {name: array.slice(0, rows) for name, array in arrays.items()}
            for name in set(names) - arrays.keys():
                arrays[name] = pa.repeat(pa.scalar(self.file.partition[name], pa.string()), rows)
            yield Batch(self, start, rows, arrays)
            start += rows

    def _stream(
        self, names: list[str], parsed: Mapping[str, ColumnType], start: int, batch_rows: int
    ) -> Iterator[Any]:
        """Yield a row count and arrays by name, from row `start` on. The caller must stop."""
        unparsed = [name for name in names if name not in parsed]
        stored_names = self._mapping.stored_names(unparsed) if self._mapping else unparsed
        with self._open() as parquet:
            position = group_end = 0
            # Each row group gets a new reader, because a reader keeps everything that it has
            # buffered until it finishes.
            for group, group_rows in enumerate(self.row_group_sizes):
                stored_row = group_start = group_end
                group_end += self._stored_group_sizes[group]
                if not group_rows or position + group_rows <= start:
                    position += group_rows
                    continue
                batches = parquet.iter_batches(batch_rows, [group], stored_names, use_threads=False)
                for batch in batches:
                    rows, arrays = (
                        len(batch),
                        {name: self._column(batch, name) for name in unparsed},
                    )
                    if parsed and self._parsed:
                        arrays |= self._parsed.read(parsed, group, stored_row - group_start, rows)
                    stored_row += rows
                    if self._selection:
                        mask = self._selection.mask(stored_row - rows, stored_row)
                        rows, arrays = int(np.count_nonzero(mask)), _filtered(arrays, mask)
                    if (skipped := max(0, start - position)) < rows:
                        yield rows - skipped, {name: arrays[name][skipped:] for name in names}
                    position += rows
        raise DataError("unreadable_file", f"{self.file.name} has fewer rows than its footer says.")

    def _column(self, batch: Any, name: str) -> Any:
        array = self._mapping.column(name, batch) if self._mapping else batch.column(name)
        return array.cast(pa.string()) if name in self._text_columns else array

    def _read_footer(self) -> tuple[Any, Any]:
        """Return the file's Arrow schema and its Parquet metadata."""
        with self._open() as parquet:
            return parquet.schema_arrow, parquet.metadata

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with (
            _reading_staged(self.staged)
            if self.staged
            else self._sources.reading(self.file) as file
        ):
            is_local = isinstance(file, pa.OSFile) or not self._sources.is_remote(self.file)
            # Spark's INT96 timestamps are read as milliseconds. In the default unit, nanoseconds,
            # the year 9999 overflows and becomes 1816.
            yield pq.ParquetFile(
                file,
                coerce_int96_timestamp_unit="ms",
                page_checksum_verification=True,
                arrow_extensions_enabled=False,
                pre_buffer=not is_local,
                buffer_size=LOCAL_BUFFER_BYTES * is_local,
            )


def narrowed(tables: Sequence[Table], mask: Array) -> list[Table]:
    """Return copies of `tables` with only the rows in `mask`, omitting those that have none.

    `mask` has a value for each row of the tables, in order.
    """
    kept = []
    ends = np.cumsum([table.rows for table in tables])
    for table, table_mask in zip(tables, np.split(mask, ends[:-1]), strict=True):
        if table_mask.any():
            kept.append(table.copy())
            kept[-1].keep(table_mask)
    return kept


@contextmanager
def _reading_staged(path: Path) -> Iterator[Any]:
    with blaming_disk(path.parent), pa.OSFile(str(path)) as file:
        yield file


def _filtered(arrays: dict[str, Any], mask: Array) -> dict[str, Any]:
    if mask.all():
        return arrays
    arrow_mask = pa.array(mask)
    return {name: array.filter(arrow_mask) for name, array in arrays.items()}


def _row_group_bounds(metadata: Any, name: str | None, arrow_type: Any) -> Bounds:
    """Return the bounds of the column `name` from a Parquet file's `metadata`, if it has them."""
    value_type = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    rows = [group.num_rows for group in groups]
    paths = [metadata.schema.column(number).path for number in range(metadata.num_columns)]
    if paths.count(name) == 1:
        statistics = [group.column(paths.index(name)).statistics for group in groups]
        # pyarrow cannot convert every bound, such as text that was cut within a character.
        with suppress(pa.ArrowException, ValueError, OverflowError):
            ranges = [
                each if each is not None and each.has_min_max else None for each in statistics
            ]
            return Bounds(
                pa.array([None if each is None else each.min for each in ranges], value_type),
                pa.array([None if each is None else each.max for each in ranges], value_type),
                [None if each is None else each.null_count for each in statistics],
                rows,
            )
    unknown = pa.nulls(len(groups), value_type)
    return Bounds(unknown, unknown, [None] * len(groups), rows)
