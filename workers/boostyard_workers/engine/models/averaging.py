"""Averaging several models into one stock booster, whose margin is the mean of their margins.

The booster has all the models' trees, one model after another, with each leaf divided by the number
of models. So, unlike a boosted model, it is not a good model if it is cut at an earlier round.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost

from boostyard.errors import BoostyardError
from boostyard_workers.data.rows import Array
from boostyard_workers.engine.models import folding, model_files, ubjson


def averaged(files: Sequence[bytearray], *, has_base_margin: bool = False) -> xgboost.Booster:
    """Return the mean of the models in the UBJSON `files`, which are changed in the process.

    The models must encode their features alike. The result has the first one's attributes, names
    and intercept. `has_base_margin` says that every row has a base margin, which replaces the
    intercepts. Call this outside the rabit group.
    """
    documents = [ubjson.loads(file) for file in files]
    learners = [document["learner"] for document in documents]
    if len(set(map(_shape, learners))) > 1:
        raise BoostyardError(
            "model_mismatch",
            "The models to average differ in their objective, booster, features or outputs.",
        )
    intercepts = np.array([_intercepts(document) for document in documents])
    offsets = (intercepts - intercepts[0]) / len(files) * (not has_base_margin)
    boosters = [learner["gradient_booster"] for learner in learners]
    for booster, offset in zip(boosters, offsets, strict=True):
        folding.fold_line(booster, 1 / len(files), offset)
    if boosters[0]["name"] == "gblinear":
        weights = [np.asarray(booster["model"]["weights"], float) for booster in boosters]
        boosters[0]["model"]["weights"] = np.sum(weights, axis=0).tolist()
    else:
        _join_trees(boosters)
    return model_files.load(ubjson.dumps(documents[0]))


def _shape(learner: dict[str, Any]) -> tuple[Any, ...]:
    """Return what models must have in common if one booster is to hold them all."""
    booster, sizes = learner["gradient_booster"], learner["learner_model_param"]
    trees = folding.model_of(booster).get("trees", [])
    return (
        learner["objective"]["name"],
        booster["name"],
        any(map(folding.has_vector_leaves, trees)),
        *(sizes[name] for name in ("num_feature", "num_class", "num_target")),
    )


def _intercepts(document: dict[str, Any]) -> Array:
    """Return a model's intercept for each output, as a margin."""
    learner = document["learner"]
    if learner["gradient_booster"]["name"] != "gblinear":
        # The trees do not affect the intercept, and loading only the first of them is quicker.
        model = {
            "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": "1"},
            "iteration_indptr": [0, 1],
            "tree_info": [0],
            "trees": folding.model_of(learner["gradient_booster"])["trees"][:1],
        }
        learner = learner | {"gradient_booster": {"name": "gbtree", "model": model}}
    return folding.intercepts_of(model_files.load(ubjson.dumps(document | {"learner": learner})))


def _join_trees(boosters: Sequence[dict[str, Any]]) -> None:
    """Give the first of `boosters` the trees of them all."""
    models = [folding.model_of(booster) for booster in boosters]
    trees = [tree for model in models for tree in model["trees"]]
    outputs = [int(output) for model in models for output in model["tree_info"]]
    weights = [float(weight) for booster in boosters for weight in folding.tree_weights(booster)]
    first, order = models[0], list(range(len(trees)))
    sizes = first["gbtree_model_param"]
    if len({model["gbtree_model_param"]["num_parallel_tree"] for model in models}) > 1:
        # Other readers of the file, such as the shap package, need rounds of equal size. So each
        # tree of a forest becomes a round of its own.
        seen: Counter[int] = Counter()
        rounds = []
        for output in outputs:
            rounds.append(seen[output])
            seen[output] += 1
        order.sort(key=lambda index: (rounds[index], outputs[index]))
        sizes["num_parallel_tree"] = "1"
    sizes["num_trees"] = str(len(trees))
    trees_per_round = int(sizes["num_parallel_tree"]) * len(set(outputs))
    first["iteration_indptr"] = list(range(0, len(trees) + 1, trees_per_round))
    first["tree_info"] = [outputs[index] for index in order]
    first["trees"] = [trees[index] | {"id": number} for number, index in enumerate(order)]
    if "weight_drop" in boosters[0] or set(weights) != {1}:
        # XGBoost 3.2 keeps dropout's weights beside the model, and 3.4 within it.
        holder = boosters[0] if "weight_drop" in boosters[0] else first
        holder["weight_drop"] = [weights[index] for index in order]
