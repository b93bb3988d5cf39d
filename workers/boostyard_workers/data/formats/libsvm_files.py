"""Reads LIBSVM text into sparse rows.

Each line has a label, an optional `qid:`, and then `index:value` pairs.
"""

import re
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard_workers.data.errors import DataError, for_message

LABEL, QID, FEATURES = "label", "qid", "features"
CHUNK_BYTES = 4 << 20

ENTRY = pa.struct({"index": pa.int32(), "value": pa.float64()})
SPARSE_ROW = pa.list_(ENTRY)

_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf|infinity))"
_LINE = rf"^(?P<label>{_NUMBER})(?:\s+qid:(?P<qid>\S+))?(?P<pairs>(?:\s+\d{{1,9}}:{_NUMBER})*)$"


def looks_like_libsvm(head: list[str]) -> bool:
    lines = list(filter(None, map(_without_comment, head)))
    return any(":" in line for line in lines) and bool(re.match(_LINE, lines[0]))


def read(
    text: TextIO, head: list[str], query_sizes: str | None, name: str
) -> tuple[Any, Iterator[Any]]:
    """Return the file's Arrow schema and an iterator of its record batches.

    `head` holds the first lines, and `text` is the rest of the file. `query_sizes` is the text of
    the accompanying `.query` file, if there is one. `name` is the file's name for messages.
    """
    has_inline_qid = "qid:" in next(filter(None, map(_without_comment, head)), "")
    query_ends = None if query_sizes is None else _query_ends(query_sizes, name)
    if has_inline_qid and query_sizes:
        message = f"{name} has both qid: fields and a .query file. Remove one of them."
        raise DataError("malformed_libsvm", message)
    fields = {LABEL: pa.float64(), FEATURES: SPARSE_ROW}
    schema = pa.schema(fields | ({QID: pa.string()} if has_inline_qid or query_sizes else {}))

    def batches() -> Iterator[Any]:
        rows = 0
        for parsed in _parse(text, head, name, has_inline_qid):
            columns = [
                pc.cast(parsed.field("label"), pa.float64()),
                _entries(parsed.field("pairs")),
            ]
            if has_inline_qid:
                columns.append(parsed.field("qid"))
            elif query_ends is not None:
                queries = np.searchsorted(query_ends, rows + np.arange(len(parsed)), side="right")
                columns.append(pa.array([f"{query + 1} of {name}" for query in queries]))
            rows += len(parsed)
            yield pa.record_batch(columns, schema)
        if query_ends is not None and query_ends[-1] != rows:
            message = (
                f"{name} has {rows:,} rows, but its .query file adds up to {query_ends[-1]:,}."
            )
            raise DataError("malformed_libsvm", message)

    return schema, batches()


def _without_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def _parse(text: TextIO, head: list[str], name: str, has_inline_qid: bool) -> Iterator[Any]:
    """Yield chunks of lines as struct arrays with the text fields `label`, `qid` and `pairs`.

    Blank lines and comments are dropped. Any other line that does not parse is an error.
    """
    lines_before = 0
    while chunk := head + text.readlines(CHUNK_BYTES):
        head = []
        lines = pa.array([_without_comment(line) for line in chunk])
        parsed = pc.extract_regex(lines, _LINE)
        qid_differs = pc.not_equal(pc.match_substring(lines, "qid:"), has_inline_qid)
        is_bad = pc.and_(pc.not_equal(lines, ""), pc.or_(parsed.is_null(), qid_differs))
        if (bad_index := pc.index(is_bad, True).as_py()) >= 0:
            expected = "LABEL qid:QUERY INDEX:VALUE …" if has_inline_qid else "LABEL INDEX:VALUE …"
            raise DataError(
                "malformed_libsvm",
                f"Line {lines_before + bad_index + 1:,} of {name} is not {expected}: "
                f"{for_message(lines[bad_index].as_py())}.",
            )
        lines_before += len(chunk)
        yield parsed.drop_null()


def _entries(pairs: Any) -> Any:
    """Convert each row's text of `index:value` pairs to a `SPARSE_ROW` list."""
    counts = pc.count_substring(pairs, ":").to_numpy()
    words = pc.ascii_split_whitespace(pc.replace_substring(pairs, ":", " ")).flatten()
    numbers = pc.cast(words.filter(pc.not_equal(words, "")), pa.float64()).to_numpy()
    entries = [pa.array(numbers[0::2].astype(np.int32)), pa.array(numbers[1::2])]
    offsets = pa.array(np.concatenate([[0], np.cumsum(counts)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(entries, fields=ENTRY))


def _query_ends(query_sizes: str, name: str) -> Any:
    """Return the index just past each query's last row, from the text of a `.query` file."""
    sizes = query_sizes.split()
    if not sizes or not all(re.fullmatch(r"[0-9]{1,9}", size) for size in sizes):
        message = f"The .query file of {name} should hold each query's row count, one on a line."
        raise DataError("malformed_libsvm", message)
    return np.cumsum([int(size) for size in sizes])
