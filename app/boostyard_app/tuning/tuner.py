"""Advancing sweeps: take a snapshot, decide the next step outside any transaction, and apply it.

This is optimistic concurrency control. A step is applied in one transaction, and only if the
sweep's revision is still the one in the snapshot. So no trial is lost or launched twice when
replicas race, or when a replica dies halfway through a step.

One sweep's trouble never holds up the others. A sweep that this replica cannot parse is left to a
newer replica, one whose step raises is failed, and one that meets a database error goes last.
"""

import functools
import importlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import structlog
from sqlalchemy import Text, cast, delete, insert, select
from sqlalchemy.orm import Session

from boostyard.specs import TrainSpec
from boostyard.views import JobState, Notice, TrainResult
from boostyard_app.common.messages import StoredBooster
from boostyard_app.common.records import Demand, TrialRecord, TrialRoom
from boostyard_app.db import notifications
from boostyard_app.db.database import TRANSIENT_ERRORS, AnyRow, Database, lock_cluster, now
from boostyard_app.db.tables import Job, Sweep, Trial
from boostyard_app.execution import transitions
from boostyard_app.jobs import job_actions, submission
from boostyard_app.kinds.tune import TuneKind
from boostyard_app.storage import folders
from boostyard_app.tuning import (
    budgets,
    newer_sweeps,
    snapshots,
    sweep_views,
    sweep_warnings,
    sweeps,
)
from boostyard_app.tuning.steps import Snapshot, Step
from boostyard_app.tuning.trials import PortfolioSearch

STARTED = Notice(code="placed", message="Its first trials were launched.")
TRIAL_ENDED = Notice(code="cancelled", message="Its trial has ended.")

log = structlog.get_logger()

_database_error_at: dict[str, float] = {}
"""When each sweep last met a database error in this process, unless it has advanced since."""
_paused_until: dict[str, float] = {}
"""When each sweep next needs a step, if it has enough jobs waiting until then."""


@dataclass(frozen=True)
class _Success:
    """The model, result and last warnings of a sweep whose step names a winner."""

    booster: StoredBooster
    result: dict[str, Any]
    warnings: list[Notice]


@dataclass(frozen=True)
class _Decision:
    """A step that is ready to apply, with the sweep's revision that it was decided on."""

    revision: int
    snapshot: Snapshot
    step: Step
    reason: Notice | None
    warnings: list[Notice]
    success: _Success | None
    demands: dict[str, Demand]
    """The demand of each job to launch that can skip preparing, by its id."""


def advance_all(db: Database) -> float | None:
    """Advance every queued or running sweep by one step, oldest first.

    Return the seconds until the next pass is due, if some sweep cannot wait to be woken.

    A database error ends the pass, because in an outage each further sweep would wait out the same
    timeout. The error may be particular to one sweep, so the next pass takes that sweep last.
    """
    active = select(Job.id).where(Job.state.in_(snapshots.ACTIVE), Job.kind == "tune")
    job_ids = [job.id for job in db.fetch_all(active.order_by(Job.seq))]
    for by_sweep in (_database_error_at, _paused_until):
        for ended_id in by_sweep.keys() - job_ids:
            by_sweep.pop(ended_id, None)
    delays = []
    for job_id in sorted(job_ids, key=lambda job_id: _database_error_at.get(job_id, 0)):
        try:
            pause = _paused_until.get(job_id, 0) - time.monotonic()
            delays.append(pause if pause > 0 else _advance(db, job_id))
        except TRANSIENT_ERRORS:
            _database_error_at[job_id] = time.monotonic()
            raise
        except Exception:
            log.exception("sweep could be neither advanced nor failed", job_id=job_id)
        _database_error_at.pop(job_id, None)
    return min(filter(None, delays), default=None)


def _advance(db: Database, job_id: str) -> float | None:
    """Take one step of a sweep, and return the seconds until it needs another in any case."""
    try:
        if sweep := snapshots.read(db, job_id):
            decision = _decide(db, sweep)
            if decision:
                _apply(db, job_id, decision)
            if sweep.snapshot.spec.budget_seconds:
                return budgets.CHECK_SECONDS
            pause = sweeps.pause_after(sweep.snapshot, decision.step if decision else Step())
            _paused_until[job_id] = time.monotonic() + pause
            return pause
    except snapshots.UnreadableSweep as error:
        newer_sweeps.leave(db, job_id, str(error))
    except TRANSIENT_ERRORS:
        raise
    except Exception as error:
        # The same error would recur at every step, so fail the sweep rather than let it hang.
        log.exception("sweep failed", job_id=job_id)
        message = f"{type(error).__name__} in the sweep. The API's log has the traceback."
        _fail(db, job_id, Notice(code="internal_error", message=message))
    return None


def _decide(db: Database, sweep: snapshots.StoredSweep) -> _Decision | None:
    """Decide the sweep's next step. Return None if nothing would change."""
    snapshot = sweep.snapshot
    if recipe := snapshot.goal.recipe:
        make_search = functools.partial(PortfolioSearch, snapshot.spec, recipe)
    else:
        # Optuna takes most of a second to import, so it is imported only once a sweep needs it.
        search_class = importlib.import_module("boostyard_app.tuning.search").OptunaSearch
        make_search = functools.partial(search_class, snapshot.spec, snapshot.goal.maximize)
    step = sweeps.next_step(snapshot, make_search, lambda: folders.new_id("job"))

    reason = _waiting_reason(sweep.children)
    of_children = (warning for child in sweep.children for warning in child.warnings)
    warnings = sweep_warnings.merged(sweep.warnings, of_children)
    if (step, reason, warnings) == (Step(), sweep.reason, sweep.warnings):
        return None
    success = _success(db, snapshot, step.winner_id) if step.winner_id else None
    demands = {
        child_id: demand
        for child_id, spec in step.launches.items()
        if child_id not in step.refit_ids and (demand := _demand_without_preparing(snapshot, spec))
    }
    return _Decision(sweep.revision, snapshot, step, reason, warnings, success, demands)


def _demand_without_preparing(sweep: Snapshot, trial: TrainSpec) -> Demand | None:
    """Return the demand of a trial's job, or None if only preparing the job can tell it."""
    size = sweep.goal.trial_size
    if not (size and sweep.room.can_skip_preparing):
        return None
    return TuneKind().trial_demand(sweep.spec, trial, size)


def _waiting_reason(children: Sequence[AnyRow]) -> Notice | None:
    """Return the sweep's reason for waiting: that of a child job, unless some child is running."""
    if any(child.state is JobState.RUNNING for child in children):
        return None
    return next((child.reason for child in children if child.reason), None)


def _success(db: Database, snapshot: Snapshot, winner_id: str) -> _Success:
    """Build the sweep's result, which lists every trial, before the transaction that stores it.

    The winner has succeeded, as have the best trial's jobs, so their rows cannot change meanwhile.
    """
    query = select(Job.booster, cast(Job.result, Text).label("result")).where(Job.id == winner_id)
    (winner,) = db.fetch_all(query)
    result = TrainResult.model_validate_json(winner.result)
    best = snapshot.best
    assert best is not None
    outcomes = select(Job.id, Job.warnings, cast(Job.result, Text).label("result"))
    by_id = {job.id: job for job in db.fetch_all(outcomes.where(Job.id.in_(best.job_ids)))}
    jobs = [by_id[job_id] for job_id in best.scored_job_ids]
    timed_jobs = jobs if snapshot.spec.train.data.time else []
    periods = [TrainResult.model_validate_json(job.result).periods for job in timed_jobs]
    return _Success(
        winner.booster,
        sweep_views.result_of(snapshot, winner_id, result, periods),
        [
            *sweep_warnings.on_success(snapshot, (each for job in jobs for each in job.warnings)),
            *sweep_warnings.of_budget(snapshot, winner_id, result),
        ],
    )


def _apply(db: Database, job_id: str, decision: _Decision) -> None:
    """Apply a step in one transaction, unless the sweep has ended or its revision has changed."""
    step = decision.step
    with db.write() as session:
        lock_cluster(session)
        job, sweep = transitions.try_lock_job(session, job_id), session.get(Sweep, job_id)
        if not job or not sweep or job.state.is_final or sweep.revision != decision.revision:
            return
        at = now(session)
        sweep.revision += 1
        sweep.refit_id = sweep.refit_id or step.refit_id
        sweep.wanted_jobs = sweeps.wanted_jobs(decision.snapshot, step)
        if job.state is JobState.QUEUED:
            transitions.change_state(session, job, JobState.RUNNING, STARTED, at)
        job.reason, job.warnings = decision.reason, decision.warnings
        job.done = sum(trial.state != "running" for trial in decision.snapshot.trials)

        _store_trials(session, job_id, step.trials)
        for child_id in step.prunes:
            job_actions.prune(session, transitions.lock_job(session, child_id), at)
        for child_id in step.cancels:
            job_actions.end(
                session,
                transitions.lock_job(session, child_id),
                JobState.CANCELLED,
                TRIAL_ENDED,
                at,
            )
        for child_id in step.stops:
            job_actions.stop_child(session, transitions.lock_job(session, child_id), at)
        for child_id, spec in step.launches.items():
            averaged = step.averaged if child_id == step.refit_id else []
            may_be_pruned = decision.snapshot.spec.pruner != "none"
            child = submission.new_child_job(session, job, child_id, averaged, may_be_pruned)
            if child_id not in step.refit_ids:
                child.inputs.gpu_share = decision.snapshot.room.gpu_share
            if demand := decision.demands.get(child_id):
                demand.gpu_share = demand.gpu_share or child.inputs.gpu_share
                child.plan, child.demand = decision.snapshot.goal.deferred_plan, demand
            if child_id not in step.refit_ids and job.demand:
                sweep.trial_demand = demand or _in_room(job.demand, decision.snapshot.room)
            submission.store_child_job(session, child, spec, at)

        if step.failure:
            job_actions.end(session, job, JobState.FAILED, step.failure, at)
        elif decision.success:
            _succeed(session, job, decision.success, at)
        elif step.trials:
            # Wake the tuner again, because there may be more jobs to launch than one step allows.
            notifications.send(session, notifications.TUNE)


def _in_room(demand: Demand, room: TrialRoom) -> Demand:
    """Return a sweep's own demand, with the CPUs and the share that it gives each trial's job."""
    cpus = room.resources.get("cpus_per_rank", demand.cpus)
    return demand.model_copy(update={"cpus": cpus, "gpu_share": demand.gpu_share or room.gpu_share})


def _store_trials(session: Session, job_id: str, records: Mapping[int, TrialRecord]) -> None:
    """Add or replace trials, in two statements however many there are."""
    if records:
        rows = [{"job_id": job_id, "number": each, "record": records[each]} for each in records]
        connection = session.connection()
        connection.execute(delete(Trial).where(Trial.job_id == job_id, Trial.number.in_(records)))
        connection.execute(insert(Trial), rows)


def _succeed(session: Session, job: Job, success: _Success, at: datetime) -> None:
    """Mark the sweep as succeeded, with the winning job's model as its own."""
    result, job.booster = success.result, success.booster
    job.result = result | {"seconds": round(snapshots.seconds_run(job, at), 3)}
    job.warnings = [*job.warnings, *success.warnings]
    notice = Notice(
        code=result["stop_reason"], message=f"Trial {result['best']['number']} was best."
    )
    transitions.change_state(session, job, JobState.SUCCEEDED, notice, at)


def _fail(db: Database, job_id: str, cause: Notice) -> None:
    with db.write() as session:
        lock_cluster(session)
        if job := transitions.try_lock_job(session, job_id):
            job_actions.end(session, job, JobState.FAILED, cause, now(session))
