"""Deciding a sweep's next step from a snapshot of its trials and their jobs.

A trial is one set of parameter values. It runs as one child `train` job, or as one for each fold.
Nothing here touches the database: `tuner.py` reads the snapshot and applies the step.

Guarantees:
- A sweep does not flood the queue. It keeps one job waiting, or about a second's worth of short
  ones, and launches more only if resources are free for them. Another job of the same priority
  waits behind no more than that.
- Trials are pruned on the scores of their first fold, which has the same rows in every trial. The
  other folds wait until the first has passed the first rung, where most weak trials are pruned.

Each call of `next_step` does the following:

1. Update each running trial from its jobs. Show the pruner the scores at any new rungs (the rounds
   at which trials are compared, see `trials.py`). If the trial has failed, succeeded, been
   cancelled or been pruned, end it and its unfinished jobs. Once the jobs of a pruned trial have
   ended, record how much they trained.
2. Launch jobs, unless the sweep was asked to stop or too many trials have failed. The remaining
   folds of running trials are launched before any new trial is sampled.
3. Fail the sweep if too many trials have failed.
4. Otherwise, once every job has ended and no trial remains to be launched, conclude with the best
   trial. If the spec asks for a refit (training the best parameters on all rows), launch that job
   first, and conclude at a later step when it has ended (see `refits.py`).

A preset's `budget_seconds` can end the search early (see `budgets.py`).
"""

import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from pydantic import ValidationError

from boostyard.spelling import counted
from boostyard.views import JobState, Notice
from boostyard_app.common import recipes
from boostyard_app.common.records import WAITING, TrialRecord
from boostyard_app.tuning import budgets, refits
from boostyard_app.tuning.steps import Child, Snapshot, Step
from boostyard_app.tuning.trials import max_parallel_trials, rungs_of

MAX_LAUNCHES = 64
"""The most jobs that one step launches, so that the step's transaction stays short."""
PAUSE_SHARE, MAX_PAUSE_SECONDS = 0.6, 0.6
"""A pause ends when this share of the waiting jobs should have started, or after this time."""
TIMED_OUT = Notice(code="run_timeout", message="The sweep ran for longer than its timeout_seconds.")


class Search(Protocol):
    """Samples new trials and decides which to prune. `search.OptunaSearch` implements it."""

    def ask(self) -> TrialRecord: ...

    def should_prune(self, trial: TrialRecord) -> bool: ...


def next_step(
    sweep: Snapshot,
    make_search: Callable[[Sequence[TrialRecord]], Search],
    new_id: Callable[[], str],
) -> Step:
    """Return the sweep's next step, and update `sweep.trials` in place to match it.

    `make_search` builds a `Search` from a list of trials. It is called again before launching, so
    that sampling takes account of the trials that ended in this step.
    """
    step = Step()
    search = make_search(sweep.trials)
    is_out_of_time = budgets.must_end_search(sweep)
    for trial in sweep.trials:
        if trial.is_stopping and not _unfinished_jobs(sweep, trial):
            _record_pruned_work(sweep, trial)
            step.trials[trial.number] = trial
    for trial in _running_trials(sweep):
        before = trial.model_copy(deep=True)
        _update_trial(sweep, trial, search, step)
        if is_out_of_time and trial.state == "running":
            _cut_short(sweep, trial, step)
        if (trial.state, trial.rungs) != (before.state, before.rungs):
            step.trials[trial.number] = trial
    may_search = not (sweep.stop_requested or is_out_of_time or sweep.refit_ids)
    if may_search and not (sweep.is_overdue or _too_many_failures(sweep)):
        _launch_jobs(sweep, make_search(sweep.trials), new_id, step)

    unfinished = {job_id for job_id, child in sweep.children.items() if not child.state.is_final}
    is_busy = step.launches or unfinished.difference(sweep.refit_ids)
    has_more_trials = may_search and len(sweep.trials) < (sweep.spec.trials or 0)
    step.failure = _too_many_failures(sweep)
    if not (step.failure or is_busy or has_more_trials):
        _conclude(sweep, new_id, step)
    if sweep.is_overdue and not step.winner_id:
        return Step(step.trials, failure=TIMED_OUT)
    return step


def pause_after(sweep: Snapshot, step: Step) -> float:
    """Return for how many seconds the sweep needs no further step, because enough jobs wait.

    A step for each short trial would cost a good part of the trial. A pruner cannot wait, though.
    """
    waiting = sweep.count_of(*WAITING) + len(step.launches) - sweep.room.free_gangs
    if sweep.spec.pruner != "none" or not sweep.jobs_ahead or waiting < 2:
        return 0
    return min(MAX_PAUSE_SECONDS, PAUSE_SHARE * waiting / sweep.jobs_per_second)


def wanted_jobs(sweep: Snapshot, step: Step) -> int:
    """Return how many jobs the sweep would run at once after `step`, if it had the workers.

    It is at least one, so that an autoscaler keeps a worker between the last trial and the refit.
    """
    if sweep.stop_requested or sweep.refit_ids or step.refit_ids:
        return 1
    left = (sweep.spec.trials or 0) - sum(trial.state != "running" for trial in sweep.trials)
    return max(1, min(left, max_parallel_trials(sweep.spec)) * (sweep.spec.folds or 1))


def failures_in(trials: Sequence[TrialRecord]) -> str | None:
    """Return a message with the number of failed trials and the first error, or None."""
    failed = [trial for trial in trials if trial.error]
    if not failed or failed[0].error is None:
        return None
    first = f"The first was trial {failed[0].number}: {failed[0].error.message}"
    return f"{counted(len(failed), 'trial')} failed. {first}"


def _running_trials(sweep: Snapshot) -> list[TrialRecord]:
    return [trial for trial in sweep.trials if trial.state == "running"]


def _update_trial(sweep: Snapshot, trial: TrialRecord, search: Search, step: Step) -> None:
    """Record a running trial's new rung scores, and end the trial if its outcome is known.

    The unfinished jobs of a trial that ends are added to `step`, to be pruned or cancelled.
    """
    jobs = [sweep.children[job_id] for job_id in trial.job_ids]
    states = Counter(job.state for job in jobs)
    pruned_at = None
    for rung in rungs_of(sweep.spec):
        if rung in jobs[0].rungs and rung not in trial.rungs and pruned_at is None:
            trial.rungs[rung] = jobs[0].rungs[rung]
            pruned_at = rung if search.should_prune(trial) else None

    if states[JobState.FAILED]:
        trial.state, trial.error = "failed", next(job.error for job in jobs if job.error)
    elif states[JobState.SUCCEEDED] == (sweep.spec.folds or 1):
        _score_trial(sweep, trial, jobs)
    elif states[JobState.CANCELLED] or sweep.stop_requested:
        trial.state = "cancelled"
    elif pruned_at:
        trial.state, trial.pruned_round = "pruned", pruned_at + sweep.goal.inherited_rounds
        _record_pruned_work(sweep, trial)
    else:
        return
    trial.seconds = round(sum(job.seconds for job in jobs), 3)
    (step.prunes if trial.state == "pruned" else step.cancels).extend(
        _unfinished_jobs(sweep, trial)
    )


def _cut_short(sweep: Snapshot, trial: TrialRecord, step: Step) -> None:
    """End a running trial because the budget leaves no more time for the search.

    The trial is cancelled, unless the sweep would then have no model. In that case its first job is
    stopped, and the trial is scored on the folds that it has finished.
    """
    jobs = [sweep.children[job_id] for job_id in trial.job_ids]
    if trial is not budgets.last_hope(sweep):
        trial.state, trial.is_out_of_time = "cancelled", True
    elif done := list(itertools.takewhile(lambda job: job.state is JobState.SUCCEEDED, jobs)):
        _score_trial(sweep, trial, done)
    else:
        if jobs[0].rounds >= budgets.MIN_ROUNDS and not jobs[0].stop_requested:
            step.stops.append(trial.job_ids[0])
        return
    trial.seconds = round(sum(job.seconds for job in jobs), 3)
    step.cancels.extend(_unfinished_jobs(sweep, trial))


def _unfinished_jobs(sweep: Snapshot, trial: TrialRecord) -> list[str]:
    return [job_id for job_id in trial.job_ids if not sweep.children[job_id].state.is_final]


def _record_pruned_work(sweep: Snapshot, trial: TrialRecord) -> None:
    """Record what a pruned trial's jobs have trained so far, and whether they may train more."""
    jobs = [sweep.children[job_id] for job_id in trial.job_ids]
    trial.rounds, trial.seconds = jobs[0].rounds, round(sum(job.seconds for job in jobs), 3)
    trial.is_stopping = bool(_unfinished_jobs(sweep, trial))


def _score_trial(sweep: Snapshot, trial: TrialRecord, jobs: Sequence[Child]) -> None:
    """End a trial whose jobs all succeeded: with their mean score, or as failed if one has none."""
    scores = [job.score for job in jobs if job.score is not None]
    trial.fold_scores = [job.score for job in jobs] if sweep.spec.folds else None
    if len(scores) < len(jobs):
        message = f"Its {sweep.goal.metric} on {sweep.spec.eval_set!r} is not a finite number."
        trial.state, trial.error = "failed", Notice(code="metric_undefined", message=message)
        return
    trial.state, trial.score = "succeeded", statistics.fmean(scores)
    trial.spread = statistics.pstdev(scores) if sweep.spec.folds else None
    trial.rounds = round(statistics.fmean(job.rounds for job in jobs))
    trial.is_partial = len(jobs) < (sweep.spec.folds or 1) or jobs[0].stop_requested
    trial.calibration = refits.mean_calibration(job.calibration for job in jobs)
    trial.threshold = refits.mean_threshold(job.threshold for job in jobs)


def _too_many_failures(sweep: Snapshot) -> Notice | None:
    """Return the sweep's error if more than `max_failed_trials` trials have failed, else None."""
    allowed = sweep.spec.max_failed_trials
    if allowed is None or sum(trial.state == "failed" for trial in sweep.trials) <= allowed:
        return None
    message = f"max_failed_trials is {allowed}, and {failures_in(sweep.trials)}"
    return Notice(code="too_many_failed_trials", message=message)


def _launch_jobs(sweep: Snapshot, search: Search, new_id: Callable[[], str], step: Step) -> None:
    """Add new jobs to `step`: first the remaining folds of running trials, then new trials."""
    spec, total = sweep.spec, sweep.spec.trials or 0
    wanted = max(1, sweep.room.free_gangs) + sweep.jobs_ahead
    for _ in range(min(MAX_LAUNCHES, wanted - sweep.count_of(*WAITING))):
        running = _running_trials(sweep)
        trial = next((trial for trial in running if _may_launch_fold(sweep, trial)), None)
        if trial is None:
            if len(sweep.trials) >= total or len(running) >= max_parallel_trials(spec):
                return
            trial = search.ask()
            sweep.trials.append(trial)
        step.trials[trial.number] = trial
        fold = len(trial.job_ids) + 1
        try:
            is_defaults = spec.preset and trial.number == recipes.DEFAULTS_TRIAL
            of_trial = recipes.with_default_params(spec) if is_defaults else spec
            child = of_trial.trial(trial.params, fold, sweep.goal.usual_metric)
        except ValidationError as error:
            # Each value was checked at submission, but this combination of values is invalid.
            cause = error.errors()[0]["msg"]
            trial.state, trial.error = "failed", Notice(code="invalid_params", message=cause)
            continue
        child.name = child.name or f"trial {trial.number}{f', fold {fold}' if spec.folds else ''}"
        child.resources = child.resources.model_copy(update=sweep.room.resources)
        trial.job_ids.append(new_id())
        step.launches[trial.job_ids[-1]] = child


def _may_launch_fold(sweep: Snapshot, trial: TrialRecord) -> bool:
    """Return whether a running trial has a fold left that need not wait for the first rung."""
    if len(trial.job_ids) >= (sweep.spec.folds or 1):
        return False
    if trial.rungs or not rungs_of(sweep.spec):
        return True
    # Early stopping, or a searched `num_boost_round`, can end the first fold before any rung. A
    # fold that this very step launches is not in the snapshot.
    first_fold = sweep.children.get(trial.job_ids[0])
    return first_fold is not None and first_fold.state.is_final


def _conclude(sweep: Snapshot, new_id: Callable[[], str], step: Step) -> None:
    """Finish a sweep whose trials have all ended: name the winner, advance the refits, or fail."""
    if sweep.best is None:
        cause = failures_in(sweep.trials) or "They were cancelled or pruned."
        step.failure = Notice(code="no_trial_succeeded", message=f"No trial succeeded. {cause}")
    elif sweep.spec.refit:
        refits.advance(sweep, new_id, step)
    else:
        step.winner_id = sweep.best.job_ids[0]
