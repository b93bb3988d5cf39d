"""Sampling the training rows from which the bin edges and the intercept are computed.

One sample serves all ranks, so that the bin edges and intercept do not depend on the rank count.
"""

import re

import numpy as np
from scipy import sparse

from boostyard_app.kinds.footprint import SAMPLE_CELLS, SAMPLE_ROWS
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import ColumnType, Membership, RowSet, Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.splits.row_hashes import is_picked

MEMBER = "member"
"""The key in a sample's `roles` that holds each row's `Membership`."""
MIN_ROWS = 1 << 12
ID_CHECK_MIN_ROWS = 30
ID_NAME = re.compile(r"(^|[\W_])(?i:id|index)$|[a-z](Id|ID)$")
"""Matches column names such as `id`, `user_id`, `userId` and `row_index`."""
INDEX_NAME = re.compile(r"Unnamed: 0|__index_level_\d+__")
"""Matches the column names under which a saved pandas index is read back."""


class Sampler:
    """Collects a sample of the training source, and the range of each feature over all its rows."""

    def __init__(self, schema: Schema, source_rows: int) -> None:
        self._schema = schema
        self._source_rows = source_rows
        self._sample_size: int | None = None
        self._batches: list[Rows] = []
        self._lowest = np.full(schema.width, np.nan, np.float32)
        self._highest = self._lowest.copy()
        self._extreme_label_rows: list[Rows] = []

    def add(self, rows: Rows, first_row: int, members: Array) -> None:
        """Sample a batch, given its first row's number in the source and each row's `Membership`.

        Rows are sampled from every fold, so that the jobs of a sweep can share the sample.
        `training_rows` later selects the rows that one job trains on.
        """
        rows = Rows(rows.features, {**rows.roles, MEMBER: members})
        is_kept = members != Membership.DROPPED
        if self._sample_size is None:
            row_cells = max(1, rows.cells // len(rows))
            self._sample_size = max(MIN_ROWS, min(SAMPLE_ROWS, SAMPLE_CELLS // row_cells))
        numbers = first_row + np.arange(len(rows))
        self._batches.append(
            rows[is_kept & is_picked(numbers, self._source_rows, self._sample_size, 0)]
        )
        if is_kept.any():
            self._update_extremes(rows if is_kept.all() else rows[is_kept])

    def finish(self, warn: Warn) -> Rows:
        """Return the sample, and warn of columns that are empty or look like ids."""
        sample = Rows.concat(self._batches)
        self._batches = []
        self._warn_of_empty_or_id_columns(sample, warn)
        if self._sample_size is None or self._source_rows <= self._sample_size:
            return sample
        # Some rows were not sampled, so append two synthetic rows that hold the minimum and maximum
        # of every feature and of the label. Without them, a category or a rare value that the
        # sample missed would silently share a bin with another.
        extremes = np.stack([self._lowest, self._highest])
        if self._schema.is_sparse:
            present = np.nonzero(~np.isnan(extremes))
            extremes = sparse.csr_matrix((extremes[present], present), shape=extremes.shape)
        roles = Rows.concat(self._extreme_label_rows).roles
        roles[MEMBER][:] = Membership.MAIN
        if "weight" in roles:
            roles["weight"][:] = sample.roles["weight"].mean() or 1
        return Rows.concat([sample, Rows(extremes, roles)])

    def _update_extremes(self, rows: Rows) -> None:
        if self._schema.is_sparse:
            np.fmin.at(self._lowest, rows.features.indices, rows.features.data)
            np.fmax.at(self._highest, rows.features.indices, rows.features.data)
        else:
            self._lowest = np.fmin(self._lowest, np.fmin.reduce(rows.features))
            self._highest = np.fmax(self._highest, np.fmax.reduce(rows.features))
        candidates = Rows.concat([*self._extreme_label_rows, _rows_with_extreme_labels(rows)])
        self._extreme_label_rows = [_rows_with_extreme_labels(candidates)]

    def _warn_of_empty_or_id_columns(self, sample: Rows, warn: Warn) -> None:
        if self._schema.is_sparse:
            return
        for index, column in enumerate(self._schema.column_of_each_feature()):
            if column.width == 1 and np.isnan(self._lowest[index]):
                warn("empty_column", f"Column {column.name!r} has no values in the training rows.")
            elif INDEX_NAME.fullmatch(column.name) or (
                column.kind is ColumnType.INTEGER
                and _looks_like_id(column.name, sample.features[:, index])
            ):
                warn(
                    "looks_like_id",
                    f"Column {column.name!r} looks like an id or a saved row index. The model may "
                    "learn the order of the rows from it: leave it out with data.exclude.",
                )


def training_rows(sample: Rows, row_set: RowSet) -> Rows:
    """Return the sampled rows that are in the training set `row_set`, without the `MEMBER` role.

    Rows marked `Membership.MAIN` are always included, because the two synthetic rows have that
    mark.
    """
    is_member = np.isin(sample.roles[MEMBER], [Membership.MAIN, *row_set.members])
    rows = Rows(
        sample.features, {role: values for role, values in sample.roles.items() if role != MEMBER}
    )
    return rows if is_member.all() else rows[is_member]


def _rows_with_extreme_labels(rows: Rows) -> Rows:
    """Return two rows: the one with the lowest label and the one with the highest."""
    labels = rows.roles.get("label", rows.roles.get("label_lower_bound"))
    assert labels is not None
    return rows[np.array([labels[:, 0].argmin(), labels[:, 0].argmax()])]


def _looks_like_id(name: str, values: Array) -> bool:
    """Return whether an integer column's sampled values suggest an id or a row number.

    A column that is named like an id must have mostly distinct values. Any other column must be
    strictly increasing.
    """
    if len(values) < ID_CHECK_MIN_ROWS:
        return False
    if ID_NAME.search(name):
        return len(np.unique(values)) * 2 > len(values)
    return bool((np.diff(values) > 0).all())
