"""Reads the side files of a LIBSVM file, which hold its query sizes and its weights.

A side file has the name of the data file followed by a suffix, and holds one number on each line.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from boostyard.spelling import counted
from boostyard_workers.data.errors import DataError, for_message
from boostyard_workers.data.formats.libsvm_files import CHUNK_BYTES, NUMBER, QID, WEIGHT
from boostyard_workers.data.rows import Array

QUERY_SUFFIXES = (".query", ".group")
WEIGHT_SUFFIX = ".weight"
MARGIN_SUFFIXES = (".base_margin", ".init")
"""The side files in which XGBoost and LightGBM keep initial scores. These are not read."""
SUFFIXES = (*QUERY_SUFFIXES, WEIGHT_SUFFIX, *MARGIN_SUFFIXES)


def data_file_name(name: str) -> str | None:
    """Return the name of the file that `name` would be a side file of, if it has such a suffix."""
    return next((name.removesuffix(suffix) for suffix in SUFFIXES if name.endswith(suffix)), None)


def looks_like_side_file(head: bytes) -> bool:
    """Return whether a file's first bytes are lines of one number. The last may be cut off."""
    lines = head.decode("utf-8-sig", "replace").strip().splitlines()
    return all(re.fullmatch(NUMBER, line.strip()) for line in lines[:-1] or lines)


def read_numbers(text: TextIO, name: str) -> Array:
    chunks = [np.empty(0)]
    while lines := text.readlines(CHUNK_BYTES):
        words = pa.array("".join(lines).split(), pa.string())
        is_number = pc.match_substring_regex(words, f"^{NUMBER}$")
        if is_number.false_count:
            word = words[pc.index(is_number, False).as_py()].as_py()
            message = f"{name} should hold one number on each line, but has {for_message(word)}."
            raise DataError("malformed_libsvm", message)
        chunks.append(pc.cast(words, pa.float64()).to_numpy())
    return np.concatenate(chunks)


def with_weights(staged: Path, weights: Array, name: str) -> tuple[Any, Iterator[Any]]:
    """Return the schema and the record batches of a staged LIBSVM file, with weights added.

    `weights` has one for each row, or one for each query in the order of their first rows.
    """
    parquet = pq.ParquetFile(staged)
    schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
    if WEIGHT in schema.names:
        message = f"{name} has both LABEL:WEIGHT fields and a .weight file. Remove one of them."
        raise DataError("malformed_libsvm", message)
    if len(weights) != rows:
        expected = counted(rows, "row")
        queries = None
        if QID in schema.names:
            queries = parquet.read([QID])[QID].combine_chunks().dictionary_encode()
            expected += f" in {len(queries.dictionary):,} queries"
        if queries is None or len(queries.dictionary) != len(weights):
            message = f"{name} has {expected}, but its .weight file has {len(weights):,} weights."
            raise DataError("malformed_libsvm", message)
        weights = weights[queries.indices.to_numpy()]

    def batches() -> Iterator[Any]:
        position = 0
        with parquet:
            for group in range(parquet.num_row_groups):
                for batch in parquet.read_row_group(group).to_batches():
                    end = position + len(batch)
                    yield batch.append_column(WEIGHT, pa.array(weights[position:end]))
                    position = end
        staged.unlink()

    return schema.append(pa.field(WEIGHT, pa.float64())), batches()
