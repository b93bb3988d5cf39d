"""Computing each round's metrics over all the rows of each set, whatever the rank count."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from boostyard.params import CLASS_METRICS, ERROR_METRICS
from boostyard.views import Scores
from boostyard_workers.data.rows import Array
from boostyard_workers.engine import devices
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.matrices import set_row_info
from boostyard_workers.engine.metrics.class_metrics import class_metrics
from boostyard_workers.engine.metrics.pooling import is_pooled
from boostyard_workers.engine.plugins import Plugin, Plugins

SIGNIFICANT_DIGITS = 12
"""Metrics are rounded to this many digits.

Later digits depend on the order of summation, and must not affect early stopping.
"""
GPU_SCORING_BYTES = 256
"""The free GPU memory that scoring a pooled set there requires, for each of its margins.

`auc` needs the most, about a third of this. No reservation covers it, so the rest is left free.
"""


@dataclass(frozen=True)
class LoadedSet:
    """This rank's shard of a set, loaded into a matrix."""

    matrix: xgboost.DMatrix
    first: int
    """The number, within the set, of this rank's first row."""
    rows: int
    """The number of rows on this rank."""
    set_rows: int
    """The number of rows in the whole set, over all ranks."""


def evaluate(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> dict[str, float | None]:
    """Return the booster's metrics on `matrix` by name, with None for NaN or infinity."""
    _, *fields = booster.eval_set([(matrix, "set")]).split("\t")
    pairs = (field.removeprefix("set-").rsplit(":", 1) for field in fields)
    return {metric: rounded(float(text)) for metric, text in pairs}


def builtin_metrics(metrics: Sequence[str]) -> list[str]:
    """Return those of `metrics` that XGBoost computes itself."""
    return [metric for metric in metrics if metric not in CLASS_METRICS]


def rounded(value: float) -> float | None:
    """Round a metric to `SIGNIFICANT_DIGITS`, or return None if it is NaN or infinite."""
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None


class Scorer:
    """Scores the evaluation sets on one rank, together with the other ranks of the group.

    XGBoost combines most metrics across ranks correctly. For the other metrics, and for a plugin's
    metric, the margins of all ranks are gathered and rank 0 scores the whole set by itself.
    """

    def __init__(
        self, group: Group, params: Mapping[str, Any], has_queries: bool, plugins: Plugins
    ) -> None:
        self._plugins = plugins
        self._roles: dict[str, dict[str, Array]] = {}
        """On rank 0, the gathered labels, weights and label bounds of each set."""
        self._group = group
        self._params = params
        self._has_queries = has_queries
        self._metrics: list[str] = params["eval_metric"]
        self._distributed_metrics = builtin_metrics(self._metrics)
        """The metrics that XGBoost computes across the ranks."""
        if group.size > 1:
            self._distributed_metrics = [
                metric for metric in self._metrics if not is_pooled(metric, has_queries)
            ]
        self.gathers_once = group.size == 1
        """Whether a plugin's metric reuses the pooled margins. All ranks must agree on this."""
        self._sets: dict[str, LoadedSet] = {}
        self._gathered_metrics: dict[str, list[str]] = {}
        """By set name, the metrics that rank 0 computes from gathered margins."""
        self._label_matrices: dict[str, xgboost.DMatrix] = {}
        """On rank 0, the `labels_only_matrix` of each set whose labels were gathered."""
        self._devices: dict[str, str] = {}
        """On rank 0, the device that scores each set's gathered margins."""

    def booster_params(self) -> dict[str, Any]:
        """Return the training parameters, with only the metrics that XGBoost combines correctly."""
        return {**self._params, "eval_metric": self._distributed_metrics}

    def add_set(
        self, name: str, loaded: LoadedSet, roles: Mapping[str, Array], query_sizes: Array | None
    ) -> None:
        """Register a set to score, and gather its labels if rank 0 will need them.

        Every rank must call this method. `roles` and `query_sizes` describe this rank's shard.
        """
        self._sets[name] = loaded
        self._gathered_metrics[name] = [
            metric for metric in self._metrics if metric not in self._distributed_metrics
        ]
        # XGBoost would count a rank with no rows as one perfectly ranked query. So if any rank is
        # empty, rank 0 computes every metric.
        if self._has_queries and self._group.allreduce_max(int(not loaded.rows)):
            self._gathered_metrics[name] = self._metrics
        if not self._gathered_metrics[name] and not self._plugins.metric:
            return

        all_roles = {
            role: self._gather(name, roles[role]) for role in roles if role != "base_margin"
        }
        all_query_sizes = None
        if query_sizes is not None:
            # `_gather` takes one value per row, so each query's size is stored at its last row.
            size_at_last_row = np.zeros(loaded.rows, np.int32)
            size_at_last_row[np.cumsum(query_sizes) - 1] = query_sizes
            all_query_sizes = self._gather(name, size_at_last_row)
            all_query_sizes = all_query_sizes[all_query_sizes > 0]
        if self._group.is_leader:
            self._roles[name] = all_roles
            self._label_matrices[name] = self._group.run_outside_group(
                lambda: labels_only_matrix(all_roles, all_query_sizes)
            ).result()

    def score(self, booster: xgboost.Booster, outputs: int) -> Scores:
        """Return the metrics of every set. `outputs` is the number of margins for each row.

        Every rank must call this method, but only rank 0's result is complete.
        """
        scores = {}
        for name, loaded in self._sets.items():
            values = (
                {}
                if self._gathered_metrics[name] == self._metrics
                else evaluate(booster, loaded.matrix)
            )
            margins = None
            if self._gathered_metrics[name]:
                margins = self._gather_margins(name, booster, outputs)
                values |= self._score_gathered(name, margins)
            scores[name] = {metric: values.get(metric) for metric in self._metrics}
            if plugin := self._plugins.metric:
                if margins is None or not self.gathers_once:
                    margins = self._gather_margins(name, booster, outputs)
                scores[name][plugin.name] = self._score_with_plugin(plugin, name, margins)
        return scores

    def _gather_margins(self, name: str, booster: xgboost.Booster, outputs: int) -> Array:
        margins = np.empty(0, np.float32)
        if self._sets[name].rows:
            margins = booster.predict(self._sets[name].matrix, output_margin=True)
        return self._gather(name, margins.reshape(-1, outputs))

    def _score_with_plugin(self, plugin: Plugin, name: str, margins: Array) -> float | None:
        """Return the plugin's metric on rank 0, and None on the other ranks.

        The plugin is given the whole set, so its author need not combine results across ranks.
        """
        if not self._group.is_leader:
            return None
        return plugin_metric(plugin, margins, self._roles[name], self._plugins.config)

    def _gather(self, name: str, local_values: Array) -> Array:
        """Give rank 0 every rank's per-row values for the set `name`. Every rank must call this."""
        return self._group.gather(local_values, self._sets[name].first, self._sets[name].set_rows)

    def _score_gathered(self, name: str, margins: Array) -> dict[str, float | None]:
        if not self._group.is_leader:
            return {}
        if name not in self._devices:
            # This is decided after a round, when training has taken the memory that it needs, and
            # only once, because a GPU's scores can differ from a CPU's in their last digits.
            on_gpu = self._params["device"] == "cuda"
            fits = on_gpu and margins.size * GPU_SCORING_BYTES <= devices.free_gpu_bytes()
            self._devices[name] = "cuda" if fits else "cpu"
        metrics, device = self._gathered_metrics[name], self._devices[name]
        params = {**self._params, "eval_metric": metrics, "device": device}
        return self._group.run_outside_group(
            lambda: evaluate_margins(self._label_matrices[name], margins, params)
        ).result()


def plugin_metric(
    plugin: Plugin, margins: Array, roles: Mapping[str, Array], config: Any
) -> float | None:
    """Call a metric plugin on a whole set. An array of one column is passed as a flat array."""
    arrays = margins, roles.get("label"), roles.get("weight")
    flat = [array[:, 0] if array is not None and array.shape[1] == 1 else array for array in arrays]
    with plugin.wrapping_errors():
        return rounded(float(plugin(*flat, config)))


def labels_only_matrix(roles: Mapping[str, Array], query_sizes: Array | None) -> xgboost.DMatrix:
    """Return a matrix of labels, weights and queries, with one all-missing placeholder feature."""
    rows = len(next(iter(roles.values())))
    matrix = xgboost.DMatrix(np.full((rows, 1), np.nan, np.float32), nthread=1)
    set_row_info(matrix, roles, query_sizes)
    return matrix


def evaluate_margins(
    labels: xgboost.DMatrix,
    margins: Array,
    params: Mapping[str, Any],
    threshold: float | None = None,
) -> dict[str, float | None]:
    """Compute the metrics in `params` from `margins` and a `labels_only_matrix`.

    If `eval_metric` is empty, the objective's default metric is computed. A two-class model's
    `threshold` decides the predicted classes, except for a metric with its own, as `error@0.7` has.
    """
    metrics, scores = params["eval_metric"], {}
    if builtin_metrics(metrics) or not metrics:
        # A booster with no trees predicts the base margin, so this makes XGBoost compute its own
        # metrics on `margins`.
        labels.set_base_margin(margins)
        # Constraints refer to features, which the labels-only matrix does not have.
        booster_params = {
            name: value for name, value in params.items() if not name.endswith("_constraints")
        }
        booster_params |= {"eval_metric": builtin_metrics(metrics), "validate_parameters": False}
        scores = evaluate(xgboost.Booster(booster_params, [labels]), labels)
    own_metrics = CLASS_METRICS if threshold is None else (*CLASS_METRICS, *ERROR_METRICS)
    if custom := [metric for metric in metrics if metric in own_metrics]:
        weights = labels.get_weight()
        values = class_metrics(
            margins, labels.get_label(), weights if weights.size else None, threshold
        )
        values |= dict.fromkeys(ERROR_METRICS, 1 - values["accuracy"])
        scores |= {name: rounded(values[name]) for name in custom}
    return scores
