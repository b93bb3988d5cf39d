"""Prepares a predict job: checks its data against the model, and cuts the data into pieces."""

import warnings
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
from xgboost.core import XGBoostError

from boostyard.errors import BoostyardError
from boostyard.specs import TRAIN_SET, PredictSpec
from boostyard_app.common.messages import Assignment, DataSize
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.planning import opening, pieces
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.schema.libsvm_schemas import is_libsvm
from boostyard_workers.data.schema.model_schemas import schema_for_model
from boostyard_workers.engine.diagnostics import drift
from boostyard_workers.engine.errors import xgboost_text
from boostyard_workers.engine.models import predicting
from boostyard_workers.engine.models.input_models import InputModel
from boostyard_workers.engine.training import dry_run
from boostyard_workers.kinds import common, predict_roles


class _EstimatorPlan(pieces.PredictPlan):
    """The plan for a model that a scikit-learn estimator saved.

    A rank that knows only format 1 would ignore the estimator's classes and best round.
    """

    def oldest_format(self) -> int:
        return max(2, super().oldest_format())


class _ThresholdPlan(pieces.PredictPlan):
    """The plan for a model with a threshold, which a rank that knows only format 2 would ignore."""

    def oldest_format(self) -> int:
        return 3


def _plan_type(model: InputModel) -> type[pieces.PredictPlan]:
    if model.threshold is not None:
        return _ThresholdPlan
    return _EstimatorPlan if model.is_estimator else pieces.PredictPlan


def prepare(assignment: Assignment, context: PrepareContext) -> common.Preparation:
    spec = assignment.spec
    model, stored_model = common.load_input_model(assignment, context)
    assert spec.kind == "predict" and model is not None and stored_model is not None
    model = model.for_predicting()
    data, keep, store = spec.data_spec, spec.data.keep, context.sources.store
    tables_by_set, provenance = opening.open_tables(data, context, model.known, keep)
    tables = tables_by_set[TRAIN_SET]
    # A LIBSVM file has its own labels, so `data.label` names no column and only requests metrics.
    if is_libsvm(tables[0]):
        data = data.model_copy(update={"label": None, "qid": None})
    schema = schema_for_model(data, model.known, tables, keep, context.warn)
    metrics = (spec.eval_metric or []) if spec.data.has_labels else None
    predict_roles.fit_to_model(model, schema, context.warn, metrics)
    _try_predicting(spec, model, schema)
    predict_roles.check_values(data, model, schema, tables, context.warn, metrics or [])
    drift.measure(model, schema, tables, context.warn)

    query_columns = [column.name for column in schema.roles.get("qid", [])]
    copied = pieces.copied_schema(tables, list(dict.fromkeys([*keep, *query_columns])))
    plan = _plan_type(model)(
        model=stored_model,
        columns=schema,
        copied_schema=store.put(f"{context.prefix}/copied.arrow", copied.serialize().to_pybytes()),
        files=[table.file for table in tables],
        pieces=pieces.cut(tables, schema, copied, store, context.prefix),
        provenance=provenance,
    )
    rows = sum(table.rows for table in tables)
    size = DataSize(
        train_rows=rows,
        eval_rows=rows if spec.data.has_labels else 0,
        features=schema.width,
        row_cells=schema.width,
        outputs=len(model.output_names),
        file_columns=len(schema.features),
        reader_rows=max(table.largest_stored_group for table in tables),
        model_bytes=stored_model.bytes,
    )
    return plan, size, None


def _try_predicting(spec: PredictSpec, model: InputModel, schema: Schema) -> None:
    """Predict two dummy rows, to detect an unsuitable output or metric, or a column name clash."""
    dry_run.require_classes(spec.eval_metric or [], model.classes)
    no_rows = Rows.empty(schema)
    roles: dict[str, Any] = {
        role: np.ones((2, values.shape[1]), np.float32) for role, values in no_rows.roles.items()
    }
    if "label" in roles and model.classes and not model.known.classes:
        roles["label"] *= model.classes[0]
    rows = Rows(np.zeros((2, schema.width), np.float32), roles)
    predictor = predicting.Predictor(
        model, schema, spec.output, threads=1, on_gpu=False, sort_quantiles=spec.sort_quantiles
    )
    try:
        names = list(predictor.columns(rows))
        if spec.data.has_labels:
            # XGBoost's warnings about the dummy rows, such as that they have only one class, would
            # read in the job's log as if they were about the user's data.
            with warnings.catch_warnings(action="ignore"):
                inputs = predictor.metric_inputs(rows)
                queries = pa.chunked_array([[0, 0]]) if "qid" in schema.roles else None
                predicting.compute_metrics(model, spec.eval_metric, inputs, queries)
    except XGBoostError as error:
        message = f"XGBoost cannot give this output or metric for the model: {xgboost_text(error)}"
        raise BoostyardError("invalid_params", message) from error
    name, count = Counter([*spec.data.keep, *names]).most_common(1)[0]
    if count > 1:
        message = f"The output has a column {name!r} of its own, so data.keep cannot name one."
        raise BoostyardError("duplicate_column", message)
