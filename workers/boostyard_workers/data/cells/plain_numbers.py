"""Parses a batch of text cells that are all plain numbers, before their column's type is known.

A plain number is what Arrow casts to a float, such as `12`, `-0.5`, `1e-3` or `inf`. Such cells
have the same values in `cell_values.read`, for any number column with a decimal point.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard_workers.data.cells.cell_patterns import (
    PATTERNS,
    CellPattern,
    Profile,
    is_missing,
    matches,
)
from boostyard_workers.data.rows import Array

HEAD_CELLS = 32
"""How many cells are looked at before the rest, which may then need no look."""
EXACT_INTEGERS = 1 << 53
"""A float64 holds every whole number below this one."""


@dataclass(frozen=True)
class PlainNumbers:
    """One batch of a column: its `cells`, and their `values` with NaN for each missing cell."""

    cells: Any
    values: Array
    count: int
    """How many values are not missing."""
    are_integers: bool
    """Whether each cell that is not missing is a `CellPattern.INTEGER`, with an exact value."""

    def profile(self) -> Profile | None:
        """Return a profile that holds for the whole column if its other cells are plain too.

        It counts only the cells near the top. For integers, all the other cells must be integers.
        Otherwise those near the top must have a fraction and a decimal point, after which no other
        pattern of a number affects the column's type. Return None if they have not.
        """
        is_telling = ~np.isnan(self.values) if self.are_integers else _has_fraction(self.values)
        if not is_telling.any():
            return None
        profile = Profile()
        profile.add(self.cells[: int(is_telling.argmax()) + HEAD_CELLS], None)
        return profile if self.are_integers or CellPattern.POINT in profile.examples else None


def parse(cells: Any) -> PlainNumbers | None:
    """Return the cells as numbers, or None unless each is a plain number or is missing."""
    # A cast takes long to fail on many cells, so the first few show which casts are worth trying.
    head, present, values = cells[:HEAD_CELLS], cells, None
    if _cast(head) is not None:
        values = _cast(cells)
    elif _cast(_without_missing_words(head)) is None:
        return None
    if values is None:
        present = _without_missing_words(cells)
        if (values := _cast(present)) is None:
            return None
    are_integers = (
        not _has_fraction(values[:HEAD_CELLS]).any()
        and not (np.abs(values) >= EXACT_INTEGERS).any()
        and not matches(present, PATTERNS[CellPattern.INTEGER]).false_count
    )
    return PlainNumbers(cells, values, len(present) - present.null_count, are_integers)


def _cast(cells: Any) -> Array | None:
    with suppress(pa.ArrowInvalid):
        values: Array = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        # Arrow also casts spellings of NaN, not all of which are words for a missing value.
        if np.count_nonzero(np.isnan(values)) == cells.null_count:
            return values
    return None


def _without_missing_words(cells: Any) -> Any:
    return pc.if_else(is_missing(cells), None, cells)


def _has_fraction(values: Array) -> Array:
    has_fraction: Array = np.floor(values) < values
    return has_fraction
