"""Advancing sweeps: take a snapshot, decide the next step outside any transaction, and apply it.

This is optimistic concurrency control. A step is applied in one transaction, and only if the
sweep's revision is still the one in the snapshot. So no trial is lost or launched twice when
replicas race, or when a replica dies halfway through a step.
"""

import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard.views import JobState, Notice
from boostyard_app.db import notifications
from boostyard_app.db.database import TRANSIENT_ERRORS, Database, lock_cluster, now
from boostyard_app.db.tables import Job, Sweep, Trial
from boostyard_app.execution import transitions
from boostyard_app.jobs import job_actions, submission
from boostyard_app.storage import folders
from boostyard_app.tuning import sweep_views, sweeps

MAX_WARNINGS = 100
STARTED = Notice(code="placed", message="Its first trials were launched.")
TRIAL_ENDED = Notice(code="cancelled", message="Its trial has ended.")
TIMED_OUT = Notice(code="run_timeout", message="The sweep ran for longer than its timeout_seconds.")

log = structlog.get_logger()


@dataclass(frozen=True)
class _Decision:
    """A step that is ready to apply, with the sweep's revision that it was decided on."""

    revision: int
    snapshot: sweeps.Snapshot
    step: sweeps.Step
    reason: Notice | None
    warnings: list[Notice]


def advance_all(db: Database) -> None:
    """Advance every queued or running sweep by one step."""
    with db.read() as session:
        active_sweeps = Job.state.in_([JobState.QUEUED, JobState.RUNNING]), Job.kind == "tune"
        job_ids = session.scalars(select(Job.id).where(*active_sweeps).order_by(Job.seq)).all()
    for job_id in job_ids:
        try:
            if decision := _decide(db, job_id):
                _apply(db, job_id, decision)
        except TRANSIENT_ERRORS:
            raise
        except Exception as error:
            # The same error would recur at every step, so fail the sweep rather than let it hang.
            log.exception("sweep failed", job_id=job_id)
            message = f"{type(error).__name__} in the sweep. The API's log has the traceback."
            _fail(db, job_id, Notice(code="internal_error", message=message))


def _decide(db: Database, job_id: str) -> _Decision | None:
    """Decide the sweep's next step. Return None if the sweep is gone or nothing would change."""
    with db.read() as session:
        job, sweep = session.scalar(select(Job).where(Job.id == job_id)), session.get(Sweep, job_id)
        if job is None or sweep is None:
            return None
        snapshot, children = sweep_views.snapshot(session, job, sweep)
        at = now(session)

    # Optuna takes most of a second to import, so it is imported only once there is a sweep.
    search_class = importlib.import_module("boostyard_app.tuning.search").OptunaSearch
    make_search = functools.partial(search_class, snapshot.spec, sweep.goal.maximize)
    step = sweeps.next_step(snapshot, make_search, lambda: folders.new_id("job"))
    timeout = snapshot.spec.timeout_seconds
    if timeout and job.started_at and at > job.started_at + timedelta(seconds=timeout):
        step = step if step.winner_id else sweeps.Step(step.trials, failure=TIMED_OUT)

    reason, warnings = _waiting_reason(children), _merged_warnings(job, children)
    if (step, reason, warnings) == (sweeps.Step(), job.reason, job.warnings):
        return None
    return _Decision(sweep.revision, snapshot, step, reason, warnings)


def _waiting_reason(children: Sequence[Job]) -> Notice | None:
    """Return the sweep's reason for waiting: that of a child job, unless some child is running."""
    if any(child.state is JobState.RUNNING for child in children):
        return None
    return next((child.reason for child in children if child.reason), None)


def _merged_warnings(job: Job, children: Sequence[Job]) -> list[Notice]:
    """Return the sweep's warnings and its children's, without repeats and limited in number."""
    combined = [*job.warnings, *(warning for child in children for warning in child.warnings)]
    distinct = list({warning.message: warning for warning in combined}.values())
    return distinct[: max(MAX_WARNINGS, len(job.warnings))]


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
        if job.state is JobState.QUEUED:
            transitions.change_state(session, job, JobState.RUNNING, STARTED, at)
        job.reason, job.warnings = decision.reason, decision.warnings
        job.done = sum(trial.state != "running" for trial in decision.snapshot.trials)

        for number, record in step.trials.items():
            session.merge(Trial(job_id=job_id, number=number, record=record))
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
        for child_id, spec in step.launches.items():
            submission.create_child_job(session, job, child_id, spec, at)

        if step.failure:
            job_actions.end(session, job, JobState.FAILED, step.failure, at)
        elif step.winner_id:
            _succeed(
                session, job, decision.snapshot, transitions.lock_job(session, step.winner_id), at
            )
        elif step.trials:
            # Wake the tuner again, because there may be more jobs to launch than one step allows.
            notifications.send(session, notifications.TUNE)


def _succeed(
    session: Session, job: Job, snapshot: sweeps.Snapshot, winner: Job, at: datetime
) -> None:
    """Mark the sweep as succeeded, with the model of the `winner` job as its own."""
    result = sweep_views.result_of(job, snapshot, winner, at)
    job.booster, job.result = winner.booster, result
    if failures := sweeps.failures_in(snapshot.trials):
        job.warnings = [*job.warnings, Notice(code="trials_failed", message=failures)]
    notice = Notice(
        code=result["stop_reason"], message=f"Trial {result['best']['number']} was best."
    )
    transitions.change_state(session, job, JobState.SUCCEEDED, notice, at)


def _fail(db: Database, job_id: str, cause: Notice) -> None:
    with db.write() as session:
        lock_cluster(session)
        if job := transitions.try_lock_job(session, job_id):
            job_actions.end(session, job, JobState.FAILED, cause, now(session))
