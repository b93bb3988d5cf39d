"""Cancelling, stopping and pruning jobs."""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard.views import JobState, Notice
from boostyard_app.common.errors import Conflict
from boostyard_app.common.records import UNFINISHED
from boostyard_app.db import notifications
from boostyard_app.db.database import Database, lock_cluster, now
from boostyard_app.db.tables import Job
from boostyard_app.execution import attempts, transitions
from boostyard_app.kinds.handlers import handler_for

CANCELLED = Notice(code="cancelled", message="A client cancelled the job.")
SWEEP_ENDED = Notice(code="cancelled", message="Its sweep has ended.")
PRUNED = Notice(code="pruned", message="Other trials of its sweep did better.")
OUT_OF_BUDGET = Notice(code="stop_requested", message="Its sweep's budget is running out.")
STOP_REQUESTED = Notice(code="stop_requested", message="A client asked for the model so far.")


def cancel(db: Database, job_id: str, key_id: str | None = None) -> None:
    """Cancel a job for the API key `key_id`. Cancelling a cancelled job changes nothing."""
    with db.write(key_id) as session:
        # Cancelling a sweep also cancels its child jobs, and changing several jobs in one
        # transaction needs the cluster lock.
        lock_cluster(session)
        job = transitions.lock_job(session, job_id)
        if job.state in (JobState.SUCCEEDED, JobState.FAILED):
            raise _already_ended(job)
        end(session, job, JobState.CANCELLED, CANCELLED, now(session))


def end(
    session: Session, job: Job, state: JobState, notice: Notice, current_time: datetime
) -> None:
    """End a job in the final `state` and cancel its child jobs, unless the job has already ended.

    The caller must hold the cluster lock and the job's row lock.
    """
    if job.state.is_final:
        return
    attempt_number = None
    if attempt := attempts.current_attempt(session, job):
        attempts.close(session, attempt, "cancelled", current_time)
        attempt_number = attempts.public_number(attempt)
    _cancel_children(session, job, current_time)
    handler_for(job.kind).on_aborted(session, job)
    transitions.change_state(session, job, state, notice, current_time, attempt_number)
    # The scheduler may have been keeping resources free for this job, which others can now use.
    notifications.send(session, notifications.SCHEDULE)


def _cancel_children(session: Session, job: Job, current_time: datetime) -> None:
    unfinished = select(Job.id).where(Job.parent_id == job.id, Job.state.in_(UNFINISHED))
    for child_id in session.scalars(unfinished).all():
        end(
            session,
            transitions.lock_job(session, child_id),
            JobState.CANCELLED,
            SWEEP_ENDED,
            current_time,
        )


def stop(db: Database, job_id: str, key_id: str | None = None) -> None:
    """Ask a job to finish early and succeed with its work so far. Asking again changes nothing."""
    with db.write(key_id) as session:
        job = transitions.lock_job(session, job_id)
        if job.stop_requested and job.state not in (JobState.FAILED, JobState.CANCELLED):
            return
        if job.state.is_final:
            raise _already_ended(job)
        handler = handler_for(job.kind)
        handler.check_can_stop(session, job)
        _ask_to_stop(session, job, STOP_REQUESTED, now(session))
        handler.on_stop_requested(session, job)


def prune(session: Session, job: Job, current_time: datetime) -> None:
    """End a sweep's child job early: stop the job if it is running, and otherwise cancel it."""
    if job.state is JobState.RUNNING:
        job.pruned = True
        _ask_to_stop(session, job, PRUNED, current_time)
    else:
        end(session, job, JobState.CANCELLED, PRUNED, current_time)


def stop_child(session: Session, job: Job, current_time: datetime) -> None:
    """Ask a sweep's child job to finish now, because the sweep's budget is running out."""
    if not job.state.is_final:
        _ask_to_stop(session, job, OUT_OF_BUDGET, current_time)


def _ask_to_stop(session: Session, job: Job, notice: Notice, current_time: datetime) -> None:
    job.stop_requested = True
    transitions.record_event(session, job, notice, current_time)
    if attempt := attempts.current_attempt(session, job):
        attempts.notify_workers(session, attempt)
    notifications.send(session, notifications.SCHEDULE)


def _already_ended(job: Job) -> Conflict:
    return Conflict("job_ended", f"The job has already ended: it is {job.state}.")
