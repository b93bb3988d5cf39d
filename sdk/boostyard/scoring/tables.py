"""Reading the columns of a pandas, Polars or Arrow table, and building a table of the same kind.

Each library is used only for its own tables, so pandas and Polars need no pyarrow.
"""

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import BoostyardError
from .columns import ColumnType
from .floats import Array
from .libraries import column_name, is_a
from .values import kind_of


@dataclass(frozen=True)
class Cells:
    """Consecutive cells of one column."""

    values: Array | list[Any]
    """A NumPy array of numbers, dates or durations, or else a list of Python objects."""
    indices: Array | None = None
    """Each row's index in `values`, or -1 for a null. None if `values` has one for each row."""
    is_time_of_day: bool = False
    """Whether the durations in `values` count from midnight."""

    @property
    def kind(self) -> ColumnType | None:
        """What `values` holds, if its type says so. Booleans and integers count as numbers."""
        if isinstance(self.values, list):
            return None
        if self.is_time_of_day:
            return ColumnType.TIME_OF_DAY
        return kind_of(self.values)

    def among(self, is_valid: Array) -> "Cells":
        """Return a column that has these cells in the rows of `is_valid`, and null elsewhere."""
        if is_valid.all():
            return self
        indices = np.full(len(is_valid), -1)
        indices[is_valid] = np.arange(len(self.values)) if self.indices is None else self.indices
        return replace(self, indices=indices)


class Table(ABC):
    """A user's table, which is never changed."""

    names: list[str]
    """The columns' names, in order. A name may occur more than once."""

    def __init__(self, table: Any) -> None:
        self._table = table
        self.rows = len(table)

    @abstractmethod
    def cells(self, position: int, start: int, stop: int) -> Cells:
        """Return the rows from `start` up to `stop` of the column at `position` in `names`."""

    @abstractmethod
    def like(self, columns: Mapping[str, Array]) -> Any:
        """Return a table of this kind. An array of objects is text, and a matrix is lists."""


class _Pandas(Table):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame)
        self.names = [column_name(name) for name in frame.columns]
        # As in an upload, a named level of the index is a column.
        levels = {str(name): at for at, name in enumerate(frame.index.names) if name is not None}
        self._levels = [at for name, at in levels.items() if name not in self.names]
        self.names += [name for name in levels if name not in self.names]

    def cells(self, position: int, start: int, stop: int) -> Cells:
        frame = self._table
        if position < frame.shape[1]:
            return _pandas_cells(frame.iloc[start:stop, position])
        level = self._levels[position - frame.shape[1]]
        return _pandas_cells(frame.index[start:stop].get_level_values(level).to_series())

    def like(self, columns: Mapping[str, Array]) -> Any:
        flat = {name: list(each) if each.ndim > 1 else each for name, each in columns.items()}
        return sys.modules["pandas"].DataFrame(flat, index=self._table.index)


def _pandas_cells(column: Any) -> Cells:
    pandas, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, np.dtype):
        return _numpy_cells(column.to_numpy())
    if isinstance(column.array, pandas.arrays.ArrowExtensionArray):
        return _arrow_cells(column.array.__arrow_array__())
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        used, indices = np.unique(codes[codes >= 0], return_inverse=True)
        categories = _pandas_cells(pandas.Series(dtype.categories.take(used)))
        if categories.indices is not None:
            indices = categories.indices[indices]
        return replace(categories, indices=indices).among(codes >= 0)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _pandas_cells(column.dt.tz_convert(None))
    if isinstance(dtype, pandas.SparseDtype):
        return _pandas_cells(column.sparse.to_dense())
    if dtype.kind in "biuf":
        is_valid = column.notna().to_numpy()
        return Cells(column.array[is_valid].to_numpy(dtype.numpy_dtype)).among(is_valid)
    return Cells(column.astype(object).tolist())


class _Polars(Table):
    def __init__(self, frame: Any) -> None:
        self._is_lazy = is_a(frame, "polars", "LazyFrame")
        super().__init__(frame.collect() if self._is_lazy else frame)
        self.names = self._table.columns

    def cells(self, position: int, start: int, stop: int) -> Cells:
        column = self._table.to_series(position)[start:stop]
        return self._valid_cells(column.drop_nulls()).among(column.is_not_null().to_numpy())

    @staticmethod
    def _valid_cells(column: Any) -> Cells:
        polars, dtype = sys.modules["polars"], column.dtype
        if column.is_empty():
            return Cells([])
        if dtype in (polars.String, polars.Categorical, polars.Enum):
            texts = column.cast(polars.String)
            distinct = texts.unique(maintain_order=True)
            indices = texts.cast(polars.Enum(distinct)).to_physical().to_numpy()
            return Cells(distinct.to_list(), indices)
        if dtype == polars.Time:
            return Cells(column.to_physical().to_numpy().astype("m8[ns]"), is_time_of_day=True)
        is_vector = dtype in (polars.List, polars.Array)
        element = dtype.inner if is_vector else dtype
        is_number = element.is_float() or (element.is_integer() and "128" not in str(element))
        if is_number or (not is_vector and (dtype.is_temporal() or dtype == polars.Boolean)):
            return _numpy_cells(column.to_numpy())
        return Cells(column.to_list())

    def like(self, columns: Mapping[str, Array]) -> Any:
        polars = sys.modules["polars"]

        def series(name: str, values: Array) -> Any:
            if values.dtype == object:
                return polars.Series(name, values.tolist(), polars.String)
            column = polars.Series(name, values)
            return column.cast(polars.List(polars.Int32)) if values.ndim > 1 else column

        frame = polars.DataFrame([series(name, values) for name, values in columns.items()])
        return frame.lazy() if self._is_lazy else frame


class _Arrow(Table):
    def __init__(self, table: Any) -> None:
        super().__init__(table)
        self.names = table.schema.names

    def cells(self, position: int, start: int, stop: int) -> Cells:
        return _arrow_cells(self._table.column(position)[start:stop])

    def like(self, columns: Mapping[str, Array]) -> Any:
        pyarrow = sys.modules["pyarrow"]

        def array(values: Array) -> Any:
            if values.ndim > 1:
                return pyarrow.array(list(values), pyarrow.list_(pyarrow.int32()))
            return pyarrow.array(values, pyarrow.string() if values.dtype == object else None)

        return type(self._table).from_pydict({name: array(each) for name, each in columns.items()})


def _arrow_cells(column: Any) -> Cells:
    pyarrow = sys.modules["pyarrow"]
    types, compute = pyarrow.types, importlib.import_module("pyarrow.compute")
    chunks = getattr(column, "chunks", [column])
    if types.is_dictionary(column.type):
        # Each chunk may have a dictionary of its own.
        decoded = [_without_views(each.dictionary).take(each.indices) for each in chunks]
        return _arrow_cells(pyarrow.chunked_array(decoded))
    array = _without_views(chunks[0] if len(chunks) == 1 else column.combine_chunks())
    if extension := getattr(array.type, "extension_name", None):
        if extension.startswith("pandas."):
            return _pandas_cells(pyarrow.table({"column": array}).to_pandas()["column"])
        return _arrow_cells(array.storage)

    valid, arrow_type = array.drop_null(), array.type
    if types.is_string(arrow_type) or types.is_large_string(arrow_type):
        encoded = compute.dictionary_encode(valid)
        cells = Cells(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())
    elif types.is_time(arrow_type):
        ticks = valid.view(f"int{arrow_type.bit_width}").to_numpy()
        cells = Cells(ticks.astype(f"m8[{arrow_type.unit}]"), is_time_of_day=True)
    elif types.is_struct(arrow_type) or types.is_decimal(arrow_type):
        cells = Cells(valid.to_pylist())
    else:
        cells = _numpy_cells(valid.to_numpy(zero_copy_only=False))
    return cells.among(array.is_valid().to_numpy(zero_copy_only=False))


def _without_views(array: Any) -> Any:
    """Return text in a layout that all of Arrow's functions take."""
    plain = {"string_view": "large_string", "binary_view": "large_binary"}.get(str(array.type))
    return array.cast(plain) if plain else array


def _numpy_cells(values: Array) -> Cells:
    """Return an array's cells. Vectors of one length and type are stacked into a matrix."""
    if values.dtype.kind in "biufmM":
        return Cells(values)
    objects = values.tolist()
    if objects and all(type(each) is np.ndarray for each in objects):
        is_regular = len({(each.shape, each.dtype) for each in objects}) == 1
        if is_regular and objects[0].dtype.kind in "biuf":
            return Cells(np.array(objects))
    return Cells(objects)


def open_table(data: Any) -> Table:
    """Return the reader for a table, or raise `not_a_table`."""
    if is_a(data, "pandas", "DataFrame"):
        return _Pandas(data)
    if is_a(data, "polars", "DataFrame") or is_a(data, "polars", "LazyFrame"):
        return _Polars(data)
    if is_a(data, "pyarrow", "Table") or is_a(data, "pyarrow", "RecordBatch"):
        return _Arrow(data)
    advice = " For one record, call predict_one." if isinstance(data, Mapping) else ""
    raise BoostyardError(
        "not_a_table",
        "Give a pandas, Polars or Arrow table, or a list of records, not a "
        f"{type(data).__name__}.{advice}",
    )
