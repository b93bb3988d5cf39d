"""A model's output for encoded rows, as named columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from scipy import special

from boostyard import params as xgboost_params
from boostyard.errors import BoostyardError
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Array, Rows
from boostyard_workers.engine.matrices import MatrixBuilder, set_row_info
from boostyard_workers.engine.metrics import scoring
from boostyard_workers.engine.models.input_models import InputModel

OUTPUT_CELLS = 1 << 22
USUAL_METRICS = {
    "binary:logistic": ["logloss", "error", "auc"],
    "multi:softprob": ["mlogloss", "merror"],
    "multi:softmax": ["mlogloss", "merror"],
    "reg:squarederror": ["rmse", "mae"],
}


class Predictor:
    def __init__(
        self, model: InputModel, schema: Schema, output: str, threads: int, on_gpu: bool
    ) -> None:
        self._model = model
        self._schema = schema
        self._output = output
        self._maker = MatrixBuilder(schema, {}, threads)
        self._is_in_place = not on_gpu and model.params.get("booster") != "gblinear"
        self.booster = model.booster
        self.booster.set_param({"nthread": threads, "device": "cuda" if on_gpu else "cpu"})

    @property
    def batch_rows(self) -> int:
        """How many rows to take at a time, so that the output stays small."""
        per_output = {
            "contributions": self._schema.width + 1,
            "leaf": self.booster.num_boosted_rounds(),
        }
        return max(
            1, OUTPUT_CELLS // (per_output.get(self._output, 1) * len(self._model.output_names) + 1)
        )

    def columns(self, rows: Rows) -> dict[str, Any]:
        if self._output == "prediction":
            return self._prediction(rows)
        if self._output == "margin":
            return self._by_output("margin", self.margins(rows))
        if self._output == "leaf":
            leaves = self.booster.predict(self._matrix(rows), pred_leaf=True).astype(np.int32)
            offsets = np.arange(len(rows) + 1, dtype=np.int32) * (leaves.size // len(rows))
            return {"leaves": pa.ListArray.from_arrays(offsets, leaves.ravel())}
        shares = self.booster.predict(self._matrix(rows), pred_contribs=True, strict_shape=True)
        names = [*(f"contribution_{name}" for name in self._schema.feature_names()), "bias"]
        columns: dict[str, Any] = {}
        for at, name in enumerate(names):
            columns |= self._by_output(name, shares[:, :, at])
        return columns

    def margins(self, rows: Rows) -> Array:
        return self._predict(rows, as_margin=True)

    def metric_inputs(self, rows: Rows) -> dict[str, Array]:
        """What the metrics need of these rows."""
        facts = {role: rows.roles[role] for role in ("label", "weight") if role in rows.roles}
        weights = facts.get("weight", np.ones(len(rows)))[~np.isnan(facts["label"]).any(axis=1)]
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise BoostyardError("bad_weight", "A labelled row's weight is missing or below 0.")
        return facts | {"margin": self.margins(rows)}

    def _prediction(self, rows: Rows) -> dict[str, Any]:
        classes, objective = self._model.known.classes, self._model.params["objective"]
        if not classes:
            return self._by_output("prediction", self._predict(rows, as_margin=False))
        if objective == "multi:softmax":
            chances = special.softmax(self.margins(rows), axis=1)
        else:
            chances = self._predict(rows, as_margin=False)
        if objective in xgboost_params.BINARY_OBJECTIVES:
            positive = special.expit(chances) if objective == "binary:logitraw" else chances
            chances = np.hstack([1 - positive, positive])
        columns = {f"probability_{name}": chances[:, at] for at, name in enumerate(classes)}
        return {"prediction": pa.array(classes).take(chances.argmax(axis=1)), **columns}

    def _by_output(self, name: str, values: Array) -> dict[str, Any]:
        names = self._model.output_names
        if len(names) == 1:
            return {name: values[:, 0]}
        return {f"{name}_{each}": values[:, at] for at, each in enumerate(names)}

    def _predict(self, rows: Rows, *, as_margin: bool) -> Array:
        if self._is_in_place:
            values = self.booster.inplace_predict(
                rows.features,
                predict_type="margin" if as_margin else "value",
                base_margin=rows.roles.get("base_margin"),
            )
        else:
            values = self.booster.predict(self._matrix(rows), output_margin=as_margin)
        # XGBoost's own buffer is used again by the next call.
        return np.array(values).reshape(len(rows), -1)

    def _matrix(self, rows: Rows) -> xgboost.DMatrix:
        matrix = self._maker.whole(rows.features)
        set_row_info(
            matrix, {each: rows.roles[each] for each in rows.roles.keys() & {"base_margin"}}, None
        )
        return matrix


def metrics_of(
    model: InputModel, wanted: list[str] | None, facts: Mapping[str, Array], queries: Any | None
) -> dict[str, float | None]:
    """`facts` are those of every row. A row with no label does not count."""
    order = np.flatnonzero(~np.isnan(facts["label"]).any(axis=1))
    sizes = None
    if queries is not None:
        codes = queries.combine_chunks().dictionary_encode("encode").indices.to_numpy()[order]
        order, sizes = order[np.argsort(codes, kind="stable")], np.unique_counts(codes).counts
    if not len(order):
        return {}
    roles = {role: values[order] for role, values in facts.items() if role != "margin"}
    if sizes is not None and "weight" in roles:
        of_queries = roles["weight"][np.cumsum(sizes) - 1]
        if (roles["weight"] != of_queries.repeat(sizes, axis=0)).any():
            raise BoostyardError("bad_weight", "The rows of a query must all have its weight.")
    if model.params["objective"] == "survival:aft":
        roles |= {"label_lower_bound": roles["label"], "label_upper_bound": roles["label"]}
    usual = USUAL_METRICS.get(model.params["objective"], [])
    params = model.params | {
        "eval_metric": wanted or usual[: 1 if roles["label"].shape[1] > 1 else None]
    }
    return scoring.evaluate_margins(
        scoring.labels_only_matrix(roles, sizes), facts["margin"][order], params
    )
