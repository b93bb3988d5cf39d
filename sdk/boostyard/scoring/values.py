"""Telling what a value or an array of NumPy, pandas or Arrow holds."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np

from .cells import SPARK_VECTOR_FIELDS
from .columns import ColumnType
from .floats import Array
from .libraries import is_a


def kind_of(values: Array) -> ColumnType:
    """Return what an array of numbers, dates or durations holds."""
    kinds = {"M": ColumnType.DATETIME, "m": ColumnType.DURATION}
    return kinds.get(values.dtype.kind, ColumnType.NUMBER)


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def is_spark_vector(value: Any) -> bool:
    return isinstance(value, Mapping) and value.keys() == set(SPARK_VECTOR_FIELDS)


def float_bits(values: Any) -> int:
    """Return the size of the floats in which NumPy's values are compared with missing numbers."""
    return min(64, 8 * int(values.dtype.itemsize)) if values.dtype.kind == "f" else 64


def built_in(value: Any) -> Any:
    """Convert a library's scalar as uploading a frame would. Any other value stays as it is."""
    if type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else value
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, np.generic):
        return built_in(value.item())
    if isinstance(value, Enum):
        return built_in(value.value)
    if isinstance(value, Decimal):
        return None if value.is_nan() else value
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            return value.decode()
    if is_a(value, "pandas", "Timestamp") or is_a(value, "pandas", "Timedelta"):
        return value.asm8
    if is_a(value, "pandas", "Period"):
        return value.start_time.asm8
    if is_a(value, "pandas", "Interval"):
        return str(value)
    if is_a(value, "pyarrow", "Scalar"):
        return built_in(value.as_py())
    for kind in (bool, str, int, float):
        if isinstance(value, kind):
            return kind(value)
    return value
