"""Finds the values that equal one of the numbers that a spec or a model takes for missing."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from boostyard.scoring import floats
from boostyard.scoring.cells import PLAIN_NUMBER
from boostyard_workers.data.cells import arrays
from boostyard_workers.data.cells.cell_patterns import matches
from boostyard_workers.data.plan import ColumnType
from boostyard_workers.data.rows import Array

AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""Matches a number such as 9.999, whose value depends on the file's decimal mark."""


def numbers_among(texts: Iterable[str], decimal: str | None) -> list[float]:
    """Return the value of each text that is a number. `decimal` is `data.csv.decimal`."""
    numbers = []
    for text in map(str.strip, texts):
        if AMBIGUOUS_NUMBER.fullmatch(text) and not (decimal and decimal in text):
            continue
        plain = text.replace(",", ".")
        if re.fullmatch(PLAIN_NUMBER, plain, re.ASCII) and np.isfinite(float(plain)):
            numbers.append(float(plain))
    return numbers


def as_stored(numbers: Sequence[float], arrow_type: Any) -> Array:
    """Return `numbers` as a column of this type, or of vectors of it, would have stored them."""
    element_type = getattr(arrow_type, "value_type", arrow_type)
    bits = element_type.bit_width if types.is_floating(element_type) else 64
    return floats.as_stored(numbers, bits)


def is_among(array: Any, numbers: Sequence[float]) -> Array:
    """Return a mask of the numbers, booleans or texts in `array` that equal one of `numbers`."""
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if types.is_decimal(array.type):
        # Arrow's direct cast of a decimal can miss the nearest float.
        array = array.cast(pa.string()).cast(pa.float64())
    elif types.is_string(array.type):
        encoded = pc.dictionary_encode(array)
        texts = encoded.dictionary
        values = pc.if_else(matches(texts, PLAIN_NUMBER), texts, None).cast(pa.float64())
        array = values.take(encoded.indices)
    elif arrays.is_text(array.type):
        return is_among(array.cast(pa.string()), numbers)
    return np.isin(arrays.as_numbers(array), as_stored(numbers, array.type))


def without(array: Any, numbers: Sequence[float]) -> Any:
    """Return a column of numbers, booleans or text with null in place of each of `numbers`."""
    if not numbers:
        return array
    if arrays.is_text(array.type):
        array = arrays.as_values(array, ColumnType.TEXT)
    is_missing = is_among(array, numbers)
    if not is_missing.any():
        return array
    return array.take(pa.array(np.arange(len(array)), mask=is_missing))
