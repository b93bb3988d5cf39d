"""Turns the values that Python users put in a spec, such as NumPy's numbers, into those of JSON.

A library's types are looked up in `sys.modules`, so that the client never imports the library.
"""

import math
import os
import sys
from collections.abc import KeysView, Mapping, Set, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel

from boostyard.errors import BoostyardError

Place = tuple[object, ...]
"""The keys and positions that lead to a value within a spec."""

JSON_SCALARS = frozenset({str, int, float, bool, type(None)})
FIELDS_WITH_MAPPINGS = frozenset({"params", "labels", "metadata", "config"})
"""Within these fields, a pandas Series that is indexed by names stands for a dict."""
MAX_DEPTH = 50
"""Values nested more deeply are left to validation, so that no request can exhaust the stack."""


def is_a(value: object, module: str, name: str) -> bool:
    """Return whether `value` is of the class `name` in `module`, without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_table(value: object) -> bool:
    """Return whether `value` is a data frame or an Arrow table, rather than a single column."""
    if any(hasattr(type(value), method) for method in ("to_list", "to_pylist")):
        return is_a(value, "pyarrow", "Table") or is_a(value, "pyarrow", "RecordBatch")
    methods = "to_parquet", "write_parquet", "sink_parquet", "__arrow_c_stream__"
    return any(hasattr(type(value), method) for method in methods)


def plain(value: Any, place: Place = ()) -> Any:
    """Return a copy of `value` that is made of JSON's types, or raise if it has no such form.

    Specs and tables are left as they are, because some fields take them.
    """
    if type(value) in JSON_SCALARS or len(place) > MAX_DEPTH:
        return value
    if isinstance(value, Mapping):
        return {_key(key, place): plain(item, (*place, key)) for key, item in value.items()}
    if isinstance(value, list | tuple | range | KeysView | ValuesView):
        return [
            item if type(item) in JSON_SCALARS else plain(item, (*place, position))
            for position, item in enumerate(value)
        ]
    if isinstance(value, Set):  # Sorted, so that the same set always makes the same spec.
        return sorted(plain(list(value), place), key=lambda item: (str(type(item)), item))
    if isinstance(value, BaseModel) or is_table(value):
        return value
    return plain(_converted(value, place), place)


def invalid(place: Place, problem: str) -> BoostyardError:
    """Return the error for a value that cannot be sent."""
    return BoostyardError("invalid_spec", f"{'.'.join(map(str, place)) or 'The spec'}: {problem}")


def _key(key: Any, place: Place) -> Any:
    converted = plain(key, place)
    if type(converted) not in JSON_SCALARS:
        raise invalid(place, f"The key {key!r} must be text.")
    return converted


def _is_missing(value: Any) -> bool:
    if any(is_a(value, "numpy", kind) for kind in ("floating", "datetime64")):
        return bool(value != value)
    return type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def _converted(value: Any, place: Place) -> Any:
    """Return the built-in value or container that `value` stands for."""
    if _is_missing(value):
        raise invalid(place, f"{value} is a missing value. Drop it, or use 'is null' in where.")
    if isinstance(value, timedelta) or is_a(value, "numpy", "timedelta64"):
        raise invalid(place, "Give a duration as a number of seconds.")
    if isinstance(value, Enum):
        return value.value
    if is_a(value, "numpy", "floating"):
        # The shortest text is what the user wrote: float32's 0.1 would widen to 0.10000000149.
        number = float(sys.modules["numpy"].format_float_scientific(value))
        if math.isinf(number):
            raise invalid(place, f"{value} is not a finite number, and JSON has no other kind.")
        return number
    if is_a(value, "numpy", "datetime64"):
        return _date_text(value)
    if is_a(value, "numpy", "generic") and value.dtype.kind in "biuU":
        return value.item()
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, Decimal) and value.is_finite():
        if value == int(value) or Decimal(repr(float(value))) == value:
            return int(value) if value == int(value) else float(value)
        raise invalid(place, f"{value} has more digits than a float holds. Round it.")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if is_a(value, "pandas", "Interval") or is_a(value, "pandas", "Period"):
        return str(value)
    return _items(value, place)


def _date_text(value: Any) -> str:
    """Return a NumPy date or time in ISO 8601, with at least the day and no needless digits."""
    numpy = sys.modules["numpy"]
    is_day = numpy.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D")
    if is_day:
        return str(numpy.datetime_as_string(value, unit="D"))
    unit = next((unit for unit in ("s", "us") if value.astype(f"M8[{unit}]") == value), "ns")
    return str(numpy.datetime_as_string(value, unit=unit))


def _items(value: Any, place: Place) -> Any:
    """Return the items of an array or a column, with 32-bit floats still as such."""
    if is_a(value, "numpy", "ndarray"):
        return value[()] if value.ndim == 0 else list(value)
    may_be_mapping = is_a(value, "pandas", "Series") and FIELDS_WITH_MAPPINGS.intersection(place)
    if may_be_mapping and all(isinstance(name, str) for name in value.index):
        return dict(zip(value.index, value.array, strict=True))
    if is_a(value, "pandas", "Series") or is_a(value, "pandas", "Index"):
        return list(value if is_a(value, "pandas", "MultiIndex") else value.array)
    if is_a(value, "pandas.api.extensions", "ExtensionArray"):
        return list(value)
    if is_a(value, "pyarrow", "Scalar"):
        return value.as_py()
    for method in ("to_list", "to_pylist"):  # Polars and Arrow
        if hasattr(value, method):
            return getattr(value, method)()
    problem = f"A spec cannot hold a value of type {type(value).__name__}."
    raise invalid(place, f"{problem} Give text, a number, true or false, a list or a dict.")
