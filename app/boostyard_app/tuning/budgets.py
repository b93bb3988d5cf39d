"""Keeping a preset within its `budget_seconds`.

The search ends when the time that is left is just enough for the refits, whose cost is estimated
from the trials. If the estimate proves too low, the last refit is stopped at the deadline. Without
a budget, nothing here depends on the time, so neither does the sweep's model.
"""

import math
from collections.abc import Sequence

from boostyard_app.common.records import TrialRecord
from boostyard_app.tuning.steps import Snapshot

CHECK_SECONDS = 0.2
"""How often the tuner looks at a sweep that has a budget."""
START_SECONDS = 0.5
"""About how long a child job takes from its launch until it runs."""
FINISH_SECONDS = 1
"""The time that is kept for a stopped refit to store its model."""
REFIT_SHARE = 0.6
"""The share of the budget that is kept for the refits, until a trial shows that less will do.

No more is kept, because a refit on many rows may get more CPUs, and so beat its estimate by far.
"""
MIN_ROUNDS = 20
"""The first trial is not stopped before this round, because its model would be useless."""
USABLE_SHARE = 0.7
"""A refit that has less than this share of its trial's rounds is worse than the trial's model."""


def must_end_search(sweep: Snapshot) -> bool:
    """Return whether the trials must end now, to leave time for the refits."""
    budget = sweep.spec.budget_seconds
    if budget is None or not (sweep.best or last_hope(sweep)):
        return False
    needed = _refit_seconds(sweep, sweep.finalists) if sweep.best else math.inf
    return _seconds_left(sweep) <= min(needed, REFIT_SHARE * budget)


def last_hope(sweep: Snapshot) -> TrialRecord | None:
    """Return the earliest running trial that can win, unless some trial has a usable score."""
    running = (each for each in sweep.trials if each.state == "running" and not each.is_baseline)
    return None if sweep.best else next(running, None)


def affordable(sweep: Snapshot, runners_up: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Return as many of `runners_up` as can be refitted, besides the best trial."""
    chosen = list(runners_up)
    # The search ends at the moment when the refits just fit, so they get a little grace here.
    while chosen and not has_time_for(sweep, [*sweep.finalists[:1], *chosen], FINISH_SECONDS):
        chosen.pop()
    return chosen


def has_time_for(sweep: Snapshot, trials: Sequence[TrialRecord], grace: float = 0) -> bool:
    return _refit_seconds(sweep, trials) <= _seconds_left(sweep) + grace


def is_spent(sweep: Snapshot) -> bool:
    return _seconds_left(sweep) <= 0


def _seconds_left(sweep: Snapshot) -> float:
    return (sweep.spec.budget_seconds or math.inf) - FINISH_SECONDS - sweep.budget_spent


def _refit_seconds(sweep: Snapshot, trials: Sequence[TrialRecord]) -> float:
    """Estimate how long the refits of `trials` would take, one after another."""
    recipe = sweep.goal.recipe
    growth = recipe.rows_growth * recipe.rounds_growth if recipe else 1
    return sum(START_SECONDS + growth * trial.seconds / len(trial.job_ids) for trial in trials)
