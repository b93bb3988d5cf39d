"""Jobs that calibrate their model or give it a threshold, and the jobs that use such a model."""

import json

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from scipy import special

from boostyard.errors import BoostyardError
from boostyard.specs import TrainSpec, TuneSpec
from boostyard_workers.engine.models import input_models
from tests.support.faults import assert_matches_reference, kill, run_until_write_blocks
from tests.support.jobs import ENDLESS, all_cpus_reserved, failure_of, wait_for_round, warnings_of
from tests.support.tables import (
    booster_of,
    mixed,
    output_of,
    predict,
    predict_spec,
    put_frame,
    spec_for,
    tune_spec,
)

METRICS = ["auc", "error", "error@0.4", "precision", "recall", "f1_binary", "f1_macro", "logloss"]
BOTH = {"calibrate": True, "threshold": "f1_binary"}
HELD_OUT = {"validation_fraction": 0.3}


def rare(rows, seed=0):
    """Return a frame like `mixed`, in which about 8% of the labels are "Yes"."""
    frame = mixed(rows, seed)
    noise = np.random.default_rng(seed + 2).normal(size=rows)
    return frame.assign(label=np.where(frame.y + noise > 3, "Yes", "No"))


def description_of(booster):
    return json.loads(booster.attr("boostyard"))


@pytest.fixture(scope="module")
def valid():
    return rare(6000, seed=10).assign(weight=lambda frame: 1 + frame.index % 3)


@pytest.fixture(scope="module")
def spec(embedded, valid):
    evals = {"valid": put_frame(embedded, valid)}
    return spec_for(
        put_frame(embedded, rare(3000).assign(weight=1)),
        ranks=1,
        rounds=60,
        params={"scale_pos_weight": 10, "max_depth": 3, "eval_metric": METRICS},
        data={"evals": evals, "weight": "weight"},
        early_stopping={"rounds": 3, "metric": "auc"},
        checkpoint={"every_rounds": 5, "keep": 20},
        **BOTH,
    )


@pytest.fixture(scope="module")
def decided(embedded, spec):
    return embedded.train(spec)


def test_stock_xgboost_gives_the_true_rate_despite_scale_pos_weight(embedded, decided):
    new = rare(50_000, seed=20)
    rate, result = (new.label == "Yes").mean(), decided.result
    final = booster_of(embedded, decided)
    checkpoint = booster_of(embedded, decided, round=decided.progress.done)

    assert predict(final, new).mean() == pytest.approx(rate, rel=0.1)
    assert predict(checkpoint, new).mean() > 2 * rate
    assert result.rounds == final.num_boosted_rounds() < decided.progress.done
    margins = predict(checkpoint, new, output_margin=True, iteration_range=(0, result.rounds))
    line = result.calibration
    np.testing.assert_allclose(
        predict(final, new), special.expit(line.scale * margins + line.shift), atol=1e-5
    )
    assert result.chosen_on == {"valid": ["rounds", "calibration", "threshold"]}
    assert description_of(final)["threshold"] == result.threshold
    assert description_of(checkpoint).keys().isdisjoint({"threshold", "calibration"})


def test_the_result_and_a_predict_job_both_score_at_the_threshold(embedded, spec, decided, valid):
    data = {"label": "label", "weight": "weight"}
    uri, threshold = spec["data"]["evals"]["valid"], decided.result.threshold
    job = embedded.train(predict_spec(decided, uri, 1, data, eval_metric=METRICS))
    output = output_of(embedded, job)
    stock = predict(booster_of(embedded, decided), valid)

    def f1_of(is_predicted):
        is_positive = valid.label == "Yes"
        found = valid.weight[is_predicted & is_positive].sum()
        return 2 * found / (valid.weight[is_predicted].sum() + valid.weight[is_positive].sum())

    scores = decided.result.metrics["valid"]
    assert threshold < 0.45
    assert ((output.prediction == "Yes") == (stock > threshold)).all()
    np.testing.assert_allclose(output.probability_Yes, stock, atol=1e-6)
    assert job.result.metrics == pytest.approx(scores, rel=1e-9)
    assert scores["f1_binary"] == pytest.approx(f1_of(stock > threshold))
    assert scores["f1_binary"] >= max(f1_of(stock > cut) for cut in np.arange(0, 1, 0.02)) - 1e-9
    for metric, cut in (("error", threshold), ("error@0.4", 0.4)):
        is_wrong = (stock > cut) != (valid.label == "Yes")
        assert scores[metric] == pytest.approx(np.average(is_wrong, weights=valid.weight))


def test_three_ranks_give_the_same_result(embedded, spec, decided):
    job = embedded.train(spec | {"resources": {"ranks": 3, "cpus_per_rank": 1}})
    assert job.result.model.sha256 == decided.result.model.sha256
    assert job.result.metrics == decided.result.metrics


def test_a_job_killed_while_it_saves_its_model_gives_the_same_result(embedded, spec, decided):
    job = run_until_write_blocks(embedded, spec, "final", decided.progress.done)
    kill(job.attempts[0].ranks[0].pid)
    job = assert_matches_reference(embedded, job, decided, ["rank_lost", "succeeded"])
    assert job.result.metrics == decided.result.metrics


def test_given_numbers_need_no_held_out_rows_and_give_the_same_model(embedded, spec, decided):
    result = decided.result
    given = {"calibrate": result.calibration.model_dump(), "threshold": result.threshold}
    plain = {"early_stopping": None, "num_boost_round": result.rounds}
    job = embedded.train(spec | given | plain | {"data": spec["data"] | {"evals": {}}})
    assert job.result.model.sha256 == result.model.sha256
    assert job.result.metrics == {"train": result.metrics["train"]}
    assert job.result.chosen_on == {}


def test_a_worker_that_knows_no_thresholds_declines_the_model(embedded, decided, monkeypatch):
    final, checkpoint = (booster_of(embedded, decided, **query) for query in ({}, {"round": 5}))
    monkeypatch.setattr("boostyard.scoring.description.MODEL_FORMAT", 2)
    assert input_models.read(bytes(checkpoint.save_raw()), "checkpoint").threshold is None
    with pytest.raises(BoostyardError) as declined:
        input_models.read(bytes(final.save_raw()), "model")
    assert declined.value.code == "format_newer"


def test_continuing_warns_that_the_decisions_are_not_inherited(embedded, spec, decided):
    plain = {"calibrate": False, "threshold": None, "early_stopping": None}
    job = embedded.train(spec | plain | {"init_model": decided.id})
    warning, description = (
        warnings_of(job)["not_inherited"],
        description_of(booster_of(embedded, job)),
    )
    assert "Set threshold again" in warning and "Set calibrate again" in warning
    assert job.result.threshold is job.result.calibration is None
    assert description["format"] == 1 and "threshold" not in description


@pytest.mark.slow
def test_continuing_can_decide_afresh(embedded, spec, decided, valid):
    job = embedded.train(spec | {"init_model": decided.id})
    mean = np.average(predict(booster_of(embedded, job), valid), weights=valid.weight)
    assert mean == pytest.approx(np.average(valid.label == "Yes", weights=valid.weight), rel=1e-3)
    assert "not_inherited" not in warnings_of(job)


@pytest.mark.slow
def test_a_job_that_is_stopped_while_queued_still_decides(embedded):
    spec = spec_for(put_frame(embedded, rare(2000)), rounds=ENDLESS, data=HELD_OUT, **BOTH)
    job = wait_for_round(embedded, embedded.client.submit(spec | {"priority": -1}))
    with all_cpus_reserved(embedded):
        embedded.client.stop(job.id)
        result = embedded.client.wait(job.id, timeout=60).result

    reference = embedded.train(spec | {"num_boost_round": result.rounds}).result
    assert result.stop_reason == "stopped" and result.calibration and result.threshold
    assert (result.model.sha256, result.metrics) == (reference.model.sha256, reference.metrics)


@pytest.mark.parametrize(
    ("label", "params"),
    [
        ("grade", {"objective": "multi:softprob", "eta": 1}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("grade", {"objective": "multi:softmax", "multi_strategy": "multi_output_tree"}),
                ("label", {"objective": "multi:softprob"}),
                ("label", {"objective": "binary:logitraw", "eval_metric": "auc"}),
                ("label", {"booster": "dart", "rate_drop": 0.3}),
                ("label", {"booster": "gblinear", "updater": "coord_descent"}),
                ("label", {"num_parallel_tree": 3, "subsample": 0.7}),
            ]
        ),
    ],
    ids=str,
)
def test_no_other_scale_has_a_lower_log_loss(embedded, label, params):
    train, valid = (
        frame.assign(grade=np.digitize(frame.y, [-1, 1])) for frame in (mixed(), mixed(seed=5))
    )
    data = {"evals": {"later": put_frame(embedded, valid)}, "features": ["x1", "x2", "x3", "x4"]}
    job = embedded.train(
        spec_for(
            put_frame(embedded, train), label, 1, 8, params, data | {"exclude": []}, calibrate=True
        )
    )
    booster = booster_of(embedded, job)
    margins = predict(booster, valid, output_margin=True).reshape(len(valid), -1)
    margins = np.hstack([0 * margins, margins]) if margins.shape[1] == 1 else margins
    codes = valid[label].map(job.result.classes.index)

    def loss(scale):
        return -special.log_softmax(scale * margins, axis=1)[valid.index, codes].mean()

    assert loss(1) < min(loss(0.97), loss(1.03))
    assert abs(job.result.calibration.scale - 1) > 0.04
    assert description_of(booster)["format"] == 1
    for metric in job.result.metrics["later"].keys() & {"logloss", "mlogloss"}:
        assert job.result.metrics["later"][metric] == pytest.approx(loss(1), rel=1e-5)


@pytest.mark.slow
def test_a_threshold_counts_the_base_margin(embedded):
    frame = mixed().assign(offset=lambda frame: frame.x3 - 2)
    uri, params = put_frame(embedded, frame), {"eval_metric": "accuracy"}
    data = {"evals": {"valid": uri}, "base_margin": "offset"}
    job = embedded.train(spec_for(uri, rounds=2, params=params, data=data, threshold="accuracy"))
    predicting = predict_spec(job, uri, data={"base_margin": "offset"})
    accuracy = (output_of(embedded, embedded.train(predicting)).prediction == frame.label).mean()
    assert job.result.metrics["valid"]["accuracy"] == pytest.approx(accuracy)
    assert accuracy > embedded.client.metrics(job.id).metrics["valid"]["accuracy"][-1]


@pytest.mark.slow
def test_labels_that_contradict_the_model_give_a_warning_and_keep_the_order(embedded):
    frame = mixed()
    swapped = frame.assign(label=frame.label.map({"Yes": "No", "No": "Yes"}))
    data, params = {"evals": {"valid": put_frame(embedded, swapped)}}, {"eval_metric": "auc"}
    job = embedded.train(
        spec_for(put_frame(embedded, frame), params=params, data=data, calibrate=True)
    )
    assert "flat_calibration" in warnings_of(job)
    before = embedded.client.metrics(job.id).metrics["train"]["auc"][-1]
    assert job.result.metrics["train"]["auc"] == pytest.approx(before, abs=1e-4)


def test_held_out_rows_of_one_class_fail_the_job_before_it_trains(embedded):
    frame = mixed(300)
    data = {"evals": {"valid": put_frame(embedded, frame[frame.label == "No"])}}
    job = failure_of(embedded, spec_for(put_frame(embedded, frame), data=data, **BOTH))
    assert (job.error.code, job.progress.done) == ("one_class", 0)


@pytest.mark.parametrize(
    ("label", "params", "fields", "text"),
    [
        ("y", {}, {"calibrate": True}, "calibrate needs the probabilities of classes"),
        ("label", {"objective": "binary:hinge"}, {"threshold": 0.3}, "'binary:hinge' does not"),
        ("grade", {"num_class": 3}, {"threshold": 0.3}, "threshold needs two classes"),
        ("grade", {"num_class": 3}, {"calibrate": {"scale": 2, "shift": 1}}, "calibrate.shift"),
        ("grade", {"eval_metric": "f1_binary"}, {}, "Choose 'f1_macro'"),
    ],
)
def test_a_setting_that_does_not_suit_the_label_fails_while_preparing(
    embedded, label, params, fields, text
):
    frame = mixed(200).assign(grade=lambda frame: np.digitize(frame.y, [-1, 1]))
    spec = spec_for(put_frame(embedded, frame), label, params=params, data=HELD_OUT, **fields)
    job = failure_of(embedded, spec)
    assert job.error.code == "invalid_params" and text in job.error.message
    assert job.resources.ranks is None


def sets(*names):
    return {"evals": dict.fromkeys(names, "s3://lake/rows")}


@pytest.mark.parametrize(
    ("data", "fields", "text"),
    [
        ({}, {"calibrate": True}, "It needs held-out rows"),
        ({}, BOTH | {"early_stopping": {"rounds": 1, "eval_set": "train"}}, "needs held-out rows"),
        (sets("a", "b"), {"threshold": "f1"}, "Name one of them 'valid'"),
        (sets("a") | {"base_margin": "m"}, {"calibrate": True}, "data.base_margin"),
        (sets("a"), {"threshold": "recall"}, "when every row is called positive"),
        (sets("a"), {"threshold": "f1_bin"}, "f1_binary"),
        ({}, {"threshold": 1}, "above 0 and below 1"),
        ({}, {"calibrate": {"scale": -1}}, "from 0.001"),
    ],
)
def test_a_spec_is_refused(data, fields, text):
    with pytest.raises(ValidationError, match=text):
        TrainSpec.model_validate(spec_for("s3://lake/rows", data=data, **fields))


def test_the_held_out_set_is_the_watched_one_or_else_valid():
    spec = spec_for("s3://lake/rows", data=sets("a", "valid"), calibrate=True)
    watching = spec | {"early_stopping": {"rounds": 1, "eval_set": "a"}}
    sweep = TuneSpec(**tune_spec(spec_for("s3://lake/rows", calibrate=True), folds=3))
    assert TrainSpec(**watching).chosen_on() == {"a": ["rounds", "calibration"]}
    assert (
        TrainSpec(**spec).chosen_on() == sweep.trial({}).chosen_on() == {"valid": ["calibration"]}
    )


def test_f1_warns_that_it_is_weighted_in_each_kind_of_job(embedded):
    frame = pd.DataFrame({"x": np.arange(200.0), "y": 0, "label": np.arange(200) % 20 == 0})
    uri, params = put_frame(embedded, frame), {"min_child_weight": 1000}
    spec = spec_for(uri, ranks=1, rounds=1, params=params)
    trained = embedded.train(spec | {"params": params | {"eval_metric": ["f1", "f1_binary"]}})
    predicting = predict_spec(trained, uri, 1, {"label": "label"}, eval_metric=["f1"])
    sweep = {"kind": "tune", "train": spec, "folds": 2, "metric": "f1", "refit": False}

    assert trained.result.metrics["train"] == pytest.approx({"f1": 0.926, "f1_binary": 0}, abs=1e-3)
    for job in (trained, embedded.train(predicting), embedded.train(sweep)):
        assert "use 'f1_binary'" in warnings_of(job)["weighted_f1"]


@pytest.mark.slow
def test_the_new_metrics_choose_a_classifier_and_are_maximised(embedded):
    frame = mixed().assign(grade=lambda frame: np.digitize(frame.y, [-1, 1]))
    data = HELD_OUT | {"exclude": ["y", "label"]}
    spec = spec_for(put_frame(embedded, frame), "grade", rounds=40, data=data)
    spec["params"] = {"eval_metric": ["f1", "precision", "recall", "f1_macro"]}
    job = embedded.train(spec | {"early_stopping": {"rounds": 3}})
    history = embedded.client.metrics(job.id).metrics["valid"]["f1_macro"]
    assert job.result.classes == [0, 1, 2]
    assert job.result.metrics["valid"]["f1_macro"] == max(history) > history[0]
    assert "weighted_f1" not in warnings_of(job)
