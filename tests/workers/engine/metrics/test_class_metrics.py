"""The classification metrics equal scikit-learn's, and a chosen threshold is the best one."""

import numpy as np
import pytest
from scipy import special

from boostyard.params import CLASS_METRICS, THRESHOLD_METRICS
from boostyard_workers.engine.metrics import class_metrics as module
from boostyard_workers.engine.metrics.class_metrics import best_threshold, class_metrics


@pytest.mark.parametrize("seed", range(24))
def test_each_metric_equals_scikit_learns(seed):
    metrics = pytest.importorskip("sklearn.metrics")
    random = np.random.default_rng(seed)
    # With few rows, some classes are never predicted or never occur.
    rows, outputs = (3, 8, 200)[seed % 3], (1, 2, 3, 7)[seed % 4]
    margins = random.normal(-0.5, 1, (rows, outputs)).astype(np.float32)
    labels = random.integers(max(2, outputs), size=rows)
    weights = np.append(random.integers(3, size=rows - 1), 0.5) if seed >= 12 else None
    predicted = margins.argmax(axis=1) if outputs > 1 else (margins[:, 0] > 0).astype(int)

    def score(function, average):
        return function(labels, predicted, average=average, sample_weight=weights, zero_division=0)

    usual = "macro" if outputs > 2 else "binary"
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted, sample_weight=weights),
        "f1": score(metrics.f1_score, "weighted"),
        "f1_macro": score(metrics.f1_score, "macro"),
        "precision": score(metrics.precision_score, usual),
        "recall": score(metrics.recall_score, usual),
    }
    if outputs <= 2:
        expected["f1_binary"] = score(metrics.f1_score, "binary")
    actual = class_metrics(margins, labels, weights)
    assert actual.keys() == set(CLASS_METRICS)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("metric", THRESHOLD_METRICS)
@pytest.mark.parametrize("seed", range(6))
def test_no_threshold_beats_the_chosen_one(metric, seed, monkeypatch):
    monkeypatch.setattr(module, "THRESHOLDS_AT_A_TIME", 7)
    random = np.random.default_rng(seed)
    labels = np.append(random.random(58) < 0.3, [0, 1])
    # Rounding makes ties, and the largest factor makes probabilities of exactly 0 and 1.
    margins = random.normal(labels * (seed % 3 - 1.0), 1).round(1) * (1, 1e-7, 200)[seed // 2]
    margins = margins.astype(np.float32)[:, None]
    weights = np.append(random.integers(4, size=58), [1, 1]).astype(float) if seed % 2 else None

    def score(threshold):
        return class_metrics(margins, labels, weights, threshold)[metric]

    chosen = best_threshold(metric, margins, labels, weights)
    rivals = [1e-40, *special.expit(margins[:, 0].astype(float)).astype(np.float32)]
    assert 0 < chosen < 1
    assert score(chosen) == pytest.approx(max(score(rival) for rival in rivals if 0 < rival < 1))


def test_the_threshold_lies_halfway_between_the_classes():
    margins = special.logit(np.array([[0.05], [0.1], [0.3], [0.4]])).astype(np.float32)
    assert best_threshold("f1_binary", margins, np.array([0, 0, 1, 1]), None) == pytest.approx(0.2)
