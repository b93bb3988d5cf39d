"""One rank's share of a set: an equal, contiguous range of its rows, in whole queries."""

from collections.abc import Iterator

import numpy as np

from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import DataPlan, Part
from boostyard_workers.data.rows import Array, Rows, load_arrays
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.sources.source_files import Sources, naming_file_in_errors

SEARCH_ROWS = 1 << 20


class Shard:
    def __init__(self, plan: DataPlan, name: str, rank: int, ranks: int, sources: Sources) -> None:
        row_set = plan.sets[name]
        self._parts = plan.sources[row_set.source].parts
        self._sources = sources
        self._encoder = Encoder(plan.columns)
        self._is_member: Array | None = None
        self.set_rows = row_set.rows
        self.first, last = row_set.rows * rank // ranks, row_set.rows * (rank + 1) // ranks
        self.query_sizes: Array | None = None

        if stored_layout := plan.sources[row_set.source].layout:
            layout = load_arrays(sources.store.get(stored_layout))
            self._is_member = np.isin(layout["members"], row_set.members, kind="table")
            if "query_starts" in layout:
                sizes = np.add.reduceat(self._is_member, layout["query_starts"], dtype=np.int64)
                edges = np.concatenate([[0], np.cumsum(sizes[sizes > 0])])
                low, high = (int(np.abs(edges - row).argmin()) for row in (self.first, last))
                self.first, last = int(edges[low]), int(edges[high])
                self.query_sizes = np.diff(edges[low : high + 1])
        self.rows = last - self.first

    def __iter__(self) -> Iterator[Rows]:
        if not self.rows:
            return
        spans = list(self._spans())
        self._sources.fetch_small(part.file for part, *_ in spans if part.file)
        for part, part_start, low, high in spans:
            position = part_start + low
            for rows in self._read(part, low, high):
                here = slice(position, position + len(rows))
                position += len(rows)
                chosen = rows if self._is_member is None else rows[self._is_member[here]]
                if len(chosen):
                    yield chosen

    def _spans(self) -> Iterator[tuple[Part, int, int, int]]:
        """Each part with rows of this shard: where it starts, and the range to read within it."""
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
        self._sources.check_unchanged(part.file)  # It may have been replaced while it was read.

    def _source_row(self, member_number: int) -> int:
        if self._is_member is None:
            return member_number
        for start in range(0, len(self._is_member), SEARCH_ROWS):
            places = np.flatnonzero(self._is_member[start : start + SEARCH_ROWS])
            if member_number < len(places):
                return start + int(places[member_number])
            member_number -= len(places)
        raise AssertionError("The layout has fewer members than the plan counted")
