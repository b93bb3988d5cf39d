"""Cutting the rows to score into pieces that ranks score independently and in any order."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from boostyard_app.common.messages import StoredObject
from boostyard_workers.data.cells import arrays, cell_values
from boostyard_workers.data.cells.cell_patterns import matches
from boostyard_workers.data.cells.cell_values import CellFormat
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats.tables import Batch, Table
from boostyard_workers.data.plan import (
    ColumnType,
    Provenance,
    Schema,
    SourceFile,
    StoredPlan,
    oldest_format_for,
)
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.schema.inference import require_columns
from boostyard_workers.data.sources.source_files import InputFiles, naming_file_in_errors
from boostyard_workers.data.sources.store import Store

PIECE_ROWS = 1 << 17
"""Parquet row groups are combined into one piece until it has at least this many rows."""
MAX_PIECE_ROWS = 1 << 20
"""The most rows in a piece.

A longer row group is split, although reading each of its pieces then decodes the row group from its
start.
"""

LOSSLESS_NUMBER_PATTERNS = {
    pa.int64(): r"0|-?[1-9]\d{0,17}",
    pa.float64(): r"-?(0|[1-9]\d{0,14})(\.(0|\d{0,19}[1-9]))?",
}
"""For each Arrow type, in order of preference, the text that may be converted to that type."""

PARSED_TYPES = {
    ColumnType.BOOLEAN: pa.bool_(),
    ColumnType.INTEGER: pa.int64(),
    ColumnType.NUMBER: pa.float64(),
    ColumnType.DATETIME: pa.timestamp("ms"),
}
"""The Arrow type of a copied column whose text is parsed. Any other kind of column stays text."""
PARSED_AS = b"parsed_as"
"""The key, in the metadata of a copied column, of the `ColumnType` that its text is parsed as."""
DAY_MILLISECONDS = 86_400_000

Counts = dict[str, dict[str, int]]
"""Counts for the job's warnings, keyed by warning code and then by column name."""


class Piece(BaseModel):
    """Consecutive input rows that one rank scores, to produce one output part.

    Either `file` is set, or both `block` and `copied` are.
    """

    rows: int
    file: SourceFile | None = None
    """A Parquet file of the user's, which the rank reads in place."""
    start: int = 0
    """The number in `file` of the piece's first row."""
    block: StoredObject | None = None
    """Rows that were encoded while the job was prepared, in the format of `Rows.dump`."""
    copied: StoredObject | None = None
    """The block's copied columns, as an Arrow IPC stream."""
    counts: Counts = {}
    """How many values were treated as missing when the block was encoded."""


class PredictPlan(StoredPlan):
    """The plan of a predict job."""

    model: StoredObject
    columns: Schema
    copied_schema: StoredObject
    """The Arrow schema of the columns that are copied unencoded: `data.keep` and the query id."""
    files: list[SourceFile]
    pieces: list[Piece]
    provenance: Provenance = Provenance()

    def oldest_format(self) -> int:
        return oldest_format_for(self.columns, self.files)


def copied_schema(
    tables: Sequence[Table], names: Sequence[str], parsed: Mapping[str, ColumnType] = {}
) -> Any:
    """Return an Arrow schema for the copied columns `names`, with types that suit every file.

    The text of the columns in `parsed` is read as a feature's would be, and not kept as written.
    """
    for table in tables:
        require_columns(table, names, remedy="Check data.keep.")
    fields = []
    for name in names:
        if name in parsed:
            kind = parsed[name] if parsed[name] in PARSED_TYPES else ColumnType.TEXT
            arrow_type = PARSED_TYPES.get(kind, pa.string())
            fields.append(pa.field(name, arrow_type, metadata={PARSED_AS: kind.value}))
            continue
        types = [
            _normalized_type(table.arrow_type(name))
            for table in tables
            if not table.is_untyped(name)
        ]
        if untyped := [table for table in tables if table.is_untyped(name)]:
            types.append(pa.string() if pa.string() in types else _type_of_text(untyped, name))
        try:
            schemas = [pa.schema({name: arrow_type}) for arrow_type in types]
            fields.append(pa.unify_schemas(schemas, promote_options="permissive").field(0))
        except pa.ArrowException as error:
            raise DataError(
                "type_conflict", f"The files disagree on a kept column: {error}."
            ) from None
    return pa.schema(fields)


def _normalized_type(arrow_type: Any) -> Any:
    """Return the type without dictionary encoding, and with every string type as `pa.string()`."""
    if pa.types.is_dictionary(arrow_type):
        return _normalized_type(arrow_type.value_type)
    is_text = pa.types.is_large_string(arrow_type) or pa.types.is_string_view(arrow_type)
    return pa.string() if is_text else arrow_type


def _type_of_text(tables: Sequence[Table], name: str) -> Any:
    """Return the Arrow type for a copied column of untyped text.

    The column becomes numeric only if that loses nothing, so a column with a cell such as `007`,
    `1.10` or `1,5` stays as it was written.
    """
    candidates = dict(LOSSLESS_NUMBER_PATTERNS)
    for table in tables:
        for batch in table.raw([name]):
            cells = batch.arrays[name]
            candidates = {
                arrow_type: pattern
                for arrow_type, pattern in candidates.items()
                if not matches(cells, pattern).false_count
            }
            if not candidates:
                return pa.string()
    return next(iter(candidates))


def cut(
    tables: Sequence[Table],
    schema: Schema,
    copied: Any,
    store: Store,
    prefix: str,
    max_rows: int = MAX_PIECE_ROWS,
) -> list[Piece]:
    """Divide `tables` into pieces, in row order. `copied` is the schema from `copied_schema`.

    A Parquet file that ranks can read in place is divided by row groups. Any other file is encoded
    here, and each batch is stored under `prefix` as one piece.
    """
    pieces: list[Piece] = []
    for table in tables:
        if table.staged is None and not table.has_resolved_formats:
            pieces += _pieces_by_row_group(table, min(max_rows, MAX_PIECE_ROWS))
            continue
        encoder = Encoder(schema)
        for batch in _limited(table.batches(encoder.columns), max_rows):
            rows, key = encoder.encode(batch), f"{prefix}/piece-{len(pieces)}"
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, copied) as writer:
                writer.write_table(_read_copied_columns(table, copied, batch.first_row, batch.rows))
            pieces.append(
                Piece(
                    rows=len(rows),
                    block=store.put(f"{key}.npz", rows.dump()),
                    copied=store.put(f"{key}.arrow", sink.getvalue().to_pybytes()),
                    counts=encoder.take_counts(),
                )
            )
    return pieces


def _limited(batches: Iterator[Batch], max_rows: int) -> Iterator[Batch]:
    for batch in batches:
        for start in range(0, batch.rows, max_rows):
            rows = min(max_rows, batch.rows - start)
            columns = {name: array.slice(start, rows) for name, array in batch.arrays.items()}
            yield Batch(batch.table, batch.first_row + start, rows, columns)


def _pieces_by_row_group(table: Table, max_rows: int) -> Iterator[Piece]:
    start = end = 0
    for rows in table.row_group_sizes:
        end += rows
        while start < end and (end - start >= PIECE_ROWS or end == table.rows):
            length = min(end - start, max_rows)
            yield Piece(rows=length, file=table.file, start=start)
            start += length


def _read_copied_columns(table: Table, copied: Any, start: int, rows: int) -> Any:
    """Return `rows` rows of the copied columns from row `start`, cast to the schema `copied`."""
    if not copied.names:
        return pa.table({})
    batches = table.raw(copied.names, start, start + rows)
    return pa.Table.from_batches(
        pa.record_batch([_copied_column(batch, field) for field in copied], copied)
        for batch in batches
    )


def _copied_column(batch: Batch, field: Any) -> Any:
    array, table = batch.arrays[field.name], batch.table
    if PARSED_AS not in (field.metadata or {}):
        return pc.cast(array, field.type)
    kind = ColumnType(field.metadata[PARSED_AS].decode())
    with batch.locating_errors(field.name):
        if table.is_untyped(field.name):
            array = cell_values.read(array, kind, table.cell_formats.get(field.name, CellFormat()))
        if kind is ColumnType.DATETIME:
            milliseconds = (arrays.as_numbers(array) * DAY_MILLISECONDS).round()
            return pa.array(milliseconds, from_pandas=True).cast(pa.int64()).cast(field.type)
        if kind is ColumnType.NUMBER:
            return pa.array(arrays.as_numbers(array), from_pandas=True).cast(field.type)
        return arrays.as_values(array, kind)


def read(
    piece: Piece, encoder: Encoder, copied: Any, sources: InputFiles
) -> tuple[Iterator[Rows], Any]:
    """Return a piece's encoded rows in batches, and an Arrow table of its copied columns."""
    if piece.block and piece.copied:
        rows = Rows.load(sources.store.get(piece.block))
        return iter([rows]), pa.ipc.open_stream(sources.store.get(piece.copied)).read_all()
    assert piece.file is not None
    with naming_file_in_errors(piece.file.name):
        table = Table(sources, piece.file)
        columns = _read_copied_columns(table, copied, piece.start, piece.rows)
    batches = table.batches(encoder.columns, piece.start, piece.start + piece.rows)
    return map(encoder.encode, batches), columns


def read_rows(
    piece: Piece, encoder: Encoder, sources: InputFiles, start: int, stop: int
) -> Iterator[Rows]:
    """Return a piece's encoded rows from `start` up to `stop`, in batches."""
    if piece.block:
        return iter([Rows.load(sources.store.get(piece.block))[start:stop]])
    within = piece.model_copy(update={"start": piece.start + start, "rows": stop - start})
    return read(within, encoder, pa.schema([]), sources)[0]
