"""Columns of numbers that are kept on disk and read in blocks, so that memory stays bounded."""

import itertools
import math
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from boostyard_workers.data.rows import Array

BLOCK_ROWS = 1 << 16
BLOCK_VALUES = 1 << 20
"""A block has at most `BLOCK_ROWS` rows, and fewer if they would hold more values than this."""
SMALL_BYTES = 1 << 15
"""A column stays in memory up to this size, because a file costs more than it saves."""
COLUMNS_AT_ONCE = 1024
"""How many columns `Table.unstack` fills in one pass. Each may hold `SMALL_BYTES` in memory."""
PROGRESS_SECONDS = 0.5


class Scratch:
    """The folder for the columns' files. It reports progress whenever a column is used."""

    def __init__(self, folder: Path, on_progress: Callable[[], None]) -> None:
        self._folder = folder
        self._numbers = itertools.count()
        self._on_progress = on_progress
        self._next_report = -math.inf

    def new_path(self) -> Path:
        return self._folder / str(next(self._numbers))

    def report_progress(self) -> None:
        if time.monotonic() >= self._next_report:
            self._on_progress()
            self._next_report = time.monotonic() + PROGRESS_SECONDS


class Column:
    """An array that grows by rows. Its file is deleted when nothing refers to the column."""

    def __init__(self, scratch: Scratch, blocks: Iterable[Array] = ()) -> None:
        self._scratch = scratch
        self._path: Path | None = None
        self._in_memory: Array = np.empty(0)
        """The rows while there is no file. After that it is empty, and only gives their type."""
        self.rows = 0
        for block in blocks:
            self.append(block)

    @property
    def width(self) -> int:
        """The number of values in each row."""
        return math.prod(self._in_memory.shape[1:])

    def append(self, values: Array) -> None:
        self._scratch.report_progress()
        if not self.rows:
            self._in_memory = values[:0].copy()
        self.rows += len(values)
        values = np.ascontiguousarray(values, self._in_memory.dtype)
        if self._path is None:
            values = np.concatenate([self._in_memory, values])
            if values.nbytes <= SMALL_BYTES:
                self._in_memory = values
                return
            self._path = self._scratch.new_path()
            weakref.finalize(self, self._path.unlink, missing_ok=True)
            self._in_memory = values[:0].copy()
        # Python's own write keeps the error number of a full disk, and NumPy's `tofile` does not.
        with self._path.open("ab") as file:
            file.write(values.data)

    def read(self, start: int, stop: int) -> Array:
        """Return the rows from `start` up to `stop`. The caller must not change them."""
        self._scratch.report_progress()
        if self._path is None:
            return self._in_memory[start:stop]
        shape = (min(stop, self.rows) - start, *self._in_memory.shape[1:])
        values = np.empty(shape, self._in_memory.dtype)
        with self._path.open("rb") as file:
            file.seek(start * self.width * values.itemsize)
            if file.readinto(values.data) != values.nbytes:
                raise OSError(f"The scratch file {self._path} was cut short.")
        return values

    def blocks(self) -> Iterator[Array]:
        for start in range(0, self.rows, BLOCK_ROWS):
            yield self.read(start, start + BLOCK_ROWS)


class Table:
    """Named columns with the same rows.

    The column `weight` is read as float64, and as ones if the table has no such column.
    """

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self.columns: dict[str, Column] = {}
        self.rows = 0

    def append(self, **arrays: Array) -> None:
        for name, values in arrays.items():
            if name not in self.columns:
                self.columns[name] = Column(self.scratch)
            self.columns[name].append(values)
        self.rows += len(next(iter(arrays.values())))

    def read(self, name: str, start: int, stop: int) -> Array:
        if name != "weight":
            return self.columns[name].read(start, stop)
        if name not in self.columns:
            return np.ones(min(stop, self.rows) - start)
        return self.columns[name].read(start, stop).astype(np.float64, copy=False)

    def blocks(self, *names: str) -> Iterator[tuple[Array, ...]]:
        """Yield the named columns, a block of rows at a time.

        Blocks do not depend on how the rows were appended, so neither do sums over them.
        """
        widths = [self.columns[name].width for name in names if name in self.columns]
        size = max(1, min(BLOCK_ROWS, BLOCK_VALUES // max(widths, default=1)))
        for start in range(0, self.rows, size):
            yield tuple(self.read(name, start, start + size) for name in names)

    def named_blocks(self) -> Iterator[dict[str, Array]]:
        for block in self.blocks(*self.columns):
            yield dict(zip(self.columns, block, strict=True))

    def view(self, *names: str, **added: Column) -> "Table":
        """Return a table that shares those of the named columns that exist, and has `added` too."""
        table = Table(self.scratch)
        table.columns = {name: self.columns[name] for name in names if name in self.columns} | added
        table.rows = self.rows
        return table

    def derive(self, function: Callable[..., Array], *names: str) -> Column:
        """Return a new column, whose blocks are `function` of the named columns' blocks."""
        return Column(self.scratch, itertools.starmap(function, self.blocks(*names)))

    def unstack(self, name: str, indexes: Sequence[int]) -> Iterator[Column]:
        """Yield the values at each index in the rows of a wide column, as a column of their own."""
        for start in range(0, len(indexes), COLUMNS_AT_ONCE):
            group = indexes[start : start + COLUMNS_AT_ONCE]
            columns = [Column(self.scratch) for _ in group]
            for (block,) in self.blocks(name):
                for index, column in zip(group, columns, strict=True):
                    column.append(block[:, index])
            while columns:
                yield columns.pop(0)

    def split(self, codes: Column, count: int) -> list["Table"]:
        """Copy each row to the table that its code numbers, keeping the rows' order."""
        parts = [Table(self.scratch) for _ in range(count)]
        for block in self.view(*self.columns, code=codes).named_blocks():
            block_codes = block.pop("code")
            order = np.argsort(block_codes, kind="stable")
            distribute(block, order, np.cumsum(np.bincount(block_codes, minlength=count)), parts)
        return parts


def distribute(block: dict[str, Array], order: Array, ends: Array, parts: list[Table]) -> None:
    """Put a block's rows in `order`, cut them at `ends`, and append a piece to each part."""
    block = {name: values.take(order, axis=0) for name, values in block.items()}
    for part, (start, end) in zip(parts, itertools.pairwise([0, *ends]), strict=True):
        if end > start:
            part.append(**{name: values[start:end] for name, values in block.items()})


def dot(left: Array, right: Array) -> np.float64:
    """Return the sum of products. BLAS is avoided, because it would start threads of its own."""
    return np.float64(np.einsum("i,i->", left, right))
