"""Computing a model's output columns from encoded rows, for a predict job or the scorer."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost
from scipy import special

from ..errors import BoostyardError
from .columns import Column
from .floats import Array
from .loading import InputModel

OUTPUT_CELLS = 1 << 22
"""Roughly the most output values to compute at a time, which bounds memory use."""


class Outputs:
    """Computes one kind of output from a model whose features come from `columns`.

    `output` is the spec's field of that name: "prediction", "margin", "leaf" or "contributions".
    With `sort_quantiles`, a model that does not predict several quantiles raises `invalid_params`.
    """

    def __init__(
        self,
        model: InputModel,
        columns: Sequence[Column],
        output: str,
        threads: int,
        on_gpu: bool = False,
        sort_quantiles: bool = False,
    ) -> None:
        self._quantile_ranks = _quantile_ranks(model) if sort_quantiles else None
        self._model = model
        self._feature_names = [name for column in columns for name in column.feature_names()]
        self._feature_types = feature_types(columns)
        self._output = output
        self._threads = threads
        self._on_gpu = on_gpu
        self._has_trees = model.params.get("booster") != "gblinear"
        self.classes = model.classes if output == "prediction" else None
        """The classes whose codes the column `prediction` holds, or None if it holds no codes."""
        self._probability_names = [f"probability_{name}" for name in self.classes or []]

    @property
    def batch_rows(self) -> int:
        """How many rows to predict at a time, so that the output stays within `OUTPUT_CELLS`."""
        per_output = {
            "contributions": len(self._feature_names) + 1,
            "leaf": self._model.booster.num_boosted_rounds(),
        }
        return max(
            1, OUTPUT_CELLS // (per_output.get(self._output, 1) * len(self._model.output_names) + 1)
        )

    def columns(self, features: Any, base_margin: Array | None) -> dict[str, Array]:
        """Return the output columns by name. `leaves` is a matrix, with a column for each tree."""
        if self.classes:
            probabilities, codes = self._classify(features, base_margin)
            columns = {"prediction": codes}
            columns.update(zip(self._probability_names, probabilities.T, strict=True))
            return columns
        if self._output in ("prediction", "margin"):
            values = self.predict(features, base_margin, as_margin=self._output == "margin")
            return self._column_per_output(self._output, values)
        booster, matrix = self._model.booster, self._matrix(features, base_margin)
        if self._output == "leaf":
            leaves = booster.predict(matrix, pred_leaf=True).astype(np.int32)
            return {"leaves": leaves.reshape(features.shape[0], -1)}
        contributions = booster.predict(matrix, pred_contribs=True, strict_shape=True)
        names = [*(f"contribution_{name}" for name in self._feature_names), "bias"]
        columns = {}
        for index, name in enumerate(names):
            columns |= self._column_per_output(name, contributions[:, :, index])
        return columns

    def row(self, features: Any, base_margin: Array | None) -> dict[str, Any]:
        """Return the columns for a single row as plain values, with the class and not its code."""
        if not self.classes:
            columns = self.columns(features, base_margin)
            return {name: values.tolist()[0] for name, values in columns.items()}
        probabilities, codes = self._classify(features, base_margin)
        row = {"prediction": self.classes[codes.item()]}
        row.update(zip(self._probability_names, probabilities.tolist()[0], strict=True))
        return row

    def predict(self, features: Any, base_margin: Array | None, *, as_margin: bool) -> Array:
        """Return XGBoost's predictions or margins, with a column for each of its outputs."""
        booster = self._model.booster
        # Only trees predict in place, and only from features that are on the booster's device.
        if self._has_trees and (not self._on_gpu or _is_on_gpu(features)):
            # The encoding has already fixed the number of features, so checking it only costs time.
            values: Any = booster.inplace_predict(
                features,
                predict_type="margin" if as_margin else "value",
                base_margin=base_margin,
                validate_features=False,
            )
            if self._on_gpu:
                values = values.get()
        else:
            values = booster.predict(self._matrix(features, base_margin), output_margin=as_margin)
        # Copy the values, because XGBoost reuses their buffer in its next call.
        copied = np.array(values).reshape(features.shape[0], -1)
        if self._quantile_ranks is not None:
            return np.sort(copied, axis=1)[:, self._quantile_ranks]
        return copied

    def _classify(self, features: Any, base_margin: Array | None) -> tuple[Array, Array]:
        """Return the probability of each class, and the code of each row's class."""
        objective, threshold = self._model.params["objective"], self._model.threshold
        as_margin = threshold is not None or objective == "multi:softmax"
        values = self.predict(features, base_margin, as_margin=as_margin)
        if threshold is not None:
            # The probabilities come from the margins, as they do for the metrics, so that both
            # put a row that is on the threshold in the same class.
            positive = positive_probabilities(values)
            return _of_both_classes(positive), _is_positive(positive, threshold)
        if objective == "multi:softmax":
            values = special.softmax(values, axis=1)
        if values.shape[1] == 1:
            positive = special.expit(values) if objective == "binary:logitraw" else values
            values = _of_both_classes(positive[:, 0])
        return values, values.argmax(axis=1)

    def _column_per_output(self, name: str, values: Array) -> dict[str, Array]:
        """Return a column for each model output, with its name as a suffix if there are several."""
        names = self._model.output_names
        if len(names) == 1:
            return {name: values[:, 0]}
        return {
            f"{name}_{output_name}": values[:, index] for index, output_name in enumerate(names)
        }

    def _matrix(self, features: Any, base_margin: Array | None) -> xgboost.DMatrix:
        return xgboost.DMatrix(
            features,
            base_margin=base_margin,
            feature_types=self._feature_types,
            nthread=self._threads,
            enable_categorical=True,
        )


def feature_types(columns: Sequence[Column]) -> list[str]:
    """Return XGBoost's type for each feature: "c" if it is categorical, and otherwise "float"."""
    return [
        "float" if column.categories is None else "c"
        for column in columns
        for _ in range(column.width)
    ]


def log_odds(margins: Array) -> Array:
    """Return the positive class's log-odds, from a two-class model's one or two margin columns."""
    return np.asarray(margins[:, 0] if margins.shape[1] == 1 else margins[:, 1] - margins[:, 0])


def positive_probabilities(margins: Array) -> Array:
    """Return the probabilities that a threshold is compared with, in XGBoost's precision."""
    return np.asarray(special.expit(log_odds(margins).astype(float)), np.float32)


def predicted_classes(margins: Array, threshold: float | None = None) -> Array:
    """Return the code of each row's class: the most likely one, unless there is a `threshold`.

    `margins` has one column for each class, or a single column for a binary classifier.
    """
    if threshold is not None:
        return _is_positive(positive_probabilities(margins), threshold)
    if margins.shape[1] == 1:
        return (margins[:, 0] > 0).astype(int)
    return np.asarray(margins.argmax(axis=1))


def _is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def _is_positive(probabilities: Array, threshold: float) -> Array:
    return (probabilities > np.float32(threshold)).astype(int)


def _of_both_classes(positive: Array) -> Array:
    return np.array([1 - positive, positive]).T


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
