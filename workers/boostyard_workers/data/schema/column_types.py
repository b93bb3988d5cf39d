"""Mapping Arrow types to `ColumnType`s, and combining the types that files give one column."""

import functools
from typing import Any

import pyarrow as pa
from pyarrow import types

from boostyard.scoring.cells import SPARK_VECTOR_FIELDS
from boostyard_workers.data.cells.arrays import is_text
from boostyard_workers.data.formats.libsvm_files import ENTRY
from boostyard_workers.data.plan import ColumnType

NOT_WRITTEN_AS_NUMBERS = (ColumnType.DATETIME, ColumnType.TIME_OF_DAY, ColumnType.BOOLEAN)
"""The types of untyped cells among which a number, such as -999, can only stand for a gap."""
NUMERIC = (ColumnType.BOOLEAN, ColumnType.INTEGER, ColumnType.NUMBER)

_ARROW_TYPE_TESTS = {
    ColumnType.EMPTY: [types.is_null],
    ColumnType.BOOLEAN: [types.is_boolean],
    ColumnType.INTEGER: [types.is_integer],
    ColumnType.NUMBER: [types.is_floating, types.is_decimal],
    ColumnType.TEXT: [is_text],
    ColumnType.DATETIME: [types.is_timestamp, types.is_date],
    ColumnType.TIME_OF_DAY: [types.is_time],
    ColumnType.DURATION: [types.is_duration],
}


@functools.lru_cache(maxsize=256)
def column_type_of(arrow_type: Any) -> ColumnType | None:
    """Return the `ColumnType` of an Arrow type, or None if such a column cannot be a feature."""
    if types.is_dictionary(arrow_type):
        return column_type_of(arrow_type.value_type)
    if types.is_struct(arrow_type):
        return ColumnType.VECTOR if arrow_type.names == SPARK_VECTOR_FIELDS else None
    if isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        if arrow_type.value_type == ENTRY:
            return ColumnType.SPARSE
        return ColumnType.VECTOR if column_type_of(arrow_type.value_type) in NUMERIC else None
    matching = (
        column_type
        for column_type, tests in _ARROW_TYPE_TESTS.items()
        if any(test(arrow_type) for test in tests)
    )
    return next(matching, None)


def unify(first: ColumnType, second: ColumnType) -> ColumnType | None:
    """Return the type that can hold the values of both types, or None if the two conflict."""
    if ColumnType.EMPTY in (first, second):
        return second if first is ColumnType.EMPTY else first
    if {first, second} == {ColumnType.INTEGER, ColumnType.NUMBER}:
        return ColumnType.NUMBER
    return first if first is second else None
