"""Errors and warnings about the user's data. docs/data.md lists every code."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from boostyard.errors import BoostyardError

MAX_VALUE_CHARACTERS = 60

Warn = Callable[[str, str], None]
"""A callback that adds a warning to the job. Its arguments are a code and a message."""


class DataError(BoostyardError):
    """A fault in the user's data. A retry would fail in the same way, so the job is not retried."""


class BadCell(Exception):
    """An invalid value, raised by code that sees a column's cells but not which file they are in.

    `Batch.locating_errors` turns it into a `DataError` that names the file, the row and the column.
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
