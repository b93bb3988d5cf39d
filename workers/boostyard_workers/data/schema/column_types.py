"""Which `Kind` an Arrow type is, and which kinds can share a column."""

from typing import Any

import pyarrow as pa
from pyarrow import types

from boostyard_workers.data.formats.libsvm_files import ENTRY
from boostyard_workers.data.plan import Kind

SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]
NUMERIC = (Kind.BOOLEAN, Kind.INTEGER, Kind.NUMBER)

_TESTS = {
    Kind.EMPTY: [types.is_null],
    Kind.BOOLEAN: [types.is_boolean],
    Kind.INTEGER: [types.is_integer],
    Kind.NUMBER: [types.is_floating, types.is_decimal],
    # Impala and Hive write text as bytes with no annotation.
    Kind.TEXT: [
        types.is_string,
        types.is_large_string,
        types.is_string_view,
        types.is_binary,
        types.is_large_binary,
        types.is_binary_view,
    ],
    Kind.INSTANT: [types.is_timestamp, types.is_date],
    Kind.CLOCK: [types.is_time],
    Kind.DURATION: [types.is_duration],
}


def kind_of(arrow_type: Any) -> Kind | None:
    """None for a type that cannot be a feature."""
    if types.is_dictionary(arrow_type):
        return kind_of(arrow_type.value_type)
    if types.is_struct(arrow_type):
        return Kind.VECTOR if arrow_type.names == SPARK_VECTOR_FIELDS else None
    if isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        if arrow_type.value_type == ENTRY:
            return Kind.SPARSE
        return Kind.VECTOR if kind_of(arrow_type.value_type) in NUMERIC else None
    matching = (kind for kind, tests in _TESTS.items() if any(test(arrow_type) for test in tests))
    return next(matching, None)


def unify(one: Kind, other: Kind) -> Kind | None:
    if Kind.EMPTY in (one, other):
        return other if one is Kind.EMPTY else one
    if {one, other} == {Kind.INTEGER, Kind.NUMBER}:
        return Kind.NUMBER
    return one if one is other else None
