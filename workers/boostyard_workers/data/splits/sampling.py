"""The sample of training rows that bin edges and the intercept come from."""

import re

import numpy as np
from scipy import sparse

from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import ColumnType, Membership, RowSet, Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.splits.row_hashes import is_picked

MEMBER = "member"
MAX_ROWS = 1 << 18
MIN_ROWS = 1 << 12
MAX_CELLS = 1 << 24
ID_CHECK_MIN_ROWS = 30
ID_NAME = re.compile(r"(^|[\W_])(?i:id|index)$|[a-z](Id|ID)$")
INDEX_NAME = re.compile(r"Unnamed: 0|__index_level_\d+__")


class Sampler:
    def __init__(self, schema: Schema, source_rows: int) -> None:
        self._schema = schema
        self._total = source_rows
        self._wanted: int | None = None
        self._pieces: list[Rows] = []
        self._lowest = np.full(schema.width, np.nan, np.float32)
        self._highest = self._lowest.copy()
        self._label_ends: list[Rows] = []

    def add(self, rows: Rows, first_row: int, members: Array) -> None:
        """It samples every fold, and `rows_of` then takes those that a job trains on."""
        rows = Rows(rows.features, {**rows.roles, MEMBER: members})
        is_kept = members != Membership.DROPPED
        if self._wanted is None:
            row_cells = max(1, rows.cells // len(rows))
            self._wanted = max(MIN_ROWS, min(MAX_ROWS, MAX_CELLS // row_cells))
        numbers = first_row + np.arange(len(rows))
        self._pieces.append(rows[is_kept & is_picked(numbers, self._total, self._wanted, 0)])
        if is_kept.any():
            self._note_extremes(rows if is_kept.all() else rows[is_kept])

    def finish(self, warn: Warn) -> Rows:
        sample = Rows.concat(self._pieces)
        self._pieces = []
        self._warn_of_idle_columns(sample, warn)
        if self._wanted is None or self._total <= self._wanted:
            return sample
        # Two made-up rows span every column and label. Without them, a category or a rare value
        # that the sample missed would silently share a bin with another.
        ends = np.stack([self._lowest, self._highest])
        if self._schema.is_sparse:
            at = np.nonzero(~np.isnan(ends))
            ends = sparse.csr_matrix((ends[at], at), shape=ends.shape)
        roles = Rows.concat(self._label_ends).roles
        roles[MEMBER][:] = Membership.MAIN
        if "weight" in roles:
            roles["weight"][:] = sample.roles["weight"].mean() or 1
        return Rows.concat([sample, Rows(ends, roles)])

    def _note_extremes(self, rows: Rows) -> None:
        if self._schema.is_sparse:
            np.fmin.at(self._lowest, rows.features.indices, rows.features.data)
            np.fmax.at(self._highest, rows.features.indices, rows.features.data)
        else:
            self._lowest = np.fmin(self._lowest, np.fmin.reduce(rows.features))
            self._highest = np.fmax(self._highest, np.fmax.reduce(rows.features))
        candidates = Rows.concat([*self._label_ends, _label_ends(rows)])
        self._label_ends = [_label_ends(candidates)]

    def _warn_of_idle_columns(self, sample: Rows, warn: Warn) -> None:
        if self._schema.is_sparse:
            return
        for at, column in enumerate(self._schema.column_of_each_feature()):
            if column.width == 1 and np.isnan(self._lowest[at]):
                warn("empty_column", f"Column {column.name!r} has no values in the training rows.")
            elif INDEX_NAME.fullmatch(column.name) or (
                column.kind is ColumnType.INTEGER
                and _counts_rows(column.name, sample.features[:, at])
            ):
                warn(
                    "looks_like_id",
                    f"Column {column.name!r} looks like an id or a saved row index. The model may "
                    "learn the order of the rows from it: leave it out with data.exclude.",
                )


def rows_of(sample: Rows, row_set: RowSet) -> Rows:
    is_member = np.isin(sample.roles[MEMBER], [Membership.MAIN, *row_set.members])
    rows = Rows(
        sample.features, {role: each for role, each in sample.roles.items() if role != MEMBER}
    )
    return rows if is_member.all() else rows[is_member]


def _label_ends(rows: Rows) -> Rows:
    labels = rows.roles.get("label", rows.roles.get("label_lower_bound"))
    assert labels is not None
    return rows[np.array([labels[:, 0].argmin(), labels[:, 0].argmax()])]


def _counts_rows(name: str, values: Array) -> bool:
    if len(values) < ID_CHECK_MIN_ROWS:
        return False
    if ID_NAME.search(name):
        return len(np.unique(values)) * 2 > len(values)
    return bool((np.diff(values) > 0).all())
