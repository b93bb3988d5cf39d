"""Choosing the objective and the classes."""

from collections.abc import Mapping
from typing import Any

from boostyard import params as xgboost_params
from boostyard.specs import DataSpec
from boostyard.spelling import listing, suggest
from boostyard_workers.data.errors import DataError, for_message
from boostyard_workers.data.plan import Column, ColumnType, Schema
from boostyard_workers.data.schema.column_stats import LabelStats
from boostyard_workers.data.schema.label_warnings import (
    NUMBERS_ADVICE,
    STRAY_ADVICE,
    looks_like_numbers,
    stray_classes,
)

CLASSIFICATION_OBJECTIVES = (
    *xgboost_params.BINARY_OBJECTIVES,
    *xgboost_params.MULTI_CLASS_OBJECTIVES,
)
SOFT_LABEL_OBJECTIVES = ("binary:logistic", "binary:logitraw")
"""The classification objectives whose labels may be probabilities instead of classes."""
MOST_IMPLIED_CLASSES = 100
"""A metric alone does not turn a label with more whole-number values than this into classes."""


def may_be_classes(params: Mapping[str, Any]) -> bool:
    """Return whether the label may hold classes: the objective is a classifier's, or is not set."""
    return params.get("objective") in (None, *CLASSIFICATION_OBJECTIVES)


def resolve_objective(
    schema: Schema, label_stats: LabelStats, data: DataSpec, params: Mapping[str, Any]
) -> str:
    """Return the objective in `params`, or else the default for the label.

    For a classifier, also store the classes as the `categories` of the schema's label column. Raise
    `label_mismatch` if the label does not suit the objective.
    """
    objective: str = params.get("objective") or _default_objective(
        schema, label_stats, data, params
    )
    labels = schema.roles.get("label", [])
    has_fractions = any(isinstance(value, float) and value % 1 for value in label_stats.values)
    has_classes = objective in CLASSIFICATION_OBJECTIVES and not (
        has_fractions and objective in SOFT_LABEL_OBJECTIVES
    )
    if has_classes and len(labels) == 1 and label_stats.values:
        labels[0].categories = _ordered_classes(labels[0], label_stats, objective, data, params)
        return objective

    for label in labels:
        if label.kind is ColumnType.TEXT and not label_stats.values:
            message = f"The label {label.name!r} has no value in any row. Check data.label."
            raise DataError("missing_label", message)
        if label.kind is ColumnType.TEXT:
            need = "several labels need" if len(labels) > 1 else f"{objective!r} needs"
            advice = f" {NUMBERS_ADVICE}" if looks_like_numbers(label_stats.values) else ""
            raise DataError(
                "label_mismatch",
                f"The label {label.name!r} holds text, such as "
                f"{for_message(next(iter(label_stats.values)))}, "
                f"but {need} numbers. To classify, give one label and drop params.objective."
                f"{advice}",
            )
    if data.positive_class is not None:
        message = f"data.positive_class is set, but {objective!r} has no classes here."
        message += " It needs a label of two values, and params.objective 'binary:logistic'."
        raise DataError("label_mismatch", message)
    return objective


def require_roles(schema: Schema, objective: str) -> None:
    """Raise unless a ranking objective has queries, and label bounds go with `survival:aft`."""
    if objective in xgboost_params.RANKING_OBJECTIVES and "qid" not in schema.roles:
        message = f"{objective!r} needs queries: set data.qid, or give LIBSVM a .query file."
        raise DataError("qid_needed", message)
    if (objective == "survival:aft") == ("label" in schema.roles):
        message = f"Label bounds go with 'survival:aft' alone, and the objective is {objective!r}."
        raise DataError("label_mismatch", message)


def _default_objective(
    schema: Schema, label_stats: LabelStats, data: DataSpec, params: Mapping[str, Any]
) -> str:
    """Choose an objective from the schema's roles, the label's values and the other settings."""
    if "label" not in schema.roles:
        return "survival:aft"
    if "qid" in schema.roles:
        return "rank:ndcg"
    labels, values = schema.roles["label"], label_stats.values
    is_text = labels[0].kind is ColumnType.TEXT
    if "num_class" in params or (is_text and len(values) > 2):
        return "multi:softprob"
    if is_text or values.keys() <= {0, 1}:
        return "binary:logistic"
    if len(labels) == 1 and all(_is_whole(float(value)) for value in values):
        return _implied_classifier(len(values), data, params) or "reg:squarederror"
    return "reg:squarederror"


def _implied_classifier(value_count: int, data: DataSpec, params: Mapping[str, Any]) -> str | None:
    """Return the classifier, if any, that the settings ask for with a label of whole numbers."""
    metrics = set(map(xgboost_params.family_of, params.get("eval_metric", [])))
    if metrics & set(xgboost_params.MULTI_CLASS_METRICS) and value_count <= MOST_IMPLIED_CLASSES:
        return "multi:softprob"
    if value_count > 2:
        # `auc` does not count here, because it may be meant for "0 against the rest".
        has_class_metric = bool(metrics & set(xgboost_params.CLASS_METRICS))
        is_implied = has_class_metric and value_count <= MOST_IMPLIED_CLASSES
        return "multi:softprob" if is_implied else None
    # A regressor's metric outweighs `scale_pos_weight`, which may be left over from another job.
    weighs_classes = params.get("scale_pos_weight", 1) != 1 and not metrics
    has_classifier_metric = bool(metrics & set(xgboost_params.CLASSIFIER_METRICS))
    if weighs_classes or has_classifier_metric or data.positive_class is not None:
        return "binary:logistic"
    return None


def _ordered_classes(
    label: Column,
    label_stats: LabelStats,
    objective: str,
    data: DataSpec,
    params: Mapping[str, Any],
) -> list[Any]:
    """Validate the label's classes, and return them in the order of their codes.

    The classes are sorted, except that `data.positive_class` comes last and so gets code 1.
    """
    classes = sorted(label_stats.values)
    label_has = f"The label {label.name!r} has"
    if not_whole := [
        value for value in classes if isinstance(value, float) and not _is_whole(value)
    ]:
        message = (
            f"{label_has} the value {not_whole[0]}, but {objective!r} needs text or whole numbers."
        )
        raise DataError("label_mismatch", message)
    classes = [int(value) if isinstance(value, float) else value for value in classes]
    if len(classes) > xgboost_params.MAX_CLASSES:
        message = (
            f"{label_has} over {xgboost_params.MAX_CLASSES:,} classes. Is it the right column?"
        )
        if label.kind is ColumnType.TEXT and looks_like_numbers(classes):
            message += f" It is text. {NUMBERS_ADVICE}"
        raise DataError("too_many_classes", message)
    if len(classes) == 1:
        message = (
            f"{label_has} one value only, {for_message(classes[0])}, so there is nothing to learn."
        )
        raise DataError("one_class", message)
    if objective in xgboost_params.BINARY_OBJECTIVES and len(classes) > 2:
        message = (
            f"{label_has} {len(classes):,} classes ({listing(classes)}), but {objective!r} takes"
        )
        message += " two. Set params.objective to 'multi:softprob'."
        if strays := stray_classes(label_stats.values):
            message += f" Or is {listing(strays)} a mistake? {STRAY_ADVICE}"
        raise DataError("label_mismatch", message)
    if params.get("num_class", len(classes)) != len(classes):
        message = (
            f"{label_has} {len(classes):,} classes ({listing(classes)}). Drop params.num_class."
        )
        raise DataError("label_mismatch", message)
    if data.positive_class is None:
        return classes

    positive, class_names = str(data.positive_class), [str(value) for value in classes]
    if len(classes) > 2:
        raise DataError(
            "label_mismatch", f"{label_has} over two classes. Drop data.positive_class."
        )
    if positive not in class_names:
        message = (
            f"{label_has} no class {positive!r} (data.positive_class). "
            f"{suggest(positive, class_names)}"
        )
        raise DataError("label_mismatch", message)
    return classes if class_names[1] == positive else classes[::-1]


def _is_whole(number: float) -> bool:
    """Return whether `number` is an integer that is small enough for a float to hold exactly."""
    return number.is_integer() and abs(number) <= 2**53
