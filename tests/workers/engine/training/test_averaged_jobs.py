"""A train job that is given other models, and ends with the average of them and its own."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost

from boostyard.specs import TrainSpec
from boostyard_app.common.messages import Checkpointed
from boostyard_app.kinds.train import TrainKind
from boostyard_workers.engine.models import model_files
from tests.workers.engine.training.in_process import Children

ROWS = 400
FEATURES = ["x", "colour"]
OTHERS = [({"max_depth": 1, "eta": 0.5}, 4), ({"max_bin": 8, "subsample": 0.7}, 5)]
TASKS = {
    "two classes": ({"label": "flag", "weight": "weight"}, {"eval_metric": ["auc", "logloss"]}),
    "three classes": ({"label": "grade"}, {"objective": "multi:softprob"}),
    "two labels": ({"label": ["amount", "until"]}, {}),
    "quantiles": (
        {"label": "amount"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
    ),
    "ranking": ({"label": "grade", "qid": "query"}, {}),
    "survival": ({"label_lower_bound": "amount", "label_upper_bound": "until"}, {}),
    "base margin": ({"label": "grade", "base_margin": "weight"}, {"objective": "count:poisson"}),
}


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    x, colour = random.normal(size=ROWS), random.choice(["red", "green", "blue", "grey"], ROWS)
    signal = x + (colour == "green") + random.normal(size=ROWS)
    return pd.DataFrame({"x": x, "colour": pd.Categorical(colour)}).assign(
        flag=(signal > 0).astype(int),
        grade=np.digitize(signal, [0, 1]),
        amount=np.exp(signal),
        until=np.exp(signal) + 1,
        weight=random.uniform(0.5, 1.5, ROWS),
        query=np.arange(ROWS) // 10,
    )


@pytest.fixture
def children(tmp_path, frame):
    children = Children(tmp_path)
    frame.to_parquet(children.data_root / "rows")
    return children


def spec_of(children, task, params=None, rounds=6, **fields):
    roles, shared = TASKS[task]
    uri = (children.data_root / "rows").as_uri()
    data = {"train": uri, "evals": {"test": uri}, "features": FEATURES, **roles}
    return TrainSpec(data=data, params=shared | (params or {}), num_boost_round=rounds, **fields)


def other_models(children, task):
    specs = [spec_of(children, task, *other) for other in OTHERS]
    return [children.train(spec, children.prepare(spec))[-1].booster["ubj"] for spec in specs]


def checkpoints_in(reports):
    return [report.checkpoint for report in reports if isinstance(report, Checkpointed)]


def matrix_of(frame, task):
    roles = {role: frame[columns] for role, columns in TASKS[task][0].items()}
    return xgboost.DMatrix(frame[FEATURES], enable_categorical=True, nthread=1, **roles)


def mean_margins(children, models, matrix):
    boosters = [model_files.load(children.store.get(model)) for model in models]
    return np.mean([booster.predict(matrix, output_margin=True) for booster in boosters], axis=0)


@pytest.mark.parametrize("task", TASKS)
def test_the_model_and_its_scores_are_those_of_the_average(children, frame, task):
    others, spec, matrix = (
        other_models(children, task),
        spec_of(children, task),
        matrix_of(frame, task),
    )

    *reports, finished = children.train(spec, children.prepare(spec, averaged=others))

    own = checkpoints_in(reports)[-1].booster["ubj"]
    np.testing.assert_allclose(
        mean_margins(children, [finished.booster["json"]], matrix),
        mean_margins(children, [own, *others], matrix),
        atol=1e-5,
    )
    final = model_files.load(children.store.get(finished.booster["ubj"]))
    assert finished.result["rounds"] == final.num_boosted_rounds() == 15
    gains = final.get_score(importance_type="total_gain")
    assert finished.result["importance"]["x"] == pytest.approx(
        gains["x"] / sum(gains.values()), abs=1e-5
    )
    for metric, value in finished.result["metrics"]["test"].items():
        stock = final.copy()
        stock.set_param({**TASKS[task][1], "eval_metric": metric})
        assert value == pytest.approx(float(stock.eval(matrix).rsplit(":")[-1]), rel=1e-5)


def test_the_average_is_calibrated_and_survives_a_restart_or_a_stop(children, frame):
    task, line = "two classes", {"scale": 1.5, "shift": -0.25}
    others, matrix = other_models(children, task), matrix_of(frame, task)
    spec = spec_of(children, task, calibrate=line, threshold=0.4, checkpoint={"every_rounds": 3})
    prepared = children.prepare(spec, averaged=others)

    *reports, unbroken = children.train(spec, prepared)

    middle, last = checkpoints_in(reports)
    for checkpoint in (middle, last):
        restarted = children.train(spec, prepared, checkpoints=[checkpoint], is_restart=True)[-1]
        assert restarted.booster["ubj"].sha256 == unbroken.booster["ubj"].sha256
        assert restarted.result["metrics"] == unbroken.result["metrics"]
    stopped = children.train(spec, prepared, checkpoints=[middle], cpus=0, stop_requested=True)[-1]
    for finished, own in ((unbroken, last), (stopped, middle)):
        mean = mean_margins(children, [own.booster["ubj"], *others], matrix)
        margins = mean_margins(children, [finished.booster["ubj"]], matrix)
        np.testing.assert_allclose(margins, 1.5 * mean - 0.25, atol=1e-5)
        assert (finished.result["rounds"], finished.result["threshold"]) == (9 + own.round, 0.4)


def test_the_plan_has_its_own_copies_and_reserves_memory_for_them(children):
    others, spec = other_models(children, "ranking"), spec_of(children, "ranking")
    alone, averaging = children.prepare(spec), children.prepare(spec, averaged=others)

    plan = json.loads(children.store.get(averaging.plan))
    folder = averaging.plan.key.removesuffix("plan.json")
    assert [copy["sha256"] for copy in plan["averaged"]] == [other.sha256 for other in others]
    assert all(copy["key"].startswith(folder) for copy in plan["averaged"])
    assert (json.loads(children.store.get(alone.plan))["format"], plan["format"]) == (1, 3)
    less, more = (TrainKind().demand(spec, each.size).in_memory.own for each in (alone, averaging))
    assert more - less > 10 * sum(other.bytes for other in others)
