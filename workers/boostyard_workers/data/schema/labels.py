"""The objective and the classes, and the checks that each row's labels and weights must pass."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from boostyard import params as xgboost_params
from boostyard.specs import DataSpec
from boostyard.spelling import listing, suggest
from boostyard_workers.data.cells.cell_patterns import MISSING_MARKS, MISSING_WORDS
from boostyard_workers.data.errors import DataError, Warn, for_message, refuse_any
from boostyard_workers.data.formats.tables import Batch
from boostyard_workers.data.plan import Column, ColumnType, Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.data.schema.column_stats import LabelStats

CLASSIFYING = (*xgboost_params.BINARY_OBJECTIVES, *xgboost_params.MULTI_CLASS_OBJECTIVES)
TAKE_PROBABILITIES = ("binary:logistic", "binary:logitraw")
NO_LABEL = "has no label. To leave such rows out, set data.drop_missing_labels."

Domain = tuple[str, Callable[[Array], Array]]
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
    # Metrics
    "ndcg": _GRADE,
    "map": _ZERO_OR_ONE,
    "pre": _ZERO_OR_ONE,
}


def may_be_classes(params: Mapping[str, Any]) -> bool:
    return params.get("objective") in (None, *CLASSIFYING)


def resolve_objective(
    schema: Schema, census: LabelStats, data: DataSpec, params: Mapping[str, Any]
) -> str:
    """Return the objective. For a classifier, put the classes on the label's column."""
    objective: str = params.get("objective") or _natural_objective(schema, census, params)
    labels = schema.roles.get("label", [])
    is_fraction = any(isinstance(each, float) and each % 1 for each in census.values)
    has_classes = objective in CLASSIFYING and not (is_fraction and objective in TAKE_PROBABILITIES)
    if has_classes and len(labels) == 1 and census.values:
        labels[0].categories = _classes(labels[0], census, objective, data, params)
        return objective

    for label in labels:
        if label.kind is ColumnType.TEXT:
            need = "several labels need" if len(labels) > 1 else f"{objective!r} needs"
            raise DataError(
                "label_mismatch",
                f"The label {label.name!r} holds text, such as "
                f"{for_message(next(iter(census.values)))}, "
                f"but {need} numbers. To classify, give one label and drop params.objective.",
            )
    if data.positive_class is not None:
        message = f"data.positive_class is set, but {objective!r} has no classes here."
        raise DataError("label_mismatch", message)
    return objective


def require_roles(schema: Schema, objective: str) -> None:
    if objective in xgboost_params.RANKING_OBJECTIVES and "qid" not in schema.roles:
        message = f"{objective!r} needs queries: set data.qid, or give LIBSVM a .query file."
        raise DataError("qid_needed", message)
    if (objective == "survival:aft") == ("label" in schema.roles):
        message = f"Label bounds go with 'survival:aft' alone, and the objective is {objective!r}."
        raise DataError("label_mismatch", message)


def _natural_objective(schema: Schema, census: LabelStats, params: Mapping[str, Any]) -> str:
    if "label" not in schema.roles:
        return "survival:aft"
    if "qid" in schema.roles:
        return "rank:ndcg"
    is_text = schema.roles["label"][0].kind is ColumnType.TEXT
    if "num_class" in params or (is_text and len(census.values) > 2):
        return "multi:softprob"
    return "binary:logistic" if is_text or census.values.keys() <= {0, 1} else "reg:squarederror"


def _classes(
    label: Column, census: LabelStats, objective: str, data: DataSpec, params: Mapping[str, Any]
) -> list[Any]:
    classes = sorted(census.values)
    has = f"The label {label.name!r} has"
    if odd := [each for each in classes if isinstance(each, float) and not _is_whole(each)]:
        message = f"{has} the value {odd[0]}, but {objective!r} needs text or whole numbers."
        raise DataError("label_mismatch", message)
    classes = [int(each) if isinstance(each, float) else each for each in classes]
    if len(classes) > xgboost_params.MAX_CLASSES:
        message = f"{has} over {xgboost_params.MAX_CLASSES:,} classes. Is it the right column?"
        raise DataError("too_many_classes", message)
    if len(classes) == 1:
        message = f"{has} one value only, {for_message(classes[0])}, so there is nothing to learn."
        raise DataError("one_class", message)
    if objective in xgboost_params.BINARY_OBJECTIVES and len(classes) > 2:
        message = f"{has} {len(classes):,} classes ({listing(classes)}), but {objective!r} takes"
        raise DataError("label_mismatch", f"{message} two. Use 'multi:softprob'.")
    if params.get("num_class", len(classes)) != len(classes):
        message = f"{has} {len(classes):,} classes ({listing(classes)}). Drop params.num_class."
        raise DataError("label_mismatch", message)
    if data.positive_class is None:
        return classes

    wanted, spelt = str(data.positive_class), [str(each) for each in classes]
    if len(classes) > 2:
        raise DataError("label_mismatch", f"{has} over two classes. Drop data.positive_class.")
    if wanted not in spelt:
        message = f"{has} no class {wanted!r} (data.positive_class). {suggest(wanted, spelt)}"
        raise DataError("label_mismatch", message)
    return classes if spelt[1] == wanted else classes[::-1]


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) <= 2**53


def warn_of_doubtful_classes(schema: Schema, warn: Warn) -> None:
    if not schema.classes or schema.roles["label"][0].kind is not ColumnType.TEXT:
        return
    plain = [str(each).strip().casefold() for each in schema.classes]
    if len(set(plain)) < len(plain) or set(plain) & {"", *MISSING_WORDS, *MISSING_MARKS}:
        warn(
            "doubtful_classes",
            f"Each of {listing(schema.classes)} is a class of its own. If two mean the same, mend "
            "the data. If one means no label, set data.csv.null_values and drop_missing_labels.",
        )


class RoleChecks:
    def __init__(
        self, schema: Schema, objective: str, data: DataSpec, params: Mapping[str, Any]
    ) -> None:
        self._schema = schema
        self._drops_missing = data.drop_missing_labels
        default_metrics = ["ndcg"] if objective == "rank:pairwise" else []
        metrics = map(xgboost_params.family_of, params.get("eval_metric", default_metrics))
        domains = {name: DOMAINS[name] for name in (objective, *metrics) if name in DOMAINS}
        is_linear = params.get("ndcg_exp_gain") is False
        self._domains = {
            name: _NOT_NEGATIVE if domain is _GRADE and is_linear else domain
            for name, domain in domains.items()
        }

    def labelled(self, batch: Batch, rows: Rows) -> Array:
        """Refuse what XGBoost would misread or reject. Return which rows have their labels."""
        cells = [
            (role, column, rows.roles[role][:, at])
            for role, columns in self._schema.roles.items()
            if role != "qid"
            for at, column in enumerate(columns)
        ]
        kept = np.ones(len(rows), bool)
        for role, column, values in cells:
            if role.startswith("label"):
                kept &= ~np.isnan(values)
                if not self._drops_missing:
                    with batch.locating_errors(column.name):
                        refuse_any(~kept, "missing_label", lambda _: NO_LABEL)
        for role, column, values in cells:
            with batch.locating_errors(column.name):
                self._check(role, values, kept, rows)
        return kept

    def _check(self, role: str, values: Array, kept: Array, rows: Rows) -> None:
        def require(is_good: Array, code: str, need: str) -> None:
            def complaint(at: int) -> str:
                found = "no value" if np.isnan(values[at]) else values[at]
                return f"has {found}, but {need}."

            refuse_any(kept & ~is_good, code, complaint)

        is_finite = np.isfinite(values)
        if role == "weight":
            require(is_finite & (values >= 0), "bad_weight", "a weight is a number of 0 or more")
        elif role == "base_margin":
            require(is_finite, "bad_cell", "a base margin is a finite number")
        elif role == "label_lower_bound":
            require(is_finite & (values >= 0), "bad_label", "a lower bound is a time of 0 or more")
        elif role == "label_upper_bound":
            is_later = (values >= rows.roles["label_lower_bound"][:, 0]) & (values > 0)
            require(is_later, "bad_label", "an upper bound is above 0, and at least the lower one")
        else:
            require(is_finite, "bad_label", "a label is finite")
            for name, (what, holds) in self._domains.items():
                require(holds(values), "bad_label", f"{name!r} needs labels {what}")
