"""One plugin of each kind. Install it on every worker: `pip install ./examples/plugins`."""

from typing import Any

import numpy as np
import xgboost


def asymmetric(margins: Any, matrix: xgboost.DMatrix, config: Any) -> tuple[Any, Any]:
    """Squared error, where predicting too little costs `shortfall_cost` times as much."""
    errors = margins - matrix.get_label()
    costs = np.where(errors < 0, config["shortfall_cost"], 1.0)
    return costs * errors, costs


def median_error(margins: Any, labels: Any, weights: Any, config: Any) -> float:
    """No sum over ranks gives a median, but a metric is handed the whole set."""
    return float(np.median(np.abs(margins - labels)))


class DecayEta(xgboost.callback.TrainingCallback):
    """Multiplies `eta` by `decay` each round. It goes by the round, so a restart is exact."""

    def __init__(self, context: Any) -> None:
        self._first = context.params.get("eta", 0.3)
        self._decay = context.config["decay"]

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        model.set_param("eta", self._first * self._decay**epoch)
        return False


def deepen(context: Any) -> xgboost.Booster:
    """A whole training loop, whose trees get one level deeper every `rounds_per_level` rounds."""
    booster = context.checkpoint or xgboost.Booster(context.params, [context.train])
    for done in range(booster.num_boosted_rounds(), context.num_boost_round):
        depth = 1 + done // context.config["rounds_per_level"]
        booster.set_param("max_depth", min(depth, 8))
        booster.update(context.train, done)
        context.report(booster, {"loop": {"depth": depth}})
    return booster
