"""What is wrong with the data. docs/data.md lists every code."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from boostyard.errors import BoostyardError

MAX_VALUE_CHARACTERS = 60

Warn = Callable[[str, str], None]
"""Takes a code and a message."""


class DataError(BoostyardError):
    """It would come again, so the job is not restarted."""


class BadCell(Exception):
    """Raised by code that sees only a column's cells. The caller adds the file and the row."""

    def __init__(self, code: str, position: int, complaint: str) -> None:
        super().__init__(complaint)
        self.code = code
        self.position = position
        self.complaint = complaint


def refuse_any(is_bad: npt.ArrayLike, code: str, complaint: Callable[[int], str]) -> None:
    """Raise `BadCell` for the first row that has a true value."""
    flags = np.asarray(is_bad)
    if flags.any():
        position = int(np.argwhere(flags)[0][0])
        raise BadCell(code, position, complaint(position))


def for_message(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return str(value)
    if isinstance(value, str) and len(value) > MAX_VALUE_CHARACTERS:
        value = value[:MAX_VALUE_CHARACTERS] + "…"
    return repr(value)
