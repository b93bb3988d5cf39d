"""Each round's metrics, over all the rows of each set whatever the rank count."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from boostyard.params import CLASS_METRICS, RANKING_METRICS, family_of
from boostyard.views import Scores
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.matrices import set_row_info
from boostyard_workers.engine.metrics.class_metrics import class_metrics
from boostyard_workers.engine.plugins import Plugin, Plugins

NON_ADDITIVE = ("auc", "aucpr", *RANKING_METRICS)
"""With no queries, XGBoost gives the mean of each rank's value, which is not the set's."""

SIGNIFICANT_DIGITS = 12
"""The last digits depend on the order of a sum, and must not decide when to stop."""


@dataclass(frozen=True)
class LoadedSet:
    matrix: xgboost.DMatrix
    first: int
    """The number, within the set, of this rank's first row."""
    rows: int
    set_rows: int


def evaluate(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> dict[str, float | None]:
    _, *fields = booster.eval_set([(matrix, "set")]).split("\t")
    pairs = (field.removeprefix("set-").rsplit(":", 1) for field in fields)
    return {metric: rounded(float(text)) for metric, text in pairs}


def builtin_metrics(metrics: Sequence[str]) -> list[str]:
    return [each for each in metrics if each not in CLASS_METRICS]


def rounded(value: float) -> float | None:
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None


class Scorer:
    """XGBoost sums most metrics over the ranks rightly. For the rest, rank 0 gathers margins."""

    def __init__(
        self, group: Group, params: Mapping[str, Any], has_queries: bool, plugins: Plugins
    ) -> None:
        self._plugins = plugins
        self._roles: dict[str, dict[str, Array]] = {}
        self._group = group
        self._params = params
        self._has_queries = has_queries
        self._metrics: list[str] = params["eval_metric"]
        self._summed = builtin_metrics(self._metrics)
        if group.size > 1 and not has_queries:
            self._summed = [each for each in self._summed if family_of(each) not in NON_ADDITIVE]
        self._sets: dict[str, LoadedSet] = {}
        self._pooled: dict[str, list[str]] = {}
        self._labels: dict[str, xgboost.DMatrix] = {}

    def booster_params(self) -> dict[str, Any]:
        return {**self._params, "eval_metric": self._summed}

    def add_set(
        self, name: str, loaded: LoadedSet, roles: Mapping[str, Array], queries: Array | None
    ) -> None:
        self._sets[name] = loaded
        self._pooled[name] = [each for each in self._metrics if each not in self._summed]
        # XGBoost would count a rank with no rows as one perfect query.
        if self._has_queries and self._group.allreduce_max(int(not loaded.rows)):
            self._pooled[name] = self._metrics
        if not self._pooled[name] and not self._plugins.metric:
            return

        whole = {role: self._whole(name, roles[role]) for role in roles if role != "base_margin"}
        sizes = None
        if queries is not None:
            at_last_rows = np.zeros(loaded.rows, np.int32)
            at_last_rows[np.cumsum(queries) - 1] = queries
            sizes = self._whole(name, at_last_rows)
            sizes = sizes[sizes > 0]
        if self._group.is_leader:
            self._roles[name] = whole
            self._labels[name] = self._group.run_outside_group(
                lambda: labels_only_matrix(whole, sizes)
            ).result()

    def score(self, booster: xgboost.Booster, outputs: int) -> Scores:
        """Every rank must call it. Only rank 0's answer is complete."""
        scores = {}
        for name, each in self._sets.items():
            found = {} if self._pooled[name] == self._metrics else evaluate(booster, each.matrix)
            if self._pooled[name]:
                found |= self._score_pooled(name, self._margins(name, booster, outputs))
            scores[name] = {metric: found.get(metric) for metric in self._metrics}
            if plugin := self._plugins.metric:
                margins = self._margins(name, booster, outputs)
                scores[name][plugin.name] = self._score_by(plugin, name, margins)
        return scores

    def _margins(self, name: str, booster: xgboost.Booster, outputs: int) -> Array:
        margins = np.empty(0, np.float32)
        if self._sets[name].rows:
            margins = booster.predict(self._sets[name].matrix, output_margin=True)
        return self._whole(name, margins.reshape(-1, outputs))

    def _score_by(self, plugin: Plugin, name: str, margins: Array) -> float | None:
        """It sees the whole set, so it need not know how to reduce over ranks."""
        if not self._group.is_leader:
            return None
        arrays = margins, self._roles[name].get("label"), self._roles[name].get("weight")
        flat = [each[:, 0] if each is not None and each.shape[1] == 1 else each for each in arrays]
        with plugin.wrapping_errors():
            return rounded(float(plugin(*flat, self._plugins.config)))

    def _whole(self, name: str, mine: Array) -> Array:
        return self._group.allgather(mine, self._sets[name].first, self._sets[name].set_rows)

    def _score_pooled(self, name: str, margins: Array) -> dict[str, float | None]:
        if not self._group.is_leader:
            return {}
        params = {**self._params, "eval_metric": self._pooled[name], "device": "cpu"}
        return self._group.run_outside_group(
            lambda: evaluate_margins(self._labels[name], margins, params)
        ).result()


def labels_only_matrix(roles: Mapping[str, Array], queries: Array | None) -> xgboost.DMatrix:
    rows = len(next(iter(roles.values())))
    matrix = xgboost.DMatrix(np.full((rows, 1), np.nan, np.float32), nthread=1)
    set_row_info(matrix, roles, queries)
    return matrix


def evaluate_margins(
    labels: xgboost.DMatrix, margins: Array, params: Mapping[str, Any]
) -> dict[str, float | None]:
    """A booster with no trees predicts the base margin, so XGBoost's own metrics run on that."""
    wanted, scores = params["eval_metric"], {}
    if builtin_metrics(wanted) or not wanted:
        labels.set_base_margin(margins)
        kept = {name: value for name, value in params.items() if not name.endswith("_constraints")}
        kept |= {"eval_metric": builtin_metrics(wanted), "validate_parameters": False}
        scores = evaluate(xgboost.Booster(kept, [labels]), labels)
    if own := [each for each in wanted if each in CLASS_METRICS]:
        weights = labels.get_weight()
        found = class_metrics(margins, labels.get_label(), weights if weights.size else None)
        scores |= {name: rounded(found[name]) for name in own}
    return scores
