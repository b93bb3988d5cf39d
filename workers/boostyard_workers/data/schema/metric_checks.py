"""Checking that each metric measures what the objective predicts.

XGBoost computes most metrics for any objective, even where the number means nothing: `merror` of a
regressor is 0, and `logloss` of raw margins looks like a poor fit.
"""

from collections.abc import Sequence
from typing import Any

from boostyard import params as xgboost_params
from boostyard.params import (
    BINARY_METRICS,
    CLASS_METRICS,
    CURVE_METRICS,
    MULTI_CLASS_METRICS,
    MULTI_CLASS_OBJECTIVES,
    RANKING_METRICS,
)
from boostyard.spelling import listing
from boostyard_workers.data.errors import DataError, Warn, for_message
from boostyard_workers.data.plan import Schema

AFT_METRICS = ("aft-nloglik", "interval-regression-accuracy")
NEEDED_OBJECTIVES = {
    **dict.fromkeys(MULTI_CLASS_METRICS, MULTI_CLASS_OBJECTIVES),
    **dict.fromkeys(AFT_METRICS, ("survival:aft",)),
    "cox-nloglik": ("survival:cox",),
}
"""The metrics that suit only a few objectives, with those objectives."""
ONLY_METRICS = {
    **dict.fromkeys(MULTI_CLASS_OBJECTIVES, (*MULTI_CLASS_METRICS, *CURVE_METRICS, *CLASS_METRICS)),
    "survival:aft": AFT_METRICS,
}
"""The objectives that suit only a few metrics, with those metrics."""
ORDER_METRICS = (*CURVE_METRICS, *RANKING_METRICS, "ams")
"""The metrics that depend only on the order of the predictions, and not on their scale."""
UNSCALED_PREDICTIONS = {
    **dict.fromkeys(xgboost_params.RANKING_OBJECTIVES, ("scores that only order rows", "ndcg")),
    "binary:logitraw": ("log-odds", "auc"),
    "survival:cox": ("hazard ratios", "cox-nloglik"),
}
"""For each objective that predicts on another scale than its labels: that scale, and a metric."""


def check(schema: Schema, objective: str, metrics: Sequence[str], warn: Warn) -> None:
    """Raise for a metric that cannot suit the objective, and warn of one that may mislead."""
    for metric in metrics:
        if advice := _mismatch(xgboost_params.family_of(metric), objective, schema):
            message = f"The metric {metric!r} does not suit {objective!r}. {advice}"
            raise DataError("invalid_params", message)
    # Even the default metric of `binary:logitraw` is computed on log-odds.
    for metric in metrics or (["logloss"] if objective == "binary:logitraw" else []):
        if doubt := _doubt(metric, objective, schema):
            warn("doubtful_metric", f"The metric {metric!r} may mislead: {doubt}")
    warn_of_weighted_f1(metrics, schema.classes, warn)


def warn_of_weighted_f1(metrics: Sequence[str], classes: Sequence[Any] | None, warn: Warn) -> None:
    """Warn that with two classes, `f1` is not what scikit-learn and most people mean by F1."""
    if "f1" in metrics and classes and len(classes) == 2:
        warn(
            "weighted_f1",
            "The metric 'f1' is the mean of both classes' F1, weighted by class size, so it can be "
            "high for a model that never finds the rarer class. For the F1 of the positive class, "
            f"{for_message(classes[1])}, use 'f1_binary'.",
        )


def _mismatch(family: str, objective: str, schema: Schema) -> str | None:
    """Return what to change if metrics of this family cannot score the objective."""
    if objective not in (needed := NEEDED_OBJECTIVES.get(family, (objective,))):
        is_binary = objective in xgboost_params.BINARY_OBJECTIVES and family in MULTI_CLASS_METRICS
        other = repr(family.removeprefix("m")) if is_binary else "another metric"
        return f"Set params.objective to {needed[0]!r}, or choose {other}."
    if family not in (suitable := ONLY_METRICS.get(objective, (family,))):
        advice = f"Choose from {listing(suitable)}"
        if objective not in MULTI_CLASS_OBJECTIVES:
            return f"{advice}."
        if family in BINARY_METRICS:
            return f"{advice}. With two classes, params.objective can be 'binary:logistic' instead."
        return f"{advice}. To predict a number, give a numeric label and another params.objective."
    if family in CLASS_METRICS and not schema.classes:
        return (
            "It needs a classifier with one label of text or whole numbers. Set params.objective "
            "to 'binary:logistic' or 'multi:softprob'."
        )
    if family == "f1_binary" and schema.classes and len(schema.classes) > 2:
        return f"It needs two classes, and there are {len(schema.classes):,}. Choose 'f1_macro'."
    return None


def _doubt(metric: str, objective: str, schema: Schema) -> str | None:
    """Return why the metric may not mean what the user takes it to mean, if there is a reason."""
    family = xgboost_params.family_of(metric)
    if family in RANKING_METRICS and "qid" not in schema.roles:
        return "it takes each whole set as one query. To rank within queries, set data.qid."
    if family in (*CLASS_METRICS, *NEEDED_OBJECTIVES):
        return None
    # `error@0` gives its own threshold, which may be on any scale.
    if objective in UNSCALED_PREDICTIONS and not metric.startswith("error@"):
        scale, better = UNSCALED_PREDICTIONS[objective]
        if family not in ORDER_METRICS:
            return (
                f"{objective!r} predicts {scale}, which are not on the label's scale. Set "
                f"params.eval_metric to {better!r}, or choose another params.objective."
            )
    if objective == "binary:hinge" and family in ("logloss", *ORDER_METRICS):
        return (
            "'binary:hinge' predicts only 0 or 1, and no probability. Choose 'error', or set "
            "params.objective to 'binary:logistic'."
        )
    if schema.classes and family not in (*xgboost_params.CLASSIFIER_METRICS, *RANKING_METRICS):
        # On a probability, `rmse` is the root of the Brier score. It misleads only if the classes
        # are numbers, in whose units the user may read it.
        has_own_units = type(schema.classes[0]) is int and schema.classes != [0, 1]
        if has_own_units or family not in ("rmse", "mae"):
            return (
                f"it compares a probability with 0 and 1, which stand for {listing(schema.classes)}"
                ". Choose 'logloss', or set params.objective to a regressor's."
            )
    return None
