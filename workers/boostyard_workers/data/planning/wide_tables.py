"""Reading a Parquet file that has many columns and long row groups, in bounded memory.

A Parquet reader holds a page and a dictionary for each open column, which is 2 GiB for 1,000
columns. A rank reserves memory for that, but preparing must start before any file has been seen.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from boostyard_app.kinds.footprint import PREPARE_READER_BYTES, reader_column_bytes
from boostyard_workers.data.formats.tables import Batch, Table
from boostyard_workers.data.plan import ColumnType, SourceFile


class BandedTable(Table):
    """A table that opens only as many columns at once as fit in `PREPARE_READER_BYTES`.

    Those columns are a band. For each row group, every band but the last is copied to a file in
    `scratch`, and the copies are then read beside the last band.

    `file` is the file of `table` as one source lists it. Several sources may share one `table`, and
    each then keeps its own rows.
    """

    def __init__(self, table: Table, scratch: Path, file: SourceFile) -> None:
        # The state is taken from `table`, because opening the file again would read its footer.
        vars(self).update(vars(table))
        self.file, self.cell_formats = file.model_copy(deep=True), {}
        self._scratch = scratch

    def raw(
        self,
        names: Sequence[str],
        start: int = 0,
        stop: int | None = None,
        width: int = 0,
        parsed: Mapping[str, ColumnType] = {},
    ) -> Iterator[Batch]:
        band_size = PREPARE_READER_BYTES // reader_column_bytes(self.largest_stored_group)
        if len(names) <= band_size:
            yield from super().raw(names, start, stop, width, parsed)
            return
        bands = [names[first : first + band_size] for first in range(0, len(names), band_size)]
        stop = self.rows if stop is None else stop
        group_end = 0
        for group_rows in self.row_group_sizes:
            low, group_end = max(start, group_end), group_end + group_rows
            if low < (high := min(stop, group_end)):
                # Every band is read with the whole row's width, so that their batches line up.
                yield from self._joined(bands, low, high, max(width, len(names)), parsed)

    def _joined(
        self,
        bands: Sequence[Sequence[str]],
        start: int,
        stop: int,
        width: int,
        parsed: Mapping[str, ColumnType],
    ) -> Iterator[Batch]:
        """Yield rows of one row group, with the columns of all `bands`."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            copies = []
            for band in bands[:-1]:
                file = stack.enter_context(tempfile.TemporaryFile(dir=self._scratch))
                writer = None
                for batch in super().raw(band, start, stop, width, parsed):
                    columns = pa.record_batch(batch.arrays)
                    writer = writer or pa.ipc.new_stream(file, columns.schema)
                    writer.write_batch(columns)
                file.seek(0)
                copies.append(pa.ipc.open_stream(file))
            for batch in super().raw(bands[-1], start, stop, width, parsed):
                arrays = dict(batch.arrays)
                for copy in copies:
                    columns = copy.read_next_batch()
                    assert len(columns) == batch.rows
                    arrays.update(zip(columns.schema.names, columns.columns, strict=True))
                yield replace(batch, arrays=arrays)
