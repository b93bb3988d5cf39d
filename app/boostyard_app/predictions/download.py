"""Streaming a predict job's output parts to a client as one Parquet or CSV file."""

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
FORMULA_PATTERN = r"^\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|^[\t\r]"
"""Matches text that a spreadsheet may run as a formula: text that starts with a tab or a carriage
return, or with `=`, `+`, `-` or `@` (also in full-width form) after any white space."""
NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
"""Matches a plain number, which is harmless even if it starts with a sign."""


def stream_as_one_file(
    storage: Storage, parts: Sequence[StoredObject], format: str
) -> Iterator[bytes]:
    """Return an iterator over the bytes of one file that holds the rows of all `parts` in order."""
    files = (pq.ParquetFile(pa.BufferReader(storage.read(part))) for part in parts)
    # Read the first part before the response starts, so that a storage failure gives the client an
    # error response and not a truncated file.
    first = next(files)
    batches = (batch for file in itertools.chain([first], files) for batch in file.iter_batches())
    if format == "csv":
        return _encode_batches(pyarrow.csv.CSVWriter, map(_as_csv_batch, batches))
    return _encode_batches(pq.ParquetWriter, batches)


class _Sink(io.RawIOBase):
    """A file object that buffers what a pyarrow writer writes, until `take` collects the bytes."""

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


def _encode_batches(writer_type: Any, batches: Iterator[Any]) -> Iterator[bytes]:
    """Write the batches with a pyarrow writer, and yield the bytes after each batch."""
    first, sink = next(batches), _Sink()
    with writer_type(sink, first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)
            yield sink.take()
    # Closing the writer may write more bytes, such as the Parquet footer.
    yield sink.take()


def _as_csv_batch(batch: Any) -> Any:
    """Return the batch in a form that CSV can hold, with formulas escaped in names and values."""
    names = _escape_formulas(pa.array(batch.schema.names)).to_pylist()
    return pa.record_batch([_as_csv_column(column) for column in batch.columns], names)


def _as_csv_column(column: Any) -> Any:
    """Return the column as escaped text, unless its type is numeric, boolean, temporal or null."""
    arrow_type = column.type
    if (
        pa.types.is_primitive(arrow_type)
        or pa.types.is_decimal(arrow_type)
        or pa.types.is_null(arrow_type)
    ):
        return column
    if not pa.types.is_string(arrow_type):
        column = pa.array(map(_as_text, column.to_pylist()), pa.string())
    return _escape_formulas(column)


def _as_text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)


def _escape_formulas(texts: Any) -> Any:
    """Put an apostrophe before each text that a spreadsheet would otherwise run as a formula."""
    is_number = pc.match_substring_regex(texts, NUMBER_PATTERN)
    is_formula = pc.and_not(pc.match_substring_regex(texts, FORMULA_PATTERN), is_number)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
