"""Finding the parameters that XGBoost accepts without a word, but ignores or misapplies.

XGBoost itself warns only of a parameter that neither its objective nor its booster knows, and
`dry_run.py` passes those warnings on.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from boostyard import params as xgboost_params
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.rows import Rows
from boostyard_workers.engine.models.input_models import InputModel

CLASS_WEIGHT = "scale_pos_weight"
LOGISTIC_OBJECTIVES = ("binary:logistic", "binary:logitraw", "reg:logistic")
DEFAULTS = {
    "max_bin": 256,
    "max_leaves": 0,
    "grow_policy": "depthwise",
    "sampling_method": "uniform",
    "sample_type": "uniform",
    "normalize_type": "tree",
    "skip_drop": 0,
    "top_k": 0,
    "multi_strategy": "one_output_per_tree",
    "max_cat_to_onehot": 4,
    "max_cat_threshold": 64,
    "lambdarank_bias_norm": 1,
    "ndcg_exp_gain": True,
}
"""XGBoost's defaults. A spec that spells one out asks for nothing, and so gets no warning."""


def without_stray_class_weight(
    params: Mapping[str, Any], sample: Rows, model: InputModel | None, warn: Warn
) -> dict[str, Any]:
    """Return `params` with no `scale_pos_weight` in force, unless there is a positive class.

    XGBoost multiplies the weight of every row whose label is exactly 1, even for some regressors.
    A model file stores the parameter, so a job can also inherit it from `model`.
    """
    inherited = float(model.params.get(CLASS_WEIGHT, 1)) if model else 1
    if params.get(CLASS_WEIGHT, inherited) == 1:
        return dict(params)
    objective = params["objective"]
    if "label" in sample.roles and np.isin(sample.roles["label"], (0, 1)).all():
        return dict(params)
    name = CLASS_WEIGHT if CLASS_WEIGHT in params else f"The {CLASS_WEIGHT} of init_model"
    if objective in LOGISTIC_OBJECTIVES:
        warn(
            "unused_params",
            f"{name} weighs only the rows whose label is exactly 1, and is not used for those "
            "between 0 and 1. To weigh those too, set data.weight instead.",
        )
        return dict(params)
    warn(
        "unused_params",
        f"{name} was not used, because {objective!r} has no positive class with this label. "
        "To weigh rows, set data.weight.",
    )
    others = {name: value for name, value in params.items() if name != CLASS_WEIGHT}
    return others if inherited == 1 else others | {CLASS_WEIGHT: 1}


def warn_of_replaced_objective(params: Mapping[str, Any], warn: Warn) -> None:
    """Warn if a job whose objective plugin computes the gradients has a `scale_pos_weight`."""
    if params.get(CLASS_WEIGHT, 1) != 1:
        warn(
            "unused_params",
            f"{CLASS_WEIGHT} does not weigh the gradients of plugins.objective. The plugin must "
            "weigh the classes itself.",
        )


def warn_of_ignored(params: Mapping[str, Any], schema: Schema, outputs: int, warn: Warn) -> None:
    """Warn of each of the user's `params` that has no effect because of another setting."""
    for names, reason in _without_effect(params, schema, outputs):
        for name in names:
            if name in params and params[name] != DEFAULTS.get(name):
                warn("unused_params", f"{name} has no effect {reason}.")


def _without_effect(
    params: Mapping[str, Any], schema: Schema, outputs: int
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the names of parameters that would have no effect on this job, with the reason."""
    objective, class_count = params["objective"], len(schema.classes or [])
    if params.get("num_class") != class_count:
        classes = f"{class_count:,} classes" if class_count else "no classes"
        yield ("num_class",), f"here, because the model has {classes}"
    if "base_margin" in schema.roles:
        yield ("base_score",), "on rows that have a data.base_margin"
    if objective in xgboost_params.RANKING_OBJECTIVES and not params.get("lambdarank_unbiased"):
        yield ("lambdarank_bias_norm",), "unless lambdarank_unbiased is true"
    metrics = map(xgboost_params.family_of, params.get("eval_metric", []))
    if objective == "rank:map" and "ndcg" not in metrics:
        yield ("ndcg_exp_gain",), "with 'rank:map', unless 'ndcg' is a metric"

    if params.get("booster") == "gblinear":
        yield ("multi_strategy",), "with booster 'gblinear'"
        if params.get("feature_selector") not in ("greedy", "thrifty"):
            yield ("top_k",), "unless feature_selector is 'greedy' or 'thrifty'"
        return
    if params.get("tree_method") == "exact":
        yield ("max_bin", "max_leaves", "grow_policy"), "with tree_method 'exact'"
    if params.get("subsample", 1) == 1:
        yield ("sampling_method",), "unless subsample is below 1"
    if not (params.get("rate_drop") or params.get("one_drop")):
        yield ("sample_type", "normalize_type", "skip_drop"), "unless rate_drop or one_drop is set"
    if outputs == 1:
        yield ("multi_strategy",), "on a model with one output"
    if not any(column.categories for column in schema.features):
        yield ("max_cat_to_onehot", "max_cat_threshold"), "unless a feature holds categories"
