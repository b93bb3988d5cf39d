"""Validating each row's labels, weights, base margins and label bounds."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from boostyard import params as xgboost_params
from boostyard.specs import DataSpec
from boostyard_workers.data.errors import Warn, raise_first_bad_cell
from boostyard_workers.data.formats.tables import Batch
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array, Rows

NO_LABEL = "has no label. To leave such rows out, set data.drop_missing_labels."

Domain = tuple[str, Callable[[Array], Array]]
"""A set of valid labels: its description for error messages, and a test for each label."""
_PROBABILITY: Domain = "from 0 to 1", lambda y: (y >= 0) & (y <= 1)
_NOT_NEGATIVE: Domain = "of 0 or more", lambda y: y >= 0
_POSITIVE: Domain = "above 0", lambda y: y > 0
_ABOVE_MINUS_ONE: Domain = "above -1", lambda y: y > -1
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
    "reg:squaredlogerror": _ABOVE_MINUS_ONE,
    "reg:gamma": _POSITIVE,
    "reg:tweedie": _NOT_NEGATIVE,
    "count:poisson": _NOT_NEGATIVE,
    "rank:map": _ZERO_OR_ONE,
    "rank:ndcg": _GRADE,
    # The remaining keys are metrics.
    "ndcg": _GRADE,
    "map": _ZERO_OR_ONE,
    "pre": _ZERO_OR_ONE,
    "logloss": _PROBABILITY,
    "error": _PROBABILITY,
    "ams": _PROBABILITY,
    "auc": _PROBABILITY,
    "aucpr": _PROBABILITY,
    "poisson-nloglik": _NOT_NEGATIVE,
    "tweedie-nloglik": _NOT_NEGATIVE,
    "gamma-nloglik": _POSITIVE,
    "gamma-deviance": _POSITIVE,
    "rmsle": _ABOVE_MINUS_ONE,
    "mape": ("other than 0", lambda y: y != 0),
}
"""The valid labels of each objective or metric that does not accept every finite number."""
UNDEFINED_OUTSIDE_DOMAIN = ("rmsle", "mape")
"""The metrics that a label outside their domain makes null, where others give a wrong number."""


class RoleChecks:
    """Validates the labels, weights, base margins and label bounds of one source's rows.

    `deciding_metrics` are the metrics whose values on this source stop training or rank trials.
    """

    def __init__(
        self,
        schema: Schema,
        objective: str,
        data: DataSpec,
        params: Mapping[str, Any],
        deciding_metrics: Collection[str] = (),
    ) -> None:
        self._schema = schema
        self._drop_missing_labels = data.drop_missing_labels
        self._domains = _domains(schema, objective, params)
        self._tolerated = set(UNDEFINED_OUTSIDE_DOMAIN) - set(deciding_metrics)
        """The metrics that may be null without harm to the model."""
        self._undefined: dict[str, str] = {}
        """For each tolerated metric that will be null, the label that makes it so."""
        self._label_values: dict[str, set[float]] = {}
        """By label column, the lowest and highest values of each batch until two differ."""

    def warn_of_undefined_metrics(self, source: str, warn: Warn) -> None:
        for metric, value in self._undefined.items():
            warn(
                "metric_undefined",
                f"{source!r} has the label {value}, but {metric!r} needs labels "
                f"{self._domains[metric][0]}. It is null for any set that has such a row.",
            )

    def warn_of_constant_labels(self, warn: Warn) -> None:
        for name, values in self._label_values.items():
            if len(values) == 1:
                warn(
                    "constant_label",
                    f"The label {name!r} is {min(values):g} in every training row, so there is "
                    "nothing to learn. Check data.label.",
                )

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
            if role == "label" and not self._schema.classes and is_labelled.any():
                seen = self._label_values.setdefault(column.name, set())
                if len(seen) < 2:
                    seen.update((values[is_labelled].min(), values[is_labelled].max()))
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
                if name not in self._tolerated:
                    requirement = f"{name!r} needs labels {description}. {_advice(name)}"
                    require(in_domain(values), "bad_label", requirement)
                elif (outside := values[is_labelled & ~in_domain(values)]).size:
                    self._undefined.setdefault(name, str(outside[0]))


def _domains(schema: Schema, objective: str, params: Mapping[str, Any]) -> dict[str, Domain]:
    """Return the domains that the labels must be in, by objective or metric."""
    default_metrics = ["ndcg"] if objective == "rank:pairwise" else []
    metrics = list(map(xgboost_params.family_of, params.get("eval_metric", default_metrics)))
    if schema.classes:
        # These rows hold class codes, so `metric_checks` judges the metrics by the objective.
        metrics = [name for name in metrics if name in xgboost_params.RANKING_METRICS]
    elif "qid" in schema.roles:
        # Within queries, `auc` compares pairs of rows, and so takes any grades.
        metrics = [name for name in metrics if name != "auc"]
    domains = {name: DOMAINS[name] for name in (objective, *metrics) if name in DOMAINS}
    has_linear_gain = params.get("ndcg_exp_gain") is False
    return {
        name: _NOT_NEGATIVE if domain is _GRADE and has_linear_gain else domain
        for name, domain in domains.items()
    }


def _advice(name: str) -> str:
    """Return what to change if a label is outside the domain of the objective or metric `name`."""
    if name in xgboost_params.OBJECTIVES:
        return "Correct the label, or choose another params.objective"
    if name in xgboost_params.CLASSIFIER_METRICS:
        return (
            "To classify, set params.objective to 'binary:logistic', or to 'multi:softprob' for "
            "more than two classes. To predict a number, choose a metric such as 'rmse'"
        )
    return "Correct the label, or choose another metric"
