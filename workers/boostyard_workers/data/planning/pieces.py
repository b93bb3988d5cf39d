"""A predict job's input, cut into pieces that ranks score on their own and in any order."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from boostyard_app.common.messages import StoredObject
from boostyard_workers.data.cells.cell_patterns import matches
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Schema, SourceFile, StoredPlan
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.schema.inference import require_columns
from boostyard_workers.data.sources.source_files import Sources, naming_file_in_errors
from boostyard_workers.data.sources.store import Store

PIECE_ROWS = 1 << 17
MAX_PIECE_ROWS = 1 << 20
"""A longer row group is cut, although each of its pieces then decodes it from the start."""

PLAIN_NUMBERS = {
    pa.int64(): r"0|-?[1-9]\d{0,17}",
    pa.float64(): r"-?(0|[1-9]\d{0,14})(\.(0|\d{0,19}[1-9]))?",
}

Counts = dict[str, dict[str, int]]


class Piece(BaseModel):
    """Rows of a Parquet file, or a stored block with its copied columns."""

    rows: int
    file: SourceFile | None = None
    start: int = 0
    block: StoredObject | None = None
    copied: StoredObject | None = None
    counts: Counts = {}


class PredictPlan(StoredPlan):
    model: StoredObject
    columns: Schema
    copied_schema: StoredObject
    """The Arrow schema of the columns that are not coded: the kept ones, and the query's."""
    files: list[SourceFile]
    pieces: list[Piece]


def copied_schema(tables: Sequence[Table], names: Sequence[str]) -> Any:
    for table in tables:
        require_columns(table, names, remedy="Check data.keep.")
    fields = []
    for name in names:
        types = [_plain(table.arrow_type(name)) for table in tables if not table.is_untyped(name)]
        if untyped := [table for table in tables if table.is_untyped(name)]:
            types.append(pa.string() if pa.string() in types else _type_of_text(untyped, name))
        try:
            schemas = [pa.schema({name: each}) for each in types]
            fields.append(pa.unify_schemas(schemas, promote_options="permissive").field(0))
        except pa.ArrowException as error:
            raise DataError(
                "type_conflict", f"The files disagree on a kept column: {error}."
            ) from None
    return pa.schema(fields)


def _plain(arrow_type: Any) -> Any:
    if pa.types.is_dictionary(arrow_type):
        return _plain(arrow_type.value_type)
    is_text = pa.types.is_large_string(arrow_type) or pa.types.is_string_view(arrow_type)
    return pa.string() if is_text else arrow_type


def _type_of_text(tables: Sequence[Table], name: str) -> Any:
    """Numbers only where nothing is lost: `007`, `1.10` and `1,5` stay as they were written."""
    candidates = dict(PLAIN_NUMBERS)
    for table in tables:
        for batch in table.raw([name]):
            cells = batch.arrays[name]
            candidates = {
                to: each for to, each in candidates.items() if not matches(cells, each).false_count
            }
            if not candidates:
                return pa.string()
    return next(iter(candidates))


def cut(
    tables: Sequence[Table], schema: Schema, copied: Any, store: Store, prefix: str
) -> list[Piece]:
    pieces: list[Piece] = []
    for table in tables:
        if table.staged is None and not table.has_resolved_formats:
            pieces += _by_row_groups(table)
            continue
        encoder = Encoder(schema)
        for batch in table.batches(encoder.columns):
            rows, key = encoder.encode(batch), f"{prefix}/piece-{len(pieces)}"
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, copied) as writer:
                writer.write_table(_copy(table, copied, batch.first_row, batch.rows))
            pieces.append(
                Piece(
                    rows=len(rows),
                    block=store.put(f"{key}.npz", rows.dump()),
                    copied=store.put(f"{key}.arrow", sink.getvalue().to_pybytes()),
                    counts=encoder.take_counts(),
                )
            )
    return pieces


def _by_row_groups(table: Table) -> Iterator[Piece]:
    start = end = 0
    for rows in table.row_group_sizes:
        end += rows
        while start < end and (end - start >= PIECE_ROWS or end == table.rows):
            length = min(end - start, MAX_PIECE_ROWS)
            yield Piece(rows=length, file=table.file, start=start)
            start += length


def _copy(table: Table, copied: Any, start: int, rows: int) -> Any:
    if not copied.names:
        return pa.table({})
    batches = table.raw(copied.names, start, start + rows)
    return pa.Table.from_batches(
        pa.record_batch([pc.cast(batch.arrays[each.name], each.type) for each in copied], copied)
        for batch in batches
    )


def read(
    piece: Piece, encoder: Encoder, copied: Any, sources: Sources
) -> tuple[Iterator[Rows], Any]:
    """A piece's rows, in batches, and its copied columns."""
    if piece.block and piece.copied:
        rows = Rows.load(sources.store.get(piece.block))
        return iter([rows]), pa.ipc.open_stream(sources.store.get(piece.copied)).read_all()
    assert piece.file is not None
    with naming_file_in_errors(piece.file.name):
        table = Table(sources, piece.file)
        columns = _copy(table, copied, piece.start, piece.rows)
    batches = table.batches(encoder.columns, piece.start, piece.start + piece.rows)
    return map(encoder.encode, batches), columns
