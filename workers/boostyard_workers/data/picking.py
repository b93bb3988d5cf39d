"""Seeded choices that depend on a row's number alone, never on how rows fall into batches."""

from collections.abc import Sequence

import numpy as np

from boostyard_workers.data.rows import Array


def is_picked(numbers: Array, total: int, wanted: int, seed: int) -> Array:
    """Pick exactly `wanted` of the numbers below `total`: one at random from each equal stretch."""
    if not 0 < wanted < total:
        return np.full(len(numbers), wanted > 0)
    numbers = numbers.astype(np.int64)
    stretch = numbers * wanted // total
    first = -(-stretch * total // wanted)
    length = -(-(stretch + 1) * total // wanted) - first
    offset = scrambled(stretch, seed) % length.astype(np.uint64)
    picked: Array = numbers == first + offset.astype(np.int64)
    return picked


def scrambled(numbers: Array, seed: int) -> Array:
    """The SplitMix64 hash of each number."""
    key = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    hashed: Array = mixed ^ (mixed >> np.uint64(31))
    return hashed


def share_of(total: int, fraction: float) -> int:
    """How many to hold out. One is always left to train on."""
    return min(total - 1, round(total * fraction))


class Holdout:
    """Holds out the same share of each class, as the rows go by in order."""

    def __init__(self, class_sizes: Sequence[int], fraction: float, seed: int) -> None:
        self._sizes = class_sizes
        self._fraction = fraction
        self._seed = seed
        self._seen = [0] * len(class_sizes)

    def takes(self, classes: Array) -> Array:
        taken = np.zeros(len(classes), bool)
        for code in np.unique(classes).astype(int).tolist():
            places = np.flatnonzero(classes == code)
            numbers = self._seen[code] + np.arange(len(places))
            size, seed = self._sizes[code], self._seed + (code << 64)
            taken[places] = is_picked(numbers, size, share_of(size, self._fraction), seed)
            self._seen[code] += len(places)
        return taken
