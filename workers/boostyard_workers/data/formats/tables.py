"""Reads one input file, as Parquet, in batches of bounded size."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from boostyard_workers.data.cells import cell_values
from boostyard_workers.data.cells.cell_values import CellFormat
from boostyard_workers.data.errors import BadCell, DataError
from boostyard_workers.data.plan import Column, SourceFile
from boostyard_workers.data.sources.disks import blaming_disk
from boostyard_workers.data.sources.source_files import InputFiles, naming_file_in_errors

BATCH_CELLS = 1 << 21
MAX_BATCH_ROWS = 1 << 17
LOCAL_BUFFER_BYTES = 1 << 16


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file, as an Arrow array for each column name."""

    file_name: str
    first_row: int
    """The index in the file of the batch's first row, counting from 0."""
    rows: int
    arrays: dict[str, Any]

    @contextmanager
    def locating_errors(self, column: str) -> Iterator[None]:
        """Turn a `BadCell` in the block into a `DataError` that names the file, row and column.

        The message counts rows from 1, and does not count the header.
        """
        try:
            yield
        except BadCell as bad:
            where = f"In {self.file_name}, data row {self.first_row + bad.position + 1:,}"
            raise DataError(bad.code, f"{where}, column {column!r} {bad.complaint}") from None


class Table:
    """The rows of one input file, with an extra column for each of its `key=value` folders.

    A Parquet file is read in place. For any other format, `staged` is the path of the Parquet copy
    in the scratch folder that is read instead. `text_columns` are the columns whose text may stand
    for numbers or dates, which in a CSV file is true of every column.
    """

    def __init__(
        self,
        sources: InputFiles,
        file: SourceFile,
        staged: Path | None = None,
        is_csv: bool = False,
        text_columns: Collection[str] = (),
    ) -> None:
        self.file = file
        self.staged = staged
        self.is_csv = is_csv
        self._text_columns = frozenset(text_columns)
        self.cell_formats: dict[str, CellFormat] = {}
        """How to parse each untyped column. Type inference fills this in."""
        self._sources = sources
        self.schema, metadata = sources.store.with_retries(self._read_footer)
        self.rows: int = metadata.num_rows
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        self.row_group_sizes: list[int] = [group.num_rows for group in groups]
        self._file_columns = Counter(self.schema.names)
        self.names = list(dict.fromkeys([*self._file_columns, *file.partition]))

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

    def batches(
        self, columns: Sequence[Column], start: int = 0, stop: int | None = None
    ) -> Iterator[Batch]:
        """Yield the rows from `start` up to `stop`, with untyped text parsed by column type."""
        names = [column.name for column in columns]
        width = sum(column.width for column in columns)
        for batch in self.raw(names, start, stop, width):
            for column in columns:
                if self.is_untyped(column.name):
                    cell_format = self.cell_formats.get(column.name, CellFormat())
                    with batch.locating_errors(column.name):
                        cells = batch.arrays[column.name]
                        batch.arrays[column.name] = cell_values.read(
                            cells, column.kind, cell_format
                        )
            yield batch

    def raw(
        self, names: Sequence[str], start: int = 0, stop: int | None = None, width: int = 0
    ) -> Iterator[Batch]:
        """Yield the rows from `start` up to `stop` as they are stored, without parsing any text.

        `width` is the number of values in a row, if vectors make that more than the number of
        columns. Wider rows are read in smaller batches.
        """
        stop = self.rows if stop is None else stop
        batch_rows = max(1024, min(MAX_BATCH_ROWS, BATCH_CELLS // max(width, len(names))))
        names_in_file = [name for name in names if name in self._file_columns]
        stream: Iterator[Any] | None = None

        def next_batch(position: int) -> Any:
            nonlocal stream
            try:
                stream = stream or self._stream(names_in_file, position, batch_rows)
                return next(stream)
            except OSError:
                stream = None  # The retry then reopens the file at the same row.
                raise

        while start < stop:
            with naming_file_in_errors(self.file.name):
                record_batch = self._sources.store.with_retries(
                    functools.partial(next_batch, start)
                )
            rows = min(len(record_batch), stop - start)
            arrays = {name: record_batch.column(name).slice(0, rows) for name in names_in_file}
            for name in set(names) - arrays.keys():
                arrays[name] = pa.repeat(pa.scalar(self.file.partition[name], pa.string()), rows)
            yield Batch(self.file.name, start, rows, arrays)
            start += rows

    def _stream(self, names: list[str], start: int, batch_rows: int) -> Iterator[Any]:
        """Yield record batches from row `start` on. The caller must stop at the last row."""
        with self._open() as parquet:
            position = 0
            # Each row group gets a new reader, because a reader keeps everything that it has
            # buffered until it finishes.
            for group in range(parquet.num_row_groups):
                group_rows = parquet.metadata.row_group(group).num_rows
                if position + group_rows <= start:
                    position += group_rows
                    continue
                for batch in parquet.iter_batches(batch_rows, [group], names, use_threads=False):
                    if position + len(batch) > start:
                        yield batch.slice(max(0, start - position))
                    position += len(batch)
        raise DataError("unreadable_file", f"{self.file.name} has fewer rows than its footer says.")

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
            is_local = isinstance(file, pa.OSFile) or not self._sources.locate(self.file).is_remote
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


@contextmanager
def _reading_staged(path: Path) -> Iterator[Any]:
    with blaming_disk(path.parent), pa.OSFile(str(path)) as file:
        yield file
