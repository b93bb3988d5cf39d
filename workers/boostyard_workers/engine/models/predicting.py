"""Computing a model's output columns and metrics for encoded rows."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from scipy import special

from boostyard.errors import BoostyardError
from boostyard.spelling import listing
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.engine.matrices import MatrixBuilder, set_row_info
from boostyard_workers.engine.metrics import class_metrics, scoring
from boostyard_workers.engine.models.input_models import InputModel

AFT = "survival:aft"
OUTPUT_CELLS = 1 << 22
"""Roughly the most output values to compute at a time, which bounds memory use."""
DEFAULT_METRICS = {
    "binary:logistic": ["logloss", "error", "auc"],
    "multi:softprob": ["mlogloss", "merror"],
    "multi:softmax": ["mlogloss", "merror"],
    "reg:squarederror": ["rmse", "mae"],
}
"""The metrics to report if the spec names none. Other objectives use XGBoost's default metric."""


class Predictor:
    """Computes one kind of output from a model.

    `output` is the spec's field of that name: "prediction", "margin", "leaf" or "contributions".
    With `sort_quantiles`, a model that does not predict several quantiles raises `invalid_params`.
    """

    def __init__(
        self,
        model: InputModel,
        schema: Schema,
        output: str,
        threads: int,
        on_gpu: bool,
        sort_quantiles: bool = False,
    ) -> None:
        self._quantile_ranks = _quantile_ranks(model) if sort_quantiles else None
        self._model = model
        self._schema = schema
        self._output = output
        self._matrix_builder = MatrixBuilder(schema, {}, threads)
        self._can_predict_in_place = not on_gpu and model.params.get("booster") != "gblinear"
        self.booster = model.booster
        self.booster.set_param({"nthread": threads, "device": "cuda" if on_gpu else "cpu"})

    @property
    def batch_rows(self) -> int:
        """How many rows to predict at a time, so that the output stays within `OUTPUT_CELLS`."""
        per_output = {
            "contributions": self._schema.width + 1,
            "leaf": self.booster.num_boosted_rounds(),
        }
        return max(
            1, OUTPUT_CELLS // (per_output.get(self._output, 1) * len(self._model.output_names) + 1)
        )

    def columns(self, rows: Rows) -> dict[str, Any]:
        """Return the output columns for `rows`, by name."""
        if self._output == "prediction":
            return self._prediction_columns(rows)
        if self._output == "margin":
            return self._column_per_output("margin", self.margins(rows))
        if self._output == "leaf":
            leaves = self.booster.predict(self._matrix(rows), pred_leaf=True).astype(np.int32)
            offsets = np.arange(len(rows) + 1, dtype=np.int32) * (leaves.size // len(rows))
            return {"leaves": pa.ListArray.from_arrays(offsets, leaves.ravel())}
        contributions = self.booster.predict(
            self._matrix(rows), pred_contribs=True, strict_shape=True
        )
        names = [*(f"contribution_{name}" for name in self._schema.feature_names()), "bias"]
        columns: dict[str, Any] = {}
        for index, name in enumerate(names):
            columns |= self._column_per_output(name, contributions[:, :, index])
        return columns

    def margins(self, rows: Rows) -> Array:
        return self._predict(rows, as_margin=True)

    def metric_inputs(self, rows: Rows) -> dict[str, Array]:
        """Return the labels, margins and any weights of `rows`, which `compute_metrics` needs."""
        inputs = {role: values for role, values in rows.roles.items() if role != "base_margin"}
        if self._model.classes and not self._model.known.classes:
            inputs["label"] = _class_codes(inputs["label"], self._model.classes)
        weights = inputs.get("weight", np.ones(len(rows)))[is_labelled(inputs)]
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise BoostyardError("bad_weight", "A labelled row's weight is missing or below 0.")
        return inputs | {"margin": self.margins(rows)}

    def _prediction_columns(self, rows: Rows) -> dict[str, Any]:
        """Return the predictions. For a classifier, add the probability of each class."""
        classes, objective = self._model.classes, self._model.params["objective"]
        if not classes:
            return self._column_per_output("prediction", self._predict(rows, as_margin=False))
        threshold = self._model.threshold
        if threshold is not None:
            # The probabilities come from the margins, as they do for the metrics, so that both
            # put a row that is on the threshold in the same class.
            margins = self.margins(rows)
            positive = class_metrics.positive_probabilities(margins)
            return self._class_columns(
                classes,
                np.column_stack([1 - positive, positive]),
                class_metrics.predicted_classes(margins, threshold),
            )
        if objective == "multi:softmax":
            probabilities = special.softmax(self.margins(rows), axis=1)
        else:
            probabilities = self._predict(rows, as_margin=False)
        if probabilities.shape[1] == 1:
            positive = (
                special.expit(probabilities) if objective == "binary:logitraw" else probabilities
            )
            probabilities = np.hstack([1 - positive, positive])
        return self._class_columns(classes, probabilities, probabilities.argmax(axis=1))

    @staticmethod
    def _class_columns(classes: list[Any], probabilities: Array, codes: Array) -> dict[str, Any]:
        columns = {
            f"probability_{name}": probabilities[:, code] for code, name in enumerate(classes)
        }
        return {"prediction": pa.array(classes).take(codes), **columns}

    def _column_per_output(self, name: str, values: Array) -> dict[str, Any]:
        """Return a column for each model output, with its name as a suffix if there are several."""
        names = self._model.output_names
        if len(names) == 1:
            return {name: values[:, 0]}
        return {
            f"{name}_{output_name}": values[:, index] for index, output_name in enumerate(names)
        }

    def _predict(self, rows: Rows, *, as_margin: bool) -> Array:
        if self._can_predict_in_place:
            values = self.booster.inplace_predict(
                rows.features,
                predict_type="margin" if as_margin else "value",
                base_margin=rows.roles.get("base_margin"),
            )
        else:
            values = self.booster.predict(self._matrix(rows), output_margin=as_margin)
        # Copy the values, because XGBoost reuses their buffer in its next call.
        values = np.array(values).reshape(len(rows), -1)
        if self._quantile_ranks is not None:
            return np.sort(values, axis=1)[:, self._quantile_ranks]
        return np.asarray(values)

    def _matrix(self, rows: Rows) -> xgboost.DMatrix:
        matrix = self._matrix_builder.from_array(rows.features)
        set_row_info(
            matrix, {role: rows.roles[role] for role in rows.roles.keys() & {"base_margin"}}, None
        )
        return matrix


def _quantile_ranks(model: InputModel) -> Array:
    """Return each output's place among the model's quantiles, counting from the lowest."""
    objective = model.params["objective"]
    alphas = np.ravel(json.loads(model.params.get("quantile_alpha", "[]")))
    if objective != "reg:quantileerror" or len(alphas) < 2:
        has = "one quantile" if objective == "reg:quantileerror" else f"the objective {objective!r}"
        raise BoostyardError(
            "invalid_params",
            f"sort_quantiles needs a model of several quantiles, but this one has {has}. Drop it.",
        )
    return np.argsort(np.argsort(alphas, kind="stable"))


def is_labelled(inputs: Mapping[str, Array]) -> Array:
    """Return a mask of the rows that have all their labels, or both their label bounds."""
    labels = np.hstack([values for role, values in inputs.items() if role.startswith("label")])
    return np.asarray(~np.isnan(labels).any(axis=1))


def _class_codes(labels: Array, classes: list[float]) -> Array:
    """Return the code of each label, for a model whose classes are fractions."""
    codes = np.full_like(labels, np.nan)
    for code, value in enumerate(classes):
        codes[labels == np.float32(value)] = code
    if (unknown := labels[np.isnan(codes) & ~np.isnan(labels)]).size:
        message = f"A row has the label {unknown[0]!s}, but the classes are {listing(classes)}."
        raise BoostyardError("unknown_class", message)
    return codes


def compute_metrics(
    model: InputModel, metrics: list[str] | None, inputs: Mapping[str, Array], query_ids: Any | None
) -> dict[str, float | None]:
    """Compute `metrics`, or else the objective's default metrics, over the labelled rows.

    `inputs` holds the result of `Predictor.metric_inputs` for all the rows. `query_ids` is an Arrow
    column of each row's query id, or None if there are no queries. The result is empty if no row
    has a label.
    """
    order = np.flatnonzero(is_labelled(inputs))
    query_sizes = None
    if query_ids is not None:
        codes = query_ids.combine_chunks().dictionary_encode("encode").indices.to_numpy()[order]
        order, query_sizes = order[np.argsort(codes, kind="stable")], np.unique_counts(codes).counts
    if not len(order):
        return {}
    roles = {role: values[order] for role, values in inputs.items() if role != "margin"}
    if query_sizes is not None and "weight" in roles:
        query_weights = roles["weight"][np.cumsum(query_sizes) - 1]
        if (roles["weight"] != query_weights.repeat(query_sizes, axis=0)).any():
            raise BoostyardError("bad_weight", "The rows of a query must all have its weight.")
    defaults = DEFAULT_METRICS.get(model.params["objective"], [])
    if "label" not in roles:
        defaults = ["aft-nloglik", "interval-regression-accuracy"]
    elif model.params["objective"] == AFT:
        roles |= {"label_lower_bound": roles["label"], "label_upper_bound": roles["label"]}
    elif roles["label"].shape[1] > 1:
        # With several label columns, only the first default metric is reported.
        defaults = defaults[:1]
    params = model.params | {"eval_metric": metrics or defaults}
    return scoring.evaluate_margins(
        scoring.labels_only_matrix(roles, query_sizes),
        inputs["margin"][order],
        params,
        model.threshold,
    )
