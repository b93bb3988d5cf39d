"""Stores encoded rows for the ranks, where they cannot read the user's own file in place."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from boostyard_workers.data.plan import Part
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.sources.store import Store

SORTED_BLOCK_CELLS = 1 << 23


class BlockWriter:
    def __init__(self, store: Store, prefix: str) -> None:
        self._store = store
        self._prefix = prefix
        self._count = 0

    def write(self, rows: Rows) -> Part:
        self._count += 1
        block = self._store.put(f"{self._prefix}/block-{self._count}.npz", rows.dump())
        return Part(rows=len(rows), block=block)


class Sorter:
    """Moves rows to known places through scratch, holding one block in memory at a time."""

    def __init__(self, destinations: Array, folder: Path) -> None:
        self._destinations = destinations
        self._folder = folder
        self._block_rows = 0
        self._piece_sizes: dict[int, list[int]] = defaultdict(list)
        folder.mkdir(parents=True)

    def add(self, rows: Rows, first_row: int) -> None:
        self._block_rows = self._block_rows or SORTED_BLOCK_CELLS * len(rows) // (rows.cells + 1)
        places = self._destinations[first_row : first_row + len(rows)]
        placed = Rows(rows.features, {**rows.roles, "place": places})
        blocks = places // self._block_rows
        for block in np.unique(blocks).tolist():
            with (self._folder / str(block)).open("ab") as file:
                self._piece_sizes[block].append(file.write(placed[blocks == block].dump()))

    def finish(self, writer: BlockWriter) -> list[Part]:
        parts = []
        for block, sizes in sorted(self._piece_sizes.items()):
            with (self._folder / str(block)).open("rb") as file:
                rows = Rows.concat([Rows.load(file.read(size)) for size in sizes])
            order = np.argsort(rows.roles.pop("place"))
            parts.append(writer.write(rows[order]))
        return parts
