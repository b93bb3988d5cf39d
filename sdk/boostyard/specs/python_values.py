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
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from boostyard.errors import BoostyardError
from boostyard.scoring.libraries import column_name, is_a
from boostyard.views import Dataset, SourceVersion

Place = tuple[object, ...]
"""The keys and positions that lead to a value within a spec."""

JSON_SCALARS = frozenset({str, int, float, bool, type(None)})
FIELDS_WITH_MAPPINGS = frozenset({"params", "labels", "metadata", "config"})
"""Within these fields, a pandas Series that is indexed by names stands for a dict."""
COLUMN_LISTS = ("label", "base_margin", "features", "exclude", "categorical", "keep")
MODEL_PLACES = (("model",), ("compare_to",), ("init_model",), ("train", "init_model"))
MAX_DEPTH = 50
"""Values nested more deeply are left to validation, so that no request can exhaust the stack."""


class LocalData(str):
    """The text that stands for a path or a table in a spec, until the client uploads `source`."""

    source: Any

    def __new__(cls, source: Any) -> Self:
        path = os.fsdecode(source) if isinstance(source, os.PathLike) else None
        text = super().__new__(cls, "<table>" if path is None else path)
        text.source = source if path is None else Path(path)
        return text

    def __getnewargs__(self) -> tuple[Any]:
        return (self.source,)


def is_table(value: object) -> bool:
    """Return whether `value` is a data frame or an Arrow table, rather than a single column."""
    if any(hasattr(type(value), method) for method in ("to_list", "to_pylist")):
        return is_a(value, "pyarrow", "Table") or is_a(value, "pyarrow", "RecordBatch")
    methods = "to_parquet", "write_parquet", "sink_parquet", "__arrow_c_stream__"
    return any(hasattr(type(value), method) for method in methods)


def plain(value: Any, place: Place = ()) -> Any:
    """Return a copy of `value` that is made of JSON's types, or raise if it has no such form.

    The spec classes within `value` are left as they are.
    """
    if type(value) in JSON_SCALARS or isinstance(value, LocalData) or len(place) > MAX_DEPTH:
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
    if isinstance(value, BaseModel) and not isinstance(value, Dataset | SourceVersion):
        return value
    if isinstance(value, os.PathLike) and place in MODEL_PLACES:
        raise invalid(place, "Give the model file's URI, from client.upload(path, reuse=True).uri.")
    if isinstance(value, os.PathLike) or (is_table(value) and _takes_source(place)):
        return LocalData(value)
    converted = _converted(value, place)
    if place and place[-1] in COLUMN_LISTS and isinstance(converted, list) and _is_in_data(place):
        return [column_name(name) for name in converted]
    return plain(converted, place)


def invalid(place: Place, problem: str) -> BoostyardError:
    """Return the error for a value that cannot be sent."""
    return BoostyardError("invalid_spec", f"{'.'.join(map(str, place)) or 'The spec'}: {problem}")


def not_finite(value: Any, place: Place) -> BoostyardError:
    """Return the error for an infinite or missing value, which JSON cannot hold."""
    if isinstance(value, float) and math.isinf(value):
        return invalid(place, f"Give a finite number instead of {value}, or leave it out.")
    advice = "Leave it out. NaN in the data is always missing, and where finds it with 'is null'."
    return invalid(place, f"{value} is a missing value. {advice}")


def _is_in_data(place: Place) -> bool:
    return place[:-1] in ((), ("data",), ("train", "data"))


def _takes_source(place: Place) -> bool:
    """Return whether `place` holds a source of rows, in a job's spec or in any part of one."""
    fields = [field for field in place if field not in ("train", "data", "input", "uri")]
    names = [field for field in fields if not isinstance(field, int)]
    return not names or (names[0] == "evals" and len(names) <= 2)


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
        raise not_finite(value, place)
    if isinstance(value, Dataset):
        return value.uri
    if isinstance(value, SourceVersion):
        return value.model_dump(include={"uri", "version"}, exclude_none=True)
    if isinstance(value, timedelta) or is_a(value, "numpy", "timedelta64"):
        raise invalid(place, "Give a duration as a number of seconds.")
    if isinstance(value, Enum):
        return value.value
    if is_a(value, "numpy", "floating"):
        # The shortest text is what the user wrote: float32's 0.1 would widen to 0.10000000149.
        number = float(sys.modules["numpy"].format_float_scientific(value))
        if math.isinf(number):
            raise not_finite(number, place)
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
    # Intervals and periods take the form that they have in an uploaded frame.
    if is_a(value, "pandas", "Interval"):
        return str(value)
    if is_a(value, "pandas", "Period"):
        return value.start_time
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
        if _takes_source(place) and value.ndim > 1:
            raise invalid(place, "Name the array's columns: pandas.DataFrame(array, columns=...).")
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
    if is_a(value, "polars", "Series") and str(value.dtype) == "Float32":
        return [text and float(text) for text in value.cast(str)]
    if hasattr(type(value), "to_pylist") and str(getattr(value, "type", "")) == "float":
        return [text and float(text) for text in value.cast("string").to_pylist()]
    for method in ("to_list", "to_pylist"):  # Polars and Arrow
        if hasattr(type(value), method) and not is_table(value):
            return getattr(value, method)()
    problem = f"A spec cannot hold a value of type {type(value).__name__}."
    raise invalid(place, f"{problem} Give text, a number, true or false, a list or a dict.")
