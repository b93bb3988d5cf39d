"""Predict jobs take the roles that training takes, and use what a stock estimator records."""

import json

import numpy as np
import pytest
import xgboost
from scipy import stats

from boostyard.specs import PredictSpec
from tests.support.jobs import failure_of, warnings_of
from tests.support.tables import (
    numbers,
    output_of,
    predict_spec,
    predictions_from,
    put_frame,
    put_model,
    spec_for,
)

FEATURES = ["x0", "x3"]
BOUNDS = {"label_lower_bound": "low", "label_upper_bound": "high"}
FRAME = numbers(200).assign(
    low=lambda frame: np.exp(frame.y),
    high=lambda frame: np.where(frame.x5 > 0.3, np.inf, frame.low * 2),
    signed=lambda frame: np.where(frame.x5 > 0.3, -frame.low, frame.low),
    w=np.arange(200) // 20 % 3 + 1.0,
    query=np.arange(200) // 20,
)


def train(cluster, params=None, frame=FRAME, init_model=None, **data):
    data = {"features": FEATURES, "exclude": [], "evals": {"all": put_frame(cluster, frame)}} | data
    spec = spec_for(put_frame(cluster, frame), None, 1, 8, params, data, init_model=init_model)
    return cluster.train(spec)


def stock_model(cluster, params, labels, estimator=None, **attributes):
    matrix = xgboost.DMatrix(FRAME[FEATURES], labels)
    booster = xgboost.train({"nthread": 1, **params}, matrix, 6)
    booster.set_attr(scikit_learn=estimator and json.dumps(estimator), **attributes)
    return booster, put_model(cluster, booster)


@pytest.fixture(scope="module")
def aft(embedded):
    params = {"aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 0.7}
    return train(embedded, params, **BOUNDS)


def test_bounds_give_the_metrics_of_the_models_own_distribution(embedded, aft):
    frame = FRAME.assign(low=FRAME.low.mask(FRAME.index == 150))
    files = [put_frame(embedded, frame[:120]), put_frame(embedded, frame[120:], "csv")]
    job = embedded.train(predict_spec(aft, files, data={**BOUNDS, "weight": "w"}))
    known = frame.assign(time=output_of(embedded, job).prediction).dropna()
    distribution = stats.logistic(np.log(known.time), 0.7)
    likelihood = distribution.cdf(np.log(known.high)) - distribution.cdf(np.log(known.low))
    is_inside = known.time.between(known.low, known.high)
    assert job.result.metrics == pytest.approx(
        {
            "aft-nloglik": np.average(-np.log(likelihood), weights=known.w),
            "interval-regression-accuracy": np.average(is_inside, weights=known.w),
        },
        rel=1e-4,
    )
    assert list(warnings_of(job)) == ["labels_dropped"]


def test_a_label_on_a_survival_model_gets_a_warning(embedded, aft):
    job = embedded.train(predict_spec(aft, put_frame(embedded, FRAME), data={"label": "low"}))
    assert "censored" in warnings_of(job)["no_label_bounds"]


def test_bounds_are_stored_only_when_they_are_given():
    spec = PredictSpec(model="job_1", data={"input": "file:///a"})
    assert not BOUNDS.keys() & spec.model_dump()["data"].keys()
    with pytest.raises(ValueError, match="both label bounds"):
        PredictSpec(model="job_1", data={"input": "file:///a", "label_lower_bound": "low"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("params", "data"),
    [
        ({"objective": "survival:cox"}, {"label": "signed"}),
        ({"aft_loss_distribution": "extreme", "aft_loss_distribution_scale": 2}, BOUNDS),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.8]}, {"label": "y"}),
        ({"objective": "reg:pseudohubererror", "huber_slope": 3}, {"label": "y", "weight": "w"}),
        ({"objective": "reg:tweedie", "tweedie_variance_power": 1.2}, {"label": "low"}),
        ({"ndcg_exp_gain": False}, {"label": "low", "qid": "query", "weight": "w"}),
        ({"objective": "count:poisson"}, {"label": "low", "base_margin": "x6"}),
    ],
)
def test_predicting_reports_the_metric_that_training_did(embedded, params, data):
    model = train(embedded, params, **data)
    job = embedded.train(predict_spec(model, put_frame(embedded, FRAME), data=data))
    ((metric, value),) = model.result.metrics["all"].items()
    assert job.result.metrics[metric] == pytest.approx(value, rel=1e-5)
    assert not warnings_of(job)


def test_several_labels_are_matched_by_name(embedded):
    model, uri = train(embedded, label=["y", "low"]), put_frame(embedded, FRAME)
    job = embedded.train(predict_spec(model, uri, data={"label": ["low", "y"]}))
    assert job.result.metrics == pytest.approx(model.result.metrics["all"])
    job = failure_of(
        embedded, spec_for(uri, None, data={"label": ["low", "y"]}, init_model=model.id)
    )
    assert "in the order of init_model: 'y', 'low'" in job.error.message


@pytest.fixture(scope="module")
def poisson(embedded):
    return stock_model(embedded, {"objective": "count:poisson"}, FRAME.low)[1]


@pytest.mark.parametrize(
    ("model", "change", "data", "code", "words"),
    [
        ("aft", {"high": 0.0}, BOUNDS, "bad_label", "row 8, column 'high'"),
        ("poisson", {}, BOUNDS, "label_mismatch", "Set data.label"),
        ("poisson", {"low": np.inf}, {"label": "low"}, "bad_label", "row 8"),
        ("poisson", {"x6": np.nan}, {"base_margin": "x6"}, "bad_cell", "row 8"),
        ("poisson", {"query": np.nan}, {"label": "low", "qid": "query"}, "missing_qid", "row 8"),
        ("poisson", {}, {"label": "low", "weight": "none"}, "bad_weight", "weight 0"),
        ("poisson", {}, {"label": "low", "qid": "query", "weight": "w"}, "invalid_params", "rows"),
    ],
)
def test_what_training_refuses_is_refused(embedded, request, model, change, data, code, words):
    changed = {name: FRAME[name].mask(FRAME.index == 7, value) for name, value in change.items()}
    uri = put_frame(embedded, FRAME.assign(none=0, **changed))
    job = failure_of(embedded, predict_spec(request.getfixturevalue(model), uri, data=data))
    assert job.error.code == code
    assert words in job.error.message


def test_a_label_outside_the_objectives_range_gets_a_warning(embedded, poisson):
    job = embedded.train(predict_spec(poisson, put_frame(embedded, FRAME), data={"label": "y"}))
    assert "0 or more" in warnings_of(job)["label_out_of_range"]


def test_a_metric_that_cannot_suit_the_model_is_refused(embedded, poisson):
    uri = put_frame(embedded, FRAME)
    spec = predict_spec(poisson, uri, data={"label": "low"}, eval_metric=["merror"])
    assert "does not suit 'count:poisson'" in failure_of(embedded, spec).error.message


def test_the_weights_in_a_libsvm_file_weigh_the_metrics(embedded):
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(np.ones((2, 1)), [2, 2]), 1)
    (path := embedded.data_root / "weighted.libsvm").write_text("3:1 0:1\n7:3 0:1\n")
    job = embedded.train(
        predict_spec(put_model(embedded, booster), path.as_uri(), data={"label": "y"})
    )
    assert job.result.metrics["mae"] == pytest.approx((1 * 1 + 5 * 3) / 4)


def test_an_estimators_missing_value_is_used(embedded):
    frame = FRAME[FEATURES].mask(FRAME.y > 1)
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(frame, FRAME.y), 3)
    booster.set_attr(scikit_learn=json.dumps({"missing": -999.9}))
    uris = [put_frame(embedded, frame.fillna(-999.9), kind) for kind in ("parquet", "csv")]
    output = predictions_from(embedded, put_model(embedded, booster), uris)
    assert list(output.prediction) == 2 * list(booster.inplace_predict(frame))


def test_an_undefined_metric_gets_a_warning(embedded):
    _, model = stock_model(embedded, {"objective": "binary:logistic"}, FRAME.label)
    uri = put_frame(embedded, FRAME.assign(label=1))
    job = embedded.train(predict_spec(model, uri, data={"label": "label"}))
    assert "auc" in warnings_of(job)["metric_undefined"]


@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [0.1, 2.0]])
def test_an_estimators_classes_and_best_round_are_used(embedded, classes):
    params, fields = {"objective": "binary:logistic"}, {"classes_": classes}
    booster, model = stock_model(embedded, params, FRAME.label, fields, best_iteration="1")
    codes = (booster.inplace_predict(FRAME[FEATURES], iteration_range=(0, 2)) > 0.5).astype(int)
    uri = put_frame(embedded, FRAME.assign(label=np.array(classes)[FRAME.label]), "csv")
    job = embedded.train(predict_spec(model, uri, data={"label": "label"}))
    assert list(output_of(embedded, job).prediction) == [classes[code] for code in codes]
    assert job.result.metrics["error"] == pytest.approx((codes != FRAME.label).mean())
    assert not warnings_of(job)


def test_continuing_keeps_an_estimators_classes(embedded):
    params = {"objective": "binary:logistic"}
    _, model = stock_model(embedded, params, FRAME.label, {"classes_": [3, 7]})
    frame = FRAME.assign(label=3 + 4 * FRAME.label)
    job = train(embedded, frame=frame, init_model=model, label="label")
    output = predictions_from(embedded, job, put_frame(embedded, frame))
    assert (output.prediction == frame.label).mean() > 0.8

    _, model = stock_model(embedded, params, FRAME.label, {"classes_": [0.5, 1.5]})
    job = failure_of(embedded, spec_for(put_frame(embedded, FRAME), init_model=model))
    assert "scikit_learn=None" in job.error.message
