"""Prepares a job: reads its data, tries its parameters, and stores the plan."""

import time

import pyarrow
import xgboost

from boostyard import params as xgboost_params
from boostyard.specs import TRAIN_SET
from boostyard_app.messages import DataSize, Joined, Prepared
from boostyard_workers.children.errand import Errand
from boostyard_workers.children.link import Link
from boostyard_workers.data.plan import Plan, Schema
from boostyard_workers.data.planning import Workplace, plan_data
from boostyard_workers.data.sources import Sources
from boostyard_workers.data.store import Store
from boostyard_workers.engine import bins, rehearsal

FIRST_TO_READ_NON_ASCII = (3, 3)


def run(errand: Errand, link: Link) -> None:
    started = time.monotonic()
    link.send(Joined())
    pyarrow.set_cpu_count(1)  # Preparing reserves no CPUs, so it takes as few as it can.
    assignment, spec = errand.assignment, errand.assignment.spec
    store = Store(errand.storage_url, errand.outage_seconds)
    sources = Sources(store, assignment.inputs)
    given = xgboost_params.canonical(spec.params)

    workplace = Workplace(sources, assignment.prefix, errand.scratch, link.warn)
    data, sample = plan_data(spec.data, given, workplace)
    params, outputs = rehearsal.settle_params(given, data, sample, link.warn)
    _warn_of_non_ascii(data.columns, link)
    bin_edges = None
    if xgboost_params.uses_shared_bins(params):
        edge_rows = bins.edge_rows(sample, data.columns, params)
        bin_edges = store.put(f"{assignment.prefix}/bin-edges.npz", edge_rows.dump())
    plan = Plan(
        data=data,
        params=params,
        bin_edges=bin_edges,
        outputs=outputs,
        watched_metric=rehearsal.watched_metric(spec.early_stopping, given, params["eval_metric"]),
        seconds=time.monotonic() - started,
    )
    size = DataSize(
        train_rows=data.sets[TRAIN_SET].rows,
        eval_rows=sum(each.rows for name, each in data.sets.items() if name != TRAIN_SET),
        features=data.columns.width,
        row_cells=max(1, sample.cells // len(sample)),
        outputs=outputs,
    )
    stored = store.put(f"{assignment.prefix}/plan.json", plan.model_dump_json().encode())
    link.send(Prepared(plan=stored, size=size))


def _warn_of_non_ascii(schema: Schema, link: Link) -> None:
    if tuple(map(int, xgboost.__version__.split(".")[:2])) >= FIRST_TO_READ_NON_ASCII:
        return
    for column in schema.features:
        if not all(str(category).isascii() for category in column.categories or []):
            link.warn(
                "non_ascii_categories",
                f"Column {column.name!r} has non-ASCII categories. The model is right, but stock "
                "XGBoost 3.2 misreads them in a pandas frame: score an Arrow table, or use 3.4.",
            )
