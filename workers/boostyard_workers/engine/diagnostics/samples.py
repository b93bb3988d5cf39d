"""Choosing the few rows and features that a check looks at, so that every check is cheap."""

import numpy as np
from scipy import sparse

from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.splits.row_hashes import hash_numbers

SYNTHETIC_ROWS = 2
"""How many rows of extremes `Sampler.finish` may have put at the end of a training sample."""


def shuffled_rows(sample: Rows) -> Array:
    """Return the numbers of a training sample's rows, in a seeded random order.

    The last rows are left out, because they may be synthetic and hold values of held-out rows.
    """
    return np.argsort(hash_numbers(np.arange(max(0, len(sample) - SYNTHETIC_ROWS)), 0))


def fullest_features(rows: Rows, most: int) -> Array:
    """Return the indices, in order, of the `most` features that have a value most often."""
    width = rows.features.shape[1]
    if width <= most:
        return np.arange(width)
    if sparse.issparse(rows.features):
        present = np.bincount(rows.features.indices, minlength=width)
    else:
        present = len(rows) - np.isnan(rows.features).sum(axis=0)
    return np.sort(np.argsort(-present, kind="stable")[:most])


def by_feature(rows: Rows, features: Array) -> Array:
    """Return a dense matrix with one row for each of `features`. An absent entry is NaN."""
    if not sparse.issparse(rows.features):
        return np.ascontiguousarray(rows.features[:, features].T)
    entries = rows.features[:, features].tocoo()
    values = np.full((len(features), len(rows)), np.nan, np.float32)
    values[entries.col, entries.row] = entries.data
    return values
