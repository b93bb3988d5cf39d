"""A sweep's next step, from a snapshot of its trials and their jobs.

Guarantees:
- It keeps one job in line, and launches more only into free room. So whatever else is submitted
  at its priority waits for no more than that one.
- Trials are pruned by their first fold, which is the same rows for all of them.
"""

import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import ValidationError

from boostyard.specs import TrainSpec, TuneSpec
from boostyard.spelling import counted
from boostyard.views import JobState, Notice
from boostyard_app.common.messages import Goal
from boostyard_app.common.records import TrialRecord
from boostyard_app.tuning.trials import rungs_of

MAX_LAUNCHES = 64
"""In one step, so that its transaction stays short."""


class Search(Protocol):
    def ask(self) -> TrialRecord: ...

    def prunes(self, trial: TrialRecord) -> bool: ...


@dataclass(frozen=True)
class Child:
    state: JobState
    error: Notice | None = None
    score: float | None = None
    rounds: int = 0
    """Those of its model, or else those trained so far."""
    seconds: float = 0
    rungs: Mapping[int, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    spec: TuneSpec
    goal: Goal
    trials: list[TrialRecord]
    children: Mapping[str, Child]
    """The jobs of running trials, the refit, and any other that has not ended."""
    refit_id: str | None
    free_gangs: int
    """How many more of its jobs would fit now."""
    stop_requested: bool


@dataclass
class Step:
    trials: dict[int, TrialRecord] = field(default_factory=dict)
    """Those that are new or changed."""
    launches: dict[str, TrainSpec] = field(default_factory=dict)
    prunes: list[str] = field(default_factory=list)
    cancels: list[str] = field(default_factory=list)
    refit_id: str | None = None
    failure: Notice | None = None
    winner_id: str | None = None
    """Set when the sweep succeeds: the job whose model it delivers."""


def next_step(
    sweep: Snapshot,
    search_on: Callable[[Sequence[TrialRecord]], Search],
    new_id: Callable[[], str],
) -> Step:
    """The snapshot's trials are brought up to date in place."""
    step = Step()
    judge = search_on(sweep.trials)
    for trial in _running(sweep):
        before = trial.model_copy(deep=True)
        _settle(sweep, trial, judge, step)
        if (trial.state, trial.rungs) != (before.state, before.rungs):
            step.trials[trial.number] = trial
    if not sweep.stop_requested and not _too_many_failures(sweep):
        _launch(sweep, search_on(sweep.trials), new_id, step)

    is_busy = step.launches or any(not each.state.is_final for each in sweep.children.values())
    has_more = not sweep.stop_requested and len(sweep.trials) < (sweep.spec.trials or 0)
    step.failure = _too_many_failures(sweep)
    if not (step.failure or is_busy or has_more):
        _conclude(sweep, new_id, step)
    return step


def best_of(trials: Sequence[TrialRecord], goal: Goal) -> TrialRecord | None:
    sign = -1 if goal.maximize else 1
    scored = [(sign * each.score, each.number) for each in trials if each.score is not None]
    return trials[min(scored)[1]] if scored else None


def failures_in(trials: Sequence[TrialRecord]) -> str | None:
    failed = [trial for trial in trials if trial.error]
    if not failed or failed[0].error is None:
        return None
    first = f"The first was trial {failed[0].number}: {failed[0].error.message}"
    return f"{counted(len(failed), 'trial')} failed. {first}"


def _running(sweep: Snapshot) -> list[TrialRecord]:
    return [trial for trial in sweep.trials if trial.state == "running"]


def _settle(sweep: Snapshot, trial: TrialRecord, judge: Search, step: Step) -> None:
    jobs = [sweep.children[job_id] for job_id in trial.job_ids]
    states = Counter(job.state for job in jobs)
    pruned_at = None
    for rung in rungs_of(sweep.spec):
        if rung in jobs[0].rungs and rung not in trial.rungs and pruned_at is None:
            trial.rungs[rung] = jobs[0].rungs[rung]
            pruned_at = rung if judge.prunes(trial) else None

    if states[JobState.FAILED]:
        trial.state, trial.error = "failed", next(job.error for job in jobs if job.error)
    elif states[JobState.SUCCEEDED] == (sweep.spec.folds or 1):
        _score(sweep, trial, jobs)
    elif states[JobState.CANCELLED] or sweep.stop_requested:
        trial.state = "cancelled"
    elif pruned_at:
        trial.state, trial.rounds = "pruned", pruned_at + sweep.goal.inherited_rounds
    else:
        return
    trial.seconds = round(sum(job.seconds for job in jobs), 3)
    unfinished = [each for each in trial.job_ids if not sweep.children[each].state.is_final]
    (step.prunes if trial.state == "pruned" else step.cancels).extend(unfinished)


def _score(sweep: Snapshot, trial: TrialRecord, jobs: Sequence[Child]) -> None:
    scores = [job.score for job in jobs if job.score is not None]
    trial.fold_scores = [job.score for job in jobs] if sweep.spec.folds else None
    if len(scores) < len(jobs):
        message = f"Its {sweep.goal.metric} on {sweep.spec.eval_set!r} is not a finite number."
        trial.state, trial.error = "failed", Notice(code="metric_undefined", message=message)
        return
    trial.state, trial.score = "succeeded", statistics.fmean(scores)
    trial.spread = statistics.pstdev(scores) if sweep.spec.folds else None
    trial.rounds = round(statistics.fmean(job.rounds for job in jobs))


def _too_many_failures(sweep: Snapshot) -> Notice | None:
    allowed = sweep.spec.max_failed_trials
    if allowed is None or sum(trial.state == "failed" for trial in sweep.trials) <= allowed:
        return None
    message = f"max_failed_trials is {allowed}, and {failures_in(sweep.trials)}"
    return Notice(code="too_many_failed_trials", message=message)


def _launch(sweep: Snapshot, search: Search, new_id: Callable[[], str], step: Step) -> None:
    spec, total = sweep.spec, sweep.spec.trials or 0
    at_once = spec.parallel_trials or (max(2, total // 4) if spec.search == "tpe" else total)
    states = Counter(child.state for child in sweep.children.values())
    in_line = states[JobState.PREPARING] + states[JobState.QUEUED]
    for _ in range(min(MAX_LAUNCHES, max(1, sweep.free_gangs) - in_line)):
        running = _running(sweep)
        trial = next((each for each in running if len(each.job_ids) < (spec.folds or 1)), None)
        if trial is None:
            if len(sweep.trials) >= total or len(running) >= at_once:
                return
            trial = search.ask()
            sweep.trials.append(trial)
        step.trials[trial.number] = trial
        fold = len(trial.job_ids) + 1
        try:
            child = spec.trial(trial.params, fold, sweep.goal.usual_metric)
        except ValidationError as error:  # Its values are allowed, but not together.
            cause = error.errors()[0]["msg"]
            trial.state, trial.error = "failed", Notice(code="invalid_params", message=cause)
            continue
        child.name = child.name or f"trial {trial.number}{f', fold {fold}' if spec.folds else ''}"
        trial.job_ids.append(new_id())
        step.launches[trial.job_ids[-1]] = child


def _conclude(sweep: Snapshot, new_id: Callable[[], str], step: Step) -> None:
    best = best_of(sweep.trials, sweep.goal)
    if best is None:
        cause = failures_in(sweep.trials) or "They were cancelled or pruned."
        step.failure = Notice(code="no_trial_succeeded", message=f"No trial succeeded. {cause}")
    elif not sweep.spec.refit:
        step.winner_id = best.job_ids[0]
    elif sweep.refit_id is None:
        assert best.rounds is not None
        refit = sweep.spec.refitting(best.params, best.rounds)
        refit.name = refit.name or f"refit of trial {best.number}"
        step.refit_id = new_id()
        step.launches[step.refit_id] = refit
    elif (child := sweep.children[sweep.refit_id]).state is JobState.SUCCEEDED:
        step.winner_id = sweep.refit_id
    else:
        cause = child.error.message if child.error else "It was cancelled."
        message = f"The refit of trial {best.number}, {sweep.refit_id}, has no model. {cause}"
        step.failure = Notice(code="refit_failed", message=message)
