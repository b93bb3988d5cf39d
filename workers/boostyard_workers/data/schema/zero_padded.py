"""Deciding whether untyped digits with leading zeros, such as 00501, are codes or numbers."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from boostyard_workers.data.cells.cell_patterns import (
    MAX_STRAY_SHARE,
    WITH_DECIMAL_MARK,
    CellPattern,
    Profile,
)
from boostyard_workers.data.errors import Warn, for_message
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.schema.column_stats import MAX_CATEGORIES

TIME_PART_NAME = re.compile(
    r"(^|[\W_]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:(year|month|week|day|hour|minute|second|time)s?|yr|mon|hr|min|sec|yy|mm|dd|hh|hhmm)$"
)
"""Matches column names such as `month`, `dep_time` and `dayOfYear`, whose values have an order."""
MAX_UNREPEATED_CODES = 1000
"""With more values than this, most of which occur once, a column holds ids or padded amounts."""


def holds_codes(name: str, profile: Profile, train: Sequence[Table], warn: Warn) -> bool:
    """Return whether a feature that looks like numbers is to be read as text, to keep its zeros.

    `profile` is that of the column in the files of `train`, none of which stores it with a type.
    """
    example = profile.examples.get(CellPattern.ZERO_PADDED)
    if example is None or profile.examples.keys() & {*WITH_DECIMAL_MARK, CellPattern.DECORATED}:
        return False
    # Folders such as m=01 are nearly always parts of a date, and later folders have new values.
    is_date_folder = len(example) == 2 and all(table.is_from_folder(name) for table in train)
    if is_date_folder or TIME_PART_NAME.search(name):
        return False

    values = _distinct_values(name, train)
    cells = profile.counts.total()
    advice = "If they are codes, name it in data.categorical."
    if len(values) > MAX_CATEGORIES:
        reason = f"it has over {MAX_CATEGORIES:,} different values"
        advice = "If they are ids, leave it out with data.exclude."
    elif len(values) > max(MAX_UNREPEATED_CODES, cells / 2):
        reason = "few of its values repeat"
    elif any(re.fullmatch(r"[+-]\d+", value) for value in values):
        reason = "some of its values have a sign"
    elif profile.counts[CellPattern.ZERO_PADDED] <= cells * MAX_STRAY_SHARE and any(
        value.isdigit() and len(value) < len(example) for value in values
    ):
        reason = "its other short values are not padded"
    else:
        warn(
            "zero_padded",
            f"Column {name!r} has leading zeros, as in {for_message(example)}, so it is read as "
            "categories that keep their spelling. To confirm that, name it in data.categorical. "
            "If they are amounts, save them without the zeros.",
        )
        return True
    warn(
        "zero_padded",
        f"Column {name!r} has leading zeros, as in {for_message(example)}, but is read as numbers "
        f"because {reason}. {advice}",
    )
    return False


def _distinct_values(name: str, tables: Sequence[Table]) -> set[str]:
    """Return the column's distinct texts, stopping once there are too many for categories."""
    values: set[str] = set()
    for table in tables:
        for batch in table.raw([name], stop=1 if table.is_from_folder(name) else None):
            values.update(pc.unique(batch.arrays[name]).drop_null().to_pylist())
            if len(values) > MAX_CATEGORIES:
                return values
    return values
