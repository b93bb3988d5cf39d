"""Presets through the real service."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from pydantic import ValidationError

from boostyard import JobFailed, TuneSpec
from boostyard_workers.engine.training import presets
from tests.support.jobs import children_of, warnings_of
from tests.support.tables import booster_of, mixed, numbers, predict, put_frame, rmse


def preset_for(uri, label="label", preset="fast", data=None, train=None, **more):
    data = {"train": uri, "label": label, "exclude": ["label" if label == "y" else "y"]} | (
        data or {}
    )
    return {"kind": "tune", "preset": preset, "train": {"data": data, **(train or {})}, **more}


def test_fast_beats_the_defaults_on_new_rows_and_reports_both_scores(embedded):
    frame, new = mixed(1500), mixed(5000, seed=5)
    uri = put_frame(embedded, frame)
    job = embedded.train(preset_for(uri, "y"))
    result, children = job.result, children_of(embedded, job)
    assert (result.validation.folds, result.trial_states) == (3, {"succeeded": 4})
    assert result.averaged[0] == result.best.number
    assert list(warnings_of(job)) == ["optimistic_score"]

    data = {"train": uri, "label": "y", "exclude": ["label"]}
    plain_folds = embedded.train({"kind": "tune", "train": {"data": data}, "folds": 3})
    assert result.best.score < result.default_score == plain_folds.result.best.score
    errors = [
        rmse(new["y"], predict(booster_of(embedded, each), new)) for each in (job, plain_folds)
    ]
    assert errors[0] < errors[1]
    assert children[-1].result.rows == {"train": 1500}


def test_a_preset_keeps_the_users_settings_and_never_chooses_on_a_test_set(embedded):
    uri = put_frame(embedded, numbers(900))
    params = {"learning_rate": 0.3, "monotone_constraints": {"x3": -1}}
    spec = preset_for(
        uri,
        data={"evals": {"test": put_frame(embedded, numbers(300, seed=1))}},
        train={"params": params, "calibrate": True, "threshold": "f1_binary"},
        metric="auc",
        folds=2,
        trials=3,
    )
    job = embedded.train(spec)
    children = children_of(embedded, job)
    assert (job.goal.metric, job.result.validation.folds) == ("auc", 2)
    for child in children:
        is_defaults = child.id in job.result.trials[1].job_ids
        assert child.spec["params"].get("learning_rate") == (None if is_defaults else 0.3)
        assert "eta" not in child.spec["params"]
        assert "test" not in child.result.chosen_on
    final = children[-1].result
    assert final.calibration and final.threshold == job.result.threshold != 0.5
    assert final.metrics["test"]["auc"] > 0.6
    rows, booster = numbers(200, seed=2), booster_of(embedded, job)
    assert (predict(booster, rows.assign(x3=-2.0)) >= predict(booster, rows.assign(x3=2.0))).all()


def queries(frame):
    return frame.assign(label=np.digitize(frame["y"], [0, 1, 2]), query=frame.index // 15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "data", "metric"),
    [
        (lambda f: f.assign(label=pd.qcut(f["y"], 3, list("abc")).astype(str)), {}, "mlogloss"),
        (queries, {"qid": "query"}, "ndcg@32"),
        (lambda f: f.assign(day=f.index // 10), {"time": "day", "gap": 2}, "logloss"),
        (lambda f: f.assign(shop=f.index % 40), {"validation_by": "shop"}, "logloss"),
        (lambda f: f.assign(w=1e-4 * (1 + f.index % 3)), {"weight": "w"}, "logloss"),
        (lambda f: f, {"validation_fraction": 0.3}, "logloss"),
    ],
    ids=["classes", "ranking", "time", "groups", "tiny weights", "fraction"],
)
def test_a_preset_suits_each_task_and_split(embedded, device, change, data, metric):
    uri = put_frame(embedded, change(numbers(1500)))
    job = embedded.train(preset_for(uri, data=data, train={"params": {"device": device}}))
    result, sign = job.result, -1 if job.goal.direction == "maximize" else 1
    assert (job.goal.metric, result.trial_states) == (metric, {"succeeded": 4})
    assert sign * result.best.score <= sign * result.default_score
    assert booster_of(embedded, job).feature_names == [f"x{index}" for index in range(8)]
    assert "unused_params" not in warnings_of(job)
    assert all(fold["train"].to < fold["valid"].from_ - 2 for fold in result.periods)
    assert len(result.periods) == (3 if "time" in data else 0)
    if "weight" in data:
        assert result.best.score < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("has_valid_set", [False, True])
def test_large_data_is_searched_on_a_sample_and_refitted_whole(embedded, has_valid_set):
    data = {"evals": {"valid": put_frame(embedded, numbers(seed=1))}} if has_valid_set else {}
    uri = put_frame(embedded, numbers(410_000))
    job = embedded.train(preset_for(uri, data=data, train={"num_boost_round": 10}))
    *trials, refit = (child.result for child in children_of(embedded, job))
    assert (job.result.validation.sample_rows, len(trials)) == (200_000, 4)
    expected = 200_000 if has_valid_set else 160_000
    assert trials[0].rows["train"] == pytest.approx(expected, rel=0.02)
    assert refit.rows["train"] == 410_000


@pytest.mark.slow
def test_a_spent_budget_still_delivers_a_model_and_says_what_it_left_out(embedded):
    frame = numbers(20_000)
    job = embedded.train(preset_for(put_frame(embedded, frame), preset="best", budget_seconds=0.01))
    assert "these did not finish: 1, 2, 3, 4, 5, 6, 7" in warnings_of(job)["budget_reached"]
    assert isinstance(booster := booster_of(embedded, job), xgboost.Booster)
    assert ((predict(booster, frame) > 0.5) == frame["label"]).mean() > 0.7


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"space": {"eta": {"uniform": [0.1, 1]}}}, "space"),
        ({"pruner": "asha"}, "pruner"),
        ({"refit": False}, "refit"),
        ({"trials": 5}, "trials"),
        ({"train": {"init_model": "s3://lake/model.ubj"}}, "train.init_model"),
        ({"train": {"params": {"booster": "gblinear"}}}, "train.params.booster"),
        ({"train": {"params": {"tree_method": "exact"}}}, "train.params.tree_method"),
        ({"preset": None, "folds": 3, "budget_seconds": 5}, "budget_seconds"),
    ],
)
def test_what_a_preset_cannot_honour_is_refused_by_name(changes, field):
    with pytest.raises(ValidationError) as refused:
        TuneSpec(**preset_for("s3://lake/churn", **changes))
    assert [".".join(error["loc"]) for error in refused.value.errors()] == [field]


@pytest.mark.parametrize(
    ("preset", "rows", "folds", "sample_rows"),
    [
        ("fast", 9_999, 3, None),
        ("fast", 10_000, None, None),
        ("fast", 2_000_000, None, 200_000),
        ("best", 4_999, 5, None),
        ("best", 99_999, 3, None),
        ("best", 2_000_000, None, 500_000),
    ],
)
def test_the_validation_follows_from_the_number_of_rows(preset, rows, folds, sample_rows):
    recipe = presets.outline(TuneSpec(**preset_for("s3://lake/churn", preset=preset)), rows)
    assert (recipe.folds, recipe.sample_rows) == (folds, sample_rows)
    assert recipe.validation_fraction == (None if folds else 0.2)


def test_the_sweeps_seed_chooses_the_hold_out_as_it_would_the_folds():
    spec = TuneSpec(**preset_for("s3://lake/churn", data={"seed": 2}, seed=5))
    for rows in (100, 1_000_000):
        assert presets.outline(spec, rows).for_trials(spec).trial({}).data.seed == 7


@pytest.mark.parametrize(
    ("data", "folds", "is_explained"),
    [
        ({"validation_by": "two"}, None, True),
        ({"time": "two"}, None, True),
        ({"time": "two"}, 3, False),
        ({"weight": "absent"}, None, False),
    ],
)
def test_an_error_about_folds_says_if_the_preset_chose_them(embedded, data, folds, is_explained):
    uri = put_frame(embedded, numbers(60).assign(two=np.arange(60) % 2))
    job = embedded.client.submit(preset_for(uri, data=data, folds=folds))
    with pytest.raises(JobFailed) as failed:
        embedded.client.wait(job.id)
    assert ("The preset chose 3 folds" in str(failed.value)) == is_explained
