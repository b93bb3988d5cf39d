"""Measuring how far new data has moved from the data that a model was trained on."""

from collections.abc import Sequence

from boostyard.reports import Drift
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Rows
from boostyard_workers.engine.models.input_models import InputModel

ATTRIBUTE = "boostyard_profile"
"""The name of the booster attribute that holds the profile of the training data."""


def profile_of(sample: Rows, schema: Schema) -> str:
    """Return the profile, as JSON, of a sample of the training rows."""
    return "{}"


def measure(
    model: InputModel, schema: Schema, tables: Sequence[Table], warn: Warn
) -> list[Drift] | None:
    """Return the drift of each feature in a sample of `tables`, and warn if it is large.

    Return None if the model has no profile.
    """
    return None
