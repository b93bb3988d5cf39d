"""Warnings that a train job's scores may not mean what they seem to."""

from collections.abc import Mapping

from boostyard.specs import TrainSpec
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import Plan
from boostyard_workers.data.rows import Rows
from boostyard_workers.engine.training.history import History


def warn_of_data(spec: TrainSpec, plan: Plan, sample: Rows, is_in_sweep: bool, warn: Warn) -> None:
    """Give the warnings that the spec and a sample of the training rows show."""


def warn_of_result(
    spec: TrainSpec,
    plan: Plan,
    history: History,
    importance: Mapping[str, float],
    is_in_sweep: bool,
    warn: Warn,
) -> None:
    """Give the warnings that the final model and its scores show."""
