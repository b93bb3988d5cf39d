"""One example of each kind of plugin.

Install this package on every worker: `pip install ./examples/plugins`.
"""

from typing import Any

import numpy as np
import xgboost


def asymmetric(margins: Any, matrix: xgboost.DMatrix, config: Any) -> tuple[Any, Any]:
    """An objective: squared error, where underpredicting costs `shortfall_cost` times as much."""
    errors = margins - matrix.get_label()
    costs = np.where(errors < 0, config["shortfall_cost"], 1.0)
    return costs * errors, costs


def median_error(margins: Any, labels: Any, weights: Any, config: Any) -> float:
    """A metric: the median absolute error.

    A median cannot be combined from per-rank results. This metric still works on several ranks,
    because Boostyard calls a metric with all the rows of the set.
    """
    return float(np.median(np.abs(margins - labels)))


class DecayEta(xgboost.callback.TrainingCallback):
    """A callback that multiplies `eta` by `decay` each round.

    `eta` is computed from the round number alone, so a job that restarts from a checkpoint trains
    the same model.
    """

    def __init__(self, context: Any) -> None:
        self._initial_eta = context.params.get("eta", 0.3)
        self._decay = context.config["decay"]

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        model.set_param("eta", self._initial_eta * self._decay**epoch)
        return False


def deepen(context: Any) -> xgboost.Booster:
    """A training loop whose trees get one level deeper every `rounds_per_level` rounds."""
    booster = context.checkpoint or xgboost.Booster(context.params, [context.train])
    for iteration in range(booster.num_boosted_rounds(), context.num_boost_round):
        depth = 1 + iteration // context.config["rounds_per_level"]
        booster.set_param("max_depth", min(depth, 8))
        booster.update(context.train, iteration)
        context.report(booster, {"loop": {"depth": depth}})
    return booster
