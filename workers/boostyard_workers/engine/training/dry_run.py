"""Resolving a job's XGBoost parameters while it is prepared, and checking them on a tiny fit.

Bad parameters then fail the job before a gang is placed for it.
"""

import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from xgboost.core import XGBoostError

from boostyard import params as xgboost_params
from boostyard.errors import BoostyardError
from boostyard.specs import TrainSpec
from boostyard.spelling import suggest
from boostyard_app.common.recipes import TUNED_PARAMS
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import DataPlan, Schema
from boostyard_workers.data.rows import Rows
from boostyard_workers.engine.errors import xgboost_text
from boostyard_workers.engine.matrices import MatrixBuilder, set_row_info
from boostyard_workers.engine.metrics.pooling import NON_ADDITIVE
from boostyard_workers.engine.metrics.scoring import builtin_metrics, evaluate
from boostyard_workers.engine.models.input_models import InputModel
from boostyard_workers.engine.training import unused_params

TINY_FIT_ROWS = 64
WRONG_FEATURE_COUNT = "Number of columns does not match number of features"
CONSTRAINTS = ("monotone_constraints", "interaction_constraints")


def params_for_continuing(
    user_params: Mapping[str, Any], model: InputModel, spec: TrainSpec
) -> dict[str, Any]:
    """Check that the job can continue training `model`, and return the parameters for doing so.

    The model keeps its own objective, booster type and intercept, so `user_params` must not
    contradict them.
    """
    rounds = model.booster.num_boosted_rounds()
    if rounds >= spec.num_boost_round:
        raise BoostyardError(
            "target_met",
            f"init_model has {rounds:,} rounds already, and num_boost_round is the total: "
            f"{spec.num_boost_round:,}. Raise it.",
        )
    inherited = {
        "objective": model.params["objective"],
        "booster": model.params.get("booster", "gbtree"),
    }
    for name, value in inherited.items():
        if user_params.get(name, value) != value and {user_params[name], value} != {
            "dart",
            "gbtree",
        }:
            message = (
                f"params.{name} is {user_params[name]!r}, but that of init_model is {value!r}."
            )
            raise BoostyardError("model_mismatch", message)
    if "base_score" in user_params:
        raise BoostyardError("model_mismatch", "init_model keeps its own base_score. Drop it.")
    if spec.early_stopping and inherited["booster"] != "gbtree":
        raise BoostyardError("model_mismatch", "A dart or linear model cannot stop early.")
    is_unbiased = model.params.get("lambdarank_unbiased") == "1"
    cause = xgboost_params.single_rank_cause(inherited | {"lambdarank_unbiased": is_unbiased})
    if cause and not spec.single_rank_cause() and spec.resources.ranks != 1:
        raise BoostyardError("model_mismatch", f"init_model has {cause}. Set resources.ranks to 1.")
    return {name: value for name, value in model.params.items() if name in inherited} | dict(
        user_params
    )


def resolve_params(
    user_params: Mapping[str, Any],
    data: DataPlan,
    sample: Rows,
    model: InputModel | None,
    warn: Warn,
    intercepts: dict[str, str],
) -> tuple[dict[str, Any], int]:
    """Return the parameters that every rank will use, and how many outputs the model has.

    `intercepts` keeps what has been estimated from this sample, for a sweep's later trials.
    """
    schema = data.columns
    params = {
        name: value for name, value in user_params.items() if name not in ("device", "num_class")
    }
    params["objective"] = data.objective
    if data.objective in xgboost_params.MULTI_CLASS_OBJECTIVES:
        params["num_class"] = len(schema.classes or [])
    params = unused_params.without_stray_class_weight(params, sample, model, warn)
    params |= _constraints(params, schema)
    _check_roles(params, schema)
    requested_metrics = params.get("eval_metric", [])
    require_classes(requested_metrics, schema.classes)
    params["eval_metric"] = builtin_metrics(requested_metrics)
    if isinstance(params.get("base_score"), list):
        params["base_score"] = json.dumps(params["base_score"])
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            reported_metrics, outputs = _tiny_fit(params, schema, sample[:TINY_FIT_ROWS], model)
        if model is None and "base_score" not in params:
            # The parameters that shape the trees do not affect the intercept.
            problem = json.dumps(
                {name: params[name] for name in params if name not in TUNED_PARAMS}
            )
            if problem not in intercepts:
                with warnings.catch_warnings(action="ignore"):
                    intercepts[problem] = _intercept(params, schema, sample, outputs)
            params["base_score"] = intercepts[problem]
    except XGBoostError as error:
        message = f"XGBoost refuses these parameters for this data: {xgboost_text(error)}"
        raise BoostyardError("invalid_params", message) from error

    for warning in caught:
        if unused := re.search(r"Parameters: \{ (.*) \} are not used", str(warning.message)):
            warn("unused_params", f"With these settings XGBoost does not use {unused[1]}.")
    unused_params.warn_of_ignored(
        {**user_params, "objective": data.objective}, schema, outputs, warn
    )
    # XGBoost reports some metrics under another spelling than the user's, so store XGBoost's. If
    # the user named no metric, store the objective's default.
    spellings = dict(zip(params["eval_metric"], reported_metrics, strict=False))
    params["eval_metric"] = [
        spellings.get(metric, metric) for metric in requested_metrics
    ] or reported_metrics
    return params, outputs


def default_metric(
    resolved: Mapping[str, Any], schema: Schema, sample: Rows, model: InputModel | None
) -> str:
    """Return the metric that XGBoost reports for the objective when none is requested."""
    with warnings.catch_warnings(action="ignore"):
        metrics, _ = _tiny_fit(
            {**resolved, "eval_metric": []}, schema, sample[:TINY_FIT_ROWS], model
        )
    return metrics[-1]


def require_classes(metrics: list[str], classes: list[Any] | None) -> None:
    """Raise if `metrics` includes one such as f1, but the model is not a classifier."""
    for metric in metrics:
        if metric in xgboost_params.CLASS_METRICS and not classes:
            raise BoostyardError("invalid_params", f"The metric {metric!r} needs a classifier.")


def reported_metric_name(metric: str | None, spec: TrainSpec, resolved: Mapping[str, Any]) -> str:
    """Return the name under which the job reports the metric that the user calls `metric`.

    XGBoost changes the spelling of some metrics, so the name is found by its position in
    `eval_metric`. None means the last metric, which is the metric plugin if there is one.
    """
    metrics: list[str] = resolved["eval_metric"]
    if metric in (None, spec.plugins.metric):
        return spec.plugins.metric or metrics[-1]
    user_spellings: list[str] = xgboost_params.canonical(spec.params).get("eval_metric", metrics)
    if metric not in user_spellings:
        message = f"early_stopping.metric is {metric!r}, but the job reports {metrics}."
        raise BoostyardError("invalid_params", f"{message} Add it to params.eval_metric.")
    return metrics[user_spellings.index(metric)]


def _check_roles(params: Mapping[str, Any], schema: Schema) -> None:
    """Raise if the weight or base margin columns do not suit the objective and metrics."""
    if {"qid", "weight"} <= schema.roles.keys():
        by_query = (*xgboost_params.RANKING_OBJECTIVES, *NON_ADDITIVE)
        for name in (params["objective"], *params.get("eval_metric", [])):
            # XGBoost would abort the process on such a mismatch, rather than raise.
            if xgboost_params.family_of(name) not in by_query:
                message = f"With data.qid, weights are by query, but {name!r} weighs rows."
                raise BoostyardError("invalid_params", message)
    margins = len(schema.roles.get("base_margin", []))
    if margins not in (0, params.get("num_class", margins)):
        message = f"data.base_margin needs a column for each of the {params['num_class']} classes."
        raise BoostyardError("invalid_params", message)


def _tiny_fit(
    params: Mapping[str, Any], schema: Schema, rows: Rows, model: InputModel | None
) -> tuple[list[str], int]:
    """Train and score one round on `rows`, so that XGBoost rejects bad parameters.

    Returns the metric names as XGBoost spells them, and the number of outputs of the model.
    """
    matrix = MatrixBuilder(schema, params, threads=1).from_array(rows.features)
    roles = dict(rows.roles)
    # The weights of these few rows might all be 0, so they are replaced with 1.
    if "weight" in roles:
        roles["weight"] = np.ones_like(roles["weight"])
    set_row_info(matrix, roles, np.array([len(rows)]) if "qid" in schema.roles else None)
    raw_model = model.booster.save_raw() if model else None
    booster = xgboost.Booster(
        {**params, **_smallest_trees(params), "nthread": 1, "verbosity": 1}, [matrix], raw_model
    )
    booster.update(matrix, 0)
    try:
        metrics = list(evaluate(booster, matrix))
    except XGBoostError as error:
        raise BoostyardError(
            "invalid_params",
            f"params.eval_metric {params.get('eval_metric')} does not suit {params['objective']!r} "
            f"with these labels and weights. XGBoost says: {xgboost_text(error)}",
        ) from error
    if len(metrics) < len(params.get("eval_metric", [])):
        raise BoostyardError("invalid_params", "Two of params.eval_metric are the same metric.")
    return metrics, booster.predict(matrix, output_margin=True).size // len(rows)


def _smallest_trees(params: Mapping[str, Any]) -> dict[str, int]:
    """Return the overrides that keep the tiny fit small, however many features and outputs it has.

    No override may hide or add an error, or a warning about an unused parameter.
    """
    overrides = {"num_parallel_tree": 1} if "num_parallel_tree" in params else {}
    if params.get("booster") == "gblinear":
        return overrides
    return overrides | {"max_bin": 2, "max_depth": min(1, params.get("max_depth", 1))}


def _intercept(params: Mapping[str, Any], schema: Schema, sample: Rows, outputs: int) -> str:
    """Return the `base_score` that XGBoost estimates from the sample in a single process.

    If the group estimated the intercept, it would vary slightly with the number of ranks.
    """
    matrix = xgboost.DMatrix(np.zeros((len(sample), 1), np.float32), nthread=1)
    skipped = ("base_margin", "weight") if "qid" in schema.roles else ("base_margin",)
    roles = {role: values for role, values in sample.roles.items() if role not in skipped}
    # Ranking objectives compare the rows of a query in pairs. Making each row its own query avoids
    # that cost.
    set_row_info(matrix, roles, np.ones(len(sample), int) if "qid" in schema.roles else None)
    unconstrained = {name: value for name, value in params.items() if name not in CONSTRAINTS}
    booster = xgboost.Booster({**unconstrained, "num_parallel_tree": 1, "nthread": 1}, [matrix])
    if outputs > 1:
        # A whole round would hold a margin and a gradient for each row and output, which is
        # gigabytes with many classes. XGBoost estimates the intercept before it checks the number
        # of features, so a wrong number ends the round just after the only step that is needed.
        booster.set_param("num_feature", "2")
    try:
        booster.update(matrix, 0)
    except XGBoostError as error:
        if WRONG_FEATURE_COUNT not in str(error):
            raise
    return str(json.loads(booster.save_config())["learner"]["learner_model_param"]["base_score"])


def _constraints(params: Mapping[str, Any], schema: Schema) -> dict[str, str]:
    """Return the monotone and interaction constraints as text that gives features by index.

    The user may give features by name, but the ranks' matrices have no feature names.
    """
    names = schema.feature_names()
    indices = {name: index for index, name in enumerate(names)}

    def index_of(feature: str | int, param: str) -> int:
        if feature in indices or feature in range(len(names)):
            return indices[feature] if isinstance(feature, str) else feature
        hint = suggest(feature, names) if isinstance(feature, str) else f"There are {len(names)}."
        raise BoostyardError("invalid_params", f"params.{param}: no feature is {feature!r}. {hint}")

    resolved = {}
    monotone, interaction = (_parse_constraint(params, name) for name in CONSTRAINTS)
    if isinstance(monotone, dict):
        by_index = {index_of(name, CONSTRAINTS[0]): sign for name, sign in monotone.items()}
        monotone = [by_index.get(index, 0) for index in range(len(names))]
    if monotone is not None:
        if len(monotone) != len(names):
            message = (
                f"params.monotone_constraints needs {len(names)} values, one for each feature."
            )
            raise BoostyardError("invalid_params", f"{message} Or give it by name.")
        for sign, column in zip(monotone, schema.column_of_each_feature(), strict=True):
            if sign and column.categories:
                message = f"{column.name!r} holds categories, which have no order to constrain."
                raise BoostyardError("invalid_params", f"params.monotone_constraints: {message}")
        resolved[CONSTRAINTS[0]] = f"({','.join(map(str, monotone))})"
    if interaction is not None:
        groups = [[index_of(feature, CONSTRAINTS[1]) for feature in group] for group in interaction]
        resolved[CONSTRAINTS[1]] = json.dumps(groups)
    return resolved


def _parse_constraint(params: Mapping[str, Any], name: str) -> Any:
    """Return the constraint parameter `name`, parsing it if it is text such as "(1,0,-1)"."""
    value = params.get(name)
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(re.sub(r",?\s*\)$", "]", re.sub(r"^\(", "[", value.strip())))
        checked = xgboost_params.canonical({name: parsed})[name]
    except (ValueError, KeyError):
        checked = value
    if isinstance(checked, str):
        raise BoostyardError("invalid_params", f"params.{name} is not a list: {value!r}.")
    return checked
