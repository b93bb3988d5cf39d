"""A predict job's parts as one streamed file."""

import io
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from boostyard_app.common.messages import StoredObject
from boostyard_app.storage.objects import Storage

MEDIA_TYPES = {"parquet": "application/vnd.apache.parquet", "csv": "text/csv; charset=utf-8"}
FORMULA = r"^\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|^[\t\r]"
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def stream_as_one_file(
    storage: Storage, parts: Sequence[StoredObject], format: str
) -> Iterator[bytes]:
    """The first part is read at once, so that a failure is an error and not a cut-off file."""
    files = (pq.ParquetFile(pa.BufferReader(storage.read(part))) for part in parts)
    first = next(files)
    batches = (batch for file in itertools.chain([first], files) for batch in file.iter_batches())
    if format == "csv":
        return _written(pyarrow.csv.CSVWriter, map(_for_spreadsheets, batches))
    return _written(pq.ParquetWriter, batches)


class _Sink(io.RawIOBase):
    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, chunk: Any) -> int:
        self._chunks.append(bytes(chunk))
        return len(chunk)

    def writable(self) -> bool:
        return True

    def take(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


def _written(writer_type: Any, batches: Iterator[Any]) -> Iterator[bytes]:
    first, sink = next(batches), _Sink()
    with writer_type(sink, first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)
            yield sink.take()
    yield sink.take()


def _for_spreadsheets(batch: Any) -> Any:
    names = _defused(pa.array(batch.schema.names)).to_pylist()
    return pa.record_batch([_as_cells(column) for column in batch.columns], names)


def _as_cells(column: Any) -> Any:
    kind = column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return column
    if not pa.types.is_string(kind):
        column = pa.array(map(_as_text, column.to_pylist()), pa.string())
    return _defused(column)


def _as_text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)


def _defused(texts: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_number = pc.match_substring_regex(texts, NUMBER)
    is_formula = pc.and_not(pc.match_substring_regex(texts, FORMULA), is_number)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
