"""Boils the sample down to a few rows whose values are the bin edges.

XGBoost takes edges only from rows, and its sketch of a large sample costs each rank seconds on
every attempt. Given no more distinct values than it has bins, it keeps them all.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array, Rows

DEFAULT_MAX_BIN = 256
MAX_ROWS_SKETCHED = 1 << 15
"""Up to here XGBoost sketches a whole set itself, so the model is the one it would train alone."""

LEVELLING_PASSES = 8


def max_bin(params: Mapping[str, Any]) -> int:
    return int(params.get("max_bin", DEFAULT_MAX_BIN))


def edge_rows(sample: Rows, train_rows: int, schema: Schema, params: Mapping[str, Any]) -> Rows:
    weights = sample.roles.get("weight")
    if train_rows <= min(len(sample), MAX_ROWS_SKETCHED):
        return Rows(sample.features, {} if weights is None else {"weight": weights})

    by_column = sample.features.tocsc() if schema.is_sparse else sample.features
    edges = []
    for at, column in enumerate(schema.column_of_each_feature()):
        if schema.is_sparse:
            span = slice(by_column.indptr[at], by_column.indptr[at + 1])
            values, rows = by_column.data[span], by_column.indices[span]
        else:
            values, rows = np.ascontiguousarray(by_column[:, at]), slice(None)
        # XGBoost gives every code up to the highest a bin, so a category needs only its ends.
        count = 2 if column.categories else max_bin(params)
        edges.append(_quantiles(values, None if weights is None else weights[rows, 0], count))

    lengths = [len(each) for each in edges]
    rows = np.concatenate([np.arange(length) for length in lengths])
    columns = np.repeat(np.arange(len(edges)), lengths)
    shape = max(1, *lengths), len(edges)
    if schema.is_sparse:
        return Rows(sparse.csr_matrix((np.concatenate(edges), (rows, columns)), shape=shape), {})
    matrix = np.full(shape, np.nan, np.float32)
    matrix[rows, columns] = np.concatenate(edges)
    return Rows(matrix, {})


def _quantiles(values: Array, weights: Array | None, count: int) -> Array:
    """At most `count` of the values: the lowest, the highest, and equal weight between them."""
    is_present = ~np.isnan(values)
    if weights is None:
        distinct, masses = np.unique(values[is_present], return_counts=True)
    else:
        distinct, places = np.unique(values[is_present], return_inverse=True)
        masses = np.bincount(places, weights[is_present])
    if len(distinct) <= count:
        return distinct
    for _ in range(LEVELLING_PASSES):  # A very common value takes one bin, and leaves the rest.
        masses = np.minimum(masses, masses.sum() / (count - 1))
    below = np.cumsum(masses) - masses
    inner = np.searchsorted(below, np.linspace(0, below[-1], count)[1:-1])
    return np.unique(distinct[[0, *inner, -1]])
