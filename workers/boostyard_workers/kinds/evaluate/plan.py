"""The plan of an evaluate job."""

from pydantic import BaseModel

from boostyard.reports import Drift
from boostyard.views import Notice
from boostyard_app.common.messages import StoredObject
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.planning.pieces import Piece, PredictPlan
from boostyard_workers.engine.evaluation.inputs import TaskKind


class SecondModel(BaseModel):
    """The model of `compare_to`, which encodes the same rows in its own way."""

    model: StoredObject
    columns: Schema
    pieces: list[Piece]
    """The same rows as the plan's own pieces, in the same order, but perhaps cut elsewhere."""
    output_order: list[int]
    """For each output of the first model, the place of the same output in this model."""
    is_reversed: bool
    """For two classes, whether this model's positive class is the first model's negative class."""


class EvaluatePlan(PredictPlan):
    """The columns that this plan copies unencoded are those of `slices`, and the query id."""

    task: TaskKind
    second: SecondModel | None
    importance_rows: int
    """How many rows SHAP values are computed for."""
    drift: list[Drift] | None
    warnings: list[Notice]
    """The warnings of preparing, which the report repeats."""
