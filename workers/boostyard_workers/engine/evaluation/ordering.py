"""Exact sorting and quantiles of more rows than fit in memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from boostyard_workers.data.rows import Array
from boostyard_workers.engine.evaluation.spill import Column, Scratch, Table, distribute

SORT_ROWS = 1 << 17
"""The most rows that are sorted in memory at once. Arrays this small stay in the cache."""
WINDOW_ROWS = 1 << 20
"""The most rows that are put back in their order at once."""
MAX_PIVOTS = 64
_SIGN = np.uint32(1 << 31)
_HALF_KEYS = 1 << 16


def to_keys(values: Array) -> Array:
    """Return unsigned integers that are in the same order as `values` are as float32."""
    # Adding zero turns -0.0 into 0.0, so that equal values have equal keys.
    bits = (values.astype(np.float32, copy=False) + np.float32(0)).view(np.int32)
    keys: Array = bits.view(np.uint32) ^ ((bits >> 31).view(np.uint32) | _SIGN)
    return keys


def from_keys(keys: Array) -> Array:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float32)


def stable_order(keys: Array) -> Array:
    """Return a stable argsort of 32-bit keys. Sorting packed positions is several times faster."""
    packed = keys.astype(np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    return packed.view(np.int64) & 0xFFFFFFFF


def sort(table: Table) -> list[Table]:
    """Sort the rows stably by the column `key`, into parts that never separate equal keys.

    A part has at most `SORT_ROWS` rows, unless all its keys are equal.
    """
    if table.rows <= SORT_ROWS:
        if not table.rows:
            return []
        part, order = Table(table.scratch), stable_order(table.read("key", 0, table.rows))
        part.append(
            **{name: table.read(name, 0, table.rows).take(order, axis=0) for name in table.columns}
        )
        return [part]

    stride, samples, lowest, highest = max(1, table.rows // 8192) | 1, [], 1 << 32, 0
    for (keys,) in table.blocks("key"):
        samples.append(keys[::stride].copy())
        lowest, highest = min(lowest, int(keys.min())), max(highest, int(keys.max()))
    if lowest == highest:
        return [table]
    sample = np.sort(np.concatenate(samples)).astype(np.int64)
    count = min(MAX_PIVOTS, 2 * table.rows // SORT_ROWS)
    pivots = sample[len(sample) * np.arange(1, count) // count]
    # A pivot that is also the previous one or the lowest key may be very common. It gets a part of
    # its own, so that every part is smaller than the table.
    common = pivots[(np.diff(pivots, prepend=lowest) == 0) & (pivots < highest)]
    cuts = np.union1d(pivots, common + 1).astype(np.uint32)
    parts = [Table(table.scratch) for _ in range(len(cuts) + 1)]
    for block in table.named_blocks():
        order = stable_order(block["key"])
        ends = np.append(np.searchsorted(block["key"].take(order), cuts), len(order))
        distribute(block, order, ends, parts)
    result = []
    while parts:
        result += sort(parts.pop(0))
    return result


@dataclass(frozen=True)
class Ties:
    """One part of a sorted table, with sums over each run of equal keys."""

    part: Table
    keys: Array
    """The part's distinct keys."""
    sums: list[Array]
    """For each summand, its sum over the rows of each key."""
    cumulative: list[Array]
    """For each summand, its sum over the rows of each key and all lower keys in the table."""
    _positions: Array | None

    def blocks(self, *names: str) -> Iterator[tuple[Array, ...]]:
        """Yield each row's position in `keys`, followed by the named columns."""
        start = 0
        for block in self.part.blocks(*names):
            rows = len(block[0])
            if self._positions is None:
                yield np.zeros(rows, np.intp), *block
            else:
                yield self._positions[start : start + rows], *block
            start += rows


def ties(
    parts: list[Table], summands: Callable[..., Sequence[Array]], *names: str
) -> Iterator[Ties]:
    """Yield the `Ties` of each part from `sort`. `summands` is given the named columns."""
    totals: list[float] = []
    for part in parts:
        sums: list[Array]
        if part.rows > SORT_ROWS:
            keys, positions = part.read("key", 0, 1), None
            by_block = [[x.sum() for x in summands(*block)] for block in part.blocks(*names)]
            sums = list(np.sum(by_block, axis=0)[:, None])
        else:
            keys, *columns = (part.read(name, 0, part.rows) for name in ("key", *names))
            is_first = np.concatenate([[True], keys[1:] != keys[:-1]])
            keys, positions = keys[is_first], np.cumsum(is_first) - 1
            sums = [np.bincount(positions, values) for values in summands(*columns)]
        cumulative = [
            total + np.cumsum(values)
            for total, values in zip(totals or [0.0] * len(sums), sums, strict=True)
        ]
        totals = [values[-1] for values in cumulative]
        yield Ties(part, keys, sums, cumulative, positions)


def row_numbers(table: Table) -> Column:
    """Return a column that numbers the rows, for `in_row_order` to undo a sort with."""
    starts = range(0, table.rows, SORT_ROWS)
    blocks = (np.arange(at, min(at + SORT_ROWS, table.rows), dtype=np.uint32) for at in starts)
    return Column(table.scratch, blocks)


def in_row_order(scratch: Scratch, blocks: Iterable[tuple[Array, Array]]) -> Column:
    """Return values in the order of their rows, from blocks of row numbers and values."""
    table = Table(scratch)
    for rows, values in blocks:
        table.append(row=rows, value=values)
    parts = [table]
    if table.rows > WINDOW_ROWS:
        codes = table.derive(lambda rows: (rows // WINDOW_ROWS).astype(np.uint16), "row")
        parts = table.split(codes, -(-table.rows // WINDOW_ROWS))
    result = Column(scratch)
    for part in parts:
        ordered = np.empty(part.rows)
        for rows, values in part.blocks("row", "value"):
            ordered[rows % WINDOW_ROWS] = values
        result.append(ordered)
    return result


def quantiles(blocks: Callable[[], Iterable[Sequence[Array]]], levels: Iterable[float]) -> Array:
    """Return the least float32 value with each share in `levels` of the weight at or below it.

    `blocks` yields values and weights, and is called for each pass. The first pass finds the upper
    half of each answer's key from a histogram, and the second pass finds the lower half.
    """
    start = list(itertools.islice(blocks(), 2))
    if len(start) == 1:
        values, weights = start[0]
        return _quantiles_of_block(values, weights, np.array(list(levels)))
    histogram = np.zeros(_HALF_KEYS)
    for values, weights in blocks():
        histogram += np.bincount(to_keys(values) >> 16, weights, _HALF_KEYS)
    cumulative = np.cumsum(histogram)
    targets = np.array(list(levels)) * cumulative[-1]
    if not 0 < cumulative[-1] < np.inf:
        return np.full(len(targets), np.nan)
    uppers = _first_reaching(histogram, targets)
    is_wanted = np.zeros(_HALF_KEYS, bool)
    is_wanted[uppers] = True
    histograms = {upper: np.zeros(_HALF_KEYS) for upper in set(uppers.tolist())}
    for values, weights in blocks():
        keys = to_keys(values)
        wanted = np.flatnonzero(is_wanted.take(keys >> 16))
        keys, weights = keys[wanted], weights[wanted]
        for upper, lower_histogram in histograms.items():
            inside = keys >> 16 == upper
            np.add.at(lower_histogram, keys[inside] & 0xFFFF, weights[inside])
    remainders = targets - (cumulative - histogram)[uppers]
    lowers = [
        _first_reaching(histograms[upper], remainder)
        for upper, remainder in zip(uppers.tolist(), remainders, strict=True)
    ]
    return from_keys((uppers << 16 | np.array(lowers)).astype(np.uint32)).astype(np.float64)


def _quantiles_of_block(values: Array, weights: Array, levels: Array) -> Array:
    """Return what `quantiles` does by sorting, which for a few rows is faster than histograms."""
    if not 0 < weights.sum() < np.inf:
        return np.full(len(levels), np.nan)
    order = stable_order(to_keys(values))
    found = order[_first_reaching(weights[order], levels * weights.sum())]
    result: Array = values[found].astype(np.float32).astype(np.float64)
    return result


def _first_reaching(histogram: Array, targets: Array) -> Array:
    """Return the first bin, of those that have weight, at which the sum reaches each target."""
    filled = np.flatnonzero(histogram > 0)
    bins: Array = filled.take(np.searchsorted(np.cumsum(histogram[filled]), targets), mode="clip")
    return bins


def bin_codes(values: Array, edges: Array) -> Array:
    """Return how many of a few edges lie below each value. A binary search would be slower."""
    codes = np.zeros(len(values), np.uint8)
    for edge in edges:
        codes += values > edge
    return codes


def sample(table: Table, size: int, seed: int, *names: str) -> list[Array]:
    """Return the named columns for about `size` random rows, or for all if there are no more."""
    random = np.random.default_rng(seed % (1 << 64))
    pieces = []
    for block in table.blocks(*names):
        kept = np.flatnonzero(random.random(len(block[0])) * table.rows < size)
        pieces.append([values[kept] for values in block])
    return [np.concatenate(column) for column in zip(*pieces, strict=True)]
