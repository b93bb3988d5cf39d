"""What the scores of each round say of a model: that it overfits, or is nearly perfect."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boostyard import params as xgboost_params
from boostyard.specs import TRAIN_SET, TrainSpec
from boostyard_workers.data.plan import Plan
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.training.history import History

LOSSES = (
    *("rmse", "rmsle", "mae", "mape", "mphe", "quantile", "expectile"),
    *("logloss", "mlogloss", "gamma-deviance"),
)
"""The metrics that are 0 for a perfect model, and near a constant guess's in the first round."""
ERROR_RATES = ("error", "merror")
PAST_BEST = 0.1
"""How much larger than in its best round a held-out error must be, as a share of that error."""
NEGLIGIBLE_RISE = 0.02
"""A rise in a loss that does not matter, as a share of the first round's loss."""
KEPT_GAIN = 0.15
"""A model has mostly memorized if at most this share of its gain in training carries over."""
NEARLY_NO_ERROR, NEARLY_NO_LOSS = 0.005, 0.08


@dataclass(frozen=True)
class Curve:
    """One metric of one held-out set, in each round that the model kept."""

    set_name: str
    metric: str
    rows: int
    scores: Array
    training_scores: Array | None
    """The same metric on the training set, if that was scored."""
    inherited: int
    """How many rounds of `init_model` come before the first score."""

    @property
    def family(self) -> str:
        return xgboost_params.family_of(self.metric)

    @property
    def is_loss(self) -> bool:
        return self.family in LOSSES

    def errors(self, scores: Array) -> Array:
        """Return scores as distances from a perfect one, so that lower is always better."""
        return 1 - scores if xgboost_params.is_maximized(self.metric) else scores


def held_out_curves(spec: TrainSpec, plan: Plan, history: History) -> Iterator[Curve]:
    """Yield each held-out curve that is always defined, and whose metric has a known scale."""
    rounds = history.scores[: history.kept_rounds - history.inherited]

    def series(name: str, metric: str) -> Array | None:
        values = np.array([scores.get(name, {}).get(metric) for scores in rounds], float)
        return values if np.isfinite(values).all() else None

    known = (*xgboost_params.METRICS, *xgboost_params.CLASS_METRICS)
    for name in spec.data.eval_names() if rounds else []:
        for metric in reversed(rounds[-1].get(name, {})):
            scores = series(name, metric)
            if scores is not None and xgboost_params.family_of(metric) in known:
                rows, training = plan.data.sets[name].rows, series(TRAIN_SET, metric)
                yield Curve(name, metric, rows, scores, training, history.inherited)


def passed_best_round(curve: Curve) -> int | None:
    """Return the index of the best round, if the last round is clearly worse than that one."""
    errors = curve.errors(curve.scores)
    best = int(errors.argmin())
    if errors[best] < 0 or errors[-1] <= 0:
        return None
    # The best of many noisy scores is too good by chance, and more so if few rows make the error.
    is_rate = curve.family in ERROR_RATES or xgboost_params.is_maximized(curve.metric)
    noise = 2 / math.sqrt(curve.rows * (errors[-1] if is_rate else 1))
    rise = errors[-1] - errors[best]
    # A rise from almost nothing to a little more does not matter, however large the ratio is.
    negligible = NEARLY_NO_ERROR if is_rate else NEGLIGIBLE_RISE * errors[0]
    if rise <= max(max(PAST_BEST, noise) * errors[best], negligible):
        return None
    if curve.training_scores is not None:
        training = curve.errors(curve.training_scores)
        if training[-1] >= training[best]:
            return None
    return best


def has_memorized(curve: Curve) -> bool:
    """Return whether the model fits its training rows well, but has learned little that holds.

    A gap alone is no fault: the best boosted model is often far better on its training rows.
    """
    if curve.training_scores is None:
        return False
    held_out, training = curve.errors(curve.scores), curve.errors(curve.training_scores)
    if curve.family == "auc":
        held_out_gain, training_gain = 0.5 - held_out[-1], 0.5 - training[-1]
    elif curve.is_loss and not curve.inherited:
        held_out_gain, training_gain = held_out[0] - held_out[-1], training[0] - training[-1]
    else:
        return False
    has_fitted = training[-1] < min(held_out[-1], training[-1] + training_gain) / 2
    return bool(has_fitted and held_out_gain <= KEPT_GAIN * training_gain)


def is_nearly_perfect(curve: Curve) -> bool:
    """Return whether the held-out error has all but gone."""
    errors = curve.errors(curve.scores)
    if curve.is_loss:
        return bool(errors[-1] < NEARLY_NO_LOSS * errors[0])
    # An error rate near 0 shows nothing, because guessing gets one if a class is rare.
    return curve.family in ("auc", "aucpr") and bool(errors[-1] <= NEARLY_NO_ERROR)
