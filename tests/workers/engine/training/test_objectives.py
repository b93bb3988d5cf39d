"""Training with every kind of target, compared with stock XGBoost in one process."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost

from boostyard import ApiError
from tests.support.jobs import ENDLESS, failure_of, wait_for_round, warnings_of
from tests.support.tables import auc, booster_of, mixed, numbers, predict, put_frame, spec_for

FEATURES = [f"x{at}" for at in range(8)]


def targets():
    """Return a frame with a column for every kind of label, weight, margin and query."""
    frame, random = numbers(1500), np.random.default_rng(1)
    time = np.exp(frame.y / 2).astype(np.float32)
    return frame.assign(
        w=random.uniform(0, 3, len(frame)).astype(np.float32),
        start=frame.x5 / 2,
        count=random.poisson(time),
        time=time,
        end=np.where(random.random(len(frame)) < 0.2, np.inf, time),
        other=(frame.x6 > 0).astype(int),
        grade=np.digitize(frame.y, [-1, 0, 1]),
        query=np.arange(len(frame)) // 30,
        query_w=1 + np.arange(len(frame)) // 30 % 4,
    )


@pytest.mark.parametrize(
    ("roles", "params", "ranks"),
    [
        ({"label": "y", "weight": "w"}, {"objective": "reg:squarederror"}, 2),
        (
            {"label": "label", "weight": "w"},
            {"objective": "binary:logistic", "eval_metric": ["auc", "aucpr"]},
            3,
        ),
        (
            {"label": "label", "base_margin": "start"},
            {"objective": "binary:logistic", "eval_metric": "auc"},
            2,
        ),
        ({"label": "label"}, {"objective": "binary:hinge"}, 2),
        (
            {"label": "grade", "weight": "w"},
            {"objective": "multi:softprob", "num_class": 4, "eval_metric": "auc"},
            2,
        ),
        (
            {"label": "grade"},
            {"objective": "multi:softmax", "num_class": 4, "eval_metric": ["merror", "auc"]},
            2,
        ),
        ({"label": ["y", "time"]}, {"objective": "reg:squarederror"}, 2),
        (
            {"label": ["y", "time"]},
            {"objective": "reg:squarederror", "multi_strategy": "multi_output_tree"},
            2,
        ),
        (
            {"label": ["label", "other"]},
            {"objective": "binary:logistic"},
            2,
        ),
        ({"label": "count"}, {"objective": "count:poisson"}, 2),
        ({"label": "count"}, {"objective": "reg:tweedie"}, 2),
        ({"label": "time"}, {"objective": "reg:gamma"}, 2),
        (
            {"label_lower_bound": "time", "label_upper_bound": "end"},
            {"objective": "survival:aft"},
            2,
        ),
        (
            {"label": "grade", "qid": "query"},
            {"objective": "rank:ndcg", "eval_metric": ["ndcg@5", "auc"]},
            2,
        ),
        ({"label": "grade", "qid": "query", "weight": "query_w"}, {"objective": "rank:ndcg"}, 1),
        ({"label": "y"}, {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, 1),
        ({"label": "y"}, {"objective": "reg:absoluteerror"}, 1),
        ({"label": "time"}, {"objective": "survival:cox"}, 1),
        ({"label": "y"}, {"objective": "reg:squarederror", "tree_method": "exact"}, 1),
        ({"label": "y"}, {"objective": "reg:squarederror", "booster": "gblinear"}, 1),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else value,
)
def test_predictions_and_metrics_equal_those_of_stock_xgboost(embedded, roles, params, ranks):
    frame = targets()
    # With query weights, stock XGBoost's sketch gives slightly different bin edges. Rounding leaves
    # fewer values than bins, so that the sketch makes no difference.
    if {"qid", "weight"} <= roles.keys():
        frame[FEATURES] = frame[FEATURES].round(1)
    spec = {
        "data": {"train": put_frame(embedded, frame), "features": FEATURES, **roles},
        "params": params,
        "num_boost_round": 8,
    }
    if ranks == 1:
        with pytest.raises(ApiError, match="cannot train rightly across ranks with"):
            embedded.client.submit(spec | {"resources": {"ranks": 2}})
    job = embedded.train(spec | {"resources": {"ranks": ranks if ranks > 1 else "auto"}})

    info = {role: frame[columns] for role, columns in roles.items()}
    if "qid" in info and "weight" in info:
        info["weight"] = frame.groupby("query").query_w.first()
    matrix, history = xgboost.DMatrix(frame[FEATURES], **info), {}
    stock = xgboost.train(
        params | {"nthread": 1},
        matrix,
        8,
        evals=[(matrix, "train")],
        evals_result=history,
        verbose_eval=False,
    )
    assert len(job.attempts[0].ranks) == ranks
    assert booster_of(embedded, job).predict(matrix) == pytest.approx(
        stock.predict(matrix), rel=1e-4, abs=1e-5
    )
    expected = {
        metric: pytest.approx(values, rel=1e-5) for metric, values in history["train"].items()
    }
    assert embedded.client.metrics(job.id).metrics["train"] == expected


def test_auc_is_that_of_the_whole_set_when_each_rank_has_one_class(embedded):
    frame = numbers(1000)
    valid = numbers(900, seed=1).sort_values("label").groupby("label").head(300)
    tiny = valid.iloc[[0, -1]]
    data = {
        "evals": {
            "valid": put_frame(embedded, valid),
            "tiny": put_frame(embedded, tiny),
            "one": put_frame(embedded, valid[:5]),
        }
    }
    job = embedded.train(
        spec_for(put_frame(embedded, frame), ranks=4, params={"eval_metric": "auc"}, data=data)
    )

    booster, history = booster_of(embedded, job), embedded.client.metrics(job.id).metrics
    for name, rows in (("valid", valid), ("tiny", tiny)):
        expected = [
            auc(rows.label, predict(booster, rows, iteration_range=(0, n + 1))) for n in range(10)
        ]
        assert history[name]["auc"] == pytest.approx(expected, abs=1e-9)
    assert history["one"]["auc"] == [None] * 10
    assert "'one'" in warnings_of(job)["one_class"]


@pytest.mark.parametrize("tree_method", ["hist", "approx"])
@pytest.mark.parametrize("external_memory", [False, True])
@pytest.mark.parametrize(
    "roles",
    [
        {"label": "y"},
        {"label": ["y", "n"]},
        {"label": "y", "weight": "n"},
        {"label": "n", "qid": "y"},
    ],
    ids=["plain", "multi-output", "weighted", "ranking"],
)
def test_training_works_with_fewer_rows_than_ranks(
    embedded, device, ranks, tree_method, external_memory, roles
):
    frame = pd.DataFrame({"text": ["a"], "code": [5], "n": [2], "y": [3]})
    uri = put_frame(embedded, frame)
    job = embedded.train(
        {
            "data": {"train": uri, "evals": {"valid": uri}, "categorical": ["code"], **roles},
            "params": {"tree_method": tree_method, "device": device},
            "num_boost_round": 2,
            "resources": {"ranks": ranks, "external_memory": external_memory},
        }
    )
    assert sorted(rank.rows for rank in job.attempts[0].ranks)[-2:] == [0, 1][-ranks:]
    assert job.result.metrics["valid"] == job.result.metrics["train"]
    assert list(job.result.metrics["valid"].values()) == [1 if "qid" in roles else 0]


def test_each_file_can_have_its_own_categories_in_any_encoding(embedded, device, ranks):
    frame = (
        mixed(1200)
        .dropna(subset="region")
        .assign(shop=lambda rows: (rows.x3 * 2).astype(int) * 1000)
    )
    frame = frame.replace({"region": {"north": "nörd", "east": "東"}}).sort_values(
        ["region", "shop"]
    )
    pieces = [frame[:300], frame[300:700], frame[700:]]

    def recoded(piece):
        return piece.astype(
            {name: pd.CategoricalDtype(piece[name].unique()[::-1]) for name in ("region", "shop")}
        )

    def train(uris, valid, **data):
        data = {"evals": {"valid": put_frame(embedded, valid)}, **data}
        return embedded.train(spec_for(uris, "y", ranks, params={"device": device}, data=data))

    plain = train(put_frame(embedded, frame), pieces[1], categorical=["shop"])
    other = train([put_frame(embedded, recoded(piece)) for piece in pieces], recoded(pieces[1]))
    assert embedded.client.metrics(plain.id).metrics == embedded.client.metrics(other.id).metrics
    assert plain.result.model.sha256 == other.result.model.sha256

    booster = booster_of(embedded, other)
    table = pa.Table.from_pandas(recoded(pieces[1]), preserve_index=False).select(
        booster.feature_names
    )
    rows = table.to_pandas()
    if not xgboost.__version__.startswith("3.2"):
        error = pieces[1].y - predict(booster, rows)
        assert np.sqrt(np.mean(error**2)) == pytest.approx(other.result.metrics["valid"]["rmse"])


def test_non_ascii_categories_score_correctly_in_stock_xgboost(embedded):
    frame = mixed().dropna(subset="region").replace({"region": {"north": "nörd", "east": "東"}})
    job = embedded.train(spec_for(put_frame(embedded, frame), "y"))

    booster = booster_of(embedded, job)
    columns = {name: pa.array(frame[name].tolist()) for name in booster.feature_names}
    table = pa.table(columns | {"region": columns["region"].dictionary_encode()})
    error = frame.y - booster.predict(xgboost.DMatrix(table, enable_categorical=True))
    assert np.sqrt(np.mean(error**2)) == pytest.approx(job.result.metrics["train"]["rmse"])
    assert ("non_ascii_categories" in warnings_of(job)) == xgboost.__version__.startswith("3.2")


def test_a_rare_category_outside_the_sample_keeps_its_own_bin(embedded):
    rows = 900_000
    frame = pd.DataFrame({"kind": ["a", "b"] * (rows // 2), "flag": 0.0, "y": 0.0})
    for at in range(4):
        frame.loc[at, ["kind", "y"]] = f"z{at}", 100.0 * (at + 1)
        frame.loc[10 + at, "y"] = 0
    frame.loc[20, ["flag", "y"]] = 1.0, -100.0
    params = {"eta": 1, "lambda": 0, "max_cat_to_onehot": 9}
    job = embedded.train(
        spec_for(put_frame(embedded, frame), "y", rounds=3, params=params, data={"exclude": []})
    )

    assert predict(booster_of(embedded, job), frame[:30]) == pytest.approx(frame.y[:30], abs=0.01)


def test_feature_names_and_date_units_are_recorded_in_the_model(embedded):
    frame = numbers(200).rename(columns={"x0": "a[0]", "x1": "b<c"})
    frame["day"] = pd.date_range("2024-01-01", periods=200)
    job = embedded.train(spec_for(put_frame(embedded, frame), "y"))

    booster = booster_of(embedded, job)
    assert (
        booster.feature_names[:2]
        == [each.name for each in job.result.features[:2]]
        == ["a[0]", "b<c"]
    )
    assert job.result.features[-1].type == "time"
    assert (
        json.loads(booster.attr("boostyard"))["columns"][-1]["unit"] == "days since 1970-01-01 UTC"
    )
    days = (frame.day - pd.Timestamp("1970-01-01")).dt.days
    error = frame.y - booster.inplace_predict(frame.assign(day=days)[booster.feature_names])
    assert np.sqrt(np.mean(error**2)) == pytest.approx(
        job.result.metrics["train"]["rmse"], rel=1e-5
    )


def test_queries_shuffled_over_every_file_are_never_split(embedded, device, ranks):
    random = np.random.default_rng(0)
    grades, centres = random.integers(0, 5, 4096), random.normal(0, 0.3, (5, 128))
    frame = pd.DataFrame(random.normal(centres[grades]), columns=[f"x{at}" for at in range(128)])
    frame = frame.assign(grade=grades, query=random.integers(0, 4, 4096))
    uris = [put_frame(embedded, frame[start : start + 1024]) for start in range(0, 4096, 1024)]
    params = {"objective": "rank:pairwise", "eval_metric": "ndcg@32", "device": device}
    job = embedded.train(spec_for(uris, "grade", ranks, 36, params, data={"qid": "query"}))

    sizes = frame.groupby("query", sort=False).size().to_numpy()
    assert set(np.cumsum([rank.rows for rank in job.attempts[0].ranks])) <= set(np.cumsum(sizes))
    assert job.result.metrics["train"]["ndcg@32"] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("tree_method", ["hist", "approx"])
def test_external_memory_equals_training_in_memory(embedded, device, ranks, tree_method):
    # Fewer values than bins, so that approx's sketch does not depend on how rows are split.
    frame = targets().assign(
        **{name: lambda rows, name=name: rows[name].round(1) for name in FEATURES}
    )
    params = {"tree_method": tree_method, "device": device}
    data = {"weight": "w", "features": FEATURES}
    resources = {"external_memory": True}
    job = embedded.train(
        spec_for(put_frame(embedded, frame), "y", ranks, 32, params, data, resources=resources)
    )

    matrix, stock = xgboost.DMatrix(frame[FEATURES], frame.y, weight=frame.w), {}
    xgboost.train(
        params | {"nthread": 1},
        matrix,
        32,
        evals=[(matrix, "train")],
        evals_result=stock,
        verbose_eval=False,
    )
    history = embedded.client.metrics(job.id).metrics["train"]["rmse"]
    assert job.resources.external_memory
    assert history == sorted(history, reverse=True)
    assert history == pytest.approx(stock["train"]["rmse"], rel=1e-4)


def test_the_page_cache_is_removed_however_the_job_ends(embedded):
    spec = spec_for(
        put_frame(embedded, numbers()), rounds=ENDLESS, resources={"external_memory": True}
    )
    job = wait_for_round(embedded, embedded.client.submit(spec))
    assert list(embedded.folder.glob("state/scratch/*/*/pages/*"))

    embedded.client.cancel(job.id)
    embedded.wait_until_idle()


@pytest.mark.parametrize("data", [{"qid": "query"}, {}], ids=["one-query", "no-queries"])
def test_ranking_metrics_do_not_depend_on_the_rank_count(embedded, data):
    frame = targets()
    data = data | {
        "features": FEATURES,
        "evals": {"valid": put_frame(embedded, numbers(30, seed=1).assign(query=0))},
    }
    params = {"eval_metric": ["ndcg@5", "map", "pre@9"], "max_depth": 1}
    uri = put_frame(embedded, frame)
    one, three = (
        embedded.train(spec_for(uri, "label", ranks, 2, params, data)) for ranks in (1, 3)
    )

    assert three.result.metrics["valid"] == pytest.approx(one.result.metrics["valid"])
    assert three.result.metrics["train"] == pytest.approx(one.result.metrics["train"])
    assert one.result.metrics["valid"]["map"] < 1


@pytest.mark.parametrize(
    ("data", "params", "advice"),
    [
        ({"qid": "query", "weight": "query_w"}, {"eval_metric": "rmse"}, "'rmse' weighs rows"),
        ({"weight": "w"}, {"eval_metric": "ndcg"}, "does not suit"),
        ({"qid": "query"}, {"eval_metric": "map"}, "'map' needs labels of 0 or 1"),
        ({"base_margin": "start"}, {"objective": "multi:softprob"}, "each of the 4 classes"),
    ],
)
def test_roles_that_do_not_suit_the_parameters_fail_while_preparing(embedded, data, params, advice):
    spec = spec_for(
        put_frame(embedded, targets()), "grade", 1, 2, params, data | {"features": FEATURES}
    )
    job = failure_of(embedded, spec)
    assert (job.attempts, advice in job.error.message) == ([], True), job.error


def test_a_model_that_diverged_is_reported(embedded):
    uri = put_frame(embedded, numbers(100).assign(y=lambda rows: rows.y * 1e30))
    job = embedded.train(spec_for(uri, "y", rounds=3, params={"eta": 1e10}))
    assert "rmse on 'train'" in warnings_of(job)["metric_undefined"]
