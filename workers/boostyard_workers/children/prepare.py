"""Prepares a job: reads its data, tries its parameters or its model, and stores the plan."""

import time
from collections import Counter
from typing import Any

import numpy as np
import pyarrow
import xgboost
from xgboost.core import XGBoostError

from boostyard import params as xgboost_params
from boostyard.errors import BoostyardError
from boostyard.specs import TRAIN_SET, PredictSpec, TrainSpec
from boostyard_app.messages import Assignment, DataSize, Joined, Prepared, StoredObject
from boostyard_workers.children.errand import Errand
from boostyard_workers.children.link import Link
from boostyard_workers.data import pieces, planning
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.model_schemas import schema_for_model
from boostyard_workers.data.plan import Plan, Schema
from boostyard_workers.data.planning import Workplace
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.schemas import is_libsvm
from boostyard_workers.data.sources import Sources, reading
from boostyard_workers.data.store import Store
from boostyard_workers.engine import bins, given_models, predicting, rehearsal
from boostyard_workers.engine.errors import xgboost_text
from boostyard_workers.engine.given_models import GivenModel
from boostyard_workers.engine.plugins import Plugins

FIRST_TO_READ_NON_ASCII = (3, 3)


def run(errand: Errand, link: Link) -> None:
    started = time.monotonic()
    link.send(Joined())
    pyarrow.set_cpu_count(1)  # Preparing reserves no CPUs, so it takes as few as it can.
    assignment, spec = errand.assignment, errand.assignment.spec
    store = Store(errand.storage_url, errand.outage_seconds)
    at = Workplace(Sources(store, assignment.inputs), assignment.prefix, errand.scratch, link.warn)
    model, stored_model = _given_model(assignment, at)

    plan: Plan | pieces.PredictPlan
    if spec.kind == "train":
        plan, size = _plan_training(spec, model, stored_model, at)
    else:
        assert model is not None and stored_model is not None
        plan, size = _plan_predicting(spec, model, stored_model, at)
    plan.seconds = time.monotonic() - started
    stored = store.put(f"{at.prefix}/plan.json", plan.model_dump_json().encode())
    link.send(Prepared(plan=stored, size=size))


def _given_model(
    assignment: Assignment, at: Workplace
) -> tuple[GivenModel | None, StoredObject | None]:
    reference, store = assignment.spec.model_reference, at.sources.store
    if reference is None:
        return None, None
    if copy := assignment.inputs.model:
        return given_models.read(store.get(copy), reference), copy
    file, *others = at.sources.list_files([reference])
    if others:
        raise BoostyardError("bad_model", f"{reference} is several files. Name the model's own.")
    with reading(file.name), at.sources.open(file) as stream:
        content = store.patiently(lambda: stream.read_at(file.bytes, 0))
    model = given_models.read_foreign(content, file.name)
    rounds = model.booster.num_boosted_rounds()
    if model.best_round and model.best_round < rounds:
        at.warn(
            "past_best_round",
            f"{file.name} was best at round {model.best_round}, but all its {rounds} rounds are "
            f"used, as by Booster.predict. To stop there, save booster[:{model.best_round}].",
        )
    return model, store.put(f"{at.prefix}/given-model", content)


def _plan_training(
    spec: TrainSpec, model: GivenModel | None, stored_model: StoredObject | None, at: Workplace
) -> tuple[Plan, DataSize]:
    plugins = Plugins(spec.plugins)
    given = xgboost_params.canonical(spec.params)
    if model:
        given = rehearsal.continuing(given, model, spec)
    data, sample = planning.plan_data(spec.data, given, at, model.known if model else None)
    params, outputs = rehearsal.settle_params(given, data, sample, model, at.warn)
    _warn_of_non_ascii(data.columns, at.warn)
    bin_edges = None
    if spec.shares_bins():
        edge_rows = bins.edge_rows(sample, data.columns, params)
        bin_edges = at.sources.store.put(f"{at.prefix}/bin-edges.npz", edge_rows.dump())
    own_metric = [plugins.metric.name] if plugins.metric else []
    if set(own_metric) & set(params["eval_metric"]):
        raise BoostyardError("invalid_params", f"Two metrics are named {own_metric[0]!r}.")
    plan = Plan(
        data=data,
        params=params,
        init_model=stored_model,
        bin_edges=bin_edges,
        outputs=outputs,
        watched_metric=rehearsal.watched_metric(
            spec.early_stopping, given, params["eval_metric"], own_metric
        ),
        seconds=0,
    )
    return plan, DataSize(
        train_rows=data.sets[TRAIN_SET].rows,
        eval_rows=sum(each.rows for name, each in data.sets.items() if name != TRAIN_SET),
        features=data.columns.width,
        row_cells=max(1, sample.cells // len(sample)),
        outputs=outputs,
    )


def _plan_predicting(
    spec: PredictSpec, model: GivenModel, stored_model: StoredObject, at: Workplace
) -> tuple[pieces.PredictPlan, DataSize]:
    data, keep, store = spec.data_spec, spec.data.keep, at.sources.store
    tables = planning.open_tables(data, at, [*model.known.names(), *keep])[TRAIN_SET]
    if is_libsvm(tables[0]):  # It always has labels, and `data.label` only asks for the metrics.
        data = data.model_copy(update={"label": None, "qid": None})
    schema = schema_for_model(data, model.known, tables, keep, at.warn)
    if not spec.data.label:
        schema.roles = {role: each for role, each in schema.roles.items() if role == "base_margin"}
    if "base_margin" in model.roles and "base_margin" not in schema.roles:
        at.warn("no_base_margin", "The model was trained on a base margin. Set data.base_margin.")
    _try_predicting(spec, model, schema)

    query = [each.name for each in schema.roles.get("qid", [])]
    copied = pieces.copied_schema(tables, list(dict.fromkeys([*keep, *query])))
    plan = pieces.PredictPlan(
        model=stored_model,
        columns=schema,
        copied_schema=store.put(f"{at.prefix}/copied.arrow", copied.serialize().to_pybytes()),
        files=[table.file for table in tables],
        pieces=pieces.cut(tables, schema, copied, store, at.prefix),
        seconds=0,
    )
    rows = sum(table.rows for table in tables)
    return plan, DataSize(
        train_rows=rows,
        eval_rows=rows if spec.data.label else 0,
        features=schema.width,
        row_cells=schema.width,
        outputs=len(model.output_names),
    )


def _try_predicting(spec: PredictSpec, model: GivenModel, schema: Schema) -> None:
    """Score two made-up rows, to find a clash of names or a metric that does not suit."""
    if (
        spec.data.label
        and model.params["objective"] in xgboost_params.RANKING_OBJECTIVES
        and "qid" not in schema.roles
    ):
        raise BoostyardError("qid_needed", "A ranking model's metrics need data.qid.")
    nothing = Rows.none(schema)
    roles: dict[str, Any] = {
        role: np.ones((2, each.shape[1])) for role, each in nothing.roles.items()
    }
    rows = Rows(np.zeros((2, schema.width), np.float32), roles)
    predictor = predicting.Predictor(model, schema, spec.output, threads=1, on_gpu=False)
    try:
        names = list(predictor.columns(rows))
        if spec.data.label:
            facts = {"margin": predictor.margins(rows), "label": roles["label"]}
            predicting.metrics_of(model, spec.eval_metric, facts, None)
    except XGBoostError as error:
        message = f"XGBoost cannot give this output or metric for the model: {xgboost_text(error)}"
        raise BoostyardError("invalid_params", message) from error
    name, count = Counter([*spec.data.keep, *names]).most_common(1)[0]
    if count > 1:
        message = f"The output has a column {name!r} of its own, so data.keep cannot name one."
        raise BoostyardError("duplicate_column", message)


def _warn_of_non_ascii(schema: Schema, warn: Warn) -> None:
    if tuple(map(int, xgboost.__version__.split(".")[:2])) >= FIRST_TO_READ_NON_ASCII:
        return
    for column in schema.features:
        if not all(str(category).isascii() for category in column.categories or []):
            warn(
                "non_ascii_categories",
                f"Column {column.name!r} has non-ASCII categories. The model is right, but stock "
                "XGBoost 3.2 misreads them in a pandas frame: score an Arrow table, or use 3.4.",
            )
