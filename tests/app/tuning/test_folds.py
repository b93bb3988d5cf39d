"""Cross-validation in sweeps, compared with stock XGBoost on the same folds."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.support.jobs import children_of, failure_of
from tests.support.tables import (
    booster_of,
    numbers,
    predict,
    predictions_from,
    put_frame,
    spec_for,
    tune_spec,
    weighted_f1,
)


def folds_of(embedded, job):
    """Read the sweep's stored plan, and return each row's fold, numbered from 0."""
    layout = next(Path(embedded.storage[1]).glob(f"*/plans/{job.id}/**/layout.npz"))
    return np.load(io.BytesIO(layout.read_bytes()))["members"] - 2


@pytest.mark.slow
def test_a_three_fold_grid_search_by_f1_ends_with_a_refit(embedded, real_data, device, ranks):
    uri = embedded.client.upload(real_data / "iris_train.csv").uri
    params = {"objective": "multi:softprob", "device": device}
    train = spec_for(uri, ranks=ranks, rounds=100, params=params, data={"exclude": []})
    space = {"max_depth": {"choice": [6, 8]}}
    job = embedded.train(tune_spec(train, space=space, search="grid", folds=3, metric="f1"))

    assert (job.goal.metric, job.goal.direction) == ("f1", "maximize")
    assert sorted(trial.params["max_depth"] for trial in job.result.trials) == [6, 8]
    assert [child.state for child in children_of(embedded, job)] == ["succeeded"] * 7
    assert embedded.client.job(job.result.best.job_id).result.rows == {"train": 75}
    test = pd.read_csv(real_data / "iris_test.csv")
    assert (
        weighted_f1(
            test.label, predictions_from(embedded, job, put_frame(embedded, test)).prediction
        )
        >= 0.97
    )


@pytest.mark.parametrize("metric", ["logloss", "auc", "f1", "accuracy"])
def test_fold_scores_equal_those_of_stock_xgboost(embedded, metric):
    frame = numbers(1000).sort_values("y", ignore_index=True)
    params = {"objective": "binary:logistic", "max_depth": 3}
    train = spec_for(put_frame(embedded, frame), params=params)
    job = embedded.train(tune_spec(train, space={}, folds=3, metric=metric, refit=False))

    expected, folds = [], folds_of(embedded, job)
    for fold in range(3):
        kept, held = frame[folds != fold], frame[folds == fold]
        matrix, valid = (
            xgboost.DMatrix(each.filter(like="x"), each.label) for each in (kept, held)
        )
        booster = xgboost.train(params | {"nthread": 1, "eval_metric": ["logloss", "auc"]}, matrix)
        logloss, auc = (float(each.split(":")[1]) for each in booster.eval(valid).split()[1:])
        guesses = (booster.predict(valid) > 0.5).astype(int)
        scores = {
            "f1": weighted_f1(held.label, guesses),
            "accuracy": (guesses == held.label).mean(),
        }
        expected.append((scores | {"logloss": logloss, "auc": auc})[metric])

    (trial,) = job.result.trials
    assert trial.fold_scores == pytest.approx(expected, rel=1e-6)
    assert (trial.score, trial.spread) == pytest.approx((np.mean(expected), np.std(expected)), 1e-4)
    assert job.result.best.job_id == trial.job_ids[0]


@pytest.mark.parametrize("named", [{}, {"metric": "logloss"}])
@pytest.mark.slow
def test_the_sweeps_metric_does_not_change_where_a_trial_stops(embedded, named):
    stopping = {"rounds": 3, **named}
    train = spec_for(
        put_frame(embedded, numbers(600)), params={"eta": 0.05}, early_stopping=stopping
    )
    train["num_boost_round"] = 200

    def stops(**options):
        job = embedded.train(tune_spec(train, space={}, folds=2, refit=False, **options))
        return job.goal.metric, [child.result.best_round for child in children_of(embedded, job)]

    usual, alone = stops()
    assert usual == "logloss"
    assert stops(metric="accuracy") == ("accuracy", alone)


@pytest.mark.slow
def test_the_refit_trains_for_the_mean_best_round_of_the_folds(embedded):
    frame = numbers(600).assign(shop=np.arange(600) % 17)
    uri = put_frame(embedded, frame, "csv")
    train = spec_for(uri, "y", rounds=200, early_stopping={"rounds": 3})
    job = embedded.train(tune_spec(train, space={}, folds=3, fold_by="shop"))

    *folds, refit = children_of(embedded, job)
    rounds = round(np.mean([child.result.best_round for child in folds]))
    assert booster_of(embedded, job).num_boosted_rounds() == refit.result.rounds == rounds < 200
    assert frame.groupby(folds_of(embedded, job)).shop.nunique().sum() == 17
    assert "shop" not in refit.result.importance
    plain = embedded.train(spec_for(uri, "y", rounds=rounds, data={"exclude": ["label", "shop"]}))
    assert plain.result.model.sha256 == job.result.model.sha256
    assert len([key for key in embedded.stored_keys() if job.id in key and "block" in key]) == 1

    again = embedded.train(folds[1].spec)
    assert again.result.model.sha256 == folds[1].result.model.sha256
    more = embedded.train(spec_for(uri, "y", rounds=rounds + 1, init_model=job.id))
    earlier = predict(booster_of(embedded, more), frame, iteration_range=(0, rounds))
    assert (earlier == predict(booster_of(embedded, job), frame)).all()


def test_a_refit_also_trains_on_the_held_out_rows(embedded):
    train = spec_for(put_frame(embedded, numbers()), data={"validation_fraction": 0.25})
    job = embedded.train(tune_spec(train, trials=1, refit=True))
    rows = [child.result.rows for child in children_of(embedded, job)]
    assert rows == [{"train": 1500, "valid": 500}, {"train": 2000}]


def test_a_sweep_reports_its_sources_and_the_rows_that_where_left_out(embedded):
    frame = numbers().assign(part=np.arange(2000) % 4)
    uri = put_frame(embedded, frame)
    train = spec_for({"uri": uri, "where": [["part", "!=", 0]]})
    result = embedded.train(tune_spec(train, trials=1, folds=2)).result
    assert [source.uri for source in result.sources["train"]] == [uri]
    assert result.left_out["train"].rows == 500


@pytest.mark.parametrize(
    ("label", "options", "code"),
    [
        ("y", {"folds": 3, "metric": "f1"}, "invalid_params"),
        ("label", {"folds": 3, "fold_by": "label"}, "empty_set"),
        ("label", {"folds": 3, "fold_by": "shoop"}, "column_not_found"),
    ],
)
def test_an_error_common_to_all_trials_fails_the_sweep_before_any_trial(
    embedded, label, options, code
):
    job = failure_of(
        embedded, tune_spec(spec_for(put_frame(embedded, numbers()), label), **options)
    )
    assert job.error.code == code
    assert children_of(embedded, job) == []
