"""What a rank of an evaluate job stores for each piece, and how rank 0 reads it back.

A part is a Parquet file of the labelled rows' margins, labels, weights and slices. Beside it is a
ZIP archive with the piece's counts and its sample for importance. Both formats carry checksums,
because rank 0 does not have the database's record of the other ranks' parts.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from boostyard_workers.data.planning.pieces import Counts
from boostyard_workers.data.rows import Array, Rows, dump_arrays, load_arrays
from boostyard_workers.engine.evaluation.inputs import Chunk

COPIED = "copied"


def dump(values: Mapping[str, Array], copied: Any, is_labelled: Array) -> bytes:
    """Return a part. `values` has `margin`, the roles, and with a second model `other_margin`."""
    columns = {
        f"{name} {index}": matrix[:, index]
        for name, matrix in values.items()
        for index in range(matrix.shape[1])
    }
    copied_columns = {f"{COPIED} {name}": copied[name] for name in copied.column_names}
    table, sink = pa.table(columns | copied_columns), pa.BufferOutputStream()
    pq.write_table(
        table if is_labelled.all() else table.filter(is_labelled),
        sink,
        use_dictionary=[name for name in copied_columns if pa.types.is_string(table[name].type)],
        write_statistics=False,
        write_page_checksum=True,
    )
    return bytes(sink.getvalue().to_pybytes())


def load(content: bytes, slices: Sequence[str], query_column: str | None) -> Chunk:
    table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
    columns, copied = defaultdict(list), {}
    for title, column in zip(table.column_names, table.columns, strict=True):
        kind, name = title.split(" ", 1)
        if kind == COPIED:
            copied[name] = column
        else:
            columns[kind].append(column.to_numpy())
    values = {name: np.column_stack(each) for name, each in columns.items()}
    return Chunk(
        margins=values.pop("margin"),
        other_margins=values.pop("other_margin", None),
        roles=values,
        query_ids=copied[query_column] if query_column else None,
        slices={name: copied[name] for name in slices},
    )


def summary_key(part_key: str) -> str:
    return f"{part_key}.npz"


def dump_summary(sample: Rows, counts: Sequence[Counts]) -> bytes:
    """Return a piece's sample for importance, and the counts of each model, as one archive."""
    contents = {"sample": sample.dump(), "counts": json.dumps(counts).encode()}
    return dump_arrays({name: np.frombuffer(each, np.uint8) for name, each in contents.items()})


def load_summary(content: bytes) -> tuple[Rows, list[Counts]]:
    arrays = load_arrays(content)
    return Rows.load(arrays["sample"].tobytes()), json.loads(arrays["counts"].tobytes())
