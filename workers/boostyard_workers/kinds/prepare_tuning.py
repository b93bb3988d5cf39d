"""Prepares a tune job: reads the data once, and makes the plan that all its trials share."""

from dataclasses import replace

from boostyard.specs import TRAIN_SET
from boostyard_app.common.messages import Assignment, Goal
from boostyard_workers.data.plan import SweepPlan
from boostyard_workers.data.planning.planner import PrepareContext
from boostyard_workers.data.splits import sampling
from boostyard_workers.engine.plugins import Plugins
from boostyard_workers.engine.training import dry_run
from boostyard_workers.kinds import common
from boostyard_workers.kinds.prepare_training import plan_training, read_inputs


def prepare(assignment: Assignment, at: PrepareContext) -> common.Preparation:
    """It also plans a trial with no values from the space, to fail early on what all would."""
    spec = assignment.spec
    assert spec.kind == "tune"
    model, stored_model = common.load_input_model(assignment, at)
    trial = spec.trial({"num_boost_round": spec.most_rounds})
    inputs = read_inputs(trial, model, stored_model, at)
    # What goes unused without the space's values may well be used with them.
    plan, size = plan_training(trial, inputs, replace(at, warn=lambda code, message: None))
    metric = dry_run.reported_metric_name(spec.metric, trial, plan.params)
    is_better_higher = Plugins(trial.plugins).maximizes(metric)
    goal = Goal(
        metric=metric,
        maximize=spec.direction == "maximize" if spec.direction else is_better_higher,
        inherited_rounds=model.booster.num_boosted_rounds() if model else 0,
    )
    if spec.stops_on_usual_metric():
        rows = sampling.rows_of(inputs.sample, plan.data.sets[TRAIN_SET])
        goal.usual_metric = dry_run.default_metric(plan.params, plan.data.columns, rows, model)
    sample = at.sources.store.put(f"{at.prefix}/sample.npz", inputs.sample.dump())
    return SweepPlan(data=inputs.data, sample=sample, init_model=stored_model), size, goal
