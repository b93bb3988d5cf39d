"""Reading a seeded sample of a job's input, without reading all of a large one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from boostyard_workers.data.cells import cell_values
from boostyard_workers.data.formats.tables import Batch, Table
from boostyard_workers.data.plan import Column
from boostyard_workers.data.rows import Array
from boostyard_workers.data.splits.row_hashes import hash_numbers


@dataclass(frozen=True)
class GroupSample:
    """The rows to take from one row group."""

    table: Table
    start: int
    """The number in `table` of the group's first row."""
    rows: Array
    """The numbers in `table` of the rows to take, in ascending order."""


def group_count(tables: Sequence[Table]) -> int:
    """Return how many row groups of `tables` have rows."""
    return sum(size > 0 for table in tables for size in table.row_group_sizes)


def choose(tables: Sequence[Table], rows: int, most_groups: int) -> list[GroupSample]:
    """Choose about `rows` rows, each with the same chance, from at most `most_groups` row groups.

    The groups are limited because Parquet can be decoded only from the start of a row group. The
    rows are spread through each chosen group, because its first rows may be unlike the others.
    """
    groups = [
        (table, int(end - size), size)
        for table in tables
        for size, end in zip(table.row_group_sizes, np.cumsum(table.row_group_sizes), strict=True)
        if size
    ]
    ends = np.cumsum([size for _, _, size in groups])
    if not groups:
        return []
    draws = rows if len(groups) <= most_groups else most_groups
    drawn = _spread(int(ends[-1]), draws)
    hits = np.bincount(np.searchsorted(ends, drawn, "right"), minlength=len(groups))
    return [
        GroupSample(table, start, start + _spread(size, int(count) * rows // draws, seed=number))
        for number, ((table, start, size), count) in enumerate(zip(groups, hits, strict=True))
        if count
    ]


def _spread(total: int, count: int, seed: int = 0) -> Array:
    """Return a seeded number from each of `count` equal intervals of `range(total)`."""
    if total <= count:
        return np.arange(total)
    bounds = np.arange(count + 1) * total // count
    offsets = hash_numbers(np.arange(count), seed) % np.diff(bounds).astype(np.uint64)
    numbers: Array = bounds[:-1] + offsets.astype(np.int64)
    return numbers


def read(sample: GroupSample, columns: Sequence[Column]) -> Iterator[Batch]:
    """Yield the sampled rows as `Table.batches` would, but parse the text of those rows alone.

    The rows are not consecutive, so an error about one of them does not give its right number.
    """
    table, names = sample.table, [column.name for column in columns]
    width = sum(column.width for column in columns)
    for batch in table.raw(names, sample.start, int(sample.rows[-1]) + 1, width):
        first, last = np.searchsorted(sample.rows, [batch.first_row, batch.first_row + batch.rows])
        if first == last:
            continue
        positions = pa.array(sample.rows[first:last] - batch.first_row)
        arrays = {name: array.take(positions) for name, array in batch.arrays.items()}
        for column in columns:
            if table.is_untyped(column.name):
                cell_format = table.cell_formats.get(column.name, cell_values.CellFormat())
                arrays[column.name] = cell_values.read(
                    arrays[column.name], column.kind, cell_format
                )
        yield Batch(table, batch.first_row, len(positions), arrays)
