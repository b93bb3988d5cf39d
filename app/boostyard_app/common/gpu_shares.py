"""Counting shares of a GPU in whole units, so that their sums are exact.

A *share* is the fraction of one GPU, and of its memory, that a rank reserves.
"""

import math
from collections.abc import Mapping
from typing import Any

GPU_UNITS = math.lcm(10_000, *range(1, 17))
"""The units in one GPU. A share of four decimal places is exact, and so is each of 1/2 to 1/16.

The database holds shares in these units, so the number can never change.
"""


def units_of(fraction: float) -> int:
    """Return `fraction` of a GPU in units. It is rounded down, so that n shares of 1/n fit."""
    return math.floor(round(fraction * GPU_UNITS, 3))


def fraction_of(units: int) -> float:
    return units / GPU_UNITS


def held_units(gpu: str | None, share: int | None) -> int:
    """Return the units that a rank holds, given its GPU and its share of it, if it has either."""
    return 0 if gpu is None else share or GPU_UNITS


def is_asked_for(spec: Mapping[str, Any]) -> bool:
    """Return whether a stored spec asks for a share. If not, any share is its sweep's choice."""
    return bool(0 < spec["resources"]["gpus_per_rank"] < 1)


def describe(units: int) -> str:
    """Return a share in words, such as "0.25 of a GPU"."""
    return "a whole GPU" if units == GPU_UNITS else f"{fraction_of(units):.4g} of a GPU"
