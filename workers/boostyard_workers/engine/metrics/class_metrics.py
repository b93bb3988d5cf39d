"""The metrics that XGBoost lacks: `accuracy`, and `f1` weighted by the size of each class."""

import numpy as np

from boostyard_workers.data.rows import Array


def class_metrics(margins: Array, labels: Array, weights: Array | None) -> dict[str, float]:
    guesses = margins.argmax(axis=1) if margins.shape[1] > 1 else (margins[:, 0] > 0).astype(int)
    truths, classes = labels.astype(int), max(2, margins.shape[1])
    weights = np.ones(len(truths)) if weights is None else weights
    actual = np.bincount(truths, weights, classes)
    guessed = np.bincount(guesses, weights, classes)
    right = np.bincount(truths, weights * (guesses == truths), classes)
    present = actual > 0
    f1 = 2 * right[present] / (actual + guessed)[present]
    return {"accuracy": right.sum() / actual.sum(), "f1": np.average(f1, weights=actual[present])}
