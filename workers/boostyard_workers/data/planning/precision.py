"""Warning of features and labels whose values differ only in digits that float32 does not keep."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from boostyard_workers.data.cells import arrays
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.formats.tables import Batch
from boostyard_workers.data.plan import Column, ColumnType, Schema
from boostyard_workers.data.rows import Array, Rows

SAMPLE_ROWS = 1 << 12
MAX_SAMPLE_CELLS = 1 << 21
EXACT_WHOLE_NUMBERS = 1 << 24
"""A float32 holds every whole number up to this one."""
SMALL_NUMBERS = 100
"""Fractions below this size that merge differ by millionths, which is taken for rounding noise."""
FEW_VALUES = 256
"""XGBoost's default `max_bin`. A feature that keeps more values loses more to binning anyway."""
MAX_MERGED_SHARE = 0.1
"""The share of a feature's distinct values that may merge into others without a warning."""
MAX_LABEL_ERROR = 0.001
"""How large a label's rounding error may be, as a share of its standard deviation."""
MAX_WARNINGS = 10


class PrecisionCheck:
    """Samples the exact values of the training source, to compare them with their float32s."""

    def __init__(self, schema: Schema, source_rows: int) -> None:
        self._source_rows = source_rows
        self._sample_rows = min(source_rows, SAMPLE_ROWS, MAX_SAMPLE_CELLS // schema.width)
        self._random = np.random.default_rng(0)
        self._columns = [] if schema.is_sparse else schema.column_of_each_feature()
        self._names = schema.feature_names()
        self._first_feature: dict[str, int] = {}
        for index, column in enumerate(self._columns):
            self._first_feature.setdefault(column.name, index)
        self._smallest = np.array([_smallest_at_risk(column) for column in self._columns])
        self._roles = {
            role: columns for role, columns in schema.roles.items() if role.startswith("label")
        }
        self._features: dict[int, list[Array]] = defaultdict(list)
        """By feature index, the sampled values that are large enough to merge."""
        self._labels: dict[str, list[Array]] = defaultdict(list)

    def add(self, batch: Batch, rows: Rows, first_row: int) -> None:
        """Sample a batch, given its encoded `rows` and its first row's number in the source."""
        before, after = (
            row * self._sample_rows // self._source_rows
            for row in (first_row, first_row + batch.rows)
        )
        picked = self._random.choice(batch.rows, after - before, replace=False)
        for role, columns in self._roles.items():
            for column, encoded in zip(columns, rows.roles[role][picked].T, strict=True):
                if column.categories is None:
                    values = arrays.as_numbers(batch.arrays[column.name])[picked]
                    self._labels[column.name].append(values[np.isfinite(encoded)].astype(float))
        if not self._columns:
            return
        # A missing value is NaN in `rows`, so this leaves it out too.
        is_at_risk = np.abs(rows.features[picked]) >= self._smallest
        name, exact = None, np.empty((0, 0))
        for index in np.flatnonzero(is_at_risk.any(axis=0)).tolist():
            column = self._columns[index]
            if column.name != name:
                name, exact = column.name, _exact(batch.arrays[column.name], picked, column)
            element = index - self._first_feature[column.name]
            self._features[index].append(exact[is_at_risk[:, index], element])

    def finish(self, warn: Warn) -> None:
        messages = [
            *(_label_message(name, np.concatenate(parts)) for name, parts in self._labels.items()),
            *(
                _feature_message(self._names[index], self._columns[index], np.concatenate(parts))
                for index, parts in sorted(self._features.items())
            ),
        ]
        for message in [message for message in messages if message][:MAX_WARNINGS]:
            warn("precision_lost", message)


def _smallest_at_risk(column: Column) -> float:
    """Return the size from which a feature's values may merge in a way that matters."""
    if column.categories is not None:
        return np.inf
    return EXACT_WHOLE_NUMBERS if column.kind is ColumnType.INTEGER else SMALL_NUMBERS


def _exact(array: Any, picked: Array, column: Column) -> Array:
    """Return the picked rows of a column, unrounded, as a matrix with a column for each feature."""
    if arrays.is_text(array.type):
        return arrays.as_numbers(array)[picked, None]
    array = array.take(picked)
    if column.kind is ColumnType.VECTOR:
        return arrays.as_matrix(array, column.width)
    # Long ids stay integers, because even a float64 would merge them.
    is_integer = pa.types.is_integer(array.type)
    values: Array = array.fill_null(0).to_numpy() if is_integer else arrays.as_numbers(array)
    return values[:, None]


def _feature_message(name: str, column: Column, values: Array) -> str | None:
    """Return the warning for a feature's sampled values, or None if too few of them merge."""
    is_whole = bool((values % 1 == 0).all()) and column.kind is not ColumnType.DATETIME
    # Values that differ only by the noise of float64 arithmetic are the same value.
    distinct = np.unique(values if is_whole else values.astype(float).round(7))
    rounded = distinct.astype(np.float32)
    kept = len(np.unique(rounded))
    if len(distinct) - kept < len(distinct) * MAX_MERGED_SHARE:
        return None
    is_date = is_whole and _are_dates(distinct)
    are_codes = is_whole and len(distinct) * 2 <= len(values)
    if kept >= FEW_VALUES and not is_date and not are_codes:
        return None

    if column.kind is ColumnType.DATETIME:
        return (
            f"Column {name!r} has times that the model cannot tell apart, because XGBoost's "
            "float32 keeps a timestamp only to about 3 minutes. If they matter, subtract a fixed "
            "time and save the column as seconds."
        )
    advice = "If the last digits matter, subtract a fixed offset from the column."
    if is_date:
        advice = (
            "If they are dates, set data.csv.date_format to '%Y%m%d' for CSV, or else save them as "
            "dates. If they are codes, name it in data.categorical."
        )
        if distinct[0] >= 10**8:
            advice = advice.replace("%d", "%d%H%M%S"[: len(str(int(distinct[0]))) - 6])
    elif is_whole and column.kind is not ColumnType.VECTOR:
        advice = f"If they are ids or codes, name it in data.categorical. {advice}"
    first = int((np.diff(rounded) == 0).argmax())
    low, high = (int(value) if is_whole else float(value) for value in distinct[first : first + 2])
    return (
        f"Column {name!r} has values that the model cannot tell apart, such as {low} and {high}, "
        f"because XGBoost's float32 keeps about 7 digits. {advice}"
    )


def _are_dates(numbers: Array) -> bool:
    """Return whether sorted whole numbers look like 20240125, with or without hours and so on."""
    digits = len(str(int(numbers[0])))
    if digits not in (8, 10, 12, 14):
        return False
    dates = numbers // 10 ** (digits - 8)
    years, months, days = dates // 10_000, dates // 100 % 100, dates % 100
    is_valid = (years >= 1900) & (years < 2200) & (months >= 1) & (months <= 12)
    # A few placeholders such as 99991231 do not make the others anything but dates.
    return bool((is_valid & (days >= 1) & (days <= 31)).mean() >= 0.75)


def _label_message(name: str, values: Array) -> str | None:
    """Return the warning for a label's sampled values, or None if rounding hardly changes them."""
    if not len(values) or np.abs(values).max() < SMALL_NUMBERS:
        return None
    error = float(np.sqrt(np.mean((values - values.astype(np.float32)) ** 2)))
    spread = float(np.std((values - values[0]).round(7)))
    if not spread or error <= spread * MAX_LABEL_ERROR:
        return None
    return (
        f"XGBoost's float32 keeps about 7 digits, which changes the label {name!r} by about "
        f"{error:.3g}, against a standard deviation of {spread:.3g}. The metrics do not include "
        f"that error. Subtract an offset such as {int(values.min())} from the label, and add it to "
        "the predictions."
    )
