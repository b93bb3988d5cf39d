"""The parameter sets that the study compares."""

from typing import Any

Params = dict[str, Any]

SAMPLED: Params = {"subsample": 0.8, "colsample_bylevel": 0.8, "colsample_bynode": 0.8}
ONE_HOT: Params = {"max_cat_to_onehot": 100_000}
LEAF_WISE: Params = {"grow_policy": "lossguide", "max_depth": 0}


def candidate(eta: float, max_depth: int, **others: Any) -> Params:
    return {**SAMPLED, "eta": eta, "max_depth": max_depth, **others}


# The learning rates are twice those of a final recipe, which halves the cost of the comparison.
CANDIDATES: dict[str, Params] = {
    "A": candidate(0.1, 6, max_cat_to_onehot=32),
    "B": candidate(0.1, 3, min_child_weight=0.1, reg_lambda=3, max_cat_to_onehot=100),
    "C": candidate(0.06, 9, min_child_weight=2, subsample=0.7, max_cat_to_onehot=8),
    "stumps": candidate(0.25, 1, reg_lambda=10, subsample=0.6, **ONE_HOT),
    "depth2": candidate(0.15, 2, reg_lambda=30, subsample=0.5, colsample_bynode=0.5, **ONE_HOT),
    "depth2_partition": candidate(0.12, 2, reg_lambda=30, max_cat_threshold=8),
    "depth4": candidate(
        0.12, 4, reg_lambda=20, min_child_weight=0.1, colsample_bynode=0.5, **ONE_HOT
    ),
    "depth4_partition": candidate(0.08, 4, reg_lambda=10, min_child_weight=5, colsample_bynode=0.4),
    "depth5_fine": candidate(0.1, 5, max_bin=1024, subsample=0.9, min_child_weight=0.1, **ONE_HOT),
    "depth5_coarse": candidate(
        0.08, 5, max_bin=32, subsample=0.6, reg_lambda=5, colsample_bynode=0.5, **ONE_HOT
    ),
    "depth6_few_columns": candidate(
        0.08, 6, colsample_bylevel=1, colsample_bynode=0.25, min_child_weight=0.5, **ONE_HOT
    ),
    "depth6_tree_columns": candidate(
        0.1,
        6,
        colsample_bytree=0.5,
        colsample_bylevel=1,
        reg_lambda=10,
        max_cat_to_onehot=16,
        max_cat_threshold=8,
    ),
    "depth6_large_leaves": candidate(
        0.1, 6, min_child_weight=20, max_cat_to_onehot=8, max_cat_threshold=16
    ),
    "depth7_small_groups": candidate(
        0.1, 7, reg_lambda=30, min_child_weight=0.5, max_cat_to_onehot=8, max_cat_threshold=4
    ),
    "depth8_lambda": candidate(
        0.15, 8, reg_lambda=50, min_child_weight=0, colsample_bynode=0.6, **ONE_HOT
    ),
    "depth10": candidate(0.08, 10, reg_lambda=3, colsample_bynode=0.5, **ONE_HOT),
    "leaves8": candidate(0.1, **LEAF_WISE, max_leaves=8, reg_lambda=5, **ONE_HOT),
    "leaves32": candidate(
        0.08,
        **LEAF_WISE,
        max_leaves=32,
        min_child_weight=3,
        colsample_bynode=0.5,
        max_cat_to_onehot=16,
        max_cat_threshold=16,
    ),
    "depth4_forest": candidate(
        0.2, 4, num_parallel_tree=3, subsample=0.6, colsample_bynode=0.5, reg_lambda=5, **ONE_HOT
    ),
    "depth3_small_groups": candidate(
        0.15,
        3,
        reg_lambda=10,
        min_child_weight=0.1,
        max_bin=1024,
        max_cat_to_onehot=8,
        max_cat_threshold=4,
    ),
    "depth6_partition_fine": candidate(
        0.1, 6, max_bin=1024, min_child_weight=0.1, colsample_bylevel=1, subsample=0.9
    ),
    "leaves16_alpha": candidate(
        0.1,
        **LEAF_WISE,
        max_leaves=16,
        reg_alpha=1,
        min_child_weight=0.1,
        colsample_bynode=0.6,
        **ONE_HOT,
    ),
}
