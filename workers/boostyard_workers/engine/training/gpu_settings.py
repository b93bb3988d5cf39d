"""Checking, while a job is prepared, that this XGBoost can train it on a GPU.

The tiny fit in `dry_run.py` runs on the CPU, so it accepts settings that only a GPU refuses.
"""

from collections.abc import Mapping
from typing import Any

import xgboost

from boostyard import params as xgboost_params
from boostyard.errors import BoostyardError
from boostyard.specs import ResourcesSpec
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import Schema
from boostyard_workers.engine.training.dry_run import CONSTRAINTS

VECTOR_LEAF_COMPLETE_IN = (3, 4)
"""The first XGBoost version whose `multi_output_tree` has all its features on a GPU."""


def check(
    resources: ResourcesSpec, params: Mapping[str, Any], schema: Schema, outputs: int, warn: Warn
) -> None:
    """Raise if the resolved `params` would fail on the job's GPUs, and warn if those would idle.

    Submission refuses what `gpu_problem` finds in a spec. Such a setting can still come from an
    `init_model`, or from a job that an earlier release accepted.
    """
    if not resources.gpus_per_rank:
        return
    if problem := xgboost_params.gpu_problem(params):
        name, message = problem
        if name != "booster":
            raise BoostyardError("invalid_params", f"params.{name}: {message}")
        warn("gpu_unused", message)
    is_vector_leaf = params.get("multi_strategy") == "multi_output_tree" and outputs > 1
    version = tuple(map(int, xgboost.__version__.split(".")[:2]))
    if not is_vector_leaf or params.get("booster") == "gblinear":
        return
    if version < VECTOR_LEAF_COMPLETE_IN and (cause := _vector_leaf_gap(resources, params, schema)):
        raise BoostyardError(
            "invalid_params",
            f"On a GPU, XGBoost {xgboost.__version__} cannot train 'multi_output_tree' with "
            f"{cause}. Use 'one_output_per_tree', ask for no GPU, or install XGBoost 3.4.",
        )


def _vector_leaf_gap(
    resources: ResourcesSpec, params: Mapping[str, Any], schema: Schema
) -> str | None:
    """Return what the job needs, if anything, that an older `multi_output_tree` lacks on a GPU."""
    if resources.ranks not in ("auto", 1) or (resources.min_ranks or 1) > 1:
        return "several ranks"
    if column := next((column for column in schema.features if column.categories), None):
        return f"categories, which {column.name!r} holds"
    return next((name for name in CONSTRAINTS if name in params), None)
