"""A calibration that is folded into any kind of booster changes each margin by exactly its line."""

import numpy as np
import pytest
import xgboost

from boostyard.views import Calibration
from boostyard_workers.engine.models import folding

BOOSTERS = [
    {},
    {"num_parallel_tree": 3, "subsample": 0.7},
    {"booster": "dart", "rate_drop": 0.4},
    {"booster": "dart", "rate_drop": 0.9, "normalize_type": "forest", "eta": 1},
    {"rate_drop": 0.4},
    {"booster": "gblinear"},
    {"multi_strategy": "multi_output_tree"},
    {"tree_method": "exact", "gamma": 5},
    {"min_child_weight": 1e6},
]
OBJECTIVES = [
    {"objective": "binary:logistic"},
    {"objective": "binary:logistic", "base_score": 1e-9},
    {"objective": "binary:logitraw"},
    {"objective": "multi:softprob", "num_class": 2},
    {"objective": "multi:softprob", "num_class": 3},
    {"objective": "multi:softmax", "num_class": 3},
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
@pytest.mark.parametrize("settings", BOOSTERS, ids=str)
def test_each_margin_follows_the_line(objective, settings):
    random = np.random.default_rng(0)
    features, classes = random.normal(size=(300, 3)), objective.get("num_class", 2)
    labels = np.digitize(features[:, 0] + random.normal(size=300), [1, 2][: classes - 1])
    features[random.random(features.shape) < 0.1] = np.nan
    matrix = xgboost.DMatrix(features, labels, nthread=1)
    booster = xgboost.train({"max_depth": 3, "nthread": 1} | objective | settings, matrix, 6)
    # This shift is beyond the logit at which XGBoost clamps `base_score`.
    line = Calibration(scale=1.7, shift=-20 if classes == 2 else 0)
    expected = line.scale * booster.predict(matrix, output_margin=True).reshape(300, -1)
    expected[:, -1] += line.shift

    folded = folding.calibrated(booster, line)

    margins = folded.predict(matrix, output_margin=True).reshape(300, -1)
    np.testing.assert_allclose(margins, expected, atol=5e-5)
    assert folded.num_boosted_rounds() == 6
    if "multi_strategy" not in settings:
        contributions = folded.predict(matrix, pred_contribs=True, strict_shape=True)
        np.testing.assert_allclose(contributions.sum(axis=2), expected, atol=1e-4)
