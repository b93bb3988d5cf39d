"""Computing a model's output columns and metrics for encoded rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from boostyard.errors import BoostyardError
from boostyard.scoring.outputs import Outputs
from boostyard.spelling import listing
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.engine import devices
from boostyard_workers.engine.metrics import scoring
from boostyard_workers.engine.models.input_models import InputModel

AFT, COX = "survival:aft", "survival:cox"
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
        self._model = model
        self.booster = model.booster
        self.booster.set_param({"nthread": threads, "device": "cuda" if on_gpu else "cpu"})
        self._outputs = Outputs(model, schema.features, output, threads, on_gpu, sort_quantiles)
        self.batch_rows = self._outputs.batch_rows
        # XGBoost predicts a linear model on the host. It also transforms Cox's margins there, and
        # then refuses to return them for an input that is on the GPU.
        needs_host = model.params.get("booster") == "gblinear" or model.params["objective"] == COX
        self._uploads = on_gpu and not schema.is_sparse and not needs_host
        self._uploaded: tuple[Rows, tuple[Any, Any]] | None = None
        """The last rows that were copied to the GPU, and their copies."""

    def columns(self, rows: Rows) -> dict[str, Any]:
        """Return the output columns for `rows`, by name."""
        columns: dict[str, Any] = self._outputs.columns(*self._inputs(rows))
        if classes := self._outputs.classes:
            columns["prediction"] = pa.array(classes).take(columns["prediction"])
        if (leaves := columns.get("leaves")) is not None:
            offsets = np.arange(len(rows) + 1, dtype=np.int32) * leaves.shape[1]
            columns["leaves"] = pa.ListArray.from_arrays(offsets, leaves.ravel())
        return columns

    def margins(self, rows: Rows) -> Array:
        return self._outputs.predict(*self._inputs(rows), as_margin=True)

    def metric_inputs(self, rows: Rows) -> dict[str, Array]:
        """Return the labels, margins and any weights of `rows`, which `compute_metrics` needs."""
        inputs = {role: values for role, values in rows.roles.items() if role != "base_margin"}
        if self._model.classes and not self._model.known.classes:
            inputs["label"] = _class_codes(inputs["label"], self._model.classes)
        weights = inputs.get("weight", np.ones(len(rows)))[is_labelled(inputs)]
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise BoostyardError("bad_weight", "A labelled row's weight is missing or below 0.")
        return inputs | {"margin": self.margins(rows)}

    def _inputs(self, rows: Rows) -> tuple[Any, Any]:
        """Return the features and any base margin, on the GPU if the model can read them there.

        Rows that give both output columns and margins are copied only once.
        """
        features, base_margin = rows.features, rows.roles.get("base_margin")
        if not (self._uploads and (cupy := devices.load_cupy())):
            return features, base_margin
        if self._uploaded is None or self._uploaded[0] is not rows:
            margin_copy = None if base_margin is None else cupy.asarray(base_margin)
            self._uploaded = rows, (cupy.asarray(features), margin_copy)
        return self._uploaded[1]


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
