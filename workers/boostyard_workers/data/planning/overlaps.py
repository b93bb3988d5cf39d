"""Finding rows of a file that a job would read twice: in one set, or to train and to evaluate."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from boostyard.specs import TRAIN_SET
from boostyard.spelling import counted
from boostyard_app.storage.objects import read_chunks
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.staging import HEAD_BYTES
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.sources.source_files import InputFiles, naming_file_in_errors


def refuse_repeated_rows(tables: Sequence[Table]) -> None:
    """Raise `duplicate_file` if two of one set's tables select the same row of the same file."""
    by_file: dict[tuple[str, str | None], list[Table]] = defaultdict(list)
    for table in tables:
        earlier = by_file[table.file.uri, table.file.sheet]
        if _shared_rows(table, earlier):
            message = (
                f"{table.file.name} is listed twice in one set, so its rows would count twice."
            )
            raise DataError("duplicate_file", message)
        earlier.append(table)


def warn_of_training_rows_in_evals(
    tables: Mapping[str, Sequence[Table]], sources: InputFiles, warn: Warn
) -> None:
    """Warn of each eval set that has rows of a training file, or of an exact copy of one."""

    @functools.cache
    def first_bytes(table: Table) -> bytes:
        with naming_file_in_errors(table.file.name):
            return sources.read_start(table.file, HEAD_BYTES)

    @functools.cache
    def checksum(table: Table) -> bytes:
        def read() -> bytes:
            digest = hashlib.sha256()
            for chunk in read_chunks(sources.open(table.file)):
                digest.update(chunk)
            return digest.digest()

        with naming_file_in_errors(table.file.name):
            return sources.store.with_retries(read)

    def is_same_file(first: Table, second: Table) -> bool:
        if first.file.uri == second.file.uri:
            return True
        return (
            first.file.partition == second.file.partition
            and first_bytes(first) == first_bytes(second)
            and checksum(first) == checksum(second)
        )

    training: dict[tuple[int, int, str | None], list[Table]] = defaultdict(list)
    for table in tables[TRAIN_SET]:
        training[_outline(table)].append(table)
    for name in sorted(tables.keys() - {TRAIN_SET}):
        shared = {}
        for table in tables[name]:
            same = [other for other in training[_outline(table)] if is_same_file(table, other)]
            if rows := _shared_rows(table, same):
                shared[table] = rows
        if shared:
            total = sum(table.rows for table in tables[name])
            warn(
                "eval_in_train",
                f"The set {name!r} has {counted(sum(shared.values()), 'row')} of {total:,} that "
                f"data.train has too, first in {next(iter(shared)).file.name}. Its scores are "
                "therefore better than new data's would be. Leave those rows out of data.train "
                "with a list, a glob or where, or use data.validation_fraction.",
            )


def _outline(table: Table) -> tuple[int, int, str | None]:
    """Return what a file has in common with any copy of it, and is known without reading it."""
    return table.file.bytes, table.stored_rows, table.file.sheet


def _shared_rows(table: Table, others: Sequence[Table]) -> int:
    """Return how many of the rows of `table` are also in `others`, which read the same file."""
    if not others:
        return 0
    in_others = functools.reduce(np.logical_or, (other.stored_mask() for other in others))
    return int(np.count_nonzero(table.stored_mask() & in_others))
