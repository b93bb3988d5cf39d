"""Encoding batches of input cells as the float32 `Rows` that XGBoost takes.

The plan's schema alone decides the encoding, so a value gets the same code in every batch and on
every rank.
"""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from boostyard.scoring import floats
from boostyard_workers.data.cells import missing_numbers
from boostyard_workers.data.cells.arrays import as_matrix, as_numbers, is_text
from boostyard_workers.data.cells.categories import Categories
from boostyard_workers.data.errors import BadCell, for_message, raise_first_bad_cell
from boostyard_workers.data.formats.tables import Batch
from boostyard_workers.data.plan import TIME_UNITS, Column, ColumnType, Schema
from boostyard_workers.data.rows import Array, Rows


class Encoder:
    """Encodes batches by one schema, and counts the values that it treats as missing."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._roles = {role: columns for role, columns in schema.roles.items() if role != "qid"}
        self.columns = [
            *schema.features,
            *(column for columns in self._roles.values() for column in columns),
        ]
        """The columns that a batch must have: the features, and every role except the query id."""
        self._categories = {
            column.name: Categories(column, missing, schema.csv.normalizes_text)
            for columns, missing in [
                (schema.features, schema.missing),
                *((columns, schema.missing_in_roles) for columns in self._roles.values()),
            ]
            for column in columns
            if column.categories
        }
        self._has_blank_class = False
        self.unseen: Counter[str] = Counter()
        """By column, how many categories or sparse indices were not in the training data."""
        self.infinite: Counter[str] = Counter()
        """By column, how many infinite values were treated as missing."""
        self.blank: Counter[str] = Counter()
        """By column, the total rows of the batches in which the column had no value at all."""

    @property
    def has_respelt(self) -> bool:
        """Whether any text so far would have been encoded otherwise if it were taken as written."""
        return self._has_blank_class or any(each.has_respelt for each in self._categories.values())

    def encode(self, batch: Batch) -> Rows:
        roles: dict[str, Array] = {}
        for role, columns in self._roles.items():
            roles[role] = np.column_stack([self.encode_role(batch, column) for column in columns])
        return Rows(self._encode_features(batch), roles)

    def take_counts(self) -> dict[str, dict[str, int]]:
        """Return the counts of values treated as missing, and reset them to zero.

        The result is keyed by warning code, and then by column name.
        """
        counts = {
            "unseen_category": dict(+self.unseen),
            "infinite_as_missing": dict(+self.infinite),
            "empty_column": dict(self.blank),
        }
        for counter in (self.unseen, self.infinite, self.blank):
            counter.clear()
        return counts

    def _encode_features(self, batch: Batch) -> Any:
        """Return the batch's feature matrix, which is CSR for LIBSVM data and otherwise dense."""
        # The matrix is filled transposed, so that each column is written to contiguous memory.
        by_feature = None
        offset = 0
        for column in self._schema.features:
            array = batch.arrays[column.name]
            with batch.locating_errors(column.name):
                if column.kind is ColumnType.SPARSE:
                    return self._encode_sparse(array, column)
                if by_feature is None:
                    by_feature = np.empty((self._schema.width, batch.rows), np.float32)
                values = by_feature[offset : offset + column.width]
                values[:] = self._encode_dense(array, column).T
            if column.kind is not ColumnType.EMPTY and _is_all_missing(values):
                self.blank[column.name] += batch.rows
            offset += column.width
        assert by_feature is not None
        return np.ascontiguousarray(by_feature.T)

    def _encode_dense(self, array: Any, column: Column) -> Array:
        """Return a feature column as numbers. A category that the schema lacks becomes NaN."""
        if column.kind is ColumnType.EMPTY:
            return np.full(len(array), np.nan)
        if column.kind is ColumnType.VECTOR:
            matrix = self._without_missing(as_matrix(array, column.width), array.type)
            return self._finite_float32(matrix, column)
        if column.kind is ColumnType.DATETIME:
            return floats.checked_dates(as_numbers(array))
        if column.categories is None:
            if column.kind not in TIME_UNITS:
                array = missing_numbers.without(array, self._schema.missing)
            return self._finite_float32(as_numbers(array), column)
        codes, values = self._categories[column.name].codes(array, by_number=True)
        self.unseen[column.name] += codes.null_count - values.null_count
        return as_numbers(codes)

    def _encode_sparse(self, array: Any, column: Column) -> Any:
        """Return LIBSVM entries as a CSR matrix, dropping indices beyond the schema's width."""
        offsets = array.offsets.to_numpy() - array.offsets[0].as_py()
        indices, values = (np.array(field) for field in array.flatten().flatten())
        values = self._without_missing(values, array.type.value_type[1].type)
        row_of_entry = np.repeat(np.arange(len(array)), np.diff(offsets))
        try:
            values = self._finite_float32(values, column)
        except BadCell as bad:
            # The error's position counts entries, but the message must name a row.
            raise BadCell(bad.code, int(row_of_entry[bad.position]), bad.complaint) from None
        shape = len(array), max(column.width, indices.max(initial=0) + 1)
        matrix = sparse.csr_matrix((values, indices, offsets), shape=shape)
        matrix.sort_indices()
        if (repeated := (np.diff(matrix.indices) == 0) & (np.diff(row_of_entry) == 0)).any():
            entry = int(repeated.argmax())
            raise BadCell(
                "bad_cell", int(row_of_entry[entry]), f"has index {matrix.indices[entry]} twice."
            )
        self.unseen[column.name] += int((indices >= column.width).sum())
        return matrix[:, : column.width] if shape[1] > column.width else matrix

    def encode_role(self, batch: Batch, column: Column) -> Array:
        """Return a label, weight or other role column as numbers. An unseen class is an error."""
        array = batch.arrays[column.name]
        with batch.locating_errors(column.name):
            if column.categories is None:
                array = missing_numbers.without(array, self._schema.missing_in_roles)
                return floats.to_float32(as_numbers(array))
            codes, values = self._categories[column.name].codes(array, by_number=False)
            if column.kind is ColumnType.TEXT and is_text(array.type):
                self._has_blank_class |= values.null_count > array.null_count
            raise_first_bad_cell(
                pc.and_(codes.is_null(), values.is_valid()),
                "unknown_class",
                lambda row: (
                    f"has {for_message(values[row].as_py())}, a class that the model has not seen."
                ),
            )
            return as_numbers(codes).astype(np.float32)

    def has_unseen_class(self, batch: Batch, label: Column) -> Array:
        """Return a mask of the rows that `encode_role` would refuse for their class."""
        with batch.locating_errors(label.name):
            cells = batch.arrays[label.name]
            codes, values = self._categories[label.name].codes(cells, by_number=False)
        return np.asarray(pc.and_(codes.is_null(), values.is_valid()))

    def _without_missing(self, numbers: Array, stored_type: Any) -> Array:
        """Return the elements of vectors or LIBSVM rows, with NaN for each missing number."""
        if not self._schema.missing:
            return numbers
        missing = missing_numbers.as_stored(self._schema.missing, stored_type)
        return np.where(np.isin(numbers, missing), np.nan, numbers)

    def _finite_float32(self, numbers: Array, column: Column) -> Array:
        """Convert to float32. Infinities become NaN if the schema allows, and otherwise raise."""
        narrowed, infinite = floats.finite_float32(numbers, self._schema.infinite_as_missing)
        self.infinite[column.name] += infinite
        return narrowed


def _is_all_missing(values: Array) -> bool:
    """Return whether every value is NaN. `values` is indexed by feature, and then by row."""
    first_row = values[:, :1]  # The first row usually has a value, which avoids a full scan.
    return bool(np.isnan(first_row).all() and np.isnan(values).all())
