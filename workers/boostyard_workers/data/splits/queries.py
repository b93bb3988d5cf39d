"""Ranking data: which query each row belongs to, and the order that makes queries whole."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard_workers.data.cells.arrays import as_values
from boostyard_workers.data.errors import refuse_any
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column
from boostyard_workers.data.rows import Array


class Queries:
    def __init__(self, tables: Sequence[Table], column: Column) -> None:
        chunks = []
        for table in tables:
            for batch in table.batches([column]):
                with batch.locating_errors(column.name):
                    ids = as_values(batch.arrays[column.name], column.kind)
                    refuse_any(ids.is_null(), "missing_qid", lambda _: "has no query id.")
                chunks.append(ids)
        encoded = pc.dictionary_encode(pa.chunked_array(chunks))
        self.of_row: Array = np.concatenate([each.indices.to_numpy() for each in encoded.chunks])
        """Queries are numbered in the order in which they first appear."""
        sizes = np.bincount(self.of_row)
        self.count = len(sizes)
        self.starts: Array = np.cumsum(sizes) - sizes
        """Once the rows are in order."""
        self._weights = np.full(self.count, np.nan, np.float32)

    @property
    def first_rows(self) -> Array:
        return np.unique(self.of_row, return_index=True)[1]

    def destinations(self) -> Array | None:
        """Where each row goes to make the queries whole. None if they are whole already."""
        if (np.diff(self.of_row) >= 0).all():
            return None
        destinations = np.empty(len(self.of_row), np.int64)
        destinations[np.argsort(self.of_row, kind="stable")] = np.arange(len(self.of_row))
        return destinations

    def check_weights(self, queries: Array, weights: Array, kept: Array) -> None:
        is_new = kept & np.isnan(self._weights[queries])
        self._weights[queries[is_new][::-1]] = weights[is_new][::-1]
        refuse_any(
            kept & (weights != self._weights[queries]),
            "bad_weight",
            lambda at: (
                f"has {weights[at]}, but another row of its query has "
                f"{self._weights[queries[at]]}. With data.qid, a weight belongs to a whole query."
            ),
        )
