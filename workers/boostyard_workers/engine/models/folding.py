"""Folding a calibration into a model, so that stock XGBoost gives the calibrated probabilities.

A margin is the intercept plus one leaf of each tree. So multiplying every leaf by the scale, and
adding a constant to the leaves of one tree, applies any line to it. The intercept is left alone,
because XGBoost clamps `base_score`, and its meaning differs between objectives and versions.
"""

import json
from typing import Any

import numpy as np
import xgboost

from boostyard.views import Calibration
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.models import model_files


def calibrated(booster: xgboost.Booster, calibration: Calibration) -> xgboost.Booster:
    """Return a copy of `booster` whose margins are calibrated. Call this outside the rabit group.

    With several outputs, only the last one is shifted. For two classes, that shifts the log-odds.
    """
    scale, margins = calibration.scale, _margins_of_blank_row(booster)
    shifts = np.zeros(len(margins))
    shifts[-1] = calibration.shift
    # A base margin replaces the intercept, so one of 0 shows what the trees alone contribute.
    intercepts = margins - _margins_of_blank_row(booster, np.zeros((1, len(margins))))
    offsets = (scale - 1) * intercepts + shifts

    document = json.loads(booster.save_raw("json"))
    gradient_booster = document["learner"]["gradient_booster"]
    if gradient_booster["name"] == "gblinear":
        _fold_into_weights(gradient_booster["model"], scale, offsets)
    else:
        _fold_into_trees(gradient_booster, scale, offsets)
    folded = model_files.load(json.dumps(document, separators=(",", ":")).encode())

    tolerance = 1e-3 * (1 + scale * (np.abs(margins) + np.abs(intercepts)) + np.abs(shifts))
    errors = np.abs(_margins_of_blank_row(folded) - (scale * margins + shifts))
    assert not (errors > tolerance).any(), "This XGBoost stores leaves in a form that is not known"
    return folded


def _margins_of_blank_row(booster: xgboost.Booster, base_margin: Array | None = None) -> Array:
    row = np.full((1, booster.num_features()), np.nan, np.float32)
    matrix = xgboost.DMatrix(row, base_margin=base_margin, nthread=1)
    margins = booster.predict(matrix, output_margin=True, validate_features=False)
    return np.asarray(margins, float).ravel()


def _fold_into_weights(model: dict[str, Any], scale: float, offsets: Array) -> None:
    """Fold a line into a linear model, whose weights have a row for each feature, then the bias."""
    weights = scale * np.reshape(model["weights"], (-1, len(offsets)))
    weights[-1] += offsets
    model["weights"] = weights.ravel().tolist()


def _fold_into_trees(gradient_booster: dict[str, Any], scale: float, offsets: Array) -> None:
    model = gradient_booster.get("gbtree", gradient_booster)["model"]
    trees, outputs = model["trees"], model["tree_info"]
    # With dropout, each tree has a weight, and that of an early tree can shrink to nothing. So each
    # output's offset goes into its heaviest tree, which without dropout is its first.
    weights = gradient_booster.get("weight_drop") or model.get("weight_drop") or [1] * len(trees)
    is_shifted = np.zeros(len(offsets), bool)
    for index in sorted(range(len(trees)), key=lambda index: -weights[index]):
        tree = trees[index]
        has_vector_leaves = int(tree["tree_param"]["size_leaf_vector"]) > 1
        own_outputs = slice(None) if has_vector_leaves else [outputs[index]]
        offset = np.where(is_shifted, 0, offsets)[own_outputs] / (weights[index] or 1)
        is_shifted[own_outputs] = True
        for field in ("base_weights", "leaf_weights") if has_vector_leaves else ("base_weights",):
            values = scale * np.reshape(tree[field], (-1, len(offset))) + offset
            tree[field] = values.ravel().tolist()
        if not has_vector_leaves:
            # A leaf keeps its value where another node keeps its split's threshold.
            values = np.array(tree["split_conditions"], float)
            is_leaf = np.array(tree["left_children"]) == -1
            tree["split_conditions"] = np.where(is_leaf, scale * values + offset, values).tolist()
