"""Folding a calibration into a model, so that stock XGBoost gives the calibrated probabilities.

A margin is the intercept plus one leaf of each tree. So multiplying every leaf by the scale, and
adding a constant to the leaves of one tree, applies any line to it. The intercept is left alone,
because XGBoost clamps `base_score`, and its meaning differs between objectives and versions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost

from boostyard.views import Calibration
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.models import model_files, ubjson


def calibrated(booster: xgboost.Booster, calibration: Calibration) -> xgboost.Booster:
    """Return a copy of `booster` whose margins are calibrated. Call this outside the rabit group.

    With several outputs, only the last one is shifted. For two classes, that shifts the log-odds.
    """
    scale, margins = calibration.scale, _margins_of_blank_row(booster)
    shifts = np.zeros(len(margins))
    shifts[-1] = calibration.shift
    intercepts = intercepts_of(booster)
    offsets = (scale - 1) * intercepts + shifts

    document = ubjson.loads(booster.save_raw("ubj"))
    fold_line(document["learner"]["gradient_booster"], scale, offsets)
    folded = model_files.load(ubjson.dumps(document))

    tolerance = 1e-3 * (1 + scale * (np.abs(margins) + np.abs(intercepts)) + np.abs(shifts))
    errors = np.abs(_margins_of_blank_row(folded) - (scale * margins + shifts))
    assert not (errors > tolerance).any(), "This XGBoost stores leaves in a form that is not known"
    return folded


def intercepts_of(booster: xgboost.Booster) -> Array:
    """Return the intercept of each output, as a margin."""
    margins = _margins_of_blank_row(booster)
    # A base margin replaces the intercept, so one of 0 shows what the trees alone contribute.
    intercepts: Array = margins - _margins_of_blank_row(booster, np.zeros((1, len(margins))))
    return intercepts


def _margins_of_blank_row(booster: xgboost.Booster, base_margin: Array | None = None) -> Array:
    row = np.full((1, booster.num_features()), np.nan, np.float32)
    matrix = xgboost.DMatrix(row, base_margin=base_margin, nthread=1)
    margins = booster.predict(matrix, output_margin=True, validate_features=False)
    return np.asarray(margins, float).ravel()


def fold_line(gradient_booster: dict[str, Any], scale: float, offsets: Array) -> None:
    """Scale what a booster adds to its intercept, and add an offset to each output.

    `gradient_booster` is that part of a model's UBJSON document, and is changed in place.
    """
    if gradient_booster["name"] == "gblinear":
        _fold_into_weights(gradient_booster["model"], scale, offsets)
    else:
        _fold_into_trees(gradient_booster, scale, offsets)


def model_of(gradient_booster: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a booster's document that holds its trees or its linear weights."""
    model: dict[str, Any] = gradient_booster.get("gbtree", gradient_booster)["model"]
    return model


def tree_weights(gradient_booster: dict[str, Any]) -> Sequence[float]:
    """Return the weight of each tree, which is 1 unless the booster was trained with dropout."""
    model = model_of(gradient_booster)
    weights = list(gradient_booster.get("weight_drop", model.get("weight_drop", [])))
    return weights or [1] * len(model["trees"])


def has_vector_leaves(tree: dict[str, Any]) -> bool:
    return int(tree["tree_param"]["size_leaf_vector"]) > 1


def _fold_into_weights(model: dict[str, Any], scale: float, offsets: Array) -> None:
    """Fold a line into a linear model, whose weights have a row for each feature, then the bias."""
    weights = scale * np.asarray(model["weights"], float).reshape(-1, len(offsets))
    weights[-1] += offsets
    model["weights"] = weights.ravel().tolist()


def _fold_into_trees(gradient_booster: dict[str, Any], scale: float, offsets: Array) -> None:
    model = model_of(gradient_booster)
    trees, outputs = model["trees"], model["tree_info"]
    # With dropout, each tree has a weight, and that of an early tree can shrink to nothing. So each
    # output's offset goes into its heaviest tree, which without dropout is its first.
    weights = tree_weights(gradient_booster)
    is_shifted = np.zeros(len(offsets), bool)
    for index in sorted(range(len(trees)), key=lambda index: -weights[index]):
        tree = trees[index]
        is_vector = has_vector_leaves(tree)
        own_outputs = slice(None) if is_vector else slice(outputs[index], outputs[index] + 1)
        offset = np.where(is_shifted, 0, offsets)[own_outputs] / (weights[index] or 1)
        is_shifted[own_outputs] = True
        for field in ("base_weights", "leaf_weights") if is_vector else ("base_weights",):
            values = tree[field].reshape(-1, len(offset))
            values[:] = scale * values.astype(float) + offset
        if not is_vector:
            # A leaf keeps its value where another node keeps its split's threshold.
            values, is_leaf = tree["split_conditions"], tree["left_children"] == -1
            values[is_leaf] = scale * values[is_leaf].astype(float) + offset
