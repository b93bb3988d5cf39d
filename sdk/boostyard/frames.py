"""Writes a data frame or an Arrow table as Parquet that workers can read.

Each conversion depends on a column's type alone, so that the rows to score are written in the same
way as the training rows. A library is imported only for a table that comes from it, and the
caller's table is never changed.
"""

import importlib
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

from boostyard.errors import BoostyardError
from boostyard.scoring.libraries import column_name, is_a
from boostyard.specs.python_values import is_table

PANDAS_EXTENSIONS = ("pandas.interval", "pandas.period")


class NotATable(BoostyardError, TypeError):
    """The value to upload is neither a path nor a table."""

    def __init__(self, value: object) -> None:
        name = type(value).__name__
        advice = {
            "LazyFrame": " Call its collect() first.",
            "Series": " Call its to_frame() first.",
            "ndarray": " Name its columns first, with pandas.DataFrame(array, columns=...).",
        }.get(name, "")
        message = f"Upload a path or a pandas, Polars or Arrow table, not a {name}.{advice}"
        super().__init__("not_a_table", message)


def write_parquet(table: Any, path: Path) -> None:
    """Write `table` to `path`, or raise an error that names the column that cannot be written."""
    if not is_table(table) or is_a(table, "polars", "LazyFrame"):
        raise NotATable(table)
    try:
        if is_a(table, "pandas", "DataFrame"):
            _write_pandas(table, path)
        elif is_a(table, "polars", "DataFrame"):
            _write_polars(table, path)
        elif hasattr(table, "write_parquet"):
            table.write_parquet(str(path))
        elif hasattr(table, "to_parquet"):  # A library that imitates pandas.
            table.to_parquet(path, index=any(name is not None for name in table.index.names))
        else:
            _write_arrow(table, path)
    except ImportError as error:
        message = "This table is sent as Parquet, which needs pyarrow. Run: pip install pyarrow"
        raise BoostyardError("missing_extra", message) from error


def _write_pandas(original: Any, path: Path) -> None:
    frame = original.copy(deep=False)
    frame.attrs = {}  # They are not data, and need not be JSON as Parquet's metadata must.
    _check_unique(frame.columns)
    _move_index_to_columns(frame)
    for position, (name, column) in enumerate(list(frame.items())):
        with _blaming(name):
            if (converted := _converted(column)) is not column:
                frame.isetitem(position, converted.array)

    def write_column(position: int) -> None:
        frame.iloc[:, [position]].to_parquet(io.BytesIO(), index=False)

    with _finding_bad_column(frame.columns, write_column):
        frame.to_parquet(path, index=False)


def _move_index_to_columns(frame: Any) -> None:
    """Make each named level of the index a column. A level with no name is not data."""
    index = frame.index
    frame.index = range(len(frame))
    positions = {str(name): position for position, name in enumerate(frame.columns)}
    _check_unique(name for name in index.names if name is not None)
    for level, name in enumerate(index.names):
        if name is None:
            continue
        values = index.get_level_values(level).to_series(index=frame.index)
        if str(name) not in positions:
            if frame.columns.nlevels > 1:  # pandas would pad the new column's name to a tuple.
                frame.columns = [column_name(each) for each in frame.columns]
            frame.insert(frame.shape[1], str(name), values)
        elif not values.equals(frame.iloc[:, positions[str(name)]]):
            problem = "has the index's name but other values. Rename one, or drop the index."
            raise _unusable(name, problem)


def _converted(column: Any) -> Any:
    """Return a pandas column in a form that Parquet holds, or the column itself if it has one."""
    pandas = importlib.import_module("pandas")
    if isinstance(column.dtype, pandas.SparseDtype):
        return _converted(column.sparse.to_dense())
    if isinstance(column.dtype, pandas.PeriodDtype):
        return column.dt.start_time
    if isinstance(column.dtype, pandas.IntervalDtype):
        return column.astype(object).map(str, na_action="ignore")
    if isinstance(column.dtype, pandas.CategoricalDtype):
        # The categories are converted instead of the rows, because one missing row would make
        # pandas spell the interval (0, 5] as (0.0, 5.0].
        categories = pandas.Series(column.cat.categories, name=column.name)
        if (converted := _converted(categories)) is not categories:
            return pandas.Series(converted.array.take(column.cat.codes.to_numpy(), allow_fill=True))
    return _converted_objects(column, pandas) if column.dtype == object else column


def _converted_objects(column: Any, pandas: Any) -> Any:
    """Give one type to a column of Python objects, if its values are all of one kind."""
    if pandas.api.types.infer_dtype(column) in ("string", "boolean", "empty"):
        return column
    present = column.notna()
    examples = {type(value): value for value in column[present].iloc[::-1]}

    def are_all(*kinds: type) -> bool:
        return bool(examples) and all(issubclass(each, kinds) for each in examples)

    if are_all(pandas.Interval):
        return column.map(str, na_action="ignore")
    if are_all(pandas.Period):
        return pandas.to_datetime(column.map(lambda period: period.start_time, na_action="ignore"))
    if are_all(date) and len({issubclass(kind, datetime) for kind in examples}) > 1:
        return pandas.to_datetime(column, utc=True)  # pyarrow would drop the times of day.
    if are_all(Real, Decimal) and _needs_floats(column[present], set(examples)):
        return column.where(present, float("nan")).astype("float64")
    texts = [value for value in examples.values() if isinstance(value, str | bytes)]
    others = [value for value in examples.values() if not isinstance(value, str | bytes)]
    if texts and others:
        raise _unusable(
            column.name,
            f"mixes text, such as {texts[0]!r:.50}, with other values, such as {others[0]!r:.50}. "
            'For categories, convert it with .astype("string"). For numbers, use '
            'pandas.to_numeric(..., errors="coerce"), which makes other text missing.',
        )
    return column


def _needs_floats(numbers: Any, kinds: set[type]) -> bool:
    """Return whether only floats can hold all of these numbers in one Arrow column."""
    if kinds == {int}:
        lowest, highest = numbers.min(), numbers.max()
        return bool(lowest < -(2**63) or highest >= (2**64 if lowest >= 0 else 2**63))
    return len(kinds) > 1 and bool(kinds & {bool, float})


def _write_polars(frame: Any, path: Path) -> None:
    for name, dtype in frame.schema.items():
        if str(dtype) in ("Int128", "UInt128", "Object"):
            problem = f"is of type {dtype}. Convert it to Int64, Float64 or String, or drop it."
            raise _unusable(name, problem)

    def write_column(position: int) -> None:
        frame.to_series(position).to_frame().write_parquet(io.BytesIO())

    with _finding_bad_column(frame.columns, write_column):
        frame.write_parquet(path)


def _write_arrow(source: Any, path: Path) -> None:
    pyarrow, parquet = map(importlib.import_module, ("pyarrow", "pyarrow.parquet"))
    table = pyarrow.table(source)
    _check_unique(table.column_names)
    for position, field in enumerate(table.schema):
        is_dictionary = pyarrow.types.is_dictionary(field.type)
        value_type = field.type.value_type if is_dictionary else field.type
        if getattr(value_type, "extension_name", None) in PANDAS_EXTENSIONS:
            chunks = [_from_pandas_extension(each, pyarrow) for each in table[position].chunks]
            table = table.set_column(position, field.name, pyarrow.chunked_array(chunks))

    def write_column(position: int) -> None:
        parquet.write_table(table.select([position]), io.BytesIO())

    with _finding_bad_column(table.column_names, write_column):
        parquet.write_table(table, path)


def _from_pandas_extension(array: Any, pyarrow: Any) -> Any:
    """Convert an Arrow column of pandas' intervals or periods as a frame's column is converted."""
    if pyarrow.types.is_dictionary(array.type):
        return _from_pandas_extension(array.dictionary, pyarrow).take(array.indices)
    return pyarrow.array(_converted(pyarrow.table({"column": array}).to_pandas()["column"]))


def _check_unique(names: Iterable[object]) -> None:
    for name, count in Counter(map(column_name, names)).items():
        if count > 1:
            message = f"The table has {count} columns named {name!r}. Rename or drop all but one."
            raise BoostyardError("duplicate_column", message)


def _unusable(name: object, problem: str) -> BoostyardError:
    return BoostyardError("unusable_column", f"Column {column_name(name)!r} {problem}")


@contextmanager
def _blaming(name: object) -> Iterator[None]:
    """Turn a library's error about the values of a column into an error that names the column."""
    try:
        yield
    except (BoostyardError, ImportError, MemoryError, OSError):
        raise
    except Exception as error:
        cause = str(error.args[0] if error.args else error).partition("\n")[0][:200]
        advice = "Convert it to numbers, text or dates, or drop it."
        raise _unusable(name, f"cannot be written as Parquet ({cause}). {advice}") from error


@contextmanager
def _finding_bad_column(names: Iterable[object], write: Callable[[int], None]) -> Iterator[None]:
    """If writing a table fails, `write` each column alone, to name the one that is at fault."""
    try:
        yield
    except (ImportError, MemoryError, OSError):
        raise
    except Exception:
        for position, name in enumerate(names):
            with _blaming(name):
                write(position)
        raise
