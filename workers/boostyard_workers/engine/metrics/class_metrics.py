"""Classification metrics that XGBoost lacks: `accuracy`, and `f1` weighted by class size."""

import numpy as np

from boostyard_workers.data.rows import Array


def class_metrics(margins: Array, labels: Array, weights: Array | None) -> dict[str, float]:
    """Return `accuracy` and `f1` for rows whose `labels` are class codes.

    `margins` has one column for each class, or a single column for a binary classifier.
    """
    predictions = (
        margins.argmax(axis=1) if margins.shape[1] > 1 else (margins[:, 0] > 0).astype(int)
    )
    true_classes, class_count = labels.astype(int), max(2, margins.shape[1])
    weights = np.ones(len(true_classes)) if weights is None else weights
    actual = np.bincount(true_classes, weights, class_count)
    predicted = np.bincount(predictions, weights, class_count)
    correct = np.bincount(true_classes, weights * (predictions == true_classes), class_count)
    present = actual > 0
    f1 = 2 * correct[present] / (actual + predicted)[present]
    return {"accuracy": correct.sum() / actual.sum(), "f1": np.average(f1, weights=actual[present])}
