"""Reducing the training sample to a few rows whose values are the histogram's bin edges.

XGBoost cannot be given bin edges directly: it computes them from rows, with a quantile sketch.
Sketching a large sample would cost each rank seconds on every attempt, so the quantiles are
computed once, while the job is prepared. XGBoost then keeps them unchanged, because it makes an
edge of every value when a feature has no more distinct values than there are bins.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import xgboost
from scipy import sparse

from boostyard_workers.data.plan import Column, Schema
from boostyard_workers.data.rows import Array, Rows

DEFAULT_MAX_BIN = 256
MAX_ROWS_SKETCHED = 1 << 15
"""The largest training set that is passed whole to XGBoost's own sketch.

Up to this size, the bin edges are the same as those of stock XGBoost in a single process.
"""

MAX_CELLS_CONDENSED = 1 << 21
"""A larger set is left for the ranks to sketch, because they have reserved the memory for that."""

WEIGHT_CAPPING_PASSES = 8


def max_bin(params: Mapping[str, Any]) -> int:
    return int(params.get("max_bin", DEFAULT_MAX_BIN))


def edge_rows(sample: Rows, train_rows: int, schema: Schema, params: Mapping[str, Any]) -> Rows:
    """Return the rows from which every rank builds the same bin edges.

    If `sample` is the whole training set (`train_rows` rows) and is small, the result is the sample
    itself. Otherwise each column of the result lists one feature's quantiles, padded with missing
    values.
    """
    weights = sample.roles.get("weight")
    if train_rows <= min(len(sample), MAX_ROWS_SKETCHED):
        return Rows(sample.features, {} if weights is None else {"weight": weights})

    edges = []
    for column, values, rows in _by_feature(sample, schema):
        # XGBoost gives a bin to every category code up to the highest, so a categorical feature
        # needs only its lowest and highest code.
        count = 2 if column.categories else max_bin(params)
        edges.append(_quantiles(values, None if weights is None else weights[rows, 0], count))
    return _as_rows(edges, schema)


def condensed(
    rows: Rows,
    schema: Schema,
    params: Mapping[str, Any],
    sketch: Callable[[Rows], xgboost.QuantileDMatrix],
) -> Rows:
    """Return a few rows from which `sketch` finds the same edges as from `rows`, or else `rows`.

    Those few hold each feature's edges and its extremes. They save every rank its own sketch.
    """
    if len(rows) <= 4 * max_bin(params) or len(rows) * schema.width > MAX_CELLS_CONDENSED:
        return rows
    starts, cuts = sketch(rows).get_quantile_cut()
    # The sketch passes over a row whose weight is 0.
    counted = rows[rows.roles["weight"][:, 0] > 0] if "weight" in rows.roles else rows
    edges = []
    for index, (column, values, _) in enumerate(_by_feature(counted, schema)):
        present = values[~np.isnan(values)]
        extremes = [present.min(), present.max()] if len(present) else present
        # A number's first and last cut lie beyond its values, and are derived from the extremes.
        inner = cuts[:0] if column.categories else cuts[starts[index] : starts[index + 1]][1:-1]
        edges.append(np.union1d(extremes, inner))
    few = _as_rows(edges, schema)
    is_same = all(map(np.array_equal, sketch(few).get_quantile_cut(), (starts, cuts)))
    return few if is_same else rows


def _as_rows(edges: list[Array], schema: Schema) -> Rows:
    """Return rows in which each feature's column lists its `edges`, and then missing values."""
    lengths = [len(feature_edges) for feature_edges in edges]
    rows = np.concatenate([np.arange(length) for length in lengths])
    columns = np.repeat(np.arange(len(edges)), lengths)
    shape = max(1, *lengths), len(edges)
    if schema.is_sparse:
        return Rows(sparse.csr_matrix((np.concatenate(edges), (rows, columns)), shape=shape), {})
    matrix = np.full(shape, np.nan, np.float32)
    matrix[rows, columns] = np.concatenate(edges)
    return Rows(matrix, {})


def total_bins(sample: Rows, schema: Schema, params: Mapping[str, Any]) -> int:
    """Return how many bins XGBoost makes from `sample` for all the features together.

    A feature has a bin for each category or distinct value, and only the latter are limited by
    `max_bin`.
    """
    return sum(
        len(column.categories or []) or _distinct_count(values, max_bin(params)) or 1
        for column, values, _ in _by_feature(sample, schema)
    )


def _distinct_count(values: Array, most: int) -> int:
    # The first few values of a continuous feature already reach the limit.
    if len(np.unique(values[: 2 * most])) >= most:
        return most
    return min(most, len(np.unique(values)))


def _by_feature(sample: Rows, schema: Schema) -> Iterator[tuple[Column, Array, Array | slice]]:
    """Yield each feature's column, its values, and the rows of `sample` that they are from."""
    by_column = sample.features.tocsc() if schema.is_sparse else sample.features
    for index, column in enumerate(schema.column_of_each_feature()):
        if schema.is_sparse:
            span = slice(by_column.indptr[index], by_column.indptr[index + 1])
            yield column, by_column.data[span], by_column.indices[span]
        else:
            yield column, np.ascontiguousarray(by_column[:, index]), slice(None)


def _quantiles(values: Array, weights: Array | None, count: int) -> Array:
    """Return at most `count` distinct values that split `values` into bins of about equal weight.

    The lowest and the highest value are always included, and missing values are ignored.
    """
    is_present = ~np.isnan(values)
    if weights is None:
        distinct, value_weights = np.unique(values[is_present], return_counts=True)
    else:
        distinct, distinct_indices = np.unique(values[is_present], return_inverse=True)
        value_weights = np.bincount(distinct_indices, weights[is_present])
    if len(distinct) <= count:
        return distinct
    # Cap each value's weight at one bin's share. Otherwise several quantiles would fall on one very
    # common value, and the other values would get fewer bins.
    for _ in range(WEIGHT_CAPPING_PASSES):
        value_weights = np.minimum(value_weights, value_weights.sum() / (count - 1))
    weight_below = np.cumsum(value_weights) - value_weights
    inner_indices = np.searchsorted(weight_below, np.linspace(0, weight_below[-1], count)[1:-1])
    return np.unique(distinct[[0, *inner_indices, -1]])
