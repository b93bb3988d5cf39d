"""The second pass: encodes every row of one source, so that no rank meets a surprise."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from boostyard.spelling import counted, listing
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.formats.tables import Batch, Table
from boostyard_workers.data.plan import Membership, Part, Schema, Source
from boostyard_workers.data.planning.blocks import BlockWriter, Sorter
from boostyard_workers.data.rows import Rows, dump_arrays
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.schema.labels import RoleChecks
from boostyard_workers.data.sources.store import Store
from boostyard_workers.data.splits.fold_assignment import Split
from boostyard_workers.data.splits.queries import Queries
from boostyard_workers.data.splits.sampling import Sampler


class EncodingPass:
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
        self.counts: Counter[int] = Counter()
        self.weighted_counts: Counter[int] = Counter()
        self.classes_seen: dict[int, set[float]] = defaultdict(set)

    def run(self, store: Store, prefix: str, scratch: Path) -> Source:
        writer = BlockWriter(store, prefix)
        destinations = self._queries.destinations() if self._queries else None
        sorter = None if destinations is None else Sorter(destinations, scratch)
        parts: list[Part] = []
        position = 0
        for table in self._tables:
            # Only Parquet is read in place, and only if a rank would read its cells as we do.
            is_copied = table.staged is not None or table.has_resolved_formats
            for batch in table.batches(self._encoder.columns):
                rows = self._take_in(batch, position)
                if sorter:
                    sorter.add(rows, position)
                elif is_copied:
                    parts.append(writer.write(rows))
                position += batch.rows
            if not is_copied:
                group_rows = max(table.row_group_sizes)
                parts.append(Part(rows=table.rows, file=table.file, group_rows=group_rows))
        if sorter:
            parts = sorter.finish(writer)
            self._members[destinations] = self._members.copy()

        layout = None
        if self._queries or self.counts[Membership.MAIN] < position:
            arrays = {"members": self._members}
            arrays |= {"query_starts": self._queries.starts} if self._queries else {}
            layout = store.put(f"{prefix}/layout.npz", dump_arrays(arrays, compress=True))
        kept = {
            each: rows for each, rows in sorted(self.counts.items()) if each != Membership.DROPPED
        }
        files = [table.file for table in self._tables]
        return Source(files=files, parts=parts, layout=layout, member_rows=kept)

    def warn_of_changes(self, name: str, warn: Warn) -> None:
        if dropped := self.counts[Membership.DROPPED]:
            warn("labels_dropped", f"Left {counted(dropped, 'row')} with no label out of {name!r}.")
        blank = [each for each, rows in self._encoder.blank.items() if rows == len(self._members)]
        if blank and not self._sampler:  # The sampler speaks for the training rows.
            warn("empty_column", f"In {name!r}, every value is missing in {listing(blank)}.")
        changes = {
            "unseen_category": (+self._encoder.unseen, "that the model has not seen"),
            "infinite_as_missing": (+self._encoder.infinite, "of infinite size"),
        }
        for code, (by_column, what) in changes.items():
            if by_column:
                warn(
                    code,
                    f"In {name!r}, {counted(by_column.total(), 'value')} {what} counted as "
                    f"missing, in {listing(column for column, _ in by_column.most_common())}.",
                )

    def _take_in(self, batch: Batch, position: int) -> Rows:
        rows = self._encoder.encode(batch)
        kept = self._checks.labelled(batch, rows)
        here = slice(position, position + batch.rows)
        weights = rows.roles["weight"][:, 0] if "weight" in rows.roles else np.ones(batch.rows)
        if self._queries and "weight" in rows.roles:
            with batch.locating_errors(self._schema.roles["weight"][0].name):
                self._queries.check_weights(self._queries.of_row[here], weights, kept)

        members = self._members[here]
        members[kept] = Membership.MAIN
        labels = rows.roles["label"][:, 0] if self._schema.classes else np.zeros(batch.rows)
        if self._split:
            members[kept] = self._split.members(position + np.flatnonzero(kept), labels[kept])
        for member in np.flatnonzero(np.bincount(members)).tolist():
            is_member = members == member
            self.counts[member] += int(is_member.sum())
            self.weighted_counts[member] += int((weights[is_member] > 0).sum())
            if self._schema.classes and member != Membership.DROPPED:
                self.classes_seen[member].update(np.unique(labels[is_member]))
        if self._sampler:
            self._sampler.add(rows, position, members)
        return rows
