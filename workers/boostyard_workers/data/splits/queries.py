"""Grouping the rows of ranking data by query, since XGBoost needs each query's rows together."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard_workers.data.cells.arrays import as_values, trimmed
from boostyard_workers.data.errors import raise_first_bad_cell
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column, ColumnType
from boostyard_workers.data.rows import Array


class Queries:
    """The ranking queries of one source, found by reading its whole query id column."""

    def __init__(self, tables: Sequence[Table], column: Column) -> None:
        chunks = []
        for table in tables:
            for batch in table.batches([column]):
                with batch.locating_errors(column.name):
                    ids = as_values(batch.arrays[column.name], column.kind)
                    ids = trimmed(ids) if column.kind is ColumnType.TEXT else ids
                    raise_first_bad_cell(ids.is_null(), "missing_qid", lambda _: "has no query id.")
                chunks.append(ids)
        encoded = pc.dictionary_encode(pa.chunked_array(chunks))
        self.of_row: Array = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
        """Each row's query number. Queries are numbered in order of first appearance."""
        sizes = np.bincount(self.of_row)
        self.count = len(sizes)
        self.starts: Array = np.cumsum(sizes) - sizes
        """The row at which each query starts, after the rows have been sorted by query."""
        self._weights = np.full(self.count, np.nan, np.float32)
        """Each query's weight, or NaN until `check_weights` has seen one of its rows."""

    @property
    def first_rows(self) -> Array:
        """The number of each query's first row, before the rows are sorted by query."""
        return np.unique(self.of_row, return_index=True)[1]

    def destinations(self) -> Array | None:
        """Return each row's position once sorted by query, or None if the rows are in order."""
        if (np.diff(self.of_row) >= 0).all():
            return None
        destinations = np.empty(len(self.of_row), np.int64)
        destinations[np.argsort(self.of_row, kind="stable")] = np.arange(len(self.of_row))
        return destinations

    def check_weights(self, queries: Array, weights: Array, is_labelled: Array) -> None:
        """Raise `BadCell` for a labelled row whose weight differs from its query's first weight.

        The arguments describe one batch, with an element for each row. Weights are remembered
        between calls, because a query may span batches.
        """
        is_new = is_labelled & np.isnan(self._weights[queries])
        # NumPy keeps the last value assigned to a repeated index, so reversing keeps the first.
        self._weights[queries[is_new][::-1]] = weights[is_new][::-1]
        raise_first_bad_cell(
            is_labelled & (weights != self._weights[queries]),
            "bad_weight",
            lambda row: (
                f"has {weights[row]}, but another row of its query has "
                f"{self._weights[queries[row]]}. With data.qid, a weight belongs to a whole query."
            ),
        )
