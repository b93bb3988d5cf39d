"""Seeded random choices that depend only on a row's number, and not on how rows are batched."""

import numpy as np

from boostyard_workers.data.rows import Array


def is_picked(numbers: Array, total: int, sample_size: int, seed: int) -> Array:
    """Return a mask of which `numbers` are in a seeded sample of `range(total)`.

    The range is divided into `sample_size` intervals of nearly equal length, and one number is
    picked from each. So the sample has exactly that size, however the numbers are split between
    calls.
    """
    if not 0 < sample_size < total:
        return np.full(len(numbers), sample_size > 0)
    numbers = numbers.astype(np.int64)
    interval = numbers * sample_size // total
    # `-(-a // b)` divides and rounds up.
    first = -(-interval * total // sample_size)
    length = -(-(interval + 1) * total // sample_size) - first
    offset = hash_numbers(interval, seed) % length.astype(np.uint64)
    picked: Array = numbers == first + offset.astype(np.int64)
    return picked


def hash_numbers(numbers: Array, seed: int) -> Array:
    """Return the seeded SplitMix64 hash of each number."""
    key = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    hashed: Array = mixed ^ (mixed >> np.uint64(31))
    return hashed
