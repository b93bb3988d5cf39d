"""How a cell may be written, and the errors for one that is not.

The workers apply these patterns with Arrow, and the scorer with `re`.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

MAX_VALUE_CHARACTERS = 60

MISSING_WORDS = ["na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "none", "<na>", "#n/a", "#na"]
MISSING_MARKS = ["?", "-", "--", ".", "\u2013", "\u2014", "\\n"]
PLAIN_NUMBER = r"[+-]?(0|[1-9]\d*)(\.\d*)?([eE][+-]?\d{1,3})?"
"""Matches text that is compared by value. A code with a leading zero, such as 000, is not."""
DIGITS = r"\d{1,18}"
"""Matches the text that may supply a feature of numbers, in a file whose columns have types."""
ZERO_FRACTION = r"\.0+$"
"""Matches the ending that text loses when it is compared with a category as a whole number."""
WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,18})(\.0+)?")

SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]
SPARK_SPARSE = 0
"""The `type` of a sparse Spark ML vector, which is a struct of type, size, indices and values."""
BAD_SPARSE_VECTOR = "has a sparse vector whose indices do not fit its values or its size."


def as_whole_numbers(categories: Sequence[Any]) -> list[int] | None:
    """Return the number that each text category spells, such as 501 for 00501 and 7 for 7.0.

    Return None unless all of them spell whole numbers, and no two the same one.
    """
    numbers = []
    for category in categories:
        if not (match := WHOLE_NUMBER.fullmatch(str(category))):
            return None
        numbers.append(int(match[1]))
    return numbers if len(set(numbers)) == len(numbers) else None


class BadCell(Exception):
    """An invalid value, raised by code that sees a column's cells but not which file they are in.

    A worker or the scorer turns it into an error that names the row, the column and any file.
    `position` is the cell's index in the batch. `complaint` is the rest of a sentence whose subject
    is the column, such as "is infinite."
    """

    def __init__(self, code: str, position: int, complaint: str) -> None:
        super().__init__(complaint)
        self.code = code
        self.position = position
        self.complaint = complaint


def raise_first_bad_cell(is_bad: npt.ArrayLike, code: str, complaint: Callable[[int], str]) -> None:
    """Raise `BadCell` for the first row in which `is_bad` has a true value, if there is one.

    `complaint` is called with that row's index, and returns the text of the error.
    """
    flags = np.asarray(is_bad)
    if flags.any():
        position = int(np.argwhere(flags)[0][0])
        raise BadCell(code, position, complaint(position))


def for_message(value: Any) -> str:
    """Format a value from the data for a message. Text is quoted, and truncated if it is long."""
    if isinstance(value, np.ndarray | np.generic):
        return str(value)
    if isinstance(value, str) and len(value) > MAX_VALUE_CHARACTERS:
        value = value[:MAX_VALUE_CHARACTERS] + "…"
    return repr(value)


def not_a_category(value: Any, position: int = 0) -> BadCell:
    """Return the error for a value, such as 2.5, that no category can be."""
    return BadCell(
        "bad_cell",
        position,
        f"has {for_message(value)}. Classes, categories and query ids are text or whole numbers. "
        "Save the column as one of those.",
    )


def wrong_length(length: int, width: int) -> str:
    """Return the complaint about a vector that does not have its column's width."""
    return f"has a vector of length {length}, where the first has {width}."
