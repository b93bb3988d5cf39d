"""Training on unmodified public files gives the scores of stock XGBoost on the same rows."""

import numpy as np
import pandas as pd
import pytest

from tests.support.tables import auc, booster_of, predict, rmse

pytestmark = pytest.mark.slow

PARAMS = {"tree_method": "hist", "max_depth": 4, "eta": 0.1, "seed": 0}
ADULT_COLUMNS = [
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education-num",
    "marital-status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital-gain",
    "capital-loss",
    "hours-per-week",
    "native-country",
    "income",
]
TITANIC_IDS = ["PassengerId", "Name", "Ticket", "Cabin"]


def train(cluster, paths, data, params):
    train_uri, valid_uri = ([cluster.client.upload(each).uri for each in files] for files in paths)
    spec = {
        "data": {"train": train_uri, "evals": {"valid": valid_uri}, **data},
        "params": PARAMS | params,
        "resources": {"ranks": 2},
    }
    job = cluster.train(spec)
    assert len(job.attempts[0].ranks) == 2
    return job


def every_fifth_line(path, folder, has_header=True):
    """Split a file as for the reference scores: every fifth row goes to the test file.

    The rows' bytes are unchanged. Returns a list of training paths and a list of test paths.
    """
    lines = path.read_bytes().splitlines(keepends=True)
    header, rows = (lines[:1], lines[1:]) if has_header else ([], lines)
    for name, is_test in (("train", False), ("test", True)):
        chosen = [row for number, row in enumerate(rows) if (number % 5 == 4) == is_test]
        (folder / name).write_bytes(b"".join(header + chosen))
    return [folder / "train"], [folder / "test"]


@pytest.mark.parametrize(
    ("name", "data", "metric", "reference"),
    [
        ("housing.csv", {"label": "median_house_value"}, "rmse", pytest.approx(52_226, rel=0.01)),
        ("penguins.csv", {"label": "species"}, "merror", pytest.approx(1 - 0.9853, abs=0.015)),
        (
            "titanic.csv",
            {"label": "Survived", "exclude": TITANIC_IDS},
            "auc",
            pytest.approx(0.848, abs=0.005),
        ),
    ],
)
def test_a_real_file_scores_as_the_reference(
    service, real_data, tmp_path, name, data, metric, reference
):
    job = train(
        service, every_fifth_line(real_data / name, tmp_path), data, {"eval_metric": metric}
    )
    assert job.result.metrics["valid"][metric] == reference

    test = pd.read_csv(tmp_path / "test")
    labels, predictions = test[data["label"]], predict(booster_of(service, job), test)
    by_hand = {
        "rmse": lambda: rmse(labels, predictions),
        "auc": lambda: auc(labels, predictions),
        "merror": lambda: (
            np.take(job.result.classes, predictions.argmax(axis=1)) != labels
        ).mean(),
    }
    assert by_hand[metric]() == pytest.approx(job.result.metrics["valid"][metric], rel=1e-6)


@pytest.mark.parametrize(
    ("name", "data", "params", "reference"),
    [
        (
            "adult.data",
            {"label": "income", "csv": {"column_names": ADULT_COLUMNS, "null_values": ["?"]}},
            {"eval_metric": "auc"},
            0.9272,
        ),
        ("bank.csv", {"label": "y"}, {"eval_metric": "auc"}, 0.9124),
        (
            "Telco-Customer-Churn.csv",
            {"label": "Churn", "exclude": ["customerID"]},
            {"eval_metric": "auc"},
            0.8403,
        ),
        ("winequality-red.csv", {"label": "quality"}, {}, 0.6343),
        (
            "veterans_lung_cancer.csv",
            {
                "label_lower_bound": "Survival_label_lower_bound",
                "label_upper_bound": "Survival_label_upper_bound",
            },
            {"aft_loss_distribution": "normal", "aft_loss_distribution_scale": 1.2},
            5.3728,
        ),
    ],
)
def test_an_unusual_file_trains_with_spec_options_and_no_preprocessing(
    embedded, real_data, tmp_path, name, data, params, reference
):
    paths = every_fifth_line(real_data / name, tmp_path, has_header=name != "adult.data")
    (score,) = train(embedded, paths, data, params).result.metrics["valid"].values()
    assert score == pytest.approx(reference, rel=0.005)


def test_agaricus_is_learnt_without_error(embedded, real_data):
    paths = [[real_data / f"agaricus.txt.{part}"] for part in ("train", "test")]
    result = train(embedded, paths, {}, {"eval_metric": "error"}).result
    assert (result.metrics["valid"]["error"], result.rows) == (0, {"train": 6513, "valid": 1611})


def test_ranking_takes_its_queries_from_a_query_file(embedded, real_data):
    paths = [
        [real_data / f"rank.{part}{ending}" for ending in ("", ".query")]
        for part in ("train", "test")
    ]
    result = train(embedded, paths, {}, {"eval_metric": "ndcg@10"}).result
    assert result.metrics["valid"]["ndcg@10"] == pytest.approx(0.7681, abs=0.01)
