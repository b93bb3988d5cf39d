"""Matching a record's keys or a table's columns to a model's features, and encoding their rows."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import BoostyardError
from ..spelling import listing, nearest
from .cells import BadCell
from .columns import Column, ColumnType, KnownColumns
from .features import MISSING, UNSEEN, Feature, Number, Rules, for_column
from .floats import Array
from .libraries import column_name
from .tables import Cells, Table
from .values import is_list, is_spark_vector

BATCH_CELLS = 1 << 22
"""Roughly the most feature values of a table to encode at a time, which bounds memory use."""
LIBSVM_NAME = re.compile(r"f?(0|[1-9][0-9]{0,17})")

OnUnseen = Callable[[str, Any], None]
"""Is called with a column's name and an unseen category, and may raise `BadCell`."""


class _BaseMargin(Number):
    """Encodes a base margin, which every row must have."""

    def one(self, value: Any) -> Any:
        if (number := super().one(value)) != number:
            raise BadCell("bad_cell", 0, "has no value, but a base margin is a finite number.")
        return number

    def many(self, values: Array, kind: ColumnType) -> Array | None:
        numbers = super().many(values, kind)
        return None if numbers is None or np.isnan(numbers).any() else numbers


class Encoder:
    """Encodes rows as a float32 matrix of the model's features, followed by any base margins."""

    def __init__(self, known: KnownColumns, base_margin: Sequence[str], rules: Rules) -> None:
        self._known = known
        self._rules = rules
        # As in a job, 0 is a real base margin even if it is missing in the features.
        role_rules = replace(
            rules, missing=tuple(filter(None, rules.missing)), infinite_as_missing=False
        )
        self._margins = [_BaseMargin(_number(name), role_rules) for name in base_margin]
        self._named = [for_column(column, rules) for column in known.features or []]
        self._usual = [*self._named, *self._margins]
        self._usual_names = {feature.name for feature in self._usual}
        self._width = known.width + len(base_margin)
        self._unnamed = functools.lru_cache(2 * known.width)(self._new_unnamed)

    def record(
        self, record: Any, on_unseen: OnUnseen | None, row: int | None = None
    ) -> list[float]:
        """Return the numbers for one record. `row` is its position in a list, for messages."""
        if not isinstance(record, Mapping):
            subject = "A record" if row is None else f"Row {row:,}"
            message = f"{subject} must be a dict of columns, not a {type(record).__name__}."
            raise BoostyardError("not_a_record", message)
        if self._named and record.keys() >= self._usual_names:
            features = self._usual
        else:
            record = {column_name(key): value for key, value in record.items()}
            if self._known.is_sparse and (not record or any(map(LIBSVM_NAME.fullmatch, record))):
                return self._sparse_record(record, row)
            subject = "The record" if row is None else f"Row {row:,}"
            features = self._features(record.keys(), lambda name: [record[name]], subject)
        return self._encode_record(record, features, on_unseen, row)

    def batches(self, table: Table, most_rows: int, on_unseen: OnUnseen | None) -> Iterator[Array]:
        """Yield the numbers for a table's rows, in order, in matrices of at most `most_rows`."""
        positions = {name: position for position, name in enumerate(table.names)}

        def values_of(name: str) -> Any:
            return table.cells(positions[name], 0, table.rows).values if table.rows else []

        features = self._features(positions.keys(), values_of, "The table")
        counts = Counter(table.names)
        if repeated := [feature.name for feature in features if counts[feature.name] > 1]:
            message = f"The table has several columns named {listing(repeated)}. Keep one of each."
            raise BoostyardError("duplicate_column", message)
        step = max(1, min(most_rows, max(1024, BATCH_CELLS // self._width)))
        for start in range(0, table.rows, step):
            stop = min(table.rows, start + step)
            # The matrix is filled transposed, so that each column is written to contiguous memory.
            by_feature, offset = np.empty((self._width, stop - start), np.float32), 0
            for feature in features:
                cells = table.cells(positions[feature.name], start, stop)
                try:
                    numbers = _encode_cells(feature, cells, on_unseen)
                except BadCell as bad:
                    raise _located(bad, feature.name, start + bad.position) from None
                by_feature[offset : offset + feature.column.width] = numbers.T
                offset += feature.column.width
            yield np.ascontiguousarray(by_feature.T)

    @staticmethod
    def _encode_record(
        record: Mapping[str, Any],
        features: Sequence[Feature],
        on_unseen: OnUnseen | None,
        row: int | None,
    ) -> list[float]:
        numbers: list[float] = []
        try:
            for feature in features:
                number = feature.one(record[feature.name])
                if type(number) is list:
                    numbers += number
                    continue
                if number is UNSEEN and on_unseen:
                    on_unseen(feature.name, record[feature.name])
                numbers.append(number)
        except BadCell as bad:
            raise _located(bad, feature.name, row) from None
        return numbers

    def _sparse_record(self, record: Mapping[str, Any], row: int | None) -> list[float]:
        """Encode a record for a model of LIBSVM data, in which an absent entry is missing."""
        _require([feature.name for feature in self._margins], record.keys(), "The record")
        matches = filter(None, map(LIBSVM_NAME.fullmatch, record))
        names = {int(match[1]): match[0] for match in matches if int(match[1]) < self._known.width}
        features = [*(self._unnamed(name, 0) for name in names.values()), *self._margins]
        places = [*names, *range(self._known.width, self._width)]
        numbers = [MISSING] * self._width
        encoded = self._encode_record(record, features, None, row)
        for place, number in zip(places, encoded, strict=True):
            numbers[place] = number
        return numbers

    def _features(
        self, names: Collection[str], values_of: Callable[[str], Any], subject: str
    ) -> list[Feature]:
        """Return an encoder for each of the columns `names` that the model needs, in its order."""
        features: list[Feature] = []
        for feature in self._named:
            # A vector may be given as one column for each element.
            elements = feature.column.feature_names()
            if feature.name not in names and elements[0] in names:
                features += [self._unnamed(name, 0) for name in elements]
            else:
                features.append(feature)
        margins = [feature.name for feature in self._margins]
        _require([*(feature.name for feature in features), *margins], names, subject)
        if not self._named:
            others = [name for name in names if name not in margins]
            features = self._by_position(others, values_of, subject)
        return [*features, *self._margins]

    def _by_position(
        self, names: list[str], values_of: Callable[[str], Any], subject: str
    ) -> list[Feature]:
        """Return the encoders for a model whose features have no names."""
        width = self._known.width
        libsvm_names = [f"f{index}" for index in range(width)]
        if self._known.is_sparse and set(names) >= set(libsvm_names):
            names = libsvm_names
        features = [self._unnamed(name, _vector_width(values_of(name))) for name in names]
        if (given := sum(feature.column.width for feature in features)) != width:
            raise BoostyardError(
                "model_mismatch",
                f"The model has {width:,} features with no names. {subject} has {given:,}: "
                f"{listing(names)}. Give just the features, in the order of the training data.",
            )
        return features

    def _new_unnamed(self, name: str, vector_width: int) -> Feature:
        """Return the encoder for a column that the model does not name. Width 0 means a number."""
        vector = Column(name=name, kind=ColumnType.VECTOR, width=vector_width)
        return for_column(vector if vector_width else _number(name), self._rules)


def _number(name: str) -> Column:
    return Column(name=name, kind=ColumnType.NUMBER)


def _vector_width(values: Any) -> int:
    """Return the length of the first vector among `values`, or 0 if they are not vectors."""
    for value in values:
        if is_spark_vector(value):
            return int(value["size"] or len(value["values"]))
        if is_list(value):
            return len(value)
        if isinstance(values, np.ndarray):  # Its other rows are plain numbers too.
            break
    return 0


def _require(needed: Sequence[str], names: Collection[str], subject: str) -> None:
    if absent := [name for name in needed if name not in names]:
        similar = nearest(absent[0], set(names) - set(needed))
        hint = f"Did you mean {similar!r}? " if similar else ""
        raise BoostyardError(
            "column_not_found",
            f"{subject} has no column {listing(absent)}. {hint}The model needs all its features, "
            "and any base margin that it was trained with. Give None for a missing value.",
        )


def _encode_cells(feature: Feature, cells: Cells, on_unseen: OnUnseen | None) -> Array:
    """Return a matrix with each cell's numbers, or raise `BadCell` with the position of its row."""
    values, indices, numbers = cells.values, cells.indices, None
    try:
        if isinstance(values, np.ndarray):
            assert cells.kind is not None
            numbers = feature.many(values, cells.kind)
            if numbers is None and values.ndim == 1:
                values, inverse = np.unique(values, return_inverse=True)
                indices = inverse if indices is None else np.append(inverse, -1)[indices]
            if numbers is None and cells.is_time_of_day:
                # NumPy has no type for a time of day, and a feature of durations must refuse one.
                moments = np.asarray(values, "m8[us]") + np.datetime64(0, "us")
                values = [moment.time() for moment in moments.tolist()]
        if numbers is None:
            numbers = _encode_each(feature, values, on_unseen)
    except BadCell as bad:
        row = bad.position if indices is None else int((indices == bad.position).argmax())
        raise BadCell(bad.code, row, bad.complaint) from None
    numbers = numbers.reshape(len(values), feature.column.width)
    if indices is None:
        return numbers
    if (is_null := indices < 0).any():
        try:
            numbers = np.vstack([numbers, feature.one(None)])
        except BadCell as bad:
            raise BadCell(bad.code, int(is_null.argmax()), bad.complaint) from None
    return numbers[indices]


def _encode_each(feature: Feature, values: Any, on_unseen: OnUnseen | None) -> Array:
    numbers: list[Any] = []
    by_text: dict[str, Any] = {}
    try:
        for value in values:
            is_text = type(value) is str
            if not is_text or (number := by_text.get(value)) is None:
                number = feature.one(value)
                if is_text:
                    by_text[value] = number
                if number is UNSEEN and on_unseen:
                    on_unseen(feature.name, value)
            numbers.append(number)
    except BadCell as bad:
        raise BadCell(bad.code, len(numbers), bad.complaint) from None
    return np.array(numbers, np.float64)


def _located(bad: BadCell, name: str, row: int | None) -> BoostyardError:
    start = "Column" if row is None else f"In row {row:,} (counting from 0), column"
    return BoostyardError(bad.code, f"{start} {name!r} {bad.complaint}")
