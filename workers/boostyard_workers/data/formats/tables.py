"""One input file as Parquet, read in batches of bounded size."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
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
from boostyard_workers.data.sources.source_files import Sources, naming_file_in_errors

BATCH_CELLS = 1 << 21
MAX_BATCH_ROWS = 1 << 17
LOCAL_BUFFER_BYTES = 1 << 16


@dataclass(frozen=True)
class Batch:
    file_name: str
    first_row: int
    rows: int
    arrays: dict[str, Any]

    @contextmanager
    def locating_errors(self, column: str) -> Iterator[None]:
        """Say where a `BadCell` is. Rows count from 1, and a header is not one."""
        try:
            yield
        except BadCell as bad:
            where = f"In {self.file_name}, data row {self.first_row + bad.position + 1:,}"
            raise DataError(bad.code, f"{where}, column {column!r} {bad.complaint}") from None


class Table:
    def __init__(
        self, sources: Sources, file: SourceFile, staged: Path | None = None, is_csv: bool = False
    ) -> None:
        """`staged` is a Parquet copy in scratch, for a file of another format."""
        self.file = file
        self.staged = staged
        self.is_csv = is_csv
        self.spellings: dict[str, CellFormat] = {}
        self._sources = sources
        with self._open() as parquet:
            self.schema = parquet.schema_arrow
            self.rows: int = parquet.metadata.num_rows
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            self.row_group_sizes: list[int] = [group.num_rows for group in groups]
        self._own_names = Counter(self.schema.names)
        self.names = list(dict.fromkeys([*self._own_names, *file.partition]))

    @property
    def has_resolved_formats(self) -> bool:
        return any(spelling != CellFormat() for spelling in self.spellings.values())

    def has(self, name: str) -> bool:
        return name in self._own_names or name in self.file.partition

    def is_untyped(self, name: str) -> bool:
        """Whether its cells are bare text: those of a CSV file, or a folder's `key=value`."""
        return self.is_csv or name not in self._own_names

    def arrow_type(self, name: str) -> Any:
        if self._own_names[name] > 1:
            message = f"{self.file.name} has several columns named {name!r}. Rename them."
            raise DataError("duplicate_column", message)
        return self.schema.field(name).type

    def is_all_null(self, name: str) -> bool:
        nulls = (batch.arrays[name].is_null(nan_is_null=True) for batch in self.raw([name]))
        return not any(each.false_count for each in nulls)

    def batches(
        self, columns: Sequence[Column], start: int = 0, stop: int | None = None
    ) -> Iterator[Batch]:
        """Rows from `start` up to `stop`, with bare text read as each column's kind."""
        names = [column.name for column in columns]
        width = sum(column.width for column in columns)
        for batch in self.raw(names, start, stop, width):
            for column in columns:
                if self.is_untyped(column.name):
                    spelling = self.spellings.get(column.name, CellFormat())
                    with batch.locating_errors(column.name):
                        cells = batch.arrays[column.name]
                        batch.arrays[column.name] = cell_values.read(cells, column.kind, spelling)
            yield batch

    def raw(
        self, names: Sequence[str], start: int = 0, stop: int | None = None, width: int = 0
    ) -> Iterator[Batch]:
        stop = self.rows if stop is None else stop
        size = max(1024, min(MAX_BATCH_ROWS, BATCH_CELLS // max(width, len(names))))
        own = [name for name in names if name in self._own_names]
        stream: Iterator[Any] | None = None

        def next_batch(position: int) -> Any:
            nonlocal stream
            try:
                stream = stream or self._stream(own, position, size)
                return next(stream)
            except OSError:
                stream = None  # After an outage, go on from the same row.
                raise

        while start < stop:
            with naming_file_in_errors(self.file.name):
                read = self._sources.store.with_retries(functools.partial(next_batch, start))
            rows = min(len(read), stop - start)
            arrays = {name: read.column(name).slice(0, rows) for name in own}
            for name in set(names) - arrays.keys():
                arrays[name] = pa.repeat(pa.scalar(self.file.partition[name], pa.string()), rows)
            yield Batch(self.file.name, start, rows, arrays)
            start += rows

    def _stream(self, names: list[str], start: int, size: int) -> Iterator[Any]:
        with self._open() as parquet:
            position = 0
            # A row group at a time, since the reader keeps what it has buffered until it ends.
            for group in range(parquet.num_row_groups):
                group_rows = parquet.metadata.row_group(group).num_rows
                if position + group_rows <= start:
                    position += group_rows
                    continue
                for batch in parquet.iter_batches(size, [group], names, use_threads=False):
                    if position + len(batch) > start:
                        yield batch.slice(max(0, start - position))
                    position += len(batch)
        raise DataError("unreadable_file", f"{self.file.name} has fewer rows than its footer says.")

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with pa.OSFile(str(self.staged)) if self.staged else self._sources.open(self.file) as file:
            is_local = isinstance(file, pa.OSFile) or self._sources.locate(self.file).scheme != "s3"
            options = {"pre_buffer": not is_local, "buffer_size": LOCAL_BUFFER_BYTES * is_local}
            yield self._sources.store.with_retries(
                # In nanoseconds, the default, Spark's year 9999 wraps round to 1816.
                lambda: pq.ParquetFile(
                    file,
                    coerce_int96_timestamp_unit="ms",
                    page_checksum_verification=True,
                    arrow_extensions_enabled=False,
                    **options,
                )
            )
