"""Search and pruning in sweeps, run step by step on simulated jobs with no cluster."""

import functools
import itertools
import math

import pytest

from boostyard import JobState, TuneSpec
from boostyard_app.common.messages import Goal
from boostyard_app.common.records import TrialRecord, TrialRoom
from boostyard_app.tuning import sweeps
from boostyard_app.tuning.search import OptunaSearch
from boostyard_app.tuning.steps import Child, Snapshot
from boostyard_app.tuning.trials import rungs_of

TRAIN = {"data": {"train": "dataset://d", "label": "y", "evals": {"e": "dataset://e"}}}
SPACE = {"eta": {"loguniform": [1e-4, 1]}, "max_depth": {"int": [1, 9]}}


def loss(params):
    return abs(math.log10(params["eta"]) + 1) + abs(params["max_depth"] - 6) / 5


def run_sweep(slots=1, maximize=False, **options):
    """Run a sweep to its end, with at most `slots` jobs at a time, and return its trials.

    Each simulated job passes one rung (a round at which it may be pruned) per step. The trials go
    through JSON between steps, as they do when another replica takes the next step.
    """
    spec = TuneSpec(**{"train": TRAIN, "space": SPACE, **options})
    goal, rungs = Goal(metric="m", maximize=maximize, inherited_rounds=0), rungs_of(spec)
    search = functools.partial(OptunaSearch, spec, maximize)
    ids, trials, scores, ages = map(str, itertools.count()), [], {}, {}

    def child(name):
        state = JobState.SUCCEEDED if ages[name] > len(rungs) else JobState.RUNNING
        passed = dict.fromkeys(rungs[: ages[name]], scores[name])
        return Child(state, score=scores[name], rounds=1, rungs=passed)

    while True:
        children = {name: child(name) for name in ages}
        free = slots - sum(each.state is JobState.RUNNING for each in children.values())
        room = TrialRoom(free_gangs=free, resources={}, can_skip_preparing=True)
        snapshot = Snapshot(spec, goal, trials, children, None, room, False)
        step = sweeps.next_step(snapshot, search, lambda: next(ids))
        if step.winner_id:
            return trials
        trials = [TrialRecord.model_validate_json(each.model_dump_json()) for each in trials]
        ages = {name: 99 if name in step.prunes else age + 1 for name, age in ages.items()}
        for name, launched in step.launches.items():
            ages[name], scores[name] = 0, loss(launched.params) * (-1 if maximize else 1)


def params_of(trials):
    return [trial.params for trial in trials]


GRID = {"eta": {"choice": [0.1, 0.2]}, "max_depth": {"int": [3, 6]}}


@pytest.mark.parametrize("options", [{"search": "random"}, {"search": "grid", "space": GRID}])
def test_the_seed_alone_decides_the_trials(options):
    usual = params_of(run_sweep(**options))
    backwards = dict(reversed(options.get("space", SPACE).items()))
    assert params_of(run_sweep(slots=5, **options | {"space": backwards})) == usual
    assert params_of(run_sweep(seed=1, **options)) != usual
    assert len({str(each) for each in usual}) == len(usual) in (8, 20)


def test_tpe_learns_from_earlier_trials():
    def late_loss(search):
        return sum(map(loss, params_of(run_sweep(search=search, trials=40))[25:]))

    assert late_loss("tpe") < 0.7 * late_loss("random")


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize(("pruner", "least"), [("asha", 18), ("median", 10)])
def test_pruning_stops_many_trials_but_not_the_best(pruner, least, maximize):
    trials = run_sweep(pruner=pruner, trials=30, maximize=maximize)
    assert sum(trial.state == "pruned" for trial in trials) >= least
    assert min(trials, key=lambda trial: loss(trial.params)).state == "succeeded"


def test_a_trial_pruned_at_the_first_rung_launches_no_other_fold():
    train = {"data": {"train": "dataset://d", "label": "y"}}
    trials = run_sweep(train=train, folds=5, refit=False, pruner="asha", trials=10)
    assert {len(trial.job_ids) for trial in trials if trial.state == "succeeded"} == {5}
    assert {len(trial.job_ids) for trial in trials if trial.pruned_round == 3} == {1}
