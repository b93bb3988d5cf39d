"""Resolving the parameters of a model with many outputs takes little memory."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import xgboost

from boostyard_workers.data.plan import Column, ColumnType, DataPlan, Schema
from boostyard_workers.data.rows import Rows
from boostyard_workers.engine.training import dry_run

MIB = 2**20


def resolve(params, labels, classes=None, features=1, weights=None):
    """Return the resolved parameters for random features and the matrix `labels`."""

    def columns(name, count, **more):
        return [Column(name=f"{name}{at}", kind=ColumnType.NUMBER, **more) for at in range(count)]

    roles = {"label": columns("y", labels.shape[1], categories=classes and list(range(classes)))}
    values = {"label": labels.astype(np.float32)}
    if weights is not None:
        roles["weight"], values["weight"] = columns("w", 1), weights
    schema = Schema(features=columns("x", features), roles=roles)
    data = DataPlan(columns=schema, objective=params["objective"], sources={})
    sample = Rows(np.random.default_rng(0).random((len(labels), features), np.float32), values)
    return dry_run.resolve_params(
        params, data, sample, None, lambda *warning: pytest.fail(warning), {}
    )


def peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


@pytest.mark.parametrize(
    ("rows", "features", "params"),
    [(30_000, 1, {}), (1000, 50, {"multi_strategy": "multi_output_tree"})],
)
def test_a_thousand_classes_take_little_memory(rows, features, params):
    labels = np.arange(rows).reshape(-1, 1) % 1000
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak to the present size.
    before = peak_bytes()
    _, outputs = resolve({"objective": "multi:softprob", **params}, labels, 1000, features)
    assert outputs == 1000
    assert peak_bytes() - before < 40 * MIB


@pytest.mark.parametrize(
    ("params", "label_columns", "classes"),
    [
        ({"objective": "multi:softprob", "num_class": 7}, 1, 7),
        ({"objective": "multi:softmax", "num_class": 7, "booster": "gblinear"}, 1, 7),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.7]}, 1, None),
        ({"objective": "reg:squarederror"}, 3, None),
    ],
)
def test_the_intercept_of_several_outputs_is_stock_xgboosts(params, label_columns, classes):
    random = np.random.default_rng(0)
    labels = random.binomial(6, 0.4, (3000, label_columns))
    weights = random.random((3000, 1), np.float32)
    resolved, _ = resolve(params, labels, classes, weights=weights)
    matrix = xgboost.DMatrix(np.zeros((3000, 1)), labels, weight=weights, nthread=1)
    config = json.loads(xgboost.train(params | {"nthread": 1}, matrix, 1).save_config())
    assert resolved["base_score"] == config["learner"]["learner_model_param"]["base_score"]
