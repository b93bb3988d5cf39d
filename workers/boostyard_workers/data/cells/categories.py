"""Matches a column's values to its categories or classes, however a file has stored them."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from boostyard.scoring.cells import ZERO_FRACTION, as_whole_numbers
from boostyard_workers.data.cells import arrays, missing_numbers
from boostyard_workers.data.plan import Column, ColumnType


class Categories:
    """Reads one column's values as categories or classes.

    `missing` are the numbers that mean a missing value. `normalizes_text` is the field of
    `CsvConventions`.
    """

    def __init__(self, column: Column, missing: Sequence[float], normalizes_text: bool) -> None:
        self._kind = column.kind
        self._missing = missing
        self._normalizes_text = normalizes_text
        value_type = arrays.VALUE_TYPES.get(column.kind, pa.int64())
        self._categories = pa.array(column.categories or [], value_type)
        self._as_numbers = None
        """Each text category as a plain number, if the categories can be told apart that way."""
        if column.kind is ColumnType.TEXT and (
            numbers := as_whole_numbers(column.categories or [])
        ):
            self._as_numbers = pa.array(map(str, numbers), pa.string())
        self.has_respelt = False
        """Whether any value so far has matched its category only after a change of spelling."""

    def values(self, array: Any) -> Any:
        """Return the column as text, booleans or integers, with null for each missing value."""
        if self._kind is not ColumnType.TEXT:
            return arrays.as_values(missing_numbers.without(array, self._missing), self._kind)
        if not arrays.is_text(array.type):
            array = missing_numbers.without(array, self._missing)
            return arrays.as_values(array, ColumnType.INTEGER).cast(pa.string())
        written = arrays.as_values(array, ColumnType.TEXT)
        values = arrays.trimmed(written)
        if not self._normalizes_text:
            # Such a model may have empty text as a category. Any other empty text is missing.
            is_value = pc.or_(values.is_valid(), pc.is_in(written, self._categories))
            values = pc.if_else(is_value, written, None)
        return missing_numbers.without(values, self._missing)

    def codes(self, array: Any, *, by_number: bool) -> tuple[Any, Any]:
        """Return each value's index among the categories, or null, and the result of `values`.

        If `by_number` is true, a whole number also matches the text category that spells it.
        """
        is_text = self._kind is ColumnType.TEXT and arrays.is_text(array.type)
        if is_text:
            written = arrays.as_values(array, ColumnType.TEXT)
            exact = pc.index_in(written, self._categories)
            # Clean text needs nothing more, and this is the costliest type to encode.
            if exact.null_count == written.null_count and not self._missing:
                return exact, written
        values = self.values(array)
        codes = pc.index_in(values, self._categories)
        if by_number and self._as_numbers is not None and (self._normalizes_text or not is_text):
            plain = pc.replace_substring_regex(values, ZERO_FRACTION, "")
            codes = pc.coalesce(codes, pc.index_in(plain, self._as_numbers))
        if is_text and pc.and_(codes.is_valid(), exact.is_null()).true_count:
            self.has_respelt = True
        return codes, values
