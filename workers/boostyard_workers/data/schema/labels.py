"""Choosing the objective and the classes, and validating each row's labels and weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from boostyard import params as xgboost_params
from boostyard.specs import DataSpec
from boostyard.spelling import listing, suggest
from boostyard_workers.data.cells.cell_patterns import MISSING_MARKS, MISSING_WORDS
from boostyard_workers.data.errors import DataError, Warn, for_message, raise_first_bad_cell
from boostyard_workers.data.formats.tables import Batch
from boostyard_workers.data.plan import Column, ColumnType, Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.schema.column_stats import LabelStats

CLASSIFICATION_OBJECTIVES = (
    *xgboost_params.BINARY_OBJECTIVES,
    *xgboost_params.MULTI_CLASS_OBJECTIVES,
)
SOFT_LABEL_OBJECTIVES = ("binary:logistic", "binary:logitraw")
"""The classification objectives whose labels may be probabilities instead of classes."""
NO_LABEL = "has no label. To leave such rows out, set data.drop_missing_labels."

Domain = tuple[str, Callable[[Array], Array]]
"""A set of valid labels: its description for error messages, and a test for each label."""
_PROBABILITY: Domain = "from 0 to 1", lambda y: (y >= 0) & (y <= 1)
_NOT_NEGATIVE: Domain = "of 0 or more", lambda y: y >= 0
_ZERO_OR_ONE: Domain = "of 0 or 1", lambda y: (y == 0) | (y == 1)
_GRADE: Domain = (
    "that are whole grades from 0 to 31, unless params.ndcg_exp_gain is false",
    lambda y: (y >= 0) & (y <= 31) & (y == np.floor(y)),
)
DOMAINS: dict[str, Domain] = {
    "binary:logistic": _PROBABILITY,
    "binary:logitraw": _PROBABILITY,
    "binary:hinge": _ZERO_OR_ONE,
    "reg:logistic": _PROBABILITY,
    "reg:squaredlogerror": ("above -1", lambda y: y > -1),
    "reg:gamma": ("above 0", lambda y: y > 0),
    "reg:tweedie": _NOT_NEGATIVE,
    "count:poisson": _NOT_NEGATIVE,
    "rank:map": _ZERO_OR_ONE,
    "rank:ndcg": _GRADE,
    # The remaining keys are metrics.
    "ndcg": _GRADE,
    "map": _ZERO_OR_ONE,
    "pre": _ZERO_OR_ONE,
}
"""The valid labels of each objective or metric that does not accept every finite number."""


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
    objective: str = params.get("objective") or _default_objective(schema, label_stats, params)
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
            raise DataError(
                "label_mismatch",
                f"The label {label.name!r} holds text, such as "
                f"{for_message(next(iter(label_stats.values)))}, "
                f"but {need} numbers. To classify, give one label and drop params.objective.",
            )
    if data.positive_class is not None:
        message = f"data.positive_class is set, but {objective!r} has no classes here."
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


def _default_objective(schema: Schema, label_stats: LabelStats, params: Mapping[str, Any]) -> str:
    """Choose an objective from the schema's roles and the label's values."""
    if "label" not in schema.roles:
        return "survival:aft"
    if "qid" in schema.roles:
        return "rank:ndcg"
    is_text = schema.roles["label"][0].kind is ColumnType.TEXT
    if "num_class" in params or (is_text and len(label_stats.values) > 2):
        return "multi:softprob"
    return (
        "binary:logistic" if is_text or label_stats.values.keys() <= {0, 1} else "reg:squarederror"
    )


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
        raise DataError("label_mismatch", f"{message} two. Use 'multi:softprob'.")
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


def warn_of_doubtful_classes(schema: Schema, warn: Warn) -> None:
    """Warn if text classes differ only in case or padding, or if one looks like a missing value."""
    if not schema.classes or schema.roles["label"][0].kind is not ColumnType.TEXT:
        return
    normalized = [str(name).strip().casefold() for name in schema.classes]
    if len(set(normalized)) < len(normalized) or set(normalized) & {
        "",
        *MISSING_WORDS,
        *MISSING_MARKS,
    }:
        warn(
            "doubtful_classes",
            f"Each of {listing(schema.classes)} is a class of its own. If two mean the same, mend "
            "the data. If one means no label, set data.csv.null_values and drop_missing_labels.",
        )


class RoleChecks:
    """Validates the labels, weights, base margins and label bounds of encoded rows."""

    def __init__(
        self, schema: Schema, objective: str, data: DataSpec, params: Mapping[str, Any]
    ) -> None:
        self._schema = schema
        self._drop_missing_labels = data.drop_missing_labels
        default_metrics = ["ndcg"] if objective == "rank:pairwise" else []
        metrics = map(xgboost_params.family_of, params.get("eval_metric", default_metrics))
        domains = {name: DOMAINS[name] for name in (objective, *metrics) if name in DOMAINS}
        has_linear_gain = params.get("ndcg_exp_gain") is False
        self._domains = {
            name: _NOT_NEGATIVE if domain is _GRADE and has_linear_gain else domain
            for name, domain in domains.items()
        }

    def validate(self, batch: Batch, rows: Rows) -> Array:
        """Return a mask of the rows that have all their labels, after validating those rows.

        Raise `DataError` for a value that XGBoost would misread or reject. A missing label is an
        error too, unless `data.drop_missing_labels` is set.
        """
        role_values = [
            (role, column, rows.roles[role][:, index])
            for role, columns in self._schema.roles.items()
            if role != "qid"
            for index, column in enumerate(columns)
        ]
        is_labelled = np.ones(len(rows), bool)
        for role, column, values in role_values:
            if role.startswith("label"):
                is_labelled &= ~np.isnan(values)
                if not self._drop_missing_labels:
                    with batch.locating_errors(column.name):
                        raise_first_bad_cell(~is_labelled, "missing_label", lambda _: NO_LABEL)
        for role, column, values in role_values:
            with batch.locating_errors(column.name):
                self._check_values(role, values, is_labelled, rows)
        return is_labelled

    def _check_values(self, role: str, values: Array, is_labelled: Array, rows: Rows) -> None:
        """Raise `BadCell` for the first labelled row whose value is not valid for `role`."""

        def require(is_valid: Array, code: str, requirement: str) -> None:
            def complaint(row: int) -> str:
                value = "no value" if np.isnan(values[row]) else values[row]
                return f"has {value}, but {requirement}."

            raise_first_bad_cell(is_labelled & ~is_valid, code, complaint)

        is_finite = np.isfinite(values)
        if role == "weight":
            require(is_finite & (values >= 0), "bad_weight", "a weight is a number of 0 or more")
        elif role == "base_margin":
            require(is_finite, "bad_cell", "a base margin is a finite number")
        elif role == "label_lower_bound":
            require(is_finite & (values >= 0), "bad_label", "a lower bound is a time of 0 or more")
        elif role == "label_upper_bound":
            is_valid_bound = (values >= rows.roles["label_lower_bound"][:, 0]) & (values > 0)
            require(
                is_valid_bound, "bad_label", "an upper bound is above 0, and at least the lower one"
            )
        else:
            require(is_finite, "bad_label", "a label is finite")
            for name, (description, in_domain) in self._domains.items():
                require(in_domain(values), "bad_label", f"{name!r} needs labels {description}")
