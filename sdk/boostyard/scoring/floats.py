"""Turning numbers and times into the 32-bit floats that XGBoost takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .cells import raise_first_bad_cell
from .dates import DAY_SECONDS, TICKS_PER_SECOND

Array = npt.NDArray[Any]

FIRST_DAY, LAST_DAY = -719_164, 2_932_898
"""The years 1 to 9999 in days since 1970, with at least a day's margin for time zones."""


def from_ticks(ticks: Any, unit: str, is_date: bool) -> Any:
    """Return dates as days, and times of day or durations as seconds.

    `ticks` is a float or an array of floats, which count a `unit` such as "ms".
    """
    return ticks / (TICKS_PER_SECOND[unit] * (DAY_SECONDS if is_date else 1))


def as_stored(numbers: Sequence[float], bits: int) -> Array:
    """Return `numbers` as floats of this many bits would have stored them.

    So -999.9 matches the float32 that is nearest to it. A number that the type would turn into zero
    or infinity becomes NaN, which matches nothing.
    """
    exact = np.array(numbers, np.float64)
    with np.errstate(over="ignore", under="ignore"):
        stored = exact.astype(f"float{bits}").astype(np.float64)
    return np.where(np.isinf(stored) | ((stored == 0) & (exact != 0)), np.nan, stored)


def checked_dates(days: Array) -> Array:
    """Return `days` unchanged, or raise `BadCell` for a date outside the years 1 to 9999."""
    raise_first_bad_cell(
        (days < FIRST_DAY) | (days > LAST_DAY),
        "value_too_large",
        lambda _: "has a date outside the years 1 to 9999. Its writer may have overflowed.",
    )
    return days


def to_float32(numbers: Array) -> Array:
    """Convert to float32, or raise `BadCell` for a finite number that would overflow."""
    if numbers.dtype == np.float32:
        return numbers
    with np.errstate(over="ignore"):
        narrowed = numbers.astype(np.float32)
    raise_first_bad_cell(
        np.isinf(narrowed) & np.isfinite(numbers),
        "value_too_large",
        lambda row: f"has {numbers[row]}, beyond XGBoost's limit of 3.4e38. Scale the column down.",
    )
    return narrowed


def finite_float32(numbers: Array, infinite_as_missing: bool) -> tuple[Array, int]:
    """Convert to float32, and count the infinities, which either become NaN or raise `BadCell`."""
    narrowed = to_float32(numbers)
    is_infinite = np.isinf(narrowed)
    if not is_infinite.any():
        return narrowed, 0
    if not infinite_as_missing:
        advice = "To treat such values as missing, set data.infinite_as_missing."
        raise_first_bad_cell(is_infinite, "infinite_value", lambda _: f"is infinite. {advice}")
    return np.where(is_infinite, np.float32("nan"), narrowed), int(is_infinite.sum())
