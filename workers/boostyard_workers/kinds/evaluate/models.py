"""What a model predicts, and whether a second model predicts the same."""

import json
from collections.abc import Sequence

import numpy as np

from boostyard import params as xgboost_params
from boostyard.errors import BoostyardError
from boostyard.spelling import counted, listing
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.engine.evaluation.inputs import TaskKind
from boostyard_workers.engine.models.input_models import InputModel

TASK_NAMES: dict[TaskKind, str] = {
    "binary": "one of two classes",
    "multiclass": "one of several classes",
    "regression": "numbers",
    "ranking": "an order within queries",
    "survival": "survival",
}


def task_of(model: InputModel) -> TaskKind:
    objective = model.params["objective"]
    if objective in xgboost_params.RANKING_OBJECTIVES:
        return "ranking"
    if objective.startswith("survival:"):
        return "survival"
    if model.classes:
        return "binary" if len(model.classes) == 2 else "multiclass"
    return "regression"


def match_outputs(model: InputModel, other: InputModel) -> tuple[list[int], bool]:
    """Return the `output_order` and `is_reversed` of a `SecondModel`.

    Raise `model_mismatch` if `other` predicts something else than `model`.
    """
    if _description(model) != _description(other):
        raise _mismatch(
            f"model predicts {_description(model)}, but compare_to {_description(other)}"
        )
    outputs = list(range(len(model.output_names)))
    if model.classes and other.classes:
        if set(model.classes) != set(other.classes):
            raise _mismatch(
                f"The classes of model are {listing(model.classes)}, but those of compare_to are "
                f"{listing(other.classes)}"
            )
        if len(outputs) == 1:
            return outputs, model.classes[1] != other.classes[1]
        return [other.classes.index(name) for name in model.classes], False
    if (
        sorted(model.output_names) == sorted(other.output_names)
        and model.output_names != other.output_names
    ):
        return [other.output_names.index(name) for name in model.output_names], False
    return outputs, False


def check_labels(
    labels: Sequence[str], model: InputModel, other: InputModel, table: Table, warn: Warn
) -> None:
    """Raise if `other` was trained on another column of the data than `labels` or `model` was."""
    theirs = labels_of(other)
    if not theirs or other.known.is_sparse or set(theirs) in (set(labels), set(labels_of(model))):
        return
    difference = f"The label is {listing(labels)}, but compare_to was trained on {listing(theirs)}"
    if all(map(table.has, theirs)):
        raise _mismatch(difference)
    warn("label_differs", f"{difference}. The comparison holds only if those mean the same.")


def labels_of(model: InputModel) -> list[str]:
    """Return the columns that the model records as its label, or as its label bounds."""
    return [name for role in model.roles if role.startswith("label") for name in model.roles[role]]


def _description(model: InputModel) -> str:
    """Return what a model predicts, in words that are equal for two models that can be compared."""
    task, objective, outputs = task_of(model), model.params["objective"], len(model.output_names)
    for kind in ("quantile", "expectile"):
        if objective == f"reg:{kind}error":
            alphas = sorted(np.ravel(json.loads(model.params[f"{kind}_alpha"])))
            return f"the {kind}s {', '.join(f'{alpha:.6g}' for alpha in alphas)}"
    if task == "survival":
        return f"{TASK_NAMES[task]} with {objective!r}"
    if task == "multiclass" or outputs == 1:
        return TASK_NAMES[task]
    return f"{TASK_NAMES[task]} with {counted(outputs, 'output')}"


def _mismatch(difference: str) -> BoostyardError:
    return BoostyardError("model_mismatch", f"{difference}. Evaluate each in a job of its own.")
