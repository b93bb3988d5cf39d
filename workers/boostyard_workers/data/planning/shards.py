"""Reading one rank's shard of a training or evaluation set."""

from collections.abc import Iterator

import numpy as np

from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import DataPlan, Part
from boostyard_workers.data.rows import Array, Rows, load_arrays
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.sources.source_files import InputFiles, naming_file_in_errors

SEARCH_ROWS = 1 << 20
"""How many rows of the membership mask to search at a time, which bounds memory use."""


class Shard:
    """One rank's share of the set `name`. Iterating yields its encoded rows in batches.

    The set's rows are divided into equal, contiguous ranges, one for each rank. For ranking data,
    each boundary moves to the nearest query boundary, so that no query is split between ranks.
    """

    def __init__(
        self, plan: DataPlan, name: str, rank: int, ranks: int, sources: InputFiles
    ) -> None:
        row_set = plan.sets[name]
        self._parts = plan.sources[row_set.source].parts
        self._sources = sources
        self._encoder = Encoder(plan.columns)
        self._is_member: Array | None = None
        """A mask of the source's rows that are in the set, or None if the source has no layout."""
        self.set_rows = row_set.rows
        """The number of rows in the whole set, over all ranks."""
        # `first` and `stop` count rows within the set, not within the source.
        self.first, stop = row_set.rows * rank // ranks, row_set.rows * (rank + 1) // ranks
        self.query_sizes: Array | None = None
        """The number of rows in each query of this shard, or None if there are no queries."""

        if stored_layout := plan.sources[row_set.source].layout:
            layout = load_arrays(sources.store.get(stored_layout))
            self._is_member = np.isin(layout["members"], row_set.members, kind="table")
            if "query_starts" in layout:
                sizes = np.add.reduceat(self._is_member, layout["query_starts"], dtype=np.int64)
                query_bounds = np.concatenate([[0], np.cumsum(sizes[sizes > 0])])
                low, high = (int(np.abs(query_bounds - row).argmin()) for row in (self.first, stop))
                self.first, stop = int(query_bounds[low]), int(query_bounds[high])
                self.query_sizes = np.diff(query_bounds[low : high + 1])
        self.rows = stop - self.first

    def __iter__(self) -> Iterator[Rows]:
        if not self.rows:
            return
        spans = list(self._spans())
        self._sources.fetch_small(part.file for part, *_ in spans if part.file)
        for part, part_start, low, high in spans:
            position = part_start + low
            for rows in self._read(part, low, high):
                batch_slice = slice(position, position + len(rows))
                position += len(rows)
                member_rows = (
                    rows if self._is_member is None else rows[self._is_member[batch_slice]]
                )
                if len(member_rows):
                    yield member_rows

    def _spans(self) -> Iterator[tuple[Part, int, int, int]]:
        """Yield `(part, part_start, low, high)` for each part that overlaps this shard.

        `part_start` is the source row at which the part starts. The rows to read are those from
        `low` up to `high`, counted within the part.
        """
        start = self._source_row(self.first)
        stop = self._source_row(self.first + self.rows - 1) + 1
        part_start = 0
        for part in self._parts:
            low, high = max(0, start - part_start), min(part.rows, stop - part_start)
            if low < high:
                yield part, part_start, low, high
            part_start += part.rows

    def _read(self, part: Part, start: int, stop: int) -> Iterator[Rows]:
        if part.block:
            yield Rows.load(self._sources.store.get(part.block))[start:stop]
            return
        assert part.file is not None
        with naming_file_in_errors(part.file.name):
            table = Table(self._sources, part.file)
        yield from map(self._encoder.encode, table.batches(self._encoder.columns, start, stop))
        # The file may have been replaced while it was being read.
        self._sources.check_unchanged(part.file)

    def _source_row(self, set_row: int) -> int:
        """Convert a row's number within the set to its number within the source."""
        if self._is_member is None:
            return set_row
        for start in range(0, len(self._is_member), SEARCH_ROWS):
            positions = np.flatnonzero(self._is_member[start : start + SEARCH_ROWS])
            if set_row < len(positions):
                return start + int(positions[set_row])
            set_row -= len(positions)
        raise AssertionError("The layout has fewer members than the plan counted")
