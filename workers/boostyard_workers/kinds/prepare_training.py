"""Prepares a train job: reads its data, checks its parameters, and makes its plan."""

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from boostyard import params as xgboost_params
from boostyard.errors import BoostyardError
from boostyard.specs import TRAIN_SET, TrainSpec
from boostyard_app.common.messages import Assignment, DataSize, StoredObject
from boostyard_workers.data.errors import Warn
from boostyard_workers.data.plan import DataPlan, Plan, Schema, SweepPlan, load_plan
from boostyard_workers.data.planning import planner
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.sources.store import Store
from boostyard_workers.data.splits import sampling
from boostyard_workers.engine import bins
from boostyard_workers.engine.diagnostics import drift, leaks, training_warnings
from boostyard_workers.engine.matrices import MatrixBuilder
from boostyard_workers.engine.metrics import pooling
from boostyard_workers.engine.models import input_models
from boostyard_workers.engine.models.input_models import InputModel
from boostyard_workers.engine.plugins import Plugins
from boostyard_workers.engine.training import decision_checks, dry_run, gpu_settings, unused_params
from boostyard_workers.engine.training.reproducibility import XGBOOST_RELEASE
from boostyard_workers.kinds import common

NON_ASCII_FIXED_IN = (3, 3)
"""The first XGBoost version that reads non-ASCII categories in a pandas frame correctly."""


class TrainingInputs:
    """The planned data, its sample and the `init_model`, from which a training plan is made.

    What is derived from the sample is computed once, because a sweep's trials share these inputs.
    """

    def __init__(
        self,
        data: DataPlan,
        sample: Rows,
        model: InputModel | None,
        stored_model: StoredObject | None,
    ) -> None:
        self.data, self.model, self.stored_model = data, model, stored_model
        self.sample = sampling.training_rows(sample, data.sets[TRAIN_SET])
        """The sampled rows that are in the training set."""
        self.intercepts: dict[str, str] = {}
        """The intercepts that `dry_run.resolve_params` has estimated from the sample."""
        self._profile: str | None = None

    @functools.cached_property
    def leaking_features(self) -> list[int]:
        return leaks.find(self.sample, self.data.columns)

    def profile(self, spec: TrainSpec) -> str:
        """Return the JSON that the final model carries for measuring drift."""
        if self._profile is None:
            self._profile = drift.profile_of(self.sample, self.data.columns, spec.data.time)
        return self._profile

    def edge_rows(self, params: Mapping[str, Any]) -> Rows:
        train_rows = self.data.sets[TRAIN_SET].rows
        return bins.edge_rows(self.sample, train_rows, self.data.columns, params)


def prepare(assignment: Assignment, context: PrepareContext) -> common.Preparation:
    spec, store = assignment.spec, context.sources.store
    assert spec.kind == "train"
    if sweep_plan := assignment.inputs.sweep_plan:
        inputs = inputs_from_sweep(spec, load_plan(SweepPlan, store.get(sweep_plan)), store)
    else:
        model, stored_model = common.load_input_model(assignment, context)
        inputs = read_inputs(spec, model, stored_model, context)
    plan, size = plan_training(spec, inputs, context)
    # The plan has its own copies, so that deleting another job cannot take a model from under it.
    for number, other in enumerate(assignment.inputs.averaged):
        plan.averaged.append(store.put(f"{context.prefix}/averaged-{number}", store.get(other)))
    size.averaged_bytes = sum(other.bytes for other in plan.averaged)
    is_in_sweep = sweep_plan is not None
    training_warnings.warn_of_data(spec, plan, inputs.leaking_features, is_in_sweep, context.warn)
    return plan, size, None


def read_inputs(
    spec: TrainSpec,
    model: InputModel | None,
    stored_model: StoredObject | None,
    context: PrepareContext,
) -> TrainingInputs:
    """Read all of the job's data, to plan it and take the sample."""
    data, sample = open_data(spec, model, context).plan(spec.data, context)
    warn_of_non_ascii(data.columns, context.warn)
    return TrainingInputs(data, sample, model, stored_model)


def open_data(
    spec: TrainSpec,
    model: InputModel | None,
    context: PrepareContext,
    sweep_metric: str | None = None,
) -> planner.Planner:
    """Open the job's data, and return its planner.

    `sweep_metric` is the metric that ranks the trials, if the job is a sweep.
    """
    # Load the plugins first, so that an unknown plugin fails the job before its data is read.
    Plugins(spec.plugins)
    known = model.known if model else None
    params = _user_params(spec, model)
    watched = None
    if stopping := spec.early_stopping:
        if stopping.metric not in (None, spec.plugins.metric):
            # A metric that only early stopping names also shows what kind of model is meant.
            params.setdefault("eval_metric", [stopping.metric])
        watched = stopping.metric or last_metric(spec)
    deciding = [metric for metric in (watched, sweep_metric) if metric]
    return planner.Planner(spec.data, params, context, known, deciding)


def last_metric(spec: TrainSpec) -> str | None:
    """Return the last metric that the job reports, or None if that is the objective's default."""
    metrics: list[str] = xgboost_params.canonical(spec.params).get("eval_metric", [])
    return spec.plugins.metric or (metrics[-1] if metrics else None)


def inputs_from_sweep(spec: TrainSpec, sweep_plan: SweepPlan, store: Store) -> TrainingInputs:
    """Return a trial's inputs from what its sweep prepared, without reading the data again."""
    is_trial = spec.data.holds_out or spec.data.sample_rows != sweep_plan.refit_sample_rows
    if sweep_plan.cuts and is_trial:
        cut = sweep_plan.cuts[spec.data.fold.number - 1 if spec.data.fold else 0]
        sweep_plan = load_plan(SweepPlan, store.get(cut))
    model = None
    if sweep_plan.init_model:
        model = input_models.read(store.get(sweep_plan.init_model), "init_model")
    sample = Rows.load(store.get(sweep_plan.sample))
    return TrainingInputs(
        sweep_plan.data.with_sets(spec.data), sample, model, sweep_plan.init_model
    )


def resolve(spec: TrainSpec, inputs: TrainingInputs, warn: Warn) -> Plan:
    """Check and resolve the job's parameters, and return its plan without any stored objects."""
    data, sample, model = inputs.data, inputs.sample, inputs.model
    if not len(sample):
        raise BoostyardError("empty_set", "So few rows are left to train on that none was sampled.")
    params, outputs = dry_run.resolve_params(
        _user_params(spec, model), data, sample, model, warn, inputs.intercepts
    )
    if spec.plugins.objective:
        unused_params.warn_of_replaced_objective(params, warn)
    gpu_settings.check(spec.resources, params, data.columns, outputs, warn)
    decision_checks.check(spec, data, model, warn)
    if spec.plugins.metric in params["eval_metric"]:
        raise BoostyardError("invalid_params", f"Two metrics are named {spec.plugins.metric!r}.")
    stopping = spec.early_stopping
    return Plan(
        data=data,
        params=params,
        init_model=inputs.stored_model,
        bin_edges=None,
        outputs=outputs,
        watched_metric=dry_run.reported_metric_name(stopping.metric, spec, params)
        if stopping
        else None,
    )


def plan_training(
    spec: TrainSpec, inputs: TrainingInputs, context: PrepareContext
) -> tuple[Plan, DataSize]:
    """Resolve the parameters, store the profile and the bin edges, and return plan and size."""
    plan, store = resolve(spec, inputs, context.warn), context.sources.store
    edge_rows = inputs.edge_rows(plan.params) if spec.shares_bins() else None

    def store_edges(rows: Rows) -> StoredObject:
        builder = MatrixBuilder(plan.data.columns, plan.params, context.threads)
        fewest = bins.condensed(rows, plan.data.columns, plan.params, builder.reference)
        return store.put(f"{context.prefix}/bin-edges.npz", fewest.dump())

    # XGBoost's sketch releases the GIL, so the profile and the size are worked out meanwhile.
    with ThreadPoolExecutor(1) as thread:
        storing = thread.submit(store_edges, edge_rows) if edge_rows else None
        plan.profile = store.put(f"{context.prefix}/profile.json", inputs.profile(spec).encode())
        size = size_of(spec, plan, inputs, edge_rows)
    plan.bin_edges = storing.result() if storing else None
    return plan, size


def size_of(
    spec: TrainSpec, plan: Plan, inputs: TrainingInputs, edge_rows: Rows | None
) -> DataSize:
    """Return the job's size. `edge_rows` is None if the job has no shared bin edges."""
    data, sample = inputs.data, inputs.sample
    parts = [part for source in data.sources.values() for part in source.parts]
    return DataSize(
        train_rows=data.sets[TRAIN_SET].rows,
        eval_rows=sum(data_set.rows for name, data_set in data.sets.items() if name != TRAIN_SET),
        features=data.columns.width,
        row_cells=max(1, sample.cells // len(sample)),
        outputs=plan.outputs,
        file_columns=len(data.columns.features),
        reader_rows=max(part.group_rows or part.rows for part in parts),
        bins=bins.total_bins(edge_rows or sample, data.columns, plan.params),
        objective="" if spec.plugins.objective or spec.plugins.train_loop else data.objective,
        mean_weight=float(np.mean(sample.roles.get("weight", 1), dtype=float)),
        pooled_rows=pooling.pooled_rows(spec, plan),
        model_bytes=inputs.stored_model.bytes if inputs.stored_model else 0,
    )


def _user_params(spec: TrainSpec, model: InputModel | None) -> dict[str, Any]:
    """Return the spec's parameters in canonical form, plus those inherited from `model`."""
    user_params = xgboost_params.canonical(spec.params)
    return dry_run.params_for_continuing(user_params, model, spec) if model else user_params


def warn_of_non_ascii(schema: Schema, warn: Warn) -> None:
    if XGBOOST_RELEASE >= NON_ASCII_FIXED_IN:
        return
    for column in schema.features:
        if not all(str(category).isascii() for category in column.categories or []):
            warn(
                "non_ascii_categories",
                f"Column {column.name!r} has non-ASCII categories. The model is right, but stock "
                "XGBoost 3.2 misreads them in a pandas frame: use 3.4, or see 'The model file' "
                "in docs/reference/jobs.md.",
            )
