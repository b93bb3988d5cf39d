"""Turns a batch into `Rows` by the plan's schema, so every rank and batch codes a value alike."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from boostyard_workers.data.cells.arrays import as_matrix, as_numbers, as_values
from boostyard_workers.data.errors import BadCell, for_message, refuse_any
from boostyard_workers.data.formats.tables import Batch
from boostyard_workers.data.plan import Column, ColumnType, Schema
from boostyard_workers.data.rows import Array, Rows

FIRST_DAY, LAST_DAY = -719_164, 2_932_898
"""With a day to spare for time zones."""


class Encoder:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._roles = {role: each for role, each in schema.roles.items() if role != "qid"}
        self.columns = [*schema.features, *(each for role in self._roles.values() for each in role)]
        self._dictionaries = {
            column.name: pa.array(column.categories) for column in self.columns if column.categories
        }
        self.unseen: Counter[str] = Counter()
        """By column: values that the training data lacks, which count as missing."""
        self.infinite: Counter[str] = Counter()
        self.blank: Counter[str] = Counter()
        """By column: the rows of the batches in which it was missing throughout."""

    def encode(self, batch: Batch) -> Rows:
        roles: dict[str, Array] = {}
        for role, columns in self._roles.items():
            roles[role] = np.column_stack([self._role(batch, column) for column in columns])
        return Rows(self._features(batch), roles)

    def take_counts(self) -> dict[str, dict[str, int]]:
        """What has counted as missing since the last call, by the code of its warning."""
        counts = {
            "unseen_category": dict(+self.unseen),
            "infinite_as_missing": dict(+self.infinite),
            "empty_column": dict(self.blank),
        }
        for counter in (self.unseen, self.infinite, self.blank):
            counter.clear()
        return counts

    def _features(self, batch: Batch) -> Any:
        by_feature = None
        at = 0
        for column in self._schema.features:
            array = batch.arrays[column.name]
            with batch.locating_errors(column.name):
                if column.kind is ColumnType.SPARSE:
                    return self._sparse(array, column)
                if by_feature is None:
                    by_feature = np.empty((self._schema.width, batch.rows), np.float32)
                values = by_feature[at : at + column.width]
                values[:] = self._dense(array, column).T
            if column.kind is not ColumnType.EMPTY and _is_all_missing(values):
                self.blank[column.name] += batch.rows
            at += column.width
        assert by_feature is not None
        return np.ascontiguousarray(by_feature.T)

    def _dense(self, array: Any, column: Column) -> Array:
        if column.kind is ColumnType.EMPTY:
            return np.full(len(array), np.nan)
        if column.kind is ColumnType.VECTOR:
            return self._finite(as_matrix(array, column.width), column)
        if column.kind is ColumnType.DATETIME:
            return _dated(as_numbers(array))
        if column.categories is None:
            return self._finite(as_numbers(array), column)
        values = as_values(array, column.kind)
        codes = pc.index_in(values, self._dictionaries[column.name])
        self.unseen[column.name] += codes.null_count - values.null_count
        return as_numbers(codes)

    def _sparse(self, array: Any, column: Column) -> Any:
        offsets = array.offsets.to_numpy() - array.offsets[0].as_py()
        indices, values = (np.array(each) for each in array.flatten().flatten())
        rows = np.repeat(np.arange(len(array)), np.diff(offsets))
        try:
            values = self._finite(values, column)
        except BadCell as bad:
            raise BadCell(bad.code, int(rows[bad.position]), bad.complaint) from None
        shape = len(array), max(column.width, indices.max(initial=0) + 1)
        matrix = sparse.csr_matrix((values, indices, offsets), shape=shape)
        matrix.sort_indices()
        if (repeated := (np.diff(matrix.indices) == 0) & (np.diff(rows) == 0)).any():
            at = int(repeated.argmax())
            raise BadCell("bad_cell", int(rows[at]), f"has index {matrix.indices[at]} twice.")
        self.unseen[column.name] += int((indices >= column.width).sum())
        return matrix[:, : column.width] if shape[1] > column.width else matrix

    def _role(self, batch: Batch, column: Column) -> Array:
        array = batch.arrays[column.name]
        with batch.locating_errors(column.name):
            if column.categories is None:
                return _narrowed(as_numbers(array))
            values = as_values(array, column.kind)
            codes = pc.index_in(values, self._dictionaries[column.name])
            refuse_any(
                pc.and_(codes.is_null(), values.is_valid()),
                "unknown_class",
                lambda at: (
                    f"has {for_message(values[at].as_py())}, a class that the model has not seen."
                ),
            )
            return as_numbers(codes).astype(np.float32)

    def _finite(self, numbers: Array, column: Column) -> Array:
        narrowed = _narrowed(numbers)
        is_infinite = np.isinf(narrowed)
        if not is_infinite.any():
            return narrowed
        if not self._schema.infinite_as_missing:
            advice = "To treat such values as missing, set data.infinite_as_missing."
            refuse_any(is_infinite, "infinite_value", lambda _: f"is infinite. {advice}")
        self.infinite[column.name] += int(is_infinite.sum())
        return np.where(is_infinite, np.float32("nan"), narrowed)


def _is_all_missing(values: Array) -> bool:
    first_row = values[:, :1]  # It mostly has a value, which spares the scan.
    return bool(np.isnan(first_row).all() and np.isnan(values).all())


def _dated(days: Array) -> Array:
    refuse_any(
        (days < FIRST_DAY) | (days > LAST_DAY),
        "value_too_large",
        lambda _: "has a date outside the years 1 to 9999. Its writer may have overflowed.",
    )
    return days


def _narrowed(numbers: Array) -> Array:
    if numbers.dtype == np.float32:
        return numbers
    with np.errstate(over="ignore"):
        narrowed = numbers.astype(np.float32)
    refuse_any(
        np.isinf(narrowed) & np.isfinite(numbers),
        "value_too_large",
        lambda at: f"has {numbers[at]}, beyond XGBoost's limit of 3.4e38. Scale the column down.",
    )
    return narrowed
