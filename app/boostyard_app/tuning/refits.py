"""Refitting: training a sweep's best parameters on all rows, once its trials have ended.

A preset may refit several trials. The runners-up go first, and the best trial's refit then averages
their models with its own. A refit holds out no rows, so it takes its number of rounds, its
calibration and its threshold from the trials.
"""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from boostyard.specs import TuneSpec
from boostyard.views import Calibration, JobState, Notice
from boostyard_app.common.records import TrialRecord
from boostyard_app.tuning import budgets
from boostyard_app.tuning.steps import Snapshot, Step


def advance(sweep: Snapshot, new_id: Callable[[], str], step: Step) -> None:
    """Launch the next refits, wait for them, or name the winner. The sweep has a best trial."""
    best, *runners_up = sweep.finalists
    if sweep.refit_id:
        _follow_last_refit(sweep, best, sweep.refit_id, step)
        return
    if not sweep.refit_ids and (affordable := budgets.affordable(sweep, runners_up)):
        for trial in affordable:
            trial.refit_id = _launch(sweep, trial, [], new_id(), step)
            step.trials[trial.number] = trial
        return

    for trial in runners_up:
        if trial.refit_id is None:
            continue
        state = sweep.children[trial.refit_id].state
        is_dropped = state is JobState.CANCELLED and sweep.spec.budget_seconds
        if not state.is_final:
            if budgets.has_time_for(sweep, [best]):
                return
            step.cancels.append(trial.refit_id)
        elif state is not JobState.SUCCEEDED and not is_dropped:
            step.failure = _failure(sweep, trial, trial.refit_id)
            return
    if budgets.is_spent(sweep):
        step.winner_id = _last_scored_job(best)
    # A refit may succeed just before it is cancelled, so only the next step knows what to average.
    if step.winner_id or step.cancels:
        return
    others = refitted_runners_up(sweep)
    step.averaged = [trial.refit_id for trial in others if trial.refit_id]
    step.refit_id = _launch(sweep, best, [best, *others], new_id(), step)


def refitted_runners_up(sweep: Snapshot) -> list[TrialRecord]:
    """Return the trials, other than the best, whose refits have succeeded, best first."""
    return [
        trial
        for trial in sweep.ranked
        if trial.refit_id and sweep.children[trial.refit_id].state is JobState.SUCCEEDED
    ]


def _rounds_for(sweep: Snapshot, trial: TrialRecord) -> int:
    """Return how many rounds the refit of `trial` trains for."""
    assert trial.rounds is not None
    if sweep.goal.recipe is None or sweep.refit_spec is None:
        return trial.rounds
    rounds = round(trial.rounds * sweep.goal.recipe.rounds_growth)
    return max(1, min(rounds, sweep.refit_spec.train.num_boost_round))


def _launch(
    sweep: Snapshot, trial: TrialRecord, members: Sequence[TrialRecord], job_id: str, step: Step
) -> str:
    """Add the refit of `trial` to `step`, and return its id.

    `members` are the trials that its model will average. A runner-up has none, and so is neither
    calibrated nor given a threshold: that is done once, to the average.
    """
    spec = sweep.refit_spec or sweep.spec
    decisions = _decisions(spec, members) if members else {"calibrate": False, "threshold": None}
    refit = spec.refitting(trial.params, _rounds_for(sweep, trial), decisions)
    refit.name = refit.name or f"refit of trial {trial.number}"
    step.launches[job_id] = refit
    return job_id


def _follow_last_refit(sweep: Snapshot, best: TrialRecord, refit_id: str, step: Step) -> None:
    refit = sweep.children[refit_id]
    if refit.state is JobState.SUCCEEDED:
        step.winner_id = refit_id
    elif refit.state.is_final:
        step.failure = _failure(sweep, best, refit_id)
    elif budgets.is_spent(sweep) and not refit.stop_requested:
        if refit.rounds >= budgets.USABLE_SHARE * (best.rounds or 0):
            step.stops.append(refit_id)
        else:
            step.cancels.append(refit_id)
            step.winner_id = _last_scored_job(best)


def _last_scored_job(trial: TrialRecord) -> str:
    """Return the job whose model stands in for a refit. In a backtest it has the latest rows."""
    return trial.scored_job_ids[-1]


def _failure(sweep: Snapshot, trial: TrialRecord, refit_id: str) -> Notice:
    error = sweep.children[refit_id].error
    cause = error.message if error else "It was cancelled."
    message = f"The refit of trial {trial.number}, {refit_id}, has no model. {cause}"
    return Notice(code="refit_failed", message=message)


def _decisions(spec: TuneSpec, trials: Sequence[TrialRecord]) -> dict[str, Any]:
    """Return the means of `trials`, for whichever of `calibrate` and `threshold` is fitted."""
    calibration = mean_calibration(trial.calibration for trial in trials)
    values = {
        "calibrate": calibration and calibration.model_dump(),
        "threshold": mean_threshold(trial.threshold for trial in trials),
    }
    return {field: values[field] for field in spec.train.fitted_settings()}


def mean_calibration(calibrations: Iterable[Calibration | None]) -> Calibration | None:
    if not (lines := list(filter(None, calibrations))):
        return None
    # `mean` is exact, unlike `fmean`, so the mean of scales that are at a bound stays within it.
    return Calibration(
        scale=statistics.mean(line.scale for line in lines),
        shift=statistics.mean(line.shift for line in lines),
    )


def mean_threshold(thresholds: Iterable[float | None]) -> float | None:
    known = [threshold for threshold in thresholds if threshold is not None]
    return statistics.mean(known) if known else None
