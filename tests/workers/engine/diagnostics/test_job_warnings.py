"""The warnings that real jobs give when a score may mislead."""

import numpy as np
import pandas as pd
import pytest

from boostyard_workers.engine.diagnostics import drift
from tests.support.jobs import failure_of, warnings_of
from tests.support.tables import booster_of, mixed, numbers, put_frame, spec_for

HELD_OUT = {"validation_fraction": 0.25}


def train(cluster, frame, data=HELD_OUT, ranks=1, **more):
    return cluster.train(spec_for(put_frame(cluster, frame), data=data, ranks=ranks, **more))


def predict_spec(cluster, model, frame):
    return {"kind": "predict", "model": model, "data": {"input": put_frame(cluster, frame)}}


def noisy():
    frame = numbers()
    return frame.assign(label=frame.label ^ (np.random.default_rng(3).random(len(frame)) < 0.25))


def dated():
    return numbers().assign(day=pd.date_range("2024-01-01", periods=2000, freq="h"))


def test_a_training_score_alone_is_called_out(embedded):
    (warning,) = train(embedded, numbers(), data={}).warnings
    assert warning.code == "no_validation"
    assert "set data.validation_fraction to 0.2" in warning.message


def test_a_healthy_model_gets_no_warning_although_it_fits_its_training_rows_better(embedded):
    job = train(embedded, numbers(), label="y", rounds=100)
    assert job.result.metrics["valid"]["rmse"] > 5 * job.result.metrics["train"]["rmse"]
    assert job.warnings == []


def test_rounds_past_the_best_are_called_out_and_the_advice_mends_it(embedded):
    job = train(embedded, noisy(), rounds=100)
    curve = embedded.client.metrics(job.id).metrics["valid"]["logloss"]
    message = warnings_of(job)["overfitting"]
    assert f"was {min(curve):.4g} in round {np.argmin(curve) + 1}," in message
    assert "set early_stopping.rounds to 20" in message
    assert train(embedded, noisy(), rounds=100, early_stopping={"rounds": 20}).warnings == []


def test_a_model_that_only_memorizes_is_called_out(embedded):
    frame = numbers().assign(label=np.random.default_rng(0).permutation(2000) % 2)
    job = train(embedded, frame, rounds=30, params={"eval_metric": "auc"})
    assert "on the training rows" in warnings_of(job)["overfitting"]


def test_a_leak_that_both_checks_find_is_named_once(embedded):
    frame = numbers().assign(refund=lambda frame: frame.label * (1 + frame.x7.abs()))
    (warning,) = train(embedded, frame, rounds=30).warnings
    assert warning.code == "possible_leak"
    assert "'refund'" in warning.message
    assert "data.exclude" in warning.message


def test_a_leak_that_needs_a_little_help_is_found_from_the_gain(embedded, files):
    frame = numbers(6000).assign(y=lambda frame: frame.x0 * 5 + frame.x1)[["x0", "x1", "y"]]
    assert files.training(frame).leaks() == []
    job = train(embedded, frame, HELD_OUT | {"exclude": []}, label="y", rounds=30)
    assert "'x0'" in warnings_of(job)["possible_leak"]


def test_a_random_split_of_dated_rows_is_called_out_and_the_advice_mends_it(embedded):
    message = warnings_of(train(embedded, dated()))["random_split_on_time"]
    assert "set data.time to 'day'" in message
    assert train(embedded, dated(), HELD_OUT | {"time": "day"}).warnings == []


def test_a_sweep_warns_once_of_its_data_and_not_of_its_refit(embedded):
    frame = dated().assign(refund=lambda frame: frame.label * 2.5)
    spec = spec_for(put_frame(embedded, frame), ranks=1, rounds=3)
    job = embedded.train({"kind": "tune", "train": spec, "folds": 2, "refit": True})
    assert sorted(each.code for each in job.warnings) == ["possible_leak", "random_split_on_time"]
    assert "train.data.time" in warnings_of(job)["random_split_on_time"]


def test_a_model_carries_one_profile_for_any_rank_count_and_predicting_uses_it(embedded):
    one, three = (train(embedded, mixed(), ranks=ranks) for ranks in (1, 3))
    profile = booster_of(embedded, one).attr(drift.ATTRIBUTE)
    assert '"histograms"' in profile
    assert booster_of(embedded, three).attr(drift.ATTRIBUTE) == profile

    assert embedded.train(predict_spec(embedded, one.id, mixed(seed=7))).warnings == []
    moved = mixed(seed=7).assign(x3=lambda frame: frame.x3 + 2)
    assert "'x3'" in warnings_of(embedded.train(predict_spec(embedded, one.id, moved)))["drift"]

    continued = train(embedded, moved, rounds=12, init_model=one.id)
    assert embedded.train(predict_spec(embedded, continued.id, moved)).warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_sampling_does_not_change_which_row_an_error_names(embedded, extension):
    model = train(embedded, numbers(), rounds=1)
    frame = numbers(30_000)
    frame.loc[20_000:, "x1"] = np.inf
    spec = predict_spec(embedded, model.id, numbers(1))
    spec["data"]["input"] = put_frame(embedded, frame, extension)
    assert "data row 20,001, column 'x1'" in str(failure_of(embedded, spec))
