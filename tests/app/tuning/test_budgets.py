"""Presets and their budgets, run step by step on simulated jobs and a simulated clock."""

import functools
import itertools

import pytest

from boostyard import JobState, TuneSpec
from boostyard.views import TrainResult
from boostyard_app.common.messages import Goal
from boostyard_app.common.recipes import Recipe
from boostyard_app.common.records import TrialRecord, TrialRoom
from boostyard_app.tuning import sweep_views, sweep_warnings, sweeps
from boostyard_app.tuning.steps import Child, Snapshot
from boostyard_app.tuning.trials import PortfolioSearch
from tests.app.tuning.conftest import RESULT

TICK = 0.2
TRIAL_ROUNDS = 200
LOSSES = {1: 0.53, 2: 0.50, 3: 0.51, 4: 0.515, 5: 0.505, 6: 0.7, 7: 0.7, None: 0.6}
"""Each trial's loss, by its `max_depth`. The defaults set none."""


class Simulation:
    """Runs a `best` preset whose jobs take `round_seconds` a round, `slots` at a time."""

    def __init__(self, round_seconds, budget=None, slots=2, refit_slowdown=1.5, **train):
        train = {"data": {"train": "dataset://d", "label": "y"}, **train}
        self.spec = TuneSpec(preset="best", train=train, budget_seconds=budget)
        recipe = Recipe(folds=3, max_rounds=2000, patience=50, averaged=3, rows_growth=1.5)
        self.recipe = recipe.with_portfolio([{"max_depth": depth} for depth in range(1, 8)])
        self.round_seconds, self.refit_slowdown, self.slots = round_seconds, refit_slowdown, slots
        self.specs, self.children, self.averaged, self.seconds = {}, {}, None, 0
        self.run()

    def run(self):
        goal = Goal(metric="logloss", maximize=False, inherited_rounds=0, recipe=self.recipe)
        spec, ids = self.recipe.for_trials(self.spec), map(str, itertools.count())
        search = functools.partial(PortfolioSearch, spec, self.recipe)
        trials, refit_id = [], None
        while True:
            free = self.slots - sum(not each.state.is_final for each in self.children.values())
            room = TrialRoom(free_gangs=free, resources={}, can_skip_preparing=True)
            sweep = Snapshot(
                *(spec, goal, trials, dict(self.children), refit_id, room, False),
                refit_spec=self.spec,
                budget_spent=self.seconds,
            )
            step = sweeps.next_step(sweep, search, lambda: next(ids))
            assert step.failure is None
            if step.winner_id:
                return self.finish(sweep, step.winner_id)
            trials = [TrialRecord.model_validate_json(each.model_dump_json()) for each in trials]
            if step.refit_id:
                refit_id, self.averaged = step.refit_id, step.averaged
            self.specs |= step.launches
            self.children |= dict.fromkeys(step.launches, Child(JobState.QUEUED))
            unfinished = [name for name, each in self.children.items() if not each.state.is_final]
            self.running = unfinished[: self.slots]
            self.children = {name: self.advance(name, step) for name in self.children}
            self.seconds += TICK

    def advance(self, name, step):
        child, spec = self.children[name], self.specs[name]
        if child.state.is_final:
            return child
        if name in step.cancels:
            return Child(JobState.CANCELLED, seconds=child.seconds)
        if name not in self.running:
            return child
        seconds, stop = child.seconds + TICK, child.stop_requested or name in step.stops
        pace = self.round_seconds * (1 if spec.data.fold else self.refit_slowdown)
        last = TRIAL_ROUNDS if spec.early_stopping else spec.num_boost_round
        rounds = min(last, int(seconds / pace))
        state = JobState.SUCCEEDED if stop or rounds == last else JobState.RUNNING
        score = LOSSES[spec.params.get("max_depth")]
        return Child(state, score=score, rounds=rounds, seconds=seconds, stop_requested=stop)

    def finish(self, sweep, winner_id):
        self.winner, child = self.specs[winner_id], self.children[winner_id]
        stop_reason = "stopped" if child.stop_requested else "completed"
        result = TrainResult(**RESULT | {"stop_reason": stop_reason}, rounds=1, metrics={})
        self.result = sweep_views.result_of(sweep, winner_id, result, [])
        warnings = sweep_warnings.of_budget(sweep, winner_id, result)
        self.warning = warnings[0].message if warnings else None


@pytest.mark.parametrize(("slots", "budget"), [(1, None), (50, None), (2, 1000)])
def test_the_three_best_trials_are_refitted_and_averaged_whatever_the_timing(slots, budget):
    run = Simulation(0.01, budget, slots)
    assert run.result["averaged"] == [2, 5, 3]
    assert [run.specs[name].params["max_depth"] for name in run.averaged] == [5, 3]
    assert (run.winner.params["max_depth"], run.winner.num_boost_round) == (2, 229)
    assert (run.result["default_score"], run.warning) == (pytest.approx(0.6), None)


def test_a_trial_that_is_much_worse_than_the_best_is_not_averaged(monkeypatch):
    monkeypatch.setitem(LOSSES, 2, 0.4)
    assert Simulation(0.01).result["averaged"] == [2]


@pytest.mark.parametrize(("params", "winner"), [({}, 1), ({"learning_rate": 0.01}, 2)])
def test_the_defaults_can_win_only_if_they_keep_the_users_params(monkeypatch, params, winner):
    monkeypatch.setitem(LOSSES, None, 0.1)
    run = Simulation(0.01, params=params | {"scale_pos_weight": 2})
    assert (run.result["best"]["number"], run.result["default_score"]) == pytest.approx(
        (winner, 0.1)
    )
    defaults = run.specs[run.result["trials"][1]["job_ids"][0]]
    assert (defaults.params, defaults.early_stopping) == ({"scale_pos_weight": 2}, None)
    assert run.winner.params.items() >= params.items()


def test_the_users_number_of_rounds_limits_the_refit():
    assert Simulation(0.01, num_boost_round=210).winner.num_boost_round == 210


@pytest.mark.parametrize("slots", [1, 2, 50])
@pytest.mark.parametrize("round_seconds", [0.002, 0.01, 0.02, 0.05, 0.1, 0.4])
def test_a_budget_is_kept_and_ends_with_a_refit(round_seconds, slots):
    run = Simulation(round_seconds, budget=20, slots=slots)
    assert run.seconds <= 20
    assert run.winner.data.fold is None or "no time to refit" in run.warning
    if round_seconds <= 0.02:
        assert run.winner.data.fold is None


def test_the_warning_names_the_trials_that_the_budget_left_out():
    run = Simulation(0.01, budget=20)
    finished = [trial["number"] for trial in run.result["trials"] if trial["state"] == "succeeded"]
    assert 1 < len(finished) < 8
    assert f"did not finish: {', '.join(map(str, range(len(finished), 8)))}." in run.warning


def test_the_first_trial_is_cut_short_if_it_cannot_finish_in_time():
    run = Simulation(0.1, budget=20, refit_slowdown=0.5)
    assert "Trial 0 was scored before it had run all its folds or rounds" in run.warning
    assert (run.winner.data.fold, run.result["default_score"]) == (None, None)


@pytest.mark.parametrize(
    ("slowdown", "is_refit", "cause"),
    [(2.5, True, "The last refit was stopped"), (100, False, "There was no time to refit")],
)
def test_a_slow_refit_is_stopped_or_else_replaced_by_a_trials_model(slowdown, is_refit, cause):
    run = Simulation(0.005, budget=8, refit_slowdown=slowdown)
    assert run.seconds <= 8
    assert (run.winner.data.fold is None, cause in run.warning) == (is_refit, True)


def test_a_refit_that_succeeds_just_before_it_is_cancelled_is_averaged_as_the_result_says():
    class Racing(Simulation):
        raced = False

        def advance(self, name, step):
            if name in step.cancels and self.specs[name].data.fold is None:
                self.raced = True
                return Child(JobState.SUCCEEDED)
            if self.specs[name].name == "refit of trial 3" and not self.raced:
                return Child(JobState.RUNNING)
            return super().advance(name, step)

    run = Racing(0.01, budget=60)
    assert run.raced
    assert (run.result["averaged"], len(run.averaged)) == ([2, 5, 3], 2)


def test_the_budget_is_not_blamed_for_a_trial_that_a_user_cancelled():
    class Cancelling(Simulation):
        def advance(self, name, step):
            return Child(JobState.CANCELLED) if name == "0" else super().advance(name, step)

    run = Cancelling(0.01, budget=1000)
    assert (run.result["trial_states"], run.warning) == ({"cancelled": 1, "succeeded": 7}, None)
