"""Storing encoded rows as blocks, when ranks cannot read the user's files in place.

That is the case for files that are not Parquet, for Parquet whose `key=value` folders need an
inferred date format, and for ranking data that must be sorted by query.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from boostyard_workers.data.plan import Part
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.sources.store import Store

SORTED_BLOCK_CELLS = 1 << 23
"""Roughly how many feature values `Sorter` puts in a block, which bounds its memory use."""


class BlockWriter:
    """Writes batches of rows to object storage as numbered blocks under `prefix`."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store = store
        self._prefix = prefix
        self._count = 0

    def write(self, rows: Rows) -> Part:
        self._count += 1
        block = self._store.put(f"{self._prefix}/block-{self._count}.npz", rows.dump())
        return Part(rows=len(rows), block=block)


class Sorter:
    """An external sort for rows whose final positions are known in advance.

    `destinations` holds each row's final position. Rows are first appended to a scratch file for
    the block that they belong in. Each block is then sorted separately, so only one block is in
    memory at a time.
    """

    def __init__(self, destinations: Array, folder: Path) -> None:
        self._destinations = destinations
        self._folder = folder
        self._block_rows = 0
        self._chunk_sizes: dict[int, list[int]] = defaultdict(list)
        """By block number, the size in bytes of each chunk appended to its scratch file."""
        folder.mkdir(parents=True)

    def add(self, rows: Rows, first_row: int) -> None:
        """Append a batch, which starts at source row `first_row`, to the blocks' scratch files."""
        self._block_rows = self._block_rows or SORTED_BLOCK_CELLS * len(rows) // (rows.cells + 1)
        positions = self._destinations[first_row : first_row + len(rows)]
        with_positions = Rows(rows.features, {**rows.roles, "place": positions})
        blocks = positions // self._block_rows
        for block in np.unique(blocks).tolist():
            with (self._folder / str(block)).open("ab") as file:
                self._chunk_sizes[block].append(file.write(with_positions[blocks == block].dump()))

    def finish(self, writer: BlockWriter) -> list[Part]:
        """Sort and store each block, and return the blocks as parts in their final order."""
        parts = []
        for block, sizes in sorted(self._chunk_sizes.items()):
            with (self._folder / str(block)).open("rb") as file:
                rows = Rows.concat([Rows.load(file.read(size)) for size in sizes])
            order = np.argsort(rows.roles.pop("place"))
            parts.append(writer.write(rows[order]))
        return parts
