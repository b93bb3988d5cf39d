"""Finding categories, vector widths and label values, after the column types are inferred."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard.params import MAX_CLASSES
from boostyard_workers.data.cells import arrays, missing_numbers
from boostyard_workers.data.cells.categories import Categories
from boostyard_workers.data.cells.cell_patterns import DATES, NUMBERS, Profile
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column, ColumnType, Schema

MAX_CATEGORIES = 100_000
MAX_FEATURES = 100_000
FEW_CATEGORIES = 30
"""A text column with at most this many categories gets no warning that it may be ids or numbers."""
UNIT_SUFFIX = re.compile(r"(?<=\d) ?[^\W\d]{1,4}$")
"""Matches a unit of up to four letters after a number, such as the `kg` in `70 kg`."""


@dataclass
class LabelStats:
    """What `collect` counted in the label columns."""

    values: Counter[Any] = field(default_factory=Counter)
    """How often each label value occurs. Counting stops past `MAX_CLASSES` distinct values."""
    labelled_rows: int = 0
    """The number of rows that have a value in every label column."""


def collect(
    schema: Schema, train: Sequence[Table], declared_categorical: Sequence[str], warn: Warn
) -> LabelStats:
    """Fill in the categories and widths that `schema` lacks, and return the label counts.

    `declared_categorical` is `data.categorical`. Those columns get no warning that they look like
    ids or numbers, because the user has said that they are categories.
    """
    category_columns = [column for column in schema.features if column.categories == []]
    vector_columns = [column for column in schema.features if not column.width]
    label_columns = schema.roles.get("label") or [
        *schema.roles["label_lower_bound"],
        *schema.roles["label_upper_bound"],
    ]
    found: dict[str, set[Any]] = {column.name: set() for column in category_columns}
    normalizes_text = schema.csv.normalizes_text
    readers = {
        column.name: Categories(column, missing, normalizes_text)
        for columns, missing in [
            (category_columns, schema.missing),
            (label_columns, schema.missing_in_roles),
        ]
        for column in columns
    }
    labels = LabelStats()
    for table in train:
        for batch in table.batches([*category_columns, *label_columns]):
            for column in category_columns:
                with batch.locating_errors(column.name):
                    values = _distinct(batch.arrays[column.name], column, readers[column.name])
                found[column.name].update(values[: MAX_CATEGORIES + 1].to_pylist())
                _check_category_count(column, len(found[column.name]))
            is_labelled = np.ones(batch.rows, bool)
            for column in label_columns:
                with batch.locating_errors(column.name):
                    values = _label_values(
                        batch.arrays[column.name], column, readers[column.name], schema
                    )
                is_labelled &= np.asarray(values.is_valid())
                if len(labels.values) <= MAX_CLASSES:
                    labels.values.update(_value_counts(values))
            labels.labelled_rows += int(is_labelled.sum())

    rows = sum(table.rows for table in train)
    for column in category_columns:
        column.categories = sorted(found[column.name])
        if not column.categories:
            column.kind, column.categories = ColumnType.EMPTY, None
        elif column.kind is ColumnType.TEXT and column.name not in declared_categorical:
            is_inferred = all(table.is_untyped(column.name) for table in train)
            _warn_if_not_categories(column, rows, is_inferred, warn)
    for column in vector_columns:
        column.width = width_of(column, train)
    _check_features(schema)
    return labels


def _distinct(array: Any, column: Column, reader: Categories) -> Any:
    """Return the distinct categories of a batch."""
    if column.kind is ColumnType.TEXT:
        # Trimming only the distinct texts is much faster than trimming every row.
        array = pc.unique(arrays.as_values(array, column.kind))
    return pc.unique(reader.values(array)).drop_null()


def _label_values(array: Any, column: Column, reader: Categories, schema: Schema) -> Any:
    """Return a label column's values in a form that can be counted, with NaN turned into null."""
    if column.kind in (ColumnType.TEXT, ColumnType.BOOLEAN) or pa.types.is_signed_integer(
        array.type
    ):
        return reader.values(array)
    array = missing_numbers.without(array, schema.missing_in_roles)
    return pa.array(arrays.as_numbers(array), from_pandas=True)


def _value_counts(values: Any) -> dict[Any, int]:
    """Count each non-null value, keeping only enough values to detect too many categories."""
    distinct, counts = pc.value_counts(values.drop_null())[: MAX_CATEGORIES + 1].flatten()
    return dict(zip(distinct.to_pylist(), counts.to_pylist(), strict=True))


def _check_category_count(column: Column, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise DataError(
            "too_many_categories",
            f"Column {column.name!r} has over {MAX_CATEGORIES:,} different values, so it is "
            "probably an id or free text. Leave it out with data.exclude.",
        )


def _warn_if_not_categories(column: Column, rows: int, is_inferred: bool, warn: Warn) -> None:
    """Warn if a text column looks like ids, or like numbers or dates that were saved as text.

    `is_inferred` says that no file stores the column with a type.
    """
    assert column.categories is not None
    count = len(column.categories)
    if count <= FEW_CATEGORIES:
        return
    advice = "If they are categories, name it in data.categorical."
    if count * 2 > rows:
        warn(
            "looks_like_id",
            f"Column {column.name!r} has {count:,} different values in {rows:,} rows, like an id. "
            f"The model may memorise it: leave it out with data.exclude. {advice}",
        )
    profile = Profile()
    profile.add(
        pa.array([UNIT_SUFFIX.sub("", str(category).strip()) for category in column.categories]),
        None,
    )
    # Inference has already warned of the zero-padded codes that it took for text.
    if is_inferred and any(re.fullmatch(r"0\d+", str(name)) for name in column.categories):
        return
    if sum(profile.counts[pattern] for pattern in NUMBERS | DATES) * 2 > count:
        warn(
            "numbers_as_text",
            f"Column {column.name!r} is text, so it is read as {count:,} categories in no order, "
            f"but most look like numbers or dates. Save it as plain numbers or dates. {advice}",
        )


def width_of(column: Column, train: Sequence[Table]) -> int:
    """Return how many features a vector or sparse column becomes.

    A vector column is as wide as its first non-empty vector. A sparse column is one wider than its
    highest index in any table.
    """
    width = 0
    for table in train:
        for batch in table.raw([column.name], width=1024):
            array = batch.arrays[column.name]
            if column.kind is ColumnType.SPARSE:
                width = max(width, (pc.max(array.flatten().field("index")).as_py() or 0) + 1)
            elif (lengths := arrays.vector_lengths(array))[lengths > 0].size:
                return int(lengths[lengths > 0][0])
    if not width:
        message = (
            f"Column {column.name!r} holds only empty vectors. Leave it out with data.exclude."
        )
        raise DataError("unusable_column", message)
    return width


def _check_features(schema: Schema) -> None:
    """Reject too many features, and feature names that XGBoost cannot store or tell apart."""
    if schema.width > MAX_FEATURES:
        message = f"The data has {schema.width:,} features; the limit is {MAX_FEATURES:,}."
        raise DataError("too_many_features", message)
    for column in schema.features:
        if "\0" in column.name:
            message = (
                f"XGBoost cannot store the NUL in the name {column.name!r}. Rename the column."
            )
            raise DataError("unusable_column", message)
    name, count = Counter(schema.feature_names()).most_common(1)[0]
    if count > 1:
        message = f"An element of a vector and another column would both be named {name!r}."
        raise DataError("duplicate_column", f"{message} Rename the column.")
