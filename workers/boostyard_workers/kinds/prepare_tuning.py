"""Prepares a tune job: reads the data once, and makes the plan that all its trials share."""

import functools
import operator
import statistics
import time
from collections.abc import Sequence

from boostyard.specs import HOLDOUT_SET, TRAIN_SET, DataSpec, TrainSpec, TuneSpec
from boostyard_app.common.messages import Assignment, DataSize, Goal, StoredObject
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.plan import DataPlan, DeferredPlan, SweepPlan
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.planner import Planner
from boostyard_workers.data.rows import Rows
from boostyard_workers.engine.plugins import Plugins
from boostyard_workers.engine.training import dry_run, presets
from boostyard_workers.kinds import common
from boostyard_workers.kinds.prepare_training import (
    TrainingInputs,
    last_metric,
    open_data,
    resolve,
    size_of,
    warn_of_non_ascii,
)

WARNINGS_OF_EVERY_FOLD = ("known_groups_dropped", "one_class")
"""The warnings that change what a fold's score means, and so are given for each fold."""


def prepare(assignment: Assignment, context: PrepareContext) -> common.Preparation:
    """Prepare the sweep's data, and work out which metric the sweep optimises.

    This also plans one trial without any values from the search space, so that a mistake that would
    fail every trial fails the sweep at once.
    """
    started, spec = time.monotonic(), assignment.spec
    assert spec.kind == "tune"
    model, stored_model = common.load_input_model(assignment, context)
    trial = spec.trial({"num_boost_round": spec.most_rounds})
    planner = open_data(
        _with_class_weight(trial, spec), model, context, spec.metric or last_metric(trial)
    )
    refit_data = trial.data.without_hold_out() if spec.refit else None
    own_sample_rows = trial.data.sample_rows
    if recipe := presets.outline(spec, planner.rows):
        spec = recipe.for_trials(spec)
        trial = spec.trial({})
    is_sampled = bool(recipe and recipe.sample_rows)
    with presets.explaining_validation(recipe):
        if is_sampled or (trial.data.time and trial.data.holds_out):
            sweep_plan, planned, sample = _plan_cuts(
                trial.data, refit_data, planner, stored_model, context
            )
            data, sweep_plan.refit_sample_rows = planned[-1], own_sample_rows
        else:
            data, sample = planner.plan(trial.data, context)
            sweep_plan, planned = _stored(data, sample, stored_model, context), [data]
    warn_of_non_ascii(data.columns, context.warn)
    inputs = TrainingInputs(data, sample, model, stored_model)
    # Warnings are dropped, because a parameter that is unused here may be used once a trial adds
    # its values from the search space.
    plan = resolve(trial, inputs, lambda code, message: None)
    edge_rows = inputs.edge_rows(plan.params) if trial.shares_bins() else None
    size = size_of(trial, plan, inputs, edge_rows)
    if spec.folds:
        size.fold_rows = plan.data.sets[HOLDOUT_SET].rows
    metric = dry_run.reported_metric_name(spec.metric, trial, plan.params)
    higher_is_better = Plugins(trial.plugins).maximizes(metric)
    goal = Goal(
        metric=metric,
        maximize=spec.direction == "maximize" if spec.direction else higher_is_better,
        inherited_rounds=model.booster.num_boosted_rounds() if model else 0,
    )
    if spec.stops_on_usual_metric():
        goal.usual_metric = dry_run.default_metric(plan.params, data.columns, inputs.sample, model)
    if recipe:
        trial_rows = statistics.fmean(each.sets[TRAIN_SET].rows for each in planned)
        all_rows = sum(sweep_plan.data.sources[TRAIN_SET].member_rows.values())
        goal.recipe = presets.completed(recipe, spec, data.columns, size, all_rows / trial_rows)
        goal.recipe.prepare_seconds = time.monotonic() - started
        sweep_plan.has_preset = True
    deferred = DeferredPlan(sweep=sweep_plan).dump()
    goal.deferred_plan = context.sources.store.put(f"{context.prefix}/deferred.json", deferred)
    goal.trial_size = _largest(size, planned)
    return sweep_plan, size, goal


def _largest(size: DataSize, cuts: Sequence[DataPlan]) -> DataSize:
    """Return `size` with the most training rows, and the most eval rows, of any cut."""
    train_rows = [cut.sets[TRAIN_SET].rows for cut in cuts]
    all_rows = [sum(row_set.rows for row_set in cut.sets.values()) for cut in cuts]
    eval_rows = map(operator.sub, all_rows, train_rows)
    return size.model_copy(update={"train_rows": max(train_rows), "eval_rows": max(eval_rows)})


def _stored(
    data: DataPlan, sample: Rows, model: StoredObject | None, context: PrepareContext
) -> SweepPlan:
    stored = context.sources.store.put(f"{context.prefix}/sample.npz", sample.dump())
    return SweepPlan(data=data, sample=stored, init_model=model)


def _plan_cuts(
    data: DataSpec,
    refit_data: DataSpec | None,
    planner: Planner,
    model: StoredObject | None,
    context: PrepareContext,
) -> tuple[SweepPlan, list[DataPlan], Rows]:
    """Plan the refit, and apart from it the trials: their sample, or each cut by time.

    Return the sweep's plan, the data of each cut, and the last cut's sample. That cut has the most
    history.
    """
    splits = {"the refit": refit_data} if refit_data else {}
    if data.fold and data.time:
        for number in range(1, data.fold.of + 1):
            fold = data.fold.model_copy(update={"number": number})
            splits[f"fold {number} of {fold.of}"] = data.model_copy(update={"fold": fold})
    else:
        splits["the trials"] = data

    titles_by_code: dict[str, str] = {}

    def warn(title: str, code: str, message: str) -> None:
        # Most warnings would recur in every fold with other numbers, so only the first is kept.
        is_first = titles_by_code.setdefault(code, title) == title
        if is_first or code in WARNINGS_OF_EVERY_FOLD:
            context.warn(code, f"In {title}: {message}" if title.startswith("fold") else message)

    first: SweepPlan | None = None
    cuts, of_cuts = [], []
    for number, (title, split) in enumerate(splits.items()):
        folder = f"cut-{number}"
        own = PrepareContext(
            context.sources,
            f"{context.prefix}/{folder}",
            context.scratch / folder,
            functools.partial(warn, title),
            context.threads,
        )
        print(f"Preparing {title}")
        try:
            planned, sample = planner.plan(split, own)
        except DataError as error:
            raise DataError(error.code, f"In {title}: {error.message}") from None
        plan = _stored(planned, sample, model, own)
        first = first or plan
        if planned.objective != first.data.objective:
            raise DataError(
                "bad_folds",
                f"The labels ask for {first.data.objective!r} in {next(iter(splits))}, but for "
                f"{planned.objective!r} in {title}. Set params.objective.",
            )
        if split is not refit_data:
            of_cuts.append(planned)
            cuts.append(context.sources.store.put(f"{own.prefix}/plan.json", plan.dump()))
    assert first is not None
    if data.fold and not data.time:
        # Random folds share one plan, which has the fold of every row.
        cuts *= data.fold.of
    return first.model_copy(update={"cuts": cuts}), of_cuts, sample


def _with_class_weight(trial: TrainSpec, spec: TuneSpec) -> TrainSpec:
    """Return `trial` with a `scale_pos_weight` from the search space, if the sweep searches that.

    The objective is chosen once for all trials, and that parameter asks for a classifier.
    """
    dimension = spec.space.get("scale_pos_weight")
    for weight in dimension.telling_values() if dimension else []:
        if weight not in (None, 1):
            return trial.model_copy(update={"params": trial.params | {"scale_pos_weight": weight}})
    return trial
