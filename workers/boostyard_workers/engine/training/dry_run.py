"""Settles the parameters while preparing, and tries them on a tiny fit."""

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
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import DataPlan, Schema
from boostyard_workers.data.rows import Rows
from boostyard_workers.engine.errors import xgboost_text
from boostyard_workers.engine.matrices import MatrixBuilder, set_row_info
from boostyard_workers.engine.metrics.scoring import NON_ADDITIVE, builtin_metrics, evaluate
from boostyard_workers.engine.models.input_models import InputModel

TINY_FIT_ROWS = 64
CONSTRAINTS = ("monotone_constraints", "interaction_constraints")


def params_for_continuing(
    given: Mapping[str, Any], model: InputModel, spec: TrainSpec
) -> dict[str, Any]:
    """The parameters for going on from a model, which keeps its objective and its intercept."""
    rounds = model.booster.num_boosted_rounds()
    if rounds >= spec.num_boost_round:
        raise BoostyardError(
            "target_met",
            f"init_model has {rounds:,} rounds already, and num_boost_round is the total: "
            f"{spec.num_boost_round:,}. Raise it.",
        )
    own = {"objective": model.params["objective"], "booster": model.params.get("booster", "gbtree")}
    for name, value in own.items():
        if given.get(name, value) != value and {given[name], value} != {"dart", "gbtree"}:
            message = f"params.{name} is {given[name]!r}, but that of init_model is {value!r}."
            raise BoostyardError("model_mismatch", message)
    if "base_score" in given:
        raise BoostyardError("model_mismatch", "init_model keeps its own base_score. Drop it.")
    if spec.early_stopping and own["booster"] != "gbtree":
        raise BoostyardError("model_mismatch", "A dart or linear model cannot stop early.")
    is_unbiased = model.params.get("lambdarank_unbiased") == "1"
    cause = xgboost_params.single_rank_cause(own | {"lambdarank_unbiased": is_unbiased})
    if cause and not spec.single_rank_cause() and spec.resources.ranks != 1:
        raise BoostyardError("model_mismatch", f"init_model has {cause}. Set resources.ranks to 1.")
    return {name: value for name, value in model.params.items() if name in own} | dict(given)


def resolve_params(
    given: Mapping[str, Any], data: DataPlan, sample: Rows, model: InputModel | None, warn: Warn
) -> tuple[dict[str, Any], int]:
    """Return the parameters that every rank will use, and how many outputs the model has."""
    schema = data.columns
    params = {name: value for name, value in given.items() if name not in ("device", "num_class")}
    params["objective"] = data.objective
    if data.objective in xgboost_params.MULTI_CLASS_OBJECTIVES:
        params["num_class"] = len(schema.classes or [])
    params |= _constraints(params, schema)
    _check_roles(params, schema)
    wanted = params.get("eval_metric", [])
    require_classes(wanted, schema.classes)
    params["eval_metric"] = builtin_metrics(wanted)
    if isinstance(params.get("base_score"), list):
        params["base_score"] = json.dumps(params["base_score"])
    try:
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            respelt, outputs = _tiny_fit(params, schema, sample[:TINY_FIT_ROWS], model)
        with warnings.catch_warnings(action="ignore"):
            if model is None and "base_score" not in params:
                params["base_score"] = _intercept(params, schema, sample)
    except XGBoostError as error:
        message = f"XGBoost refuses these parameters for this data: {xgboost_text(error)}"
        raise BoostyardError("invalid_params", message) from error

    for each in said:
        if unused := re.search(r"Parameters: \{ (.*) \} are not used", str(each.message)):
            warn("unused_params", f"With these settings XGBoost does not use {unused[1]}.")
    spellings = dict(zip(params["eval_metric"], respelt, strict=False))
    params["eval_metric"] = [spellings.get(each, each) for each in wanted] or respelt
    return params, outputs


def default_metric(
    settled: Mapping[str, Any], schema: Schema, sample: Rows, model: InputModel | None
) -> str:
    """What XGBoost reports for this objective when no metric is asked for."""
    with warnings.catch_warnings(action="ignore"):
        metrics, _ = _tiny_fit(
            {**settled, "eval_metric": []}, schema, sample[:TINY_FIT_ROWS], model
        )
    return metrics[-1]


def require_classes(metrics: list[str], classes: list[Any] | None) -> None:
    if not classes and builtin_metrics(metrics) != metrics:
        raise BoostyardError("invalid_params", "The metrics f1 and accuracy need a classifier.")


def reported_metric_name(metric: str | None, spec: TrainSpec, settled: Mapping[str, Any]) -> str:
    """XGBoost respells some metrics, so the user's are matched by their place. None is the last."""
    metrics: list[str] = settled["eval_metric"]
    if metric in (None, spec.plugins.metric):
        return spec.plugins.metric or metrics[-1]
    spelt: list[str] = xgboost_params.canonical(spec.params).get("eval_metric", metrics)
    if metric not in spelt:
        message = f"early_stopping.metric is {metric!r}, but the job reports {metrics}."
        raise BoostyardError("invalid_params", f"{message} Add it to params.eval_metric.")
    return metrics[spelt.index(metric)]


def _check_roles(params: Mapping[str, Any], schema: Schema) -> None:
    if {"qid", "weight"} <= schema.roles.keys():
        by_query = (*xgboost_params.RANKING_OBJECTIVES, *NON_ADDITIVE)
        for name in (params["objective"], *params.get("eval_metric", [])):
            if xgboost_params.family_of(name) not in by_query:  # XGBoost would abort.
                message = f"With data.qid, weights are by query, but {name!r} weighs rows."
                raise BoostyardError("invalid_params", message)
    margins = len(schema.roles.get("base_margin", []))
    if margins not in (0, params.get("num_class", margins)):
        message = f"data.base_margin needs a column for each of the {params['num_class']} classes."
        raise BoostyardError("invalid_params", message)


def _tiny_fit(
    params: Mapping[str, Any], schema: Schema, rows: Rows, model: InputModel | None
) -> tuple[list[str], int]:
    matrix = MatrixBuilder(schema, params, threads=1).whole(rows.features)
    roles = dict(rows.roles)
    if "weight" in roles:  # These few might all be 0.
        roles["weight"] = np.ones_like(roles["weight"])
    set_row_info(matrix, roles, np.array([len(rows)]) if "qid" in schema.roles else None)
    forest = {"num_parallel_tree": 1} if "num_parallel_tree" in params else {}
    earlier = model.booster.save_raw() if model else None
    booster = xgboost.Booster({**params, **forest, "nthread": 1, "verbosity": 1}, [matrix], earlier)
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


def _intercept(params: Mapping[str, Any], schema: Schema, sample: Rows) -> str:
    """What one process would estimate. Left to the group, it would vary with the rank count."""
    matrix = xgboost.DMatrix(np.zeros((len(sample), 1), np.float32), nthread=1)
    skipped = ("base_margin", "weight") if "qid" in schema.roles else ("base_margin",)
    roles = {role: values for role, values in sample.roles.items() if role not in skipped}
    # Ranking objectives pair the rows of a query, which costs nothing with one row in each.
    set_row_info(matrix, roles, np.ones(len(sample), int) if "qid" in schema.roles else None)
    light = {name: value for name, value in params.items() if name not in CONSTRAINTS}
    booster = xgboost.Booster({**light, "num_parallel_tree": 1, "nthread": 1}, [matrix])
    booster.update(matrix, 0)
    return str(json.loads(booster.save_config())["learner"]["learner_model_param"]["base_score"])


def _constraints(params: Mapping[str, Any], schema: Schema) -> dict[str, str]:
    """By position, since the ranks' matrices carry no names."""
    names = schema.feature_names()
    places = {name: at for at, name in enumerate(names)}

    def place(feature: str | int, param: str) -> int:
        if feature in places or feature in range(len(names)):
            return places[feature] if isinstance(feature, str) else feature
        hint = suggest(feature, names) if isinstance(feature, str) else f"There are {len(names)}."
        raise BoostyardError("invalid_params", f"params.{param}: no feature is {feature!r}. {hint}")

    settled = {}
    monotone, interaction = (_parsed(params, name) for name in CONSTRAINTS)
    if isinstance(monotone, dict):
        by_place = {place(name, CONSTRAINTS[0]): sign for name, sign in monotone.items()}
        monotone = [by_place.get(at, 0) for at in range(len(names))]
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
        settled[CONSTRAINTS[0]] = f"({','.join(map(str, monotone))})"
    if interaction is not None:
        groups = [[place(feature, CONSTRAINTS[1]) for feature in each] for each in interaction]
        settled[CONSTRAINTS[1]] = json.dumps(groups)
    return settled


def _parsed(params: Mapping[str, Any], name: str) -> Any:
    """XGBoost also takes constraints as text, such as "(1,0,-1)"."""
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
