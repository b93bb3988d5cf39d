"""Errors and warnings about the user's data. docs/reference/codes.md lists every code."""

from collections.abc import Callable

from boostyard.errors import BoostyardError
from boostyard.scoring.cells import BadCell as BadCell
from boostyard.scoring.cells import for_message as for_message
from boostyard.scoring.cells import raise_first_bad_cell as raise_first_bad_cell

Warn = Callable[[str, str], None]
"""A callback that adds a warning to the job. Its arguments are a code and a message."""


class DataError(BoostyardError):
    """A fault in the user's data. A retry would fail in the same way, so the job is not retried."""
