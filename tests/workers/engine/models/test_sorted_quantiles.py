"""A predict job with `sort_quantiles` gives and scores quantiles that do not cross."""

import numpy as np
import pytest
import xgboost
from pydantic import ValidationError

from boostyard.specs import PredictSpec
from tests.support.jobs import failure_of
from tests.support.tables import numbers, output_of, predict, predict_spec, put_frame, put_model

# XGBoost 3.4 refuses quantiles that are not in ascending order.
ALPHAS = [0.55, 0.45, 0.5] if xgboost.__version__.startswith("3.2.") else [0.45, 0.5, 0.55]


def model_of(frame, **params):
    matrix = xgboost.DMatrix(frame.drop(columns=["y", "label"]), frame.y, nthread=1)
    return xgboost.train(params | {"nthread": 1}, matrix, 8)


def test_the_output_and_the_metrics_are_sorted(embedded):
    booster = model_of(numbers(300), objective="reg:quantileerror", quantile_alpha=ALPHAS)
    frame = numbers(300, seed=1)
    model, uri = put_model(embedded, booster), put_frame(embedded, frame)
    job = embedded.train(predict_spec(model, uri, 1, {"label": "y"}, sort_quantiles=True))

    alphas = np.sort(ALPHAS)
    output = output_of(embedded, job)[[f"prediction_{alpha}" for alpha in alphas]].to_numpy()
    np.testing.assert_array_equal(output, np.sort(predict(booster, frame), axis=1))
    errors = frame.y.to_numpy()[:, None] - output
    pinball = np.maximum(alphas * errors, (alphas - 1) * errors).mean()
    assert job.result.metrics["quantile"] == pytest.approx(pinball, rel=1e-6)


def test_another_model_or_output_is_refused(embedded):
    frame = numbers(100)
    model, uri = put_model(embedded, model_of(frame)), put_frame(embedded, frame)
    error = failure_of(embedded, predict_spec(model, uri, sort_quantiles=True)).error
    assert error.code == "invalid_params" and "sort_quantiles needs" in error.message
    with pytest.raises(ValidationError, match="not 'leaf'"):
        PredictSpec(**predict_spec(model, uri, sort_quantiles=True, output="leaf"))
