"""Preparing's last pass over the data, which encodes and validates every row of one source.

Bad data therefore fails the job while it is being prepared, and not on a rank during training. The
pass also assigns rows to folds, feeds the sampler, and stores blocks for the files that ranks
cannot read in place.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from boostyard.spelling import counted, listing
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.formats.tables import Batch, Table
from boostyard_workers.data.plan import Membership, Part, Schema, Source
from boostyard_workers.data.planning.blocks import BlockWriter, Sorter
from boostyard_workers.data.planning.precision import PrecisionCheck
from boostyard_workers.data.rows import Array, Rows, dump_arrays
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.schema.labels import RoleChecks
from boostyard_workers.data.sources.store import Store
from boostyard_workers.data.splits.fold_assignment import Split
from boostyard_workers.data.splits.queries import Queries
from boostyard_workers.data.splits.sampling import Sampler
from boostyard_workers.data.threads import read_ahead, threads_for


class EncodingPass:
    """One pass over a source. Only the training source has a `split` or a `sampler`."""

    def __init__(
        self,
        tables: Sequence[Table],
        schema: Schema,
        checks: RoleChecks,
        queries: Queries | None,
        split: Split | None = None,
        sampler: Sampler | None = None,
    ) -> None:
        self._tables = tables
        self._schema = schema
        self._checks = checks
        self._split = split
        self._sampler = sampler
        self._encoder = Encoder(schema)
        self._queries = queries
        self._members = np.zeros(sum(table.rows for table in tables), np.uint8)
        """Each row's `Membership`. A row stays `DROPPED`, which is 0, unless it has a label."""
        self._precision = PrecisionCheck(schema, len(self._members)) if sampler else None
        self.counts: Counter[int] = Counter()
        """The number of rows with each `Membership`."""
        self.weighted_counts: Counter[int] = Counter()
        """The number of rows with each `Membership` whose weight is above 0."""
        self.classes_seen: dict[int, set[float]] = defaultdict(set)
        """The class codes that occur in the rows with each `Membership`."""

    def run(
        self, store: Store, prefix: str, scratch: Path, *, as_blocks: bool = False, threads: int = 1
    ) -> Source:
        """Read every row, store any blocks and layout under `prefix`, and return the `Source`.

        `as_blocks` stores blocks even for the files that ranks could read in place.
        """
        writer = BlockWriter(store, prefix)
        destinations = self._queries.destinations() if self._queries else None
        sorter = None if destinations is None else Sorter(destinations, scratch)
        parts: list[Part] = []
        position = 0
        for table in self._tables:
            # Ranks read a file in place only if it is Parquet and needs no inferred cell formats,
            # because ranks do not run type inference.
            needs_blocks = as_blocks or table.staged is not None or table.has_resolved_formats
            # Reading, encoding and storing are three steps, which overlap if there are threads.
            usable = threads_for(table.file.bytes, threads)
            batches = read_ahead(table.batches(self._encoder.columns), usable - needs_blocks)
            for rows in read_ahead(self._encoded(batches, position), usable if needs_blocks else 1):
                if sorter:
                    sorter.add(rows, position)
                elif needs_blocks:
                    parts.append(writer.write(rows))
                position += len(rows)
            if not needs_blocks:
                group_rows = table.largest_stored_group
                parts.append(Part(rows=table.rows, file=table.file, group_rows=group_rows))
        if sorter:
            parts = sorter.finish(writer)
            self._members[destinations] = self._members.copy()

        layout = None
        if self._queries or self.counts[Membership.MAIN] < position:
            arrays = {"members": self._members}
            arrays |= {"query_starts": self._queries.starts} if self._queries else {}
            layout = store.put(f"{prefix}/layout.npz", dump_arrays(arrays, compress=True))
        member_rows = {
            member: rows
            for member, rows in sorted(self.counts.items())
            if member != Membership.DROPPED
        }
        files = [table.file for table in self._tables]
        return Source(files=files, parts=parts, layout=layout, member_rows=member_rows)

    @property
    def has_respelt(self) -> bool:
        return self._encoder.has_respelt

    def is_labelled(self) -> Array:
        """Return a mask of the rows that were not dropped, in the order of the tables."""
        destinations = self._queries.destinations() if self._queries else None
        members = self._members if destinations is None else self._members[destinations]
        mask: Array = members != Membership.DROPPED
        return mask

    def warn_of_changes(self, name: str, warn: Warn) -> None:
        """Warn of the rows dropped, and the values merged or taken for missing, in `name`."""
        if dropped := self.counts[Membership.DROPPED]:
            warn("labels_dropped", f"Left {counted(dropped, 'row')} with no label out of {name!r}.")
        if self._precision:
            self._precision.finish(warn)
        blank = [
            column for column, rows in self._encoder.blank.items() if rows == len(self._members)
        ]
        # For the training source, the sampler gives this warning.
        if blank and not self._sampler:
            warn("empty_column", f"In {name!r}, every value is missing in {listing(blank)}.")
        changes = {
            "unseen_category": (+self._encoder.unseen, "that the model has not seen"),
            "infinite_as_missing": (+self._encoder.infinite, "of infinite size"),
        }
        for code, (by_column, description) in changes.items():
            if by_column:
                warn(
                    code,
                    f"In {name!r}, {counted(by_column.total(), 'value')} {description} counted as "
                    f"missing, in {listing(column for column, _ in by_column.most_common())}.",
                )

    def _encoded(self, batches: Iterable[Batch], position: int) -> Iterator[Rows]:
        """Process the batches of a table whose first row is row `position` of the source."""
        return (self._process_batch(batch, position + batch.first_row) for batch in batches)

    def _process_batch(self, batch: Batch, position: int) -> Rows:
        """Encode and validate a batch that starts at row `position`, and record its memberships."""
        rows = self._encoder.encode(batch)
        is_labelled = self._checks.validate(batch, rows)
        batch_slice = slice(position, position + batch.rows)
        weights = rows.roles["weight"][:, 0] if "weight" in rows.roles else np.ones(batch.rows)
        if self._queries and "weight" in rows.roles:
            with batch.locating_errors(self._schema.roles["weight"][0].name):
                self._queries.check_weights(self._queries.of_row[batch_slice], weights, is_labelled)

        members = self._members[batch_slice]
        members[is_labelled] = Membership.MAIN
        labels = rows.roles["label"][:, 0] if self._schema.classes else np.zeros(batch.rows)
        if self._split:
            members[is_labelled] = self._split.members(
                position + np.flatnonzero(is_labelled), labels[is_labelled]
            )
        for member in np.flatnonzero(np.bincount(members)).tolist():
            is_member = members == member
            self.counts[member] += int(is_member.sum())
            self.weighted_counts[member] += int((weights[is_member] > 0).sum())
            if self._schema.classes and member != Membership.DROPPED:
                self.classes_seen[member].update(np.unique(labels[is_member]))
        if self._sampler:
            self._sampler.add(rows, position, members)
        if self._precision:
            self._precision.add(batch, rows, position)
        return rows
