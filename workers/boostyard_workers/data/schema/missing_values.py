"""Deciding where `data.missing` applies, and warning if "missing" may not mean what is intended."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard.specs import DataSpec
from boostyard.spelling import listing
from boostyard_workers.data.cells import arrays, missing_numbers
from boostyard_workers.data.cells.cell_values import CellFormat
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.formats.csv.csv_files import NULL_VALUES_KEY
from boostyard_workers.data.formats.tables import Batch, Table
from boostyard_workers.data.plan import TIME_UNITS, Column, ColumnType, Schema
from boostyard_workers.data.schema.column_types import NOT_WRITTEN_AS_NUMBERS, NUMERIC

MAX_SEARCHED_VALUES = 1 << 26
"""How many values are searched for a number before giving up, so that a warning stays cheap."""


def apply(
    schema: Schema, data: DataSpec, inherited: Sequence[float], tables: Sequence[Table], warn: Warn
) -> None:
    """Fill in the schema's missing numbers, from the spec and the input model's `inherited` ones.

    Warn of a number or a null value in the spec that has no effect.
    """
    schema.missing = sorted({*inherited, *data.missing})
    real_labels = {0.0, *_class_numbers(schema, tables)}
    schema.missing_in_roles = [number for number in schema.missing if number not in real_labels]
    # The zeros of LIBSVM data are its absent entries, which no search would find.
    expected = [*inherited, *([0] if schema.is_sparse else [])]
    given = [number for number in dict.fromkeys(data.missing) if number not in expected]
    _warn_of_unmatched_numbers(given, schema, tables, warn)
    if data.csv.null_values:
        _warn_of_unmatched_null_values(data, schema, tables, warn)
    _warn_of_null_values_in_typed_files(data, schema, tables, warn)


def _class_numbers(schema: Schema, tables: Sequence[Table]) -> set[float]:
    """Return the numbers that are certainly real labels, whatever `data.missing` says.

    They are the input model's classes, or the two values of a label that is 0 and 1, or -1 and 1.
    """
    if not schema.missing:
        return set()
    if schema.classes:
        names = (name if isinstance(name, str) else str(int(name)) for name in schema.classes)
        return set(missing_numbers.numbers_among(names, "."))
    labels = [column for column in schema.roles.get("label", []) if column.kind in NUMERIC]
    found: set[float] = set()
    others = [number for number in schema.missing if number not in (-1, 0, 1)]
    if labels and {-1, 1} & set(schema.missing):
        for batch in _batches(labels, tables):
            for array in batch.arrays.values():
                numbers = arrays.as_numbers(missing_numbers.without(array, others))
                found.update(np.unique(numbers[~np.isnan(numbers)])[:3].tolist())
            if not (found <= {0, 1} or found <= {-1, 1}):
                return set()
    return found if len(found) == 2 else set()


def _warn_of_unmatched_numbers(
    given: Sequence[float], schema: Schema, tables: Sequence[Table], warn: Warn
) -> None:
    not_in_features = _absent_numbers(given, schema.features, tables) or []
    # A number among dates or booleans is gone once their cells are parsed.
    parsed = [column.name for column in schema.features if column.kind in NOT_WRITTEN_AS_NUMBERS]
    not_in_features = [
        number for number in not_in_features if not _may_be_in_cells([number], parsed, tables)
    ]
    only_for_features = [each for each in not_in_features if each not in schema.missing_in_roles]
    roles = [column for role in schema.roles if role != "qid" for column in schema.roles[role]]
    others = [number for number in not_in_features if number not in only_for_features]
    if unmatched := [*only_for_features, *(_absent_numbers(others, roles, tables) or [])]:
        note = " In a label, 0 and the classes are never missing." if only_for_features else ""
        warn(
            "missing_not_found",
            f"data.missing has {_listed(unmatched)}, which made no value missing. Check it against "
            f"the files, to the last digit.{note if roles else ''}",
        )


def _absent_numbers(
    numbers: Sequence[float], columns: Sequence[Column], tables: Sequence[Table]
) -> list[float] | None:
    """Return those of `numbers` that no value in `columns` equals.

    The search ends when all have been found. Return None if it gave up before the last row.
    """
    absent, searched = list(numbers), 0
    columns = [column for column in columns if column.kind not in (*TIME_UNITS, ColumnType.EMPTY)]
    for batch in _batches(columns, tables) if absent and columns else ():
        if searched > MAX_SEARCHED_VALUES:
            return None
        for column in columns:
            with batch.locating_errors(column.name):
                values = _scalars(batch.arrays[column.name], column)
            searched += len(values)
            found = pc.unique(values.filter(missing_numbers.is_among(values, absent)))
            absent = [
                number for number in absent if not missing_numbers.is_among(found, [number]).any()
            ]
            if not absent:
                return []
    return absent


def _scalars(array: Any, column: Column) -> Any:
    """Return a column's values as one flat array, with the elements of any vectors."""
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.float64())
    if column.kind is ColumnType.SPARSE:
        return array.flatten().flatten()[1]
    if arrays.is_text(array.type):
        return arrays.trimmed(arrays.as_values(array, ColumnType.TEXT))
    if column.kind is not ColumnType.VECTOR:
        return array
    if not pa.types.is_struct(array.type):
        return array.flatten()
    stored = array.flatten()[-1].flatten()
    omits_zeros = len(stored) < np.nansum(arrays.vector_lengths(array))
    return pa.concat_arrays([stored, pa.array([0] * bool(omits_zeros), stored.type)])


def _warn_of_unmatched_null_values(
    data: DataSpec, schema: Schema, tables: Sequence[Table], warn: Warn
) -> None:
    """Warn of each entry of `data.csv.null_values` that no file of text has."""
    text_tables = [table for table in tables if table.format in ("csv", "xlsx", "jsonl")]
    if not text_tables:
        return
    found = {
        text for table in text_tables for text in json.loads(table.schema.metadata[NULL_VALUES_KEY])
    }
    names = [column.name for column in schema.columns()]
    unmatched = [
        text
        for text in data.csv.null_values
        if text.strip()
        and text not in found
        and not _may_be_in_cells(
            missing_numbers.numbers_among([text], data.csv.decimal), names, text_tables
        )
    ]
    if unmatched:
        warn(
            "missing_not_found",
            f"data.csv.null_values has {listing(unmatched)}, which no cell matches. Text must "
            "match exactly, in upper and lower case too.",
        )


def _may_be_in_cells(
    numbers: Sequence[float], names: Sequence[str], tables: Sequence[Table]
) -> bool:
    """Return whether an untyped cell spells one of `numbers`, or there are too many to search."""
    searched = 0
    for table in tables if numbers else ():
        untyped = [name for name in names if table.is_untyped(name)]
        for batch in table.raw(untyped) if untyped else ():
            for name, cells in batch.arrays.items():
                searched += len(cells)
                mark = table.cell_formats.get(name, CellFormat()).decimal
                plain = pc.replace_substring(pc.unique(cells), "," if mark == "." else ".", "")
                plain = pc.replace_substring(plain, ",", ".")
                if searched > MAX_SEARCHED_VALUES or missing_numbers.is_among(plain, numbers).any():
                    return True
    return False


def _warn_of_null_values_in_typed_files(
    data: DataSpec, schema: Schema, tables: Sequence[Table], warn: Warn
) -> None:
    """Warn if the null values of the spec or the model would be taken for values in some file."""
    names = [column.name for column in schema.features]
    typed = [table for table in tables if not all(map(table.is_untyped, names))]
    json_tables = [table for table in typed if table.format == "jsonl"]
    others = [table for table in typed if table.format != "jsonl"]
    texts, numbers = [], []
    for text in dict.fromkeys([*schema.csv.null_values, *data.csv.null_values]) if typed else ():
        if value := missing_numbers.numbers_among([text], data.csv.decimal):
            # Null values do apply to JSON's strings, so only a number that is left over matters.
            is_passed_over = value[0] not in schema.missing and bool(
                others or not _absent_numbers(value, schema.features, json_tables)
            )
        else:
            # A job's own words, such as NULL, are expected only in text. A model's may be anywhere.
            is_passed_over = bool(others) and text not in data.csv.null_values
        if is_passed_over:
            texts.append(text)
            numbers += value
    if texts:
        name = (others or typed)[0].file.name
        advice = f" To apply numbers to every format, set data.missing to [{_listed(numbers)}]."
        warn(
            "null_values_not_applied",
            f"The null values {listing(texts)} are for cells of text, as in CSV, and "
            f"{name} stores its values with types.{advice if numbers else ''}",
        )


def warn_of_zeros(
    schema: Schema, model_is_sparse: bool, tables: Sequence[Table], warn: Warn
) -> None:
    """Warn if a zero that LIBSVM leaves out may be missing to the model and not in the data.

    Also warn of the reverse. `model_is_sparse` says that the model was trained on LIBSVM.
    """
    if 0 in schema.missing or schema.is_sparse == model_is_sparse:
        return
    if model_is_sparse and _absent_numbers([0], schema.features, tables) == []:
        warn(
            "zeros_or_missing",
            "The model was trained on LIBSVM, where an absent entry is missing. This data has "
            "zeros, which are values and can score very differently. If they stand for absent "
            "entries, set data.missing to [0].",
        )
    elif schema.is_sparse and _has_absent_entries(schema.features[0], tables[0]):
        warn(
            "zeros_or_missing",
            "An absent LIBSVM entry is missing, not 0, and the model does not record that it was "
            "trained so. If it was trained on dense rows with zeros, give the data as Parquet or "
            "CSV with its zeros. If zeros were absent or missing, set data.missing to [0].",
        )


def _has_absent_entries(column: Column, table: Table) -> bool:
    """Return whether the first rows of a LIBSVM file leave out any of the model's features."""
    batch = next(table.batches([column]))
    return len(batch.arrays[column.name].flatten()) < batch.rows * column.width


def _batches(columns: Sequence[Column], tables: Sequence[Table]) -> Iterator[Batch]:
    # The width of a vector may not be known yet, and it decides how many rows a batch has.
    sized = [
        column if column.width else column.model_copy(update={"width": 1024}) for column in columns
    ]
    for table in tables:
        yield from table.batches(sized)


def _listed(numbers: Sequence[float]) -> str:
    return listing(
        int(number) if number.is_integer() and abs(number) < 1e16 else number for number in numbers
    )
