"""Converts one Arrow column to numbers, to category values, or to a matrix."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from boostyard.scoring import floats
from boostyard.scoring.cells import BAD_SPARSE_VECTOR, SPARK_SPARSE, not_a_category, wrong_length
from boostyard_workers.data.errors import BadCell, raise_first_bad_cell
from boostyard_workers.data.plan import ColumnType
from boostyard_workers.data.rows import Array

VALUE_TYPES = {ColumnType.TEXT: pa.string(), ColumnType.BOOLEAN: pa.bool_()}
_TEXT_TYPES = frozenset(
    [
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view()),
    ]
)


def is_text(arrow_type: Any) -> bool:
    """Return whether a type holds text.

    Binary counts as text, because Impala and Hive write strings without marking them as such.
    """
    if types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    return arrow_type in _TEXT_TYPES


def trimmed(texts: Any) -> Any:
    """Return strings as CSV would give them: with no spaces around them, and null if empty."""
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.equal(texts, ""), None, texts)


def as_numbers(array: Any) -> Array:
    """Return the column as a NumPy array of floats, with NaN for null.

    Dates and timestamps become days since 1970. Times of day and durations become seconds.
    """
    if array.null_count == len(array):
        return np.full(len(array), np.nan, np.float32)
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if is_text(array.type):
        array = trimmed(array.cast(pa.string()))
    if types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if types.is_temporal(array.type):
        ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
        is_date = types.is_timestamp(array.type)
        return np.asarray(floats.from_ticks(as_numbers(ticks), array.type.unit, is_date))
    if array.type != pa.float32():
        array = array.cast(pa.float64(), safe=False)
    numbers: Array = array.to_numpy(zero_copy_only=False)
    return numbers


def as_values(array: Any, column_type: ColumnType) -> Any:
    """Return the column as an Arrow array of strings, booleans or 64-bit integers.

    These are the types that categories, classes and query ids can have. Raise `BadCell` for the
    first value that cannot be converted.
    """
    value_type = VALUE_TYPES.get(column_type, pa.int64())
    if array.null_count == len(array):
        return pa.nulls(len(array), value_type)
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if types.is_floating(array.type):
        array = pa.array(as_numbers(array), from_pandas=True)
    elif column_type is not ColumnType.TEXT and is_text(array.type):
        array = trimmed(array.cast(pa.string()))
    with suppress(pa.ArrowInvalid):
        return array.cast(value_type)
    position = _first_failing_cast(array, value_type)
    if column_type is ColumnType.TEXT:
        complaint = "has bytes that are not UTF-8 text. Leave the column out with data.exclude."
        raise BadCell("unusable_column", position, complaint)
    raise not_a_category(array[position].as_py(), position)


def _first_failing_cast(array: Any, value_type: Any) -> int:
    """Return the index of the first value that cannot be cast to `value_type`, by bisection."""
    low, high = 0, len(array)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            array[low:middle].cast(value_type)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def vector_lengths(array: Any) -> Array:
    """Return the length of each list or Spark ML vector, with NaN for null."""
    if array.null_count == len(array):
        return as_numbers(array)
    if not types.is_struct(array.type):
        return as_numbers(pc.list_value_length(array))
    storage, size, _, values = array.flatten()
    is_sparse = as_numbers(storage) == SPARK_SPARSE
    return np.where(is_sparse, as_numbers(size), vector_lengths(values))


def as_matrix(array: Any, width: int) -> Array:
    """Return a column of lists or Spark ML vectors as a dense matrix with `width` columns.

    A null vector becomes a row of NaN. As in Spark, the elements that a sparse vector leaves out
    are zero, not missing.
    """
    lengths = vector_lengths(array)
    is_null = np.isnan(lengths)
    raise_first_bad_cell(
        ~is_null & (lengths != width),
        "bad_cell",
        lambda row: wrong_length(int(lengths[row]), width),
    )
    matrix = np.full((len(array), width), np.nan)
    if is_null.all():
        return matrix
    if not types.is_struct(array.type):
        matrix[~is_null] = as_numbers(array.flatten()).reshape(-1, width)
        return matrix

    storage, _, indices, values = array.flatten()
    is_sparse = as_numbers(storage) == SPARK_SPARSE
    is_dense = ~is_null & ~is_sparse
    matrix[is_dense] = as_numbers(values.filter(is_dense).flatten()).reshape(-1, width)
    matrix[is_sparse] = 0
    if is_sparse.any():
        _fill_sparse(matrix, is_sparse, indices, values)
    return matrix


def _fill_sparse(matrix: Array, is_sparse: Array, indices: Any, values: Any) -> None:
    """Write the entries of the sparse Spark ML vectors into their rows of `matrix`."""
    counts = vector_lengths(indices)
    raise_first_bad_cell(
        is_sparse & (counts != vector_lengths(values)), "bad_cell", lambda _: BAD_SPARSE_VECTOR
    )
    rows = np.repeat(np.flatnonzero(is_sparse), counts[is_sparse].astype(int))
    columns = as_numbers(indices.filter(is_sparse).flatten())
    if (outside := ~((columns >= 0) & (columns < matrix.shape[1]))).any():
        raise BadCell("bad_cell", int(rows[outside][0]), BAD_SPARSE_VECTOR)
    matrix[rows, columns.astype(int)] = as_numbers(values.filter(is_sparse).flatten())
