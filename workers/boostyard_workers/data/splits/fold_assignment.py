"""Which fold each training row is in. A validation fraction is one fold, and the rest in none."""

import heapq
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import DataSpec
from boostyard_workers.data.errors import DataError, refuse_any
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Membership
from boostyard_workers.data.rows import Array
from boostyard_workers.data.schema.inference import require_columns
from boostyard_workers.data.splits.queries import Queries
from boostyard_workers.data.splits.row_hashes import hash_numbers, is_picked


class Split(Protocol):
    def members(self, numbers: Array, classes: Array) -> Array:
        """For labelled rows, which go by in order: from their numbers and their classes' codes."""


def split_for(
    data: DataSpec, tables: Sequence[Table], class_sizes: Sequence[int], queries: Queries | None
) -> Split | None:
    """For labels with no classes, `class_sizes` is the one count of labelled rows."""
    if data.fold and data.fold.by:
        groups = _groups(tables, data.fold.by)
        members = _deal_groups(groups, data.fold.of, data.seed)
        if queries and (members != members[queries.first_rows][queries.of_row]).any():
            message = f"A query has rows with different {data.fold.by!r}, so folds would split it."
            raise DataError("bad_folds", message)
        return _Listed(members)
    if data.fold and queries:
        return _Listed(_deal_groups(queries.of_row, data.fold.of, data.seed))
    if data.validation_fraction and queries:
        wanted = _share_of(queries.count, data.validation_fraction)
        is_held = is_picked(np.arange(queries.count), queries.count, wanted, data.seed)
        return _Listed(_held_or_main(is_held)[queries.of_row])
    return _Stratified(data, class_sizes) if data.fold or data.validation_fraction else None


class _Listed:
    def __init__(self, members: Array) -> None:
        self._members = members

    def members(self, numbers: Array, classes: Array) -> Array:
        members: Array = self._members[numbers]
        return members


class _Stratified:
    """Every fold gets the same share of each class, to within one row."""

    def __init__(self, data: DataSpec, class_sizes: Sequence[int]) -> None:
        self._data = data
        self._sizes = class_sizes
        self._seen = [0] * len(class_sizes)

    def members(self, numbers: Array, classes: Array) -> Array:
        members = np.empty(len(classes), np.uint8)
        for code in np.unique(classes).astype(int).tolist():
            places = np.flatnonzero(classes == code)
            members[places] = self._of_class(code, self._seen[code] + np.arange(len(places)))
            self._seen[code] += len(places)
        return members

    def _of_class(self, code: int, numbers: Array) -> Array:
        size, seed = self._sizes[code], self._data.seed + (code << 64)
        if self._data.fold is None:
            wanted = _share_of(size, self._data.validation_fraction or 0)
            return _held_or_main(is_picked(numbers, size, wanted, seed))

        # Each run of `count` rows is dealt to the folds in an order of its own.
        count = self._data.fold.of
        first = numbers[0] - numbers[0] % count
        runs = np.arange(first, numbers[-1] - numbers[-1] % count + count).reshape(-1, count)
        folds = hash_numbers(runs, seed).argsort(axis=1).ravel()[numbers - first]
        # The rows left over go on from where those of the earlier classes ended.
        in_turn = (sum(self._sizes[:code]) + numbers) % count
        dealt: Array = np.where(numbers < size - size % count, folds, in_turn)
        return dealt + np.uint8(Membership.FIRST_FOLD)


def _share_of(total: int, fraction: float) -> int:
    """How many to hold out. One is always left to train on."""
    return min(total - 1, round(total * fraction))


def _held_or_main(is_held: Array) -> Array:
    return np.where(is_held, Membership.FIRST_FOLD, Membership.MAIN).astype(np.uint8)


def _groups(tables: Sequence[Table], name: str) -> Array:
    chunks = []
    for table in tables:
        require_columns(table, [name], remedy="It is what the folds go by.")
        for batch in table.raw([name]):
            cells = batch.arrays[name]
            if pa.types.is_nested(cells.type):
                raise DataError("unusable_column", f"Folds cannot go by {name!r}: {cells.type}.")
            with batch.locating_errors(name):
                is_absent = cells.is_null(nan_is_null=True)
                refuse_any(is_absent, "bad_folds", lambda _: "has no value to choose a fold by.")
            chunks.append(pc.cast(cells, pa.string()))
    encoded = pc.dictionary_encode(pa.chunked_array(chunks))
    return np.concatenate([each.indices.to_numpy() for each in encoded.chunks])


def _deal_groups(of_row: Array, count: int, seed: int) -> Array:
    """Whole groups, in a seeded order, each to the fold with the fewest rows so far."""
    sizes = np.bincount(of_row)
    # Those large enough to unbalance the folds go first.
    weights = sizes * count * 10 // len(of_row)
    order = np.lexsort((hash_numbers(np.arange(len(sizes)), seed), -weights))
    loads = [(0, fold) for fold in range(count)]
    members = np.empty(len(sizes), np.uint8)
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        load, fold = loads[0]
        heapq.heapreplace(loads, (load + size, fold))
        members[group] = Membership.FIRST_FOLD + fold
    of_each_row: Array = members[of_row]
    return of_each_row
