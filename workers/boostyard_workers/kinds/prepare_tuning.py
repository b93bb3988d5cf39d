"""Prepares a tune job: reads the data once, and makes the plan that all its trials share."""

from dataclasses import replace

from boostyard.specs import HOLDOUT_SET, TRAIN_SET, TrainSpec, TuneSpec
from boostyard_app.common.messages import Assignment, Goal
from boostyard_workers.data.plan import SweepPlan
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.splits import sampling
from boostyard_workers.engine.plugins import Plugins
from boostyard_workers.engine.training import dry_run
from boostyard_workers.kinds import common
from boostyard_workers.kinds.prepare_training import last_metric, plan_training, read_inputs


def prepare(assignment: Assignment, context: PrepareContext) -> common.Preparation:
    """Prepare the sweep's data, and work out which metric the sweep optimises.

    This also plans one trial without any values from the search space, so that a mistake that would
    fail every trial fails the sweep at once.
    """
    spec = assignment.spec
    assert spec.kind == "tune"
    model, stored_model = common.load_input_model(assignment, context)
    trial = spec.trial({"num_boost_round": spec.most_rounds})
    inputs = read_inputs(
        _with_class_weight(trial, spec),
        model,
        stored_model,
        context,
        spec.metric or last_metric(trial),
    )
    # Warnings are dropped, because a parameter that is unused here may be used once a trial adds
    # its values from the search space.
    plan, size = plan_training(trial, inputs, replace(context, warn=lambda code, message: None))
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
        rows = sampling.training_rows(inputs.sample, plan.data.sets[TRAIN_SET])
        goal.usual_metric = dry_run.default_metric(plan.params, plan.data.columns, rows, model)
    sample = context.sources.store.put(f"{context.prefix}/sample.npz", inputs.sample.dump())
    return SweepPlan(data=inputs.data, sample=sample, init_model=stored_model), size, goal


def _with_class_weight(trial: TrainSpec, spec: TuneSpec) -> TrainSpec:
    """Return `trial` with a `scale_pos_weight` from the search space, if the sweep searches that.

    The objective is chosen once for all trials, and that parameter asks for a classifier.
    """
    dimension = spec.space.get("scale_pos_weight")
    for weight in dimension.telling_values() if dimension else []:
        if weight not in (None, 1):
            return trial.model_copy(update={"params": trial.params | {"scale_pos_weight": weight}})
    return trial
