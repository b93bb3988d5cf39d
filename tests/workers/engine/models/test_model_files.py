"""A model's files, which are joined from parts, are those that XGBoost writes for the whole."""

import numpy as np
import pytest
import xgboost

from boostyard_workers.data.plan import Column, ColumnType, Schema
from boostyard_workers.engine.matrices import feature_types
from boostyard_workers.engine.models import model_files

NUMBERS = [Column(name=name, kind=ColumnType.NUMBER) for name in ("é", '"gbtree_model_param":{')]
COLOR = Column(name="color", kind=ColumnType.TEXT, categories=["red", "grün", "gbtree_model_param"])
CLASSES = {"objective": "multi:softprob", "num_class": 3}
CASES = {
    "categories": ({}, [*NUMBERS, COLOR]),
    "classes": (CLASSES, [*NUMBERS, COLOR]),
    "vector leaves": (CLASSES | {"multi_strategy": "multi_output_tree"}, NUMBERS),
    "forest": ({"num_parallel_tree": 2, "subsample": 0.5}, NUMBERS),
    "dropout": ({"booster": "dart", "rate_drop": 0.5}, [*NUMBERS, COLOR]),
    "pruned": ({"tree_method": "exact", "gamma": 1}, NUMBERS),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.7]}, NUMBERS),
    "counts": ({"objective": "count:poisson"}, NUMBERS),
    "tweedie": ({"objective": "reg:tweedie", "tweedie_variance_power": 1.1}, NUMBERS),
    "ranking": ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, NUMBERS),
    "linear": ({"booster": "gblinear"}, NUMBERS),
    "sparse": ({}, [Column(name="features", kind=ColumnType.SPARSE, width=2)]),
}

pytestmark = pytest.mark.filterwarnings("ignore:.*(dart|gblinear)")


def trained(params, schema):
    features = np.random.default_rng(0).integers(0, 3, (200, schema.width))
    matrix = xgboost.DMatrix(
        features,
        features.sum(axis=1) % 3,
        feature_types=feature_types(schema),
        enable_categorical=True,
    )
    booster = xgboost.Booster(params | {"nthread": 1}, [matrix])
    for round in range(4):
        booster.update(matrix, round)
    booster.set_attr(best_iteration="2")
    return booster


@pytest.mark.parametrize(("params", "columns"), CASES.values(), ids=CASES)
def test_the_files_are_those_of_a_loaded_copy_that_is_given_the_names(params, columns):
    schema = Schema(features=columns, roles={})
    booster = trained(params, schema)
    before = booster.save_raw()

    files = model_files.to_exported(booster, schema, {"path": "c:\\users"}, {"note": '"\n'})

    description = model_files.load(files["ubj"]).attr(model_files.ATTRIBUTE)
    attributes = {model_files.ATTRIBUTE: description, "note": '"\n'}
    assert files == model_files._with_names(model_files.load(before), schema, attributes)
    assert booster.save_raw() == before


@pytest.mark.parametrize("rounds", [4, 2])
def test_earlier_files_change_nothing_whether_or_not_their_trees_are_the_same(rounds):
    schema = Schema(features=[*NUMBERS, COLOR], roles={})
    booster = trained(CLASSES, schema)
    earlier = model_files.to_exported(booster, schema, None, {"old": "1"})
    copy = model_files.load(booster.save_raw())

    files = model_files.to_exported(booster[:rounds], schema, None, {"new": "2"}, earlier=earlier)

    assert files == model_files.to_exported(copy[:rounds], schema, None, {"new": "2"})
