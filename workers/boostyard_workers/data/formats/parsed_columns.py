"""Keeps the values of a staged file's columns of plain numbers, so that each is parsed only once.

The staged copy still has these columns' text, for the steps that need a cell as it is written.
"""

import errno
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from boostyard_workers.data.cells.cell_patterns import CellPattern, Profile
from boostyard_workers.data.cells.plain_numbers import PlainNumbers
from boostyard_workers.data.plan import ColumnType
from boostyard_workers.data.rows import Array
from boostyard_workers.data.sources.disks import blaming_disk

EXACT_FLOAT32_INTEGERS = 1 << 24


@dataclass
class _Column:
    """What is known of one column from the row groups so far."""

    places: list[tuple[int, type]] = field(default_factory=list)
    """For each row group, the offset of its values in the file, and their NumPy type."""
    count: int = 0
    are_integers: bool = True
    top: Profile | None = None
    """The result of `PlainNumbers.profile` for the first row group."""


class ParsedColumns:
    """A file at `path` with the values of those columns in `names` that hold only plain numbers."""

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self._path = path
        self._columns = {name: _Column() for name in names}

    @property
    def names(self) -> list[str]:
        """The columns that have had nothing but plain numbers and missing values so far."""
        return list(self._columns)

    def append(self, row_group: Mapping[str, PlainNumbers | None]) -> None:
        """Add the next row group of each column in `names`. None rules the column out."""
        if not row_group:
            return
        with self._path.open("ab") as file:
            for name, numbers in row_group.items():
                if numbers is None:
                    del self._columns[name]
                    continue
                column, values = self._columns[name], numbers.values
                if not column.places:
                    column.top = numbers.profile()
                if numbers.are_integers and not (np.abs(values) > EXACT_FLOAT32_INTEGERS).any():
                    values = values.astype(np.float32)
                column.places.append((file.tell(), values.dtype.type))
                column.count += numbers.count
                column.are_integers &= numbers.are_integers
                file.write(values.data)

    def profile(self, name: str) -> Profile | None:
        """Return the profile of all the column's cells, or None if its text must be read for it."""
        column = self._columns.get(name)
        if column is None or column.top is None:
            return None
        pattern = CellPattern.INTEGER if column.are_integers else CellPattern.POINT
        # A column that starts with integers may go on with anything, such as zero-padded codes.
        if pattern not in column.top.examples:
            return None
        profile = Profile()
        profile.merge(column.top)
        profile.counts[pattern] += column.count - profile.counts.total()
        return profile

    def can_read(self, name: str, kind: ColumnType, decimal: str) -> bool:
        """Return whether `read` gives what parsing the text would, as `kind` with this mark."""
        if (column := self._columns.get(name)) is None:
            return False
        if kind is ColumnType.INTEGER:
            return column.are_integers
        return kind is ColumnType.NUMBER and decimal == "."

    def read(
        self, kinds: Mapping[str, ColumnType], group: int, start: int, rows: int
    ) -> dict[str, Any]:
        """Return `rows` values of each column in `kinds`, from row `start` of a row group."""
        arrays = {}
        with blaming_disk(self._path.parent), self._path.open("rb") as file:
            for name, kind in kinds.items():
                offset, dtype = self._columns[name].places[group]
                values: Array = np.empty(rows, dtype)
                file.seek(offset + start * values.itemsize)
                if file.readinto(values.data) < values.nbytes:
                    raise OSError(errno.EIO, "The file is too short.")
                numbers = pa.array(values.astype(float, copy=False), from_pandas=True)
                arrays[name] = numbers.cast(pa.int64()) if kind is ColumnType.INTEGER else numbers
        return arrays
