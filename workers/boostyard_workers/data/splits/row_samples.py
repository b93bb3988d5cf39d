"""Choosing the rows of `data.sample_rows`.

The choice depends only on the rows' order, classes, groups and queries, and on `data.seed`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boostyard.specs import DataSpec
from boostyard.spelling import listing
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array
from boostyard_workers.data.splits.fold_assignment import encoded_labels, group_of_each_row
from boostyard_workers.data.splits.queries import Queries
from boostyard_workers.data.splits.row_hashes import hash_numbers, is_picked

MIN_CLASS_ROWS = 20
"""A class keeps at least this many rows, if it has them, so that a hold-out can have a few.

Keeping more would make the class commoner than it is, and so bias every score.
"""
MIN_GROUPS = 20
"""A sample keeps at least this many groups or queries, so that they can still be split."""
SEED_OFFSET = 2**63
"""Added to `data.seed`, so that the sample and the hold-out use unrelated random numbers."""
CHUNK_ROWS = 1 << 20
"""How many rows are chosen from at a time, which bounds memory use."""


@dataclass(frozen=True)
class RowSample:
    """A sample of the share `rate` of the rows. `data` gives its seed and its groups."""

    data: DataSpec
    rate: float

    @classmethod
    def of(cls, data: DataSpec, rows: int) -> "RowSample | None":
        """Return the sample that `data` takes of this many rows, or None if it uses them all."""
        if data.sample_rows is None or rows <= data.sample_rows:
            return None
        return cls(data, data.sample_rows / rows)

    def mask(self, tables: Sequence[Table], schema: Schema, warn: Warn) -> Array:
        """Return which rows of `tables` are in the sample."""
        classes = _class_of_each_row(tables, schema)
        sizes = _counts(classes, len(schema.classes or []) + 1)
        shares = np.round(sizes * self.rate).astype(np.int64)
        fewest = np.minimum(sizes, MIN_CLASS_ROWS if schema.classes else 1)
        groups = self._group_of_each_row(tables, schema)
        if groups is None:
            mask = self._choose_rows(classes, sizes, np.maximum(shares, fewest))
        else:
            mask = self._choose_groups(groups, classes, fewest)
        if rare := [
            name for code, name in enumerate(schema.classes or []) if shares[code] < fewest[code]
        ]:
            warn(
                "rare_class_oversampled",
                f"A sample of {self.data.sample_rows:,} rows would have under {MIN_CLASS_ROWS} of "
                f"the class {listing(rare)}, so more were kept. Such a class is commoner in the "
                "sample than in the data, which shifts its probabilities and the scores. To avoid "
                "that, raise data.sample_rows.",
            )
        return mask

    def _group_of_each_row(self, tables: Sequence[Table], schema: Schema) -> Array | None:
        """Number the rows that must stay together, or return None if each row stands alone."""
        queries = Queries(tables, schema.roles["qid"][0]) if "qid" in schema.roles else None
        if not (name := self.data.group_column):
            return queries.of_row if queries else None
        groups = group_of_each_row(tables, name)
        if queries:
            # A query that spans groups stays whole, by going with the group of its first row.
            groups = np.unique(groups[queries.first_rows], return_inverse=True)[1][queries.of_row]
        return groups

    def _choose_rows(self, classes: Array, sizes: Array, wanted: Array) -> Array:
        """Return a mask of exactly `wanted[code]` of the `sizes[code]` rows of each class."""
        mask, seen = np.empty(len(classes), bool), np.zeros(len(sizes), np.int64)
        for start in range(0, len(classes), CHUNK_ROWS):
            chunk = classes[start : start + CHUNK_ROWS]
            ends = np.cumsum(np.bincount(chunk))
            for code, rows in enumerate(np.split(chunk.argsort(kind="stable"), ends[:-1])):
                numbers = seen[code] + np.arange(len(rows))
                seed = self.data.seed + SEED_OFFSET + code
                mask[start + rows] = is_picked(numbers, int(sizes[code]), int(wanted[code]), seed)
                seen[code] += len(rows)
        return mask

    def _choose_groups(self, groups: Array, classes: Array, fewest: Array) -> Array:
        """Return a mask of whole groups, with at least `fewest[code]` rows of each class."""
        sizes = np.bincount(groups)
        order = hash_numbers(np.arange(len(sizes)), self.data.seed + SEED_OFFSET).argsort()
        count = 1 + int(np.abs(np.cumsum(sizes[order]) - self.rate * len(groups)).argmin())
        count = max(count, MIN_GROUPS, self.data.fold.of if self.data.fold else 0)
        place = order.argsort()
        is_chosen = place < count
        found = _counts(classes[is_chosen[groups]], len(fewest))
        for code in np.flatnonzero(found < fewest):
            is_chosen[order[np.sort(place[groups[classes == code]])[: fewest[code]]]] = True
        mask: Array = is_chosen[groups]
        return mask


def _class_of_each_row(tables: Sequence[Table], schema: Schema) -> Array:
    """Return each row's class code. The rows that have no class share the code after the last."""
    if not schema.classes:
        return np.zeros(sum(table.rows for table in tables), np.uint8)
    labels = encoded_labels(tables, schema)
    labels[np.isnan(labels)] = len(schema.classes)
    return labels.astype(np.min_scalar_type(len(schema.classes)))


def _counts(codes: Array, length: int) -> Array:
    """Return how often each code occurs. `bincount` would widen the whole array to 64 bits."""
    counts = np.zeros(length, np.int64)
    for start in range(0, len(codes), CHUNK_ROWS):
        counts += np.bincount(codes[start : start + CHUNK_ROWS], minlength=length)
    return counts
