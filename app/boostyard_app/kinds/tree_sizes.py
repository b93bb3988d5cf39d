"""Upper bounds on the size of the trees that a job grows, from its parameters and its data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from boostyard.params import MULTI_CLASS_OBJECTIVES
from boostyard_app.common.messages import DataSize

DEFAULT_MAX_DEPTH = 6
MAX_ROW_HESSIAN = {
    "binary:logistic": 0.25,
    "binary:logitraw": 0.25,
    "reg:logistic": 0.25,
    "reg:squarederror": 1.0,
    **dict.fromkeys(MULTI_CLASS_OBJECTIVES, 0.5),
}
"""The largest Hessian that a row of weight 1 can have in one tree, where the objective has one."""
MAX_ROW_HESSIAN_OVER_CLASSES = 2.0
"""The largest sum of a row's Hessians over the trees of all classes."""


@dataclass(frozen=True)
class TreeSizes:
    outputs_per_tree: int
    trees_per_round: int
    nodes_per_round: int
    """The most nodes that the trees of one round have together."""
    histograms_per_tree: int
    """The most nodes of one tree that XGBoost tries to split, and so builds a histogram for."""


def tree_sizes(params: Mapping[str, Any], size: DataSize) -> TreeSizes:
    """Return the bounds for a tree booster with the canonical parameters `params`."""
    outputs_per_tree = size.outputs if params.get("multi_strategy") == "multi_output_tree" else 1
    trees = size.outputs // outputs_per_tree
    # For `max_depth` and `max_leaves`, 0 means no limit.
    depth = params.get("max_depth", DEFAULT_MAX_DEPTH)
    leaves_by_depth = 2**depth if depth else size.train_rows
    leaves = min(leaves_by_depth, params.get("max_leaves") or size.train_rows, size.train_rows)
    leaves_per_round = leaves * trees
    if size.objective in MAX_ROW_HESSIAN and outputs_per_tree == 1:
        leaves = _limited_by_hessian(leaves, MAX_ROW_HESSIAN[size.objective], params, size)
        leaves_per_round = leaves * trees
        if size.objective in MULTI_CLASS_OBJECTIVES:
            leaves_per_round = trees + _limited_by_hessian(
                leaves_per_round - trees, MAX_ROW_HESSIAN_OVER_CLASSES, params, size
            )
    parallel_trees = params.get("num_parallel_tree", 1)
    return TreeSizes(
        outputs_per_tree=outputs_per_tree,
        trees_per_round=trees * parallel_trees,
        nodes_per_round=2 * leaves_per_round * parallel_trees,
        # The nodes at the greatest depth are never split.
        histograms_per_tree=min(2 * leaves, leaves_by_depth) if depth else 2 * leaves,
    )


def _limited_by_hessian(
    leaves: int, row_hessian: float, params: Mapping[str, Any], size: DataSize
) -> int:
    """Return `leaves`, or fewer if the rows cannot give that many a `min_child_weight` each."""
    row_weight = size.mean_weight * max(1, params.get("scale_pos_weight", 1))
    total_hessian = size.train_rows * row_weight * row_hessian
    leaf_hessian = params.get("min_child_weight", 1)
    if total_hessian >= leaves * leaf_hessian:
        return leaves
    return max(1, math.ceil(total_hessian / leaf_hessian))
