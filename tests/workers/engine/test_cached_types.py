"""Reading feature types once changes nothing that XGBoost stores or that a plugin can see."""

import pickle

import numpy as np
import xgboost

from boostyard_workers.engine import cached_types

TYPES = ["float", "c"]
PARAMS = {"nthread": 1}


def matrix_of(module):
    random = np.random.default_rng(0)
    features = np.column_stack([random.random(100), random.integers(0, 5, 100)])
    return module.DMatrix(features, features.sum(axis=1), feature_types=TYPES, nthread=1)


def train(module, rounds, model=None):
    matrix = matrix_of(module)
    booster = module.Booster(PARAMS, [matrix, matrix], model)
    for round in range(rounds):
        booster.update(matrix, round)
        booster.eval_set([(matrix, "train")])
    return booster


def test_more_rounds_convert_no_more_strings(monkeypatch):
    converted, convert = [], xgboost.core.from_cstr_to_pystr

    def recording(*arguments):
        converted.extend(strings := convert(*arguments))
        return strings

    monkeypatch.setattr(xgboost.core, "from_cstr_to_pystr", recording)
    train(cached_types, rounds=10)
    assert converted == TYPES * 2


def test_a_model_is_the_same_also_when_it_continues_from_one_without_types():
    start = train(xgboost, 2)
    start.feature_types = None
    for model in (None, start.save_raw()):
        assert train(cached_types, 3, model).save_raw() == train(xgboost, 3, model).save_raw()


def test_types_that_are_set_are_read_back():
    booster = train(cached_types, 1)
    booster.feature_types = ["int", "c"]
    assert booster.feature_types == ["int", "c"]


def test_a_pickled_booster_needs_only_xgboost():
    booster = train(cached_types, 2)
    content = pickle.dumps(booster)
    assert b"boostyard" not in content
    assert pickle.loads(content).save_raw() == booster.save_raw()
