"""Dividing rows into slices by the values of a column."""

import itertools
import math
import sys
from collections.abc import Iterator
from datetime import time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import JsonValue

from boostyard.scoring.dates import TICKS_PER_SECOND
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.evaluation import ordering
from boostyard_workers.engine.evaluation.spill import Column, Scratch, Table

MAX_SLICES = 50
"""The most values or periods that get a slice of their own."""
MAX_NUMBERS = 32
"""A column with more distinct numbers than this is cut into deciles."""
MAX_COUNTED_VALUES = 100_000
MAX_COUNTED_BYTES = 32 << 20
"""Limits on the distinct texts that are counted to find the most common. Later ones are pooled."""
SAMPLE_ROWS = 200_000
POOLED = "(all other values)"
PERIODS = (("h", 1, "hour"), ("D", 1, "day"), ("D", 7, "week"), ("M", 1, "month"),
           ("M", 3, "quarter"), ("Y", 1, "year"), ("Y", 10, "decade"))  # fmt: skip
"""Each period's NumPy unit, its length in that unit, and its name, from shortest to longest."""
_NULL, _UNCOUNTED = 0, 1


class SliceColumn:
    """Collects one column's values, and then divides the rows by them."""

    def __init__(self, name: str, scratch: Scratch, seed: int) -> None:
        self._name, self._seed = name, seed
        self._table = Table(scratch)
        """Each row's `code`, which stands for its value or for null."""
        self._kind: str | None = None
        self._codes: dict[Any, int] = {}
        self._counted_bytes = 0
        self._is_complete = True
        """Whether every value so far has a code."""
        self._numbers = Column(scratch)
        self._is_float32 = False
        self.notes: list[str] = []

    def add(self, values: pa.ChunkedArray) -> None:
        array = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        if array.null_count == len(array):
            self._table.append(code=np.full(len(array), _NULL, np.int32))
            self._numbers.append(np.full(len(array), np.nan))
            return
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        kind, array = self._normalized(array)
        self._kind = kind if self._kind in (None, kind) else "text"
        if kind == "text":
            self._table.append(code=self._encode(array, MAX_COUNTED_VALUES))
            return
        numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        self._numbers.append(numbers)
        if self._is_complete and kind == "number":
            array = pc.if_else(pa.array(np.isnan(numbers)), None, array)
            self._table.append(code=self._encode(array, MAX_NUMBERS))
        else:
            self._table.append(code=np.where(np.isnan(numbers), _NULL, _UNCOUNTED).astype(np.int32))

    def _normalized(self, array: pa.Array) -> tuple[str, pa.Array]:
        """Return the column's kind, and its values as text or numbers. Dates become seconds."""
        types, kind = pa.types, array.type
        if types.is_timestamp(kind) or types.is_date(kind):
            if types.is_date(kind):
                array = array.cast(pa.timestamp("ms"))
            ticks = array.cast(pa.int64()).fill_null(0).to_numpy()
            is_null = array.is_null().to_numpy(zero_copy_only=False)
            return "date", pa.array(ticks // TICKS_PER_SECOND[array.type.unit], mask=is_null)
        if types.is_time(kind):
            return "time", pc.hour(array)
        if types.is_duration(kind):
            seconds = array.cast(pa.int64()).cast(pa.float64(), safe=False)
            return "number", pc.divide(seconds, TICKS_PER_SECOND[kind.unit])
        if types.is_integer(kind):
            return "number", array
        if types.is_floating(kind) or types.is_decimal(kind):
            self._is_float32 = types.is_float32(kind)
            return "number", array.cast(pa.float64(), safe=False)
        return "text", array.cast(pa.large_string()) if types.is_string_view(kind) else array

    def _encode(self, array: pa.Array, limit: int) -> Array:
        """Give codes to values in the order of their first rows, which chunks do not affect."""
        encoded = array.dictionary_encode()
        codes = np.full(len(encoded.dictionary) + 1, _NULL, np.int32)
        for index, value in enumerate(encoded.dictionary.to_pylist()):
            has_room = len(self._codes) < limit and self._counted_bytes < MAX_COUNTED_BYTES
            if has_room and value not in self._codes:
                self._counted_bytes += sys.getsizeof(value)
                self._codes[value] = len(self._codes) + 2
            codes[index] = self._codes.get(value, _UNCOUNTED)
        self._is_complete &= _UNCOUNTED not in codes
        result: Array = codes.take(encoded.indices.fill_null(len(codes) - 1).to_numpy())
        return result

    def split(self, rows: Table) -> Iterator[tuple[JsonValue, Table]]:
        """Yield each slice's value and rows, in the order of the values."""
        if self._kind == "date":
            names, codes = self._by_period()
        elif self._kind == "time":
            self.notes.append(f"The column {self._name!r} is sliced by the hour of the day.")
            names = [f"{time(hour):%H:00 to %H:59}" for hour in range(24)]
            codes = self._by_edges(np.arange(1, 24))
        elif self._kind == "number" and not self._is_complete:
            names, codes = self._by_decile()
        else:
            names, codes = self._by_value()
        parts = rows.split(codes, len(names) + 1)
        for name in [*names, None]:
            if (part := parts.pop(0)).rows:
                yield name, part

    def _by_value(self) -> tuple[list[JsonValue], Column]:
        counts = np.zeros(len(self._codes) + 2, np.int64)
        for (block,) in self._table.blocks("code"):
            counts += np.bincount(block, minlength=len(counts))
        values = sorted(self._codes, key=lambda value: (str(type(value)), value))
        common = set(sorted(values, key=lambda value: -counts[self._codes[value]])[:MAX_SLICES])
        kept = [value for value in values if value in common]
        slots = np.full(len(counts), len(kept), np.uint8)
        slots[[self._codes[value] for value in kept]] = np.arange(len(kept))
        slots[_NULL] = len(kept) + 1
        pooled = POOLED
        while pooled in common:
            pooled = f"({pooled})"
        if len(kept) < len(values) or counts[_UNCOUNTED]:
            among = "" if self._is_complete else f", among the first {len(values):,} in the data"
            self.notes.append(
                f"The column {self._name!r} has a slice for each of its {len(kept)} most common "
                f"values{among}. The other rows are in the slice {pooled!r}."
            )
        return [*map(self._shown, kept), pooled], self._table.derive(slots.take, "code")

    def _shown(self, value: Any) -> JsonValue:
        if isinstance(value, float):
            if not math.isfinite(value):
                return str(value)
            return float(str(np.float32(value))) if self._is_float32 else value
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        return value if isinstance(value, str | int) else str(value)

    def _by_edges(self, edges: Array) -> Column:
        """Return codes for the ranges that start at each edge, with the last code for null."""

        def codes(numbers: Array) -> Array:
            result = len(edges) - ordering.bin_codes(-numbers, -edges)
            result[np.isnan(numbers)] = len(edges) + 1
            return result

        return Column(self._table.scratch, map(codes, self._numbers.blocks()))

    def _decile_edges(self) -> tuple[Array, Array]:
        """Return the deciles of a sample of the numbers, and the sorted sample."""
        present = Table(self._table.scratch)
        for block in self._numbers.blocks():
            present.append(number=block[~np.isnan(block)])
        (numbers,) = ordering.sample(present, SAMPLE_ROWS, self._seed, "number")
        numbers.sort()
        edges = np.unique(numbers[len(numbers) * np.arange(1, 10) // 10])
        if edges[0] == numbers[0]:
            # The lowest value fills a tenth or more, so the next range starts just after it.
            edges = np.union1d(edges[1:], numbers[numbers > numbers[0]][:1])
        return edges if len(edges) else numbers[:1], numbers

    def _by_decile(self) -> tuple[list[JsonValue], Column]:
        edges, numbers = self._decile_edges()
        edges = np.unique([_rounded(edge, numbers) for edge in edges])
        self.notes.append(
            f"The column {self._name!r} has more than {MAX_NUMBERS} values, so it is cut into "
            "ranges of about a tenth of the rows."
        )
        texts = [str(self._shown(edge)).removesuffix(".0") for edge in edges.tolist()]
        # The float32 that is written as 0.7 is a little less, yet belongs in the range from 0.7.
        return _range_names(texts), self._by_edges(
            edges.astype(np.float32) if self._is_float32 else edges
        )

    def _by_period(self) -> tuple[list[JsonValue], Column]:
        extremes = [
            (np.fmin.reduce(block), np.fmax.reduce(block)) for block in self._numbers.blocks()
        ]
        span = np.array([np.nanmin(extremes), np.nanmax(extremes)], np.int64).astype("M8[s]")
        has_hours = any((block % 86400 > 0).any() for block in self._numbers.blocks())
        for unit, length, period in PERIODS[0 if has_hours else 1 :]:
            # Weeks start on Monday, which was day 4 of 1970.
            offset = 4 if period == "week" else 0
            first, last = (span.astype(f"M8[{unit}]").astype(np.int64) - offset) // length
            if last - first < MAX_SLICES:
                starts = (np.arange(first, last + 1) * length + offset).astype(f"M8[{unit}]")
                self.notes.append(
                    f"The column {self._name!r} is sliced by {period}, in UTC if it has a zone."
                )
                names = [_period_name(start, period) for start in starts]
                return names, self._by_edges(starts[1:].astype("M8[s]").astype(np.float64))
        edges, _ = self._decile_edges()
        self.notes.append(
            f"The column {self._name!r} spans centuries, so it is cut into ranges of about a tenth "
            "of the rows."
        )
        texts = np.datetime_as_string(edges.astype(np.int64).astype("M8[s]"), "auto").tolist()
        return _range_names(texts), self._by_edges(edges)


def _rounded(edge: float, numbers: Array) -> float:
    """Return the shortest number that cuts the sorted `numbers` at nearly the same place."""
    for digits in range(17):
        rounded = float(f"{edge:.{digits}e}")
        wanted, found = np.searchsorted(numbers, [edge, rounded])
        if abs(wanted - found) <= len(numbers) / 200:
            break
    return rounded


def _range_names(edges: list[str]) -> list[JsonValue]:
    inner = [f"{low} to < {high}" for low, high in itertools.pairwise(edges)]
    return [f"< {edges[0]}", *inner, f">= {edges[-1]}"]


def _period_name(start: np.datetime64, period: str) -> JsonValue:
    if period == "quarter":
        return f"{start.astype('M8[Y]')}-Q{int(start.astype(np.int64)) % 12 // 3 + 1}"
    forms = {"hour": "{}:00", "week": "week of {}", "decade": "{}s"}
    return forms.get(period, "{}").format(str(start))
