"""Finds the text cells that are dates in the format that a spec gives."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from boostyard.scoring.dates import strptime_default_utc


def matches_format(cells: Any, date_format: str) -> Any:
    """Return a boolean array of which cells are dates in the user's `date_format`.

    `cells` must have no nulls. If none of the first 20 distinct values matches, the result is all
    false and the other values are not tried.
    """

    def is_match(text: str) -> bool:
        with suppress(ValueError):
            moment = strptime_default_utc(text, date_format)
            # `strptime` also accepts unpadded fields, so an ordinary number could pass for a date.
            # A cell of only digits must therefore format back to the same text.
            return not text.isdigit() or moment.strftime(date_format) == text
        return False

    distinct = pc.unique(cells)
    if not any(map(is_match, distinct[:20].to_pylist())):
        return cells.is_null()
    return pc.is_in(
        cells, distinct.filter(pa.array(map(is_match, distinct.to_pylist()), pa.bool_()))
    )
