"""Checking the labels, weights, queries and base margins of rows to score, as training does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boostyard import params as xgboost_params
from boostyard.errors import BoostyardError
from boostyard.specs import DataSpec
from boostyard.spelling import counted
from boostyard_workers.data.errors import DataError, Warn, raise_first_bad_cell
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.plan import Column, ColumnType, Role, Schema
from boostyard_workers.data.schema import labels, metric_checks
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.engine.metrics.pooling import NON_ADDITIVE
from boostyard_workers.engine.models.input_models import InputModel
from boostyard_workers.engine.models.predicting import AFT

FIXED_OBJECTIVE = (
    "The model fixes the objective, so change the data, or a predict job's eval_metric."
)
"""Follows advice that is shared with training, and so may mention `params.objective`."""


def fit_to_model(model: InputModel, schema: Schema, warn: Warn, metrics: list[str] | None) -> None:
    """Keep the roles of `schema` that the job uses, in the model's order, and check that they suit.

    Warn of a role that the model was trained with, but that the job lacks. `metrics` is empty
    for the default metrics, and None if the job computes none.
    """
    if metrics is None:
        schema.roles = {
            role: columns for role, columns in schema.roles.items() if role == "base_margin"
        }
    for role, columns in schema.roles.items():
        trained_on = model.roles.get(role, [])
        if {column.name for column in columns} == set(trained_on):
            by_name = {column.name: column for column in columns}
            schema.roles[role] = [by_name[name] for name in trained_on]
    if "base_margin" in model.roles and "base_margin" not in schema.roles:
        warn("no_base_margin", "The model was trained on a base margin. Set data.base_margin.")
    if metrics is not None:
        _check_metric_roles(metrics, model, schema, warn)


def _check_metric_roles(metrics: list[str], model: InputModel, schema: Schema, warn: Warn) -> None:
    objective, roles = model.params["objective"], schema.roles
    if "weight" in model.roles and "weight" not in roles:
        remedy = "give weights as in training" if schema.is_sparse else "set data.weight"
        warn("no_weight", f"The model was trained on weights. To weigh metrics, {remedy}.")
    queries = "qid: fields or a .query file" if schema.is_sparse else "data.qid"
    if objective in xgboost_params.RANKING_OBJECTIVES and "qid" not in roles:
        raise BoostyardError("qid_needed", f"A ranking model's metrics need {queries}.")
    if "qid" in model.roles and "qid" not in roles:
        warn("no_qid", f"The model was trained on queries. Metrics by query need {queries}.")
    if objective == AFT and "label" in roles:
        warn(
            "no_label_bounds",
            "With data.label, every row counts as an event at that time, even a censored one. Set "
            "data.label_lower_bound and data.label_upper_bound instead.",
        )
    if objective != AFT and "label" not in roles:
        advice = "Set data.label instead"
        if objective == "survival:cox":
            advice += ", with a negative time for a censored row"
        message = f"Label bounds go with {AFT!r} alone, and the model is {objective!r}. {advice}."
        raise DataError("label_mismatch", message)
    if schema.is_sparse and schema.classes and type(schema.classes[0]) is not int:
        message = "The labels of LIBSVM are numbers, and the model's classes are not."
        raise DataError("label_mismatch", f"{message} Drop data.label, or give CSV or Parquet.")
    if {"qid", "weight"} <= roles.keys():
        by_query = (*xgboost_params.RANKING_OBJECTIVES, *NON_ADDITIVE)
        for name in metrics or [objective]:
            # XGBoost would abort the process on such a mismatch, rather than raise.
            if xgboost_params.family_of(name) not in by_query:
                raise BoostyardError(
                    "invalid_params",
                    f"With data.qid, weights are by query, but {name!r} weighs rows. Drop "
                    "data.qid, or set eval_metric to ranking metrics.",
                )
    # Fractional classes are not in the schema, which therefore does not describe a classifier.
    if model.classes != model.known.classes:
        return
    try:
        metric_checks.check(
            schema,
            objective,
            metrics,
            lambda code, message: warn(code, f"{message} {FIXED_OBJECTIVE}"),
        )
    except DataError as error:
        raise DataError(error.code, f"{error.message} {FIXED_OBJECTIVE}") from None


def check_values(
    data: DataSpec,
    model: InputModel,
    schema: Schema,
    tables: Sequence[Table],
    warn: Warn,
    metrics: list[str],
) -> int:
    """Read the columns that have roles, and raise for a value that training would refuse.

    A label outside the objective's range gives only a warning, because it does not affect the
    predictions, and may suit the metrics that the spec names. Return how many rows have a label.
    """
    if not schema.roles:
        return 0
    columns = [column for each in schema.roles.values() for column in each]
    # An encoder needs a feature. An empty one is never parsed, so any column can stand for it.
    placeholder = Column(name=columns[0].name, kind=ColumnType.EMPTY)
    encoder = Encoder(schema.model_copy(update={"features": [placeholder]}))
    data = DataSpec(train=data.train, drop_missing_labels=True)
    params: dict[str, Any] = {"ndcg_exp_gain": model.params.get("ndcg_exp_gain") != "0"}
    if metrics:
        params["eval_metric"] = metrics
    # A classifier's labels are checked against its classes when they are encoded.
    objective = model.params["objective"]
    has_range = not model.classes and set(schema.roles) != {"base_margin"}
    range_checks = labels.RoleChecks(schema, objective, data, params) if has_range else None
    role_checks = labels.RoleChecks(schema, "", data, {})
    # Rows with no label are predicted too, so their base margins are checked apart from the labels.
    margins: dict[Role, list[Column]] = {"base_margin": schema.roles.get("base_margin", [])}
    margin_checks = labels.RoleChecks(schema.model_copy(update={"roles": margins}), "", data, {})

    labelled = weighted = 0
    for batch in (batch for table in tables for batch in table.batches(columns)):
        rows = encoder.encode(batch)
        margin_checks.validate(batch, rows)
        is_labelled = role_checks.validate(batch, rows)
        labelled += int(is_labelled.sum())
        if "weight" in rows.roles:
            weighted += int(np.count_nonzero(rows.roles["weight"][is_labelled]))
        for column in schema.roles.get("qid", []):
            has_no_id = np.asarray(batch.arrays[column.name].is_null(nan_is_null=True))
            with batch.locating_errors(column.name):
                raise_first_bad_cell(
                    has_no_id & is_labelled, "missing_qid", lambda _: "has no query id."
                )
        try:
            if range_checks:
                range_checks.validate(batch, rows)
        except DataError as error:
            warn(
                "label_out_of_range",
                f"The metrics may mean nothing. {error.message} {FIXED_OBJECTIVE}",
            )
            range_checks = None
    if "weight" in schema.roles and labelled and not weighted:
        message = f"Each of the {counted(labelled, 'labelled row')} has weight 0."
        raise DataError("bad_weight", message)
    return labelled
