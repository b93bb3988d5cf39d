"""Working with the objects of pandas, Polars and Arrow, without importing those libraries."""

import sys


def is_a(value: object, module: str, name: str) -> bool:
    """Return whether `value` is of the class `name` in `module`, without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def column_name(name: object) -> str:
    """Return the name of a pandas column, which may be a number or a tuple, as Parquet has it."""
    return str(tuple(map(str, name)) if isinstance(name, tuple) else name)
