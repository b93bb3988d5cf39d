"""The first pass over the training data: categories, vector widths and label values."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard.params import MAX_CLASSES
from boostyard_workers.data.cells import arrays
from boostyard_workers.data.cells.cell_patterns import DATES, NUMBERS, Profile
from boostyard_workers.data.errors import DataError, Warn
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column, ColumnType, Schema

MAX_CATEGORIES = 100_000
MAX_FEATURES = 100_000
FEW_CATEGORIES = 30
UNIT = re.compile(r"(?<=\d) ?[^\W\d]{1,4}$")


@dataclass
class LabelStats:
    values: Counter[Any] = field(default_factory=Counter)
    """Incomplete once there are more than `MAX_CLASSES`."""
    labelled_rows: int = 0


def collect(
    schema: Schema, train: Sequence[Table], asked_categorical: Sequence[str], warn: Warn
) -> LabelStats:
    """Fill in the categories and widths that the schema lacks, and count the labels."""
    categories = [column for column in schema.features if column.categories == []]
    vectors = [each for each in schema.features if not each.width]
    targets = schema.roles.get("label") or [
        *schema.roles["label_lower_bound"],
        *schema.roles["label_upper_bound"],
    ]
    counts: dict[str, Counter[Any]] = {column.name: Counter() for column in categories}
    labels = LabelStats()
    for table in train:
        for batch in table.batches([*categories, *targets]):
            for column in categories:
                with batch.locating_errors(column.name):
                    values = arrays.as_values(batch.arrays[column.name], column.kind)
                counts[column.name].update(_value_counts(values))
                _limit_categories(column, len(counts[column.name]))
            is_labelled = np.ones(batch.rows, bool)
            for column in targets:
                with batch.locating_errors(column.name):
                    values = _label_values(batch.arrays[column.name], column)
                is_labelled &= np.asarray(values.is_valid())
                if len(labels.values) <= MAX_CLASSES:
                    labels.values.update(_value_counts(values))
            labels.labelled_rows += int(is_labelled.sum())

    rows = sum(table.rows for table in train)
    for column in categories:
        column.categories = sorted(counts[column.name])
        if not column.categories:
            column.kind, column.categories = ColumnType.EMPTY, None
        elif column.kind is ColumnType.TEXT and column.name not in asked_categorical:
            _warn_of_doubtful_text(column, rows, warn)
    for column in vectors:
        column.width = width_of(column, train)
    _check_features(schema)
    return labels


def _label_values(array: Any, column: Column) -> Any:
    if column.kind in (ColumnType.TEXT, ColumnType.BOOLEAN) or pa.types.is_signed_integer(
        array.type
    ):
        return arrays.as_values(array, column.kind)
    return pa.array(arrays.as_numbers(array), from_pandas=True)


def _value_counts(values: Any) -> dict[Any, int]:
    distinct, counts = pc.value_counts(values.drop_null())[: MAX_CATEGORIES + 1].flatten()
    return dict(zip(distinct.to_pylist(), counts.to_pylist(), strict=True))


def _limit_categories(column: Column, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise DataError(
            "too_many_categories",
            f"Column {column.name!r} has over {MAX_CATEGORIES:,} different values, so it is "
            "probably an id or free text. Leave it out with data.exclude.",
        )


def _warn_of_doubtful_text(column: Column, rows: int, warn: Warn) -> None:
    assert column.categories is not None
    count = len(column.categories)
    if count <= FEW_CATEGORIES:
        return
    keep_it = "If they are categories, name it in data.categorical."
    if count * 2 > rows:
        warn(
            "looks_like_id",
            f"Column {column.name!r} has {count:,} different values in {rows:,} rows, like an id. "
            f"The model may memorise it: leave it out with data.exclude. {keep_it}",
        )
    profile = Profile()
    profile.add(pa.array([UNIT.sub("", str(each).strip()) for each in column.categories]), None)
    if sum(profile.counts[shape] for shape in NUMBERS | DATES) * 2 > count:
        warn(
            "numbers_as_text",
            f"Column {column.name!r} is text, so it is read as {count:,} categories in no order, "
            f"but most look like numbers or dates. Save it as plain numbers or dates. {keep_it}",
        )


def width_of(column: Column, train: Sequence[Table]) -> int:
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
