"""Streaming a predict job's output parts to a client as one Parquet or CSV file."""

import hashlib
import io
import json
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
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
) -> Generator[bytes, None, None]:
    """Yield the bytes of one file that holds the rows of all `parts` in order.

    One part is in memory at a time. Closing the generator frees that part.
    """
    writer_type = pyarrow.csv.CSVWriter if format == "csv" else pq.ParquetWriter
    sink, writer = _Sink(), None
    with ExitStack() as stack:
        for part in parts:
            for stored_batch in pq.ParquetFile(pa.BufferReader(storage.read(part))).iter_batches():
                batch = _as_csv_batch(stored_batch) if format == "csv" else stored_batch
                writer = writer or stack.enter_context(writer_type(sink, batch.schema))
                writer.write_batch(batch)
                yield sink.take()
    # Closing the writer may write more bytes, such as the Parquet footer.
    yield sink.take()


def followed_by_checksum(chunks: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    """Yield `chunks`, and then their SHA-256 in hexadecimal.

    The joined file's checksum is known only once the file has been sent, which is too late for a
    header. HTTP trailers would fit, but uvicorn does not send them and httpx does not read them.
    """
    digest = hashlib.sha256()
    with closing(chunks):
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
    yield digest.hexdigest().encode()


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
