"""The quick ways to seed a round give the model that reloading the whole configuration gives."""

import numpy as np
import pytest
import xgboost

from boostyard_workers.engine.training.reproducibility import RoundSeeder

ROUNDS = 6
SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.7, "seed": 5}
CASES = {
    "rows": {"subsample": 0.6},
    "columns": {"colsample_bylevel": 0.5},
    "leaf by leaf": SAMPLING | {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 6},
    "classes": SAMPLING | {"objective": "multi:softprob", "num_class": 3},
    "vector leaves": SAMPLING
    | {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
    "forest": SAMPLING | {"num_parallel_tree": 3},
    "by gradient": SAMPLING | {"sampling_method": "gradient_based"},
    "dropout": SAMPLING | {"booster": "dart", "rate_drop": 0.5},
    "quantiles": SAMPLING | {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
    "counts": SAMPLING | {"objective": "count:poisson"},
    "constraints": SAMPLING
    | {"monotone_constraints": "(1,0,0,0,0,0)", "interaction_constraints": "[[0,1],[2,3]]"},
    "pairs": SAMPLING | {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"},
}


def trained(params, *, reloads_all, restart_at=None):
    features = np.random.default_rng(0).normal(size=(300, 6))
    labels = np.digitize(features[:, :3].sum(axis=1), [-0.5, 0.5])
    queries = np.arange(300) // 30 if "lambdarank_pair_method" in params else None
    matrix = xgboost.QuantileDMatrix(features, labels, qid=queries, nthread=1)
    params, booster = {"nthread": 1, "max_depth": 3} | params, None
    for round in range(ROUNDS):
        if round in (0, restart_at):
            booster = xgboost.Booster(params, [matrix], booster.save_raw() if round else None)
            seeder = RoundSeeder(params, plugins_may_configure=reloads_all)
        seeder.seed(booster, round)
        booster.update(matrix, round)
    return booster.save_raw()


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize("params", CASES.values(), ids=CASES)
def test_the_model_is_that_of_a_full_reload_even_after_a_restart(params):
    expected = trained(params, reloads_all=True)
    assert trained(params, reloads_all=False) == expected
    assert trained(params, reloads_all=False, restart_at=3) == expected
    assert trained(params | {"seed": 6}, reloads_all=False) != expected
