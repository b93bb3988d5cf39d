"""The SDK's tables of parameters and metrics agree with the installed XGBoost."""

import json
import warnings

import numpy as np
import pytest
import xgboost

from boostyard import params

FEATURES = np.random.default_rng(0).random((20, 2))
INTERNAL = {
    "debug_synchronize",
    "extmem_single_page",
    "max_row_perbatch",
    "rng_state",
    "updater_seq",
}
IS_OLDEST = xgboost.__version__.startswith("3.2")
NEWER = {"reg:expectileerror", "expectile", "expectile_alpha"} if IS_OLDEST else set()


def fit(**given):
    labels = np.arange(20) % 2
    if given.get("objective") == "reg:gamma":
        labels = labels + 1
    matrix = xgboost.DMatrix(
        FEATURES, labels, label_lower_bound=labels + 1, label_upper_bound=labels + 2
    )
    with warnings.catch_warnings(action="ignore"):
        booster = xgboost.train({"nthread": 1, **given}, matrix, 1)
        booster.eval(matrix)
    return booster


def needs_of(name):
    """Return the extra parameters that the objective `name` requires."""
    return {
        "multi": {"num_class": 2},
        "quantile": {"quantile_alpha": 0.5},
        "expectile": {"expectile_alpha": 0.5},
    }.get(next((word for word in ("multi", "quantile", "expectile") if word in name), None), {})


def names_in(config):
    """Yield every parameter name in a booster's saved configuration."""
    for name, value in config.items():
        if isinstance(value, dict) and name.endswith(("param", "params")):
            yield from value
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict):
                yield from names_in(each)


@pytest.fixture(scope="module")
def known_to_xgboost():
    boosters = [fit(objective=each, **needs_of(each)) for each in set(params.OBJECTIVES) - NEWER]
    boosters += [fit(booster="dart"), fit(tree_method="exact"), fit(tree_method="approx")]
    boosters += [fit(booster="gblinear", updater=each) for each in ("shotgun", "coord_descent")]
    return {name for each in boosters for name in names_in(json.loads(each.save_config()))}


def test_every_xgboost_parameter_is_accepted_or_refused_with_advice(known_to_xgboost):
    ours = {*params.TYPES, *params.ALIASES, *params.REFUSED}
    model_sizes = {"num_trees"}
    assert known_to_xgboost - ours - INTERNAL - model_sizes == set()


def test_every_accepted_parameter_exists_in_xgboost(known_to_xgboost):
    not_in_config = {"eval_metric", "verbosity"}
    assert params.TYPES.keys() - known_to_xgboost - not_in_config - NEWER == set()


@pytest.mark.parametrize("metric", sorted(set(params.METRICS) - NEWER))
def test_every_metric_exists(metric):
    spelt = {"ams": "ams@0.1", "tweedie-nloglik": "tweedie-nloglik@1.5"}.get(metric, metric)
    objective = {
        "merror": "multi:softprob",
        "mlogloss": "multi:softprob",
        "aft-nloglik": "survival:aft",
        "quantile": "reg:quantileerror",
        "expectile": "reg:expectileerror",
    }.get(metric, "binary:logistic")
    booster = fit(objective=objective, eval_metric=spelt, **needs_of(objective))
    assert metric in json.dumps(json.loads(booster.save_config())["learner"]["metrics"])


def test_aliases_become_main_names():
    given = {"learning_rate": 0.1, "reg_lambda": 2, "max_depth": None, "eval_metric": "auc"}
    assert params.canonical(given) == {"eta": 0.1, "eval_metric": ["auc"], "lambda": 2}
