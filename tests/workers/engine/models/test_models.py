"""The model that a job delivers: what it was trained on, and how it scores in stock XGBoost."""

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.support.jobs import all_cpus_reserved, failure_of, outcomes, wait_for_reason, warnings_of
from tests.support.tables import auc, booster_of, mixed, numbers, predict, put_frame, rmse, spec_for


def three_classes():
    frame = mixed()
    return frame.assign(
        label=pd.cut(frame.y, [-99, -1, 1, 99], labels=["lo", "mid", "hi"]).astype(str)
    )


@pytest.mark.parametrize(
    ("frame", "label", "params"),
    [
        (mixed(), "y", {}),
        (mixed(), "label", {"colsample_bytree": 0.7, "colsample_bynode": 0.7}),
        (three_classes(), "label", {"max_bin": 32}),
        (numbers(300_000, 6), "label", {}),
    ],
    ids=["regression", "binary-sampled-columns", "multi-class", "sampled-bins"],
)
def test_hist_gives_the_same_model_on_any_rank_count(service, frame, label, params):
    uri = put_frame(service, frame)
    jobs = [service.train(spec_for(uri, label, ranks, 20, params)) for ranks in (1, 2, 3)]

    one, two, three = (predict(booster_of(service, job), frame) for job in jobs)
    assert (one == two).all()
    assert (one == three).all()
    assert len(np.unique(one)) > 100


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("frame", "label", "params"),
    [
        (mixed(), "y", {"objective": "reg:squarederror"}),
        (mixed(), "label", {"objective": "binary:logistic"}),
        (three_classes(), "label", {"objective": "multi:softprob", "num_class": 3}),
    ],
    ids=["regression", "binary", "multi-class"],
)
def test_two_ranks_train_what_stock_xgboost_would(embedded, frame, label, params, ending):
    job = embedded.train(spec_for(put_frame(embedded, frame, ending), label))

    features = frame.drop(columns=["y", "label"]).astype({"region": "category"})
    classes = sorted(set(frame.label)) if label == "label" else None
    target = frame.label.map(classes.index) if classes else frame.y
    matrix = xgboost.DMatrix(features, target, enable_categorical=True)
    stock = xgboost.train(params | {"nthread": 1}, matrix, 10)
    assert job.result.classes == classes
    assert predict(booster_of(embedded, job), frame) == pytest.approx(
        stock.predict(matrix), abs=1e-5
    )
    assert [each.type for each in job.result.features] == ["number"] * 8 + ["category"]
    assert max(job.result.importance, key=job.result.importance.get) == "region"


def test_the_model_matches_categories_by_name_and_not_by_code(embedded):
    frame = mixed()
    booster = booster_of(embedded, embedded.train(spec_for(put_frame(embedded, frame))))
    chosen = frame.region.isin(["west", "east"])
    recoded = frame[chosen].astype({"region": pd.CategoricalDtype(["west", "east"])})

    assert (predict(booster, recoded) == predict(booster, frame)[chosen]).all()


def test_positive_class_chooses_what_the_probability_is_of(embedded):
    frame = mixed()
    job = embedded.train(spec_for(put_frame(embedded, frame), data={"positive_class": "No"}))

    assert job.result.classes == ["Yes", "No"]
    assert auc(frame.label == "No", predict(booster_of(embedded, job), frame)) > 0.9


@pytest.mark.parametrize(("metric", "pick"), [("logloss", min), ("auc", max)])
def test_early_stopping_cuts_the_model_at_its_best_round(service, metric, pick):
    valid = mixed(400, seed=5)
    spec = spec_for(
        put_frame(service, mixed(600)),
        rounds=500,
        params={"eval_metric": ["logloss", "auc", "error"]},
        data={"evals": {"valid": put_frame(service, valid, "csv")}},
        early_stopping={"rounds": 7, "metric": metric},
    )
    job = service.train(spec)

    history = service.client.metrics(job.id).metrics["valid"][metric]
    best = history.index(pick(history)) + 1
    assert (job.result.stop_reason, job.result.best_round) == ("early_stopping", best)
    assert len(history) == best + 7
    booster = booster_of(service, job)
    assert booster.num_boosted_rounds() == job.result.rounds == best
    delivered = auc(valid.label == "Yes", predict(booster, valid))
    assert job.result.metrics["valid"]["auc"] == pytest.approx(delivered, abs=1e-9)


def test_a_holdout_is_seeded_stratified_and_not_trained_on(embedded):
    frame = numbers(1000).assign(label=[1] * 50 + [0] * 950).sort_values("x0")
    uri = put_frame(embedded, frame)

    def held_out(seed, ranks=2):
        params = {"eval_metric": "error@0.999999", "min_child_weight": 0}
        data = {"validation_fraction": 0.2, "seed": seed}
        return embedded.train(spec_for(uri, ranks=ranks, params=params, data=data)).result

    result = held_out(0)
    assert result.rows == {"train": 800, "valid": 200}
    # With that threshold nothing is positive, so the error is the share of positives.
    assert [list(each.values()) for each in result.metrics.values()] == [[0.05], [0.05]]
    assert held_out(0, ranks=3).model.sha256 == result.model.sha256 != held_out(1).model.sha256

    noise = put_frame(embedded, frame.assign(y=np.random.default_rng(0).normal(size=1000)))
    metrics = embedded.train(
        spec_for(noise, "y", rounds=100, data={"validation_fraction": 0.2})
    ).result.metrics
    assert metrics["train"]["rmse"] < 0.2 < 0.8 < metrics["valid"]["rmse"]


def test_constraints_are_given_by_name(embedded):
    frame = numbers()
    params = {"monotone_constraints": {"x3": -1}, "interaction_constraints": [["x0", "x1"]]}
    job = embedded.train(spec_for(put_frame(embedded, frame), "y", params=params))

    booster = booster_of(embedded, job)
    assert (predict(booster, frame.assign(x3=2.0)) <= predict(booster, frame.assign(x3=-2.0))).all()
    assert job.result.metrics["train"]["rmse"] == pytest.approx(
        rmse(frame.y, predict(booster, frame))
    )


@pytest.mark.parametrize(
    ("params", "advice"),
    [
        ({"monotone_constraints": {"regoin": 1}}, "Did you mean 'region'?"),
        ({"monotone_constraints": {"region": 1}}, "no order"),
        ({"monotone_constraints": "(1,0)"}, "needs 9 values"),
        ({"eval_metric": "mlogloss"}, "does not suit 'binary:logistic'"),
        ({"base_score": 7}, "base_score"),
    ],
)
def test_parameters_that_do_not_suit_the_data_fail_while_preparing(embedded, params, advice):
    job = failure_of(embedded, spec_for(put_frame(embedded, mixed()), params=params))
    assert (job.error.code, job.attempts) == ("invalid_params", [])
    assert advice in job.error.message


def test_a_parameter_with_no_effect_is_reported(embedded):
    job = embedded.train(
        spec_for(put_frame(embedded, numbers()), params={"huber_slope": 2, "verbosity": 0})
    )
    assert "huber_slope" in warnings_of(job)["unused_params"]


def test_an_error_in_one_rank_ends_the_attempt_with_that_error(service):
    """The second file changes while the job waits, so rank 1 alone fails to read its rows."""
    uris = [put_frame(service, numbers(seed=seed)) for seed in (0, 1)]
    with all_cpus_reserved(service):
        job = service.client.submit(spec_for(uris))
        wait_for_reason(service, job, "waiting_for_resources")
        numbers(10).to_parquet(uris[1].removeprefix("file://"))

    job = service.client.job(job.id, wait=60)
    assert (job.state, outcomes(job)) == ("failed", ["data_changed"])
    assert job.error.message.startswith(f"{uris[1]} has changed")
