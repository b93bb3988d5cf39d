"""Each round's metrics, over all the rows of each set whatever the rank count."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from boostyard.views import Scores
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.group import Group
from boostyard_workers.engine.matrices import describe_rows

AVERAGED_OVER_RANKS = ("auc", "aucpr")
"""Across ranks XGBoost gives the mean of each rank's value, which is not the set's."""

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
    return {metric: _rounded(float(text)) for metric, text in pairs}


def _rounded(value: float) -> float | None:
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None


class Scorer:
    def __init__(
        self,
        group: Group,
        sets: Mapping[str, LoadedSet],
        params: Mapping[str, Any],
        has_queries: bool,
    ) -> None:
        self._group = group
        self._sets = sets
        self._params = params
        self._metrics: list[str] = params["eval_metric"]
        is_split = group.size > 1 and not has_queries
        self._pooled = [each for each in self._metrics if is_split and each in AVERAGED_OVER_RANKS]
        self._summed = [each for each in self._metrics if each not in self._pooled]
        self._labels: dict[str, xgboost.DMatrix] = {}

    def booster_params(self) -> dict[str, Any]:
        return {**self._params, "eval_metric": self._summed}

    def learn_labels(self, name: str, roles: Mapping[str, Array]) -> None:
        if not self._pooled or name not in self._sets:
            return
        whole = {
            role: self._whole(name, roles[role]) for role in ("label", "weight") if role in roles
        }

        def labels_alone() -> xgboost.DMatrix:
            no_features = np.full((len(whole["label"]), 1), np.nan, np.float32)
            matrix = xgboost.DMatrix(no_features, nthread=self._params["nthread"])
            describe_rows(matrix, whole, None)
            return matrix

        if self._group.leads:
            self._labels[name] = self._group.outside(labels_alone).result()

    def score(self, booster: xgboost.Booster, outputs: int) -> Scores:
        """Every rank must call it. Only rank 0's answer is complete."""
        scores = {}
        for name, each in self._sets.items():
            found = evaluate(booster, each.matrix) if self._summed else {}
            if self._pooled:
                margins = np.empty(0, np.float32)
                if each.rows:
                    margins = booster.predict(each.matrix, output_margin=True)
                found |= self._score_pooled(name, self._whole(name, margins.reshape(-1, outputs)))
            scores[name] = {metric: found.get(metric) for metric in self._metrics}
        return scores

    def _whole(self, name: str, mine: Array) -> Array:
        return self._group.stacked(mine, self._sets[name].first, self._sets[name].set_rows)

    def _score_pooled(self, name: str, margins: Array) -> dict[str, float | None]:
        def judge() -> dict[str, float | None]:
            # A booster with no trees predicts the base margin, so XGBoost's own metric runs on it.
            self._labels[name].set_base_margin(margins)
            kept = ("objective", "num_class", "base_score", "nthread")
            params = {key: self._params[key] for key in kept if key in self._params}
            booster = xgboost.Booster({**params, "eval_metric": self._pooled}, [self._labels[name]])
            return evaluate(booster, self._labels[name])

        return self._group.outside(judge).result() if self._group.leads else {}
