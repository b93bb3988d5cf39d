"""Assigning training rows to cross-validation folds, or to the validation holdout.

With `data.validation_fraction`, the held-out rows form the first fold and the other rows are in no
fold. Assignments depend only on the data and the spec, which includes `data.seed`. A job with
`data.time` is split by `time_cuts.py` instead.
"""

import heapq
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import DataSpec
from boostyard_workers.data.errors import DataError, raise_first_bad_cell
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Membership, Schema
from boostyard_workers.data.rows import Array
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.schema.inference import require_columns
from boostyard_workers.data.splits.queries import Queries
from boostyard_workers.data.splits.row_hashes import hash_numbers, is_picked


class Split(Protocol):
    """Assigns each labelled training row a `Membership`."""

    def members(self, row_numbers: Array, classes: Array) -> Array:
        """Return the `Membership` of each row, given its number in the source and its class code.

        Pass only labelled rows, each once and in order, because a split may count the rows seen.
        """


def split_for(
    data: DataSpec, tables: Sequence[Table], class_sizes: Sequence[int], queries: Queries | None
) -> Split | None:
    """Return the split that `data` asks for, or None if it holds out no rows.

    Groups (`group_column`) and ranking queries are kept whole. Otherwise the split is stratified
    by class. `class_sizes` is the number of rows in each class. For a label without classes, it has
    one element: the number of labelled rows.
    """
    if not data.holds_out:
        return None
    if name := data.group_column:
        groups = group_of_each_row(tables, name)
        if data.fold:
            members = _assign_groups_to_folds(groups, data.fold.of, data.seed)
        else:
            members = _hold_out_groups(groups, data.validation_fraction or 0, data.seed)
        if queries and (members != members[queries.first_rows][queries.of_row]).any():
            message = f"A query has rows with different {name!r}, so the hold-out would split it."
            raise DataError("bad_folds", message)
        return _PrecomputedSplit(members)
    if data.fold and queries:
        return _PrecomputedSplit(_assign_groups_to_folds(queries.of_row, data.fold.of, data.seed))
    if data.validation_fraction and queries:
        holdout_size = _holdout_size(queries.count, data.validation_fraction)
        is_chosen = is_picked(np.arange(queries.count), queries.count, holdout_size, data.seed)
        return _PrecomputedSplit(_holdout_membership(is_chosen)[queries.of_row])
    return _StratifiedSplit(data, class_sizes)


def is_held_out(data: DataSpec, tables: Sequence[Table], schema: Schema) -> Array:
    """Return a mask of the rows that a train job with this spec and schema has in `valid`."""
    is_labelled, classes = _labelled_classes(tables, schema)
    queries = Queries(tables, schema.roles["qid"][0]) if "qid" in schema.roles else None
    split = split_for(data, tables, np.bincount(classes).tolist(), queries)
    assert split is not None
    members = np.zeros(len(is_labelled), np.uint8)
    members[is_labelled] = split.members(np.flatnonzero(is_labelled), classes)
    mask: Array = members == Membership.FIRST_FOLD + (data.fold.number - 1 if data.fold else 0)
    return mask


def count_classes(tables: Sequence[Table], schema: Schema) -> list[int]:
    """Return the `class_sizes` of `tables`, as `split_for` takes them."""
    sizes: list[int] = np.bincount(_labelled_classes(tables, schema)[1]).tolist()
    return sizes


def _labelled_classes(tables: Sequence[Table], schema: Schema) -> tuple[Array, Array]:
    """Return a mask of the labelled rows, and their class codes, which are 0 without classes."""
    labels = encoded_labels(tables, schema)
    is_labelled = ~np.isnan(labels)
    classes = labels[is_labelled] if schema.classes else np.zeros(int(is_labelled.sum()))
    return is_labelled, classes.astype(int)


def encoded_labels(tables: Sequence[Table], schema: Schema) -> Array:
    """Return each row's first label, or NaN if the row lacks any of its labels."""
    encoder = Encoder(schema)
    columns = [
        each for role in schema.roles if role.startswith("label") for each in schema.roles[role]
    ]
    chunks = []
    for table in tables:
        for batch in table.batches(columns):
            values = np.column_stack([encoder.encode_role(batch, column) for column in columns])
            chunks.append(np.where(np.isnan(values).any(axis=1), np.float32("nan"), values[:, 0]))
    return np.concatenate(chunks)


class _PrecomputedSplit:
    """A split that looks up each row in an array of memberships for the whole source."""

    def __init__(self, members: Array) -> None:
        self._members = members

    def members(self, row_numbers: Array, classes: Array) -> Array:
        members: Array = self._members[row_numbers]
        return members


class _StratifiedSplit:
    """A split that gives every fold the same share of each class, to within one row."""

    def __init__(self, data: DataSpec, class_sizes: Sequence[int]) -> None:
        self._data = data
        self._class_sizes = class_sizes
        self._rows_seen = [0] * len(class_sizes)

    def members(self, row_numbers: Array, classes: Array) -> Array:
        members = np.empty(len(classes), np.uint8)
        for code in np.unique(classes).astype(int).tolist():
            positions = np.flatnonzero(classes == code)
            members[positions] = self._members_of_class(
                code, self._rows_seen[code] + np.arange(len(positions))
            )
            self._rows_seen[code] += len(positions)
        return members

    def _members_of_class(self, code: int, numbers: Array) -> Array:
        """Return the memberships of consecutive rows of one class, numbered within that class."""
        size, seed = self._class_sizes[code], self._data.seed + (code << 64)
        if self._data.fold is None:
            holdout_size = _holdout_size(size, self._data.validation_fraction or 0)
            return _holdout_membership(is_picked(numbers, size, holdout_size, seed))

        # Each run of `fold_count` consecutive rows gives one row to every fold, in an order that is
        # shuffled separately for each run.
        fold_count = self._data.fold.of
        first = numbers[0] - numbers[0] % fold_count
        runs = np.arange(first, numbers[-1] - numbers[-1] % fold_count + fold_count).reshape(
            -1, fold_count
        )
        folds = hash_numbers(runs, seed).argsort(axis=1).ravel()[numbers - first]
        # The rows after the last full run are assigned round-robin, continuing from where the
        # earlier classes left off, so that the folds' total sizes stay balanced.
        round_robin = (sum(self._class_sizes[:code]) + numbers) % fold_count
        assigned: Array = np.where(numbers < size - size % fold_count, folds, round_robin)
        return assigned + np.uint8(Membership.FIRST_FOLD)


def _holdout_size(total: int, fraction: float) -> int:
    """Return how many of `total` rows or queries to hold out, leaving at least one for training."""
    return min(total - 1, round(total * fraction))


def _holdout_membership(is_held_out: Array) -> Array:
    return np.where(is_held_out, Membership.FIRST_FOLD, Membership.MAIN).astype(np.uint8)


def group_of_each_row(tables: Sequence[Table], name: str) -> Array:
    """Return each row's group number. Rows with the same value in column `name` form a group."""
    chunks = []
    for table in tables:
        require_columns(table, [name], remedy="It is what the split goes by.")
        for batch in table.raw([name]):
            cells = batch.arrays[name]
            if pa.types.is_nested(cells.type):
                raise DataError("unusable_column", f"A split cannot go by {name!r}: {cells.type}.")
            with batch.locating_errors(name):
                is_absent = cells.is_null(nan_is_null=True)
                raise_first_bad_cell(
                    is_absent,
                    "bad_folds",
                    lambda _: (
                        "has no value to choose a fold or a set by. Leave such rows out with where."
                    ),
                )
            chunks.append(pc.cast(cells, pa.string()))
    encoded = pc.dictionary_encode(pa.chunked_array(chunks))
    return np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])


def _hold_out_groups(group_of_row: Array, fraction: float, seed: int) -> Array:
    """Return each row's `Membership`, with whole groups held out that have `fraction` of the rows.

    Groups are taken in a seeded order, and one is passed over if it would overshoot by more than
    is still wanted. With two or more groups, each side gets at least one.
    """
    sizes = np.bincount(group_of_row)
    order = hash_numbers(np.arange(len(sizes)), seed).argsort()
    wanted = fraction * len(group_of_row)
    is_chosen = np.zeros(len(sizes), bool)
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        if size < 2 * wanted:
            is_chosen[group], wanted = True, wanted - size
    if len(sizes) > 1 and is_chosen.all() == is_chosen.any():
        is_chosen[sizes.argmin()] ^= True
    members: Array = _holdout_membership(is_chosen)[group_of_row]
    return members


def _assign_groups_to_folds(group_of_row: Array, fold_count: int, seed: int) -> Array:
    """Return each row's `Membership`, keeping every group within one fold.

    Groups are taken in a seeded order, and each goes to the fold with the fewest rows so far.
    """
    sizes = np.bincount(group_of_row)
    # Sizes are bucketed in tenths of a fold. Groups that are large enough to unbalance the folds
    # are assigned first, and the seed orders the groups within a bucket.
    size_buckets = sizes * fold_count * 10 // len(group_of_row)
    order = np.lexsort((hash_numbers(np.arange(len(sizes)), seed), -size_buckets))
    loads = [(0, fold) for fold in range(fold_count)]
    members = np.empty(len(sizes), np.uint8)
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        load, fold = loads[0]
        heapq.heapreplace(loads, (load + size, fold))
        members[group] = Membership.FIRST_FOLD + fold
    row_members: Array = members[group_of_row]
    return row_members
