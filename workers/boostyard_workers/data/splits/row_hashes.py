"""Seeded choices that depend on a row's number alone, never on how rows fall into batches."""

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
    offset = hash_numbers(stretch, seed) % length.astype(np.uint64)
    picked: Array = numbers == first + offset.astype(np.int64)
    return picked


def hash_numbers(numbers: Array, seed: int) -> Array:
    """The SplitMix64 hash of each number."""
    key = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    hashed: Array = mixed ^ (mixed >> np.uint64(31))
    return hashed
