"""The behaviour that the test suites of Modin, Ray Train, Dask and Spark expect of XGBoost."""

import json

import numpy as np
import pandas as pd
import psutil
import pytest
import xgboost

from tests.support.jobs import ENDLESS, wait_for_round
from tests.support.tables import (
    booster_of,
    intercept,
    numbers,
    predict,
    put_frame,
    rmse,
    spec_for,
    weighted_f1,
)
from tests.support.waiting import until

TREE_METHODS = ["hist", "approx"]


@pytest.mark.parametrize("ending", ["succeeded", "cancelled", "failed"])
def test_each_group_has_a_tracker_and_both_are_torn_down(service, ending):
    spec = spec_for(put_frame(service, numbers()), ranks=3, rounds=ENDLESS, max_restarts=0)
    job = wait_for_round(service, service.client.submit(spec))
    (attempt,) = job.attempts
    processes = [psutil.Process(each.pid) for each in (attempt.tracker, *attempt.ranks)]
    assert {each.pid for each in service.rank_processes()} == {each.pid for each in processes}
    assert len(set(processes)) == 4

    def task_ids():
        lines = [line for line in service.client.logs(job.id) if "as task" in line.message]
        return len(lines) == 3 and {line.rank: line.message.split()[-1] for line in lines}

    assert until(task_ids, "all have logged") == {0: "0000.", 1: "0001.", 2: "0002."}

    if ending == "failed":
        processes[-1].kill()
    else:
        (service.client.stop if ending == "succeeded" else service.client.cancel)(job.id)
    assert service.client.job(job.id, wait=60).state == ending
    until(lambda: not any(each.is_running() for each in processes), "all four have exited")


def test_every_set_is_split_evenly_and_scored_every_round(service):
    frames = {"train": numbers(1001), "a-b: c": numbers(301, seed=1), "zé": numbers(2, seed=2)}
    uris = {name: put_frame(service, frame) for name, frame in frames.items()}
    train = uris.pop("train")
    params = {"eval_metric": ["mae", "rmse"]}
    job = service.train(spec_for(train, "y", ranks=3, params=params, data={"evals": uris}))

    assert [rank.rows for rank in job.attempts[0].ranks] == [333, 334, 334]
    assert job.result.rows == {"train": 1001, "a-b: c": 301, "zé": 2}
    service.wait_until_idle()
    loads = [line.message for line in service.client.logs(job.id) if "a-b: c'" in line.message]
    assert sorted(line.split()[1] for line in loads) == ["100", "100", "101"]
    history, booster = service.client.metrics(job.id), booster_of(service, job)
    assert history.rounds == list(range(1, 11))
    for name, frame in frames.items():
        assert list(history.metrics[name]) == ["mae", "rmse"]
        expected = [
            rmse(frame.y, predict(booster, frame, iteration_range=(0, n))) for n in history.rounds
        ]
        assert history.metrics[name]["rmse"] == pytest.approx(expected, rel=1e-6)
        assert job.result.metrics[name]["rmse"] == history.metrics[name]["rmse"][-1]


def test_checkpoints_come_at_the_set_frequency_and_at_the_end(service):
    metadata = {"z": [1, 2.5, None, {"ü": "\0"}], "a": 2**70}
    checkpoint = {"every_rounds": 4, "keep": 10}
    uri = put_frame(service, numbers())
    job = service.train(spec_for(uri, rounds=14, checkpoint=checkpoint, metadata=metadata))

    assert job.metadata == metadata
    rounds = [each.round for each in service.client.checkpoints(job.id)]
    assert rounds == [4, 8, 12, 14]
    final = booster_of(service, job)
    for round in rounds:
        booster = booster_of(service, job, round=round)
        assert booster.num_boosted_rounds() == round
        assert json.loads(booster.attr("boostyard"))["metadata"] == metadata
        expected = predict(final, numbers(), iteration_range=(0, round))
        assert (predict(booster, numbers()) == expected).all()


@pytest.mark.parametrize("tree_method", TREE_METHODS)
@pytest.mark.parametrize(
    ("label", "objective"), [("label", "binary:logistic"), ("y", "reg:squarederror")]
)
def test_base_score_equals_that_of_one_process(
    embedded, device, ranks, tree_method, label, objective
):
    frame = numbers(8192, 32).sort_values("y")
    params = {"objective": objective, "tree_method": tree_method, "device": device}
    job = embedded.train(
        spec_for(put_frame(embedded, frame), label, ranks, rounds=1, params=params)
    )

    alone = xgboost.train(
        params | {"nthread": 1}, xgboost.DMatrix(frame.filter(like="x"), frame[label]), 1
    )
    assert intercept(booster_of(embedded, job)) == pytest.approx(intercept(alone), rel=1e-7)


@pytest.mark.parametrize("tree_method", TREE_METHODS)
def test_training_is_correct_when_only_one_rank_has_missing_values(
    embedded, device, ranks, tree_method
):
    frame = numbers(10_000).sort_values("label", ignore_index=True)
    frame.loc[:2000, ["x0", "x3"]] = np.nan
    params = {"tree_method": tree_method, "device": device, "eval_metric": "error"}
    job = embedded.train(
        spec_for(put_frame(embedded, frame), ranks=ranks, rounds=30, params=params)
    )

    wrong = (predict(booster_of(embedded, job), frame) > 0.5) != frame.label
    assert job.result.metrics["train"]["error"] == pytest.approx(wrong.mean(), abs=1e-9)
    assert wrong.mean() < 0.15


@pytest.fixture(params=["columns", "list", "spark"])
def trained_on(request, embedded, real_data, device, ranks):
    """A function that trains on a public data set, and returns test labels and predictions.

    The features are given as columns, as one list column, or as one column of Spark vectors.
    """

    def train(name, params):
        train, test = (pd.read_csv(real_data / f"{name}_{part}.csv") for part in ("train", "test"))
        uri = embedded.client.upload(real_data / f"{name}_train.csv").uri
        if request.param != "columns":
            vectors = train.drop(columns="label").to_numpy().tolist()
            if request.param == "spark":
                vectors = [
                    {"type": 1, "size": None, "indices": None, "values": each} for each in vectors
                ]
            uri = put_frame(embedded, pd.DataFrame({"features": vectors, "label": train.label}))
        spec = spec_for(
            uri, ranks=ranks, rounds=100, params=params | {"device": device}, data={"exclude": []}
        )
        booster = booster_of(embedded, embedded.train(spec))
        features = test.drop(columns="label").set_axis(booster.feature_names, axis=1)
        return test.label, predict(booster, features)

    return train


@pytest.mark.parametrize("tree_method", TREE_METHODS)
def test_iris_reaches_an_f1_of_97(trained_on, tree_method):
    labels, chances = trained_on(
        "iris", {"objective": "multi:softprob", "tree_method": tree_method}
    )
    assert weighted_f1(labels, chances.argmax(axis=1)) >= 0.97


@pytest.mark.parametrize("tree_method", TREE_METHODS)
def test_diabetes_reaches_an_rmse_of_65(trained_on, tree_method):
    assert rmse(*trained_on("diabetes", {"tree_method": tree_method})) <= 65
