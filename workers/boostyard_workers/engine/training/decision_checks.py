"""Checking, before any training, that a job's `calibrate` and `threshold` suit its model."""

from collections.abc import Mapping

import xgboost

from boostyard.errors import BoostyardError
from boostyard.params import MULTI_CLASS_OBJECTIVES
from boostyard.specs import CalibrationSpec, TrainSpec
from boostyard.spelling import listing
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import DataPlan
from boostyard_workers.data.schema import metric_checks
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.models.input_models import InputModel

PROBABILITY_OBJECTIVES = ("binary:logistic", "binary:logitraw", *MULTI_CLASS_OBJECTIVES)
"""The classifiers' objectives whose margins give a probability."""


def check(spec: TrainSpec, data: DataPlan, model: InputModel | None, warn: Warn) -> None:
    """Raise if the objective or the classes rule a setting out, and warn of what `model` loses."""
    classes = data.columns.classes
    for field in ("calibrate", "threshold"):
        if not getattr(spec, field) or (classes and data.objective in PROBABILITY_OBJECTIVES):
            continue
        raise BoostyardError(
            "invalid_params",
            f"{field} needs the probabilities of classes, which {data.objective!r} does not give "
            f"with this label. Drop {field}, or give one label of text or whole numbers and set "
            "params.objective to 'binary:logistic' or 'multi:softprob'.",
        )
    if classes and len(classes) > 2:
        has = f"needs two classes, but the label has {len(classes):,} ({listing(classes)})"
        if spec.threshold:
            raise BoostyardError("invalid_params", f"threshold {has}. Drop it.")
        if isinstance(spec.calibrate, CalibrationSpec) and spec.calibrate.shift:
            raise BoostyardError("invalid_params", f"calibrate.shift {has}. Give only the scale.")
    if spec.threshold == "f1":
        metric_checks.warn_of_weighted_f1(["f1"], classes, warn)

    if model and model.threshold and not spec.threshold:
        warn(
            "not_inherited",
            f"init_model has the threshold {model.threshold}, but more rounds change the "
            "probabilities, so the new model has none and cuts at 0.5. Set threshold again.",
        )
    if model and model.is_calibrated and not spec.calibrate:
        warn(
            "not_inherited",
            "init_model is calibrated, but more rounds undo a calibration. Set calibrate again.",
        )


def check_held_out_rows(
    spec: TrainSpec, matrices: Mapping[str, xgboost.DMatrix], group: Group
) -> None:
    """Raise unless the rows that a setting is fitted to have two classes. Every rank calls this."""
    fitted, name = spec.fitted_settings(), spec.held_out_set()
    if not fitted or name is None:
        return
    labels, weights = matrices[name].get_label(), matrices[name].get_weight()
    labels = labels[weights > 0] if weights.size else labels
    highest = group.allreduce_max(int(labels.max(initial=0)))
    if not group.allreduce_max(int((labels < highest).any())):
        raise BoostyardError(
            "one_class",
            f"{fitted[0]} is fitted to the set {name!r}, but the rows that count there all have "
            f"one class. Hold out more rows, or drop {fitted[0]}.",
        )
