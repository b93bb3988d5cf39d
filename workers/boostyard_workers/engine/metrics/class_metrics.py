"""The classification metrics that XGBoost lacks, and the threshold that maximises one of them.

Each equals scikit-learn's, so a ratio with nothing to divide by counts as 0. docs/reference/jobs.md
defines them.
"""

import numpy as np

from boostyard.scoring.outputs import log_odds as log_odds
from boostyard.scoring.outputs import positive_probabilities as positive_probabilities
from boostyard.scoring.outputs import predicted_classes as predicted_classes
from boostyard_workers.data.rows import Array

THRESHOLDS_AT_A_TIME = 1 << 16
"""How many thresholds `best_threshold` scores at once, which bounds memory use."""


def class_metrics(
    margins: Array, labels: Array, weights: Array | None, threshold: float | None = None
) -> dict[str, float]:
    """Return every metric in `params.CLASS_METRICS`, for rows whose `labels` are class codes."""
    predictions = predicted_classes(margins, threshold)
    true_classes, class_count = labels.astype(int), max(2, margins.shape[1])
    weights = np.ones(len(true_classes)) if weights is None else weights
    occurs = np.zeros(class_count, bool)
    occurs[true_classes] = occurs[predictions] = True
    values = _from_counts(
        actual=np.bincount(true_classes, weights, class_count),
        predicted=np.bincount(predictions, weights, class_count),
        correct=np.bincount(true_classes, weights * (predictions == true_classes), class_count),
        occurs=occurs,
    )
    return {name: float(value) if weights.any() else np.nan for name, value in values.items()}


def best_threshold(metric: str, margins: Array, labels: Array, weights: Array | None) -> float:
    """Return the threshold at which `metric` is highest, for rows of both classes.

    It lies halfway between two neighbouring probabilities, so that rounding moves no row across it.
    Of thresholds that are equally good, the one nearest to 0.5 is chosen.
    """
    weights = np.ones(len(labels), np.float32) if weights is None else weights
    # The added 0 and 1 allow the thresholds that put every row in one class.
    probabilities = positive_probabilities(margins)
    levels = np.union1d(probabilities[weights > 0], np.array([0, 1], np.float32))
    level_of_row = np.searchsorted(levels, probabilities)
    negatives_up_to, positives_up_to = (
        np.bincount(level_of_row, weights * (labels == code), len(levels)).cumsum()
        for code in (0, 1)
    )
    actual = np.array([negatives_up_to[-1], positives_up_to[-1]])

    scores = np.empty(len(levels) - 1)
    for start in range(0, len(scores), THRESHOLDS_AT_A_TIME):
        chunk = slice(start, min(len(scores), start + THRESHOLDS_AT_A_TIME))
        true_negatives, false_negatives = negatives_up_to[chunk], positives_up_to[chunk]
        correct = np.column_stack([true_negatives, actual[1] - false_negatives])
        predicted = correct + np.column_stack([false_negatives, actual[0] - true_negatives])
        scores[chunk] = _from_counts(actual, predicted, correct, np.ones(2, bool))[metric]

    halfway = (levels[:-1] + levels[1:]) / 2
    # No float lies between two neighbouring floats, but the lower one separates them too.
    thresholds = np.where(halfway < levels[1:], halfway, levels[:-1])
    scores[thresholds == 0] = -1
    best = thresholds[scores >= scores.max() - 1e-12]
    # Going through text gives the shortest number that is the same 32-bit float.
    return float(str(best[np.abs(best - 0.5).argmin()]))


def _from_counts(
    actual: Array, predicted: Array, correct: Array, occurs: Array
) -> dict[str, Array]:
    """Return the metrics from the weight of each class's rows. The last axis is the class.

    `occurs` marks the classes that some row has or is predicted to have. A macro average leaves the
    other classes out.
    """
    precision, recall = _ratio(correct, predicted), _ratio(correct, actual)
    f1 = _ratio(2 * correct, actual + predicted)

    def macro(values: Array) -> Array:
        return np.asarray(values[..., occurs].mean(axis=-1))

    is_binary = len(actual) == 2
    return {
        "accuracy": _ratio(correct.sum(axis=-1), actual.sum()),
        "f1": _ratio((f1 * actual).sum(axis=-1), actual.sum()),
        "f1_binary": f1[..., 1],
        "f1_macro": macro(f1),
        "precision": precision[..., 1] if is_binary else macro(precision),
        "recall": recall[..., 1] if is_binary else macro(recall),
    }


def _ratio(numerator: Array, denominator: Array) -> Array:
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.inf))
