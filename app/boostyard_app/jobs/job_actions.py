"""What can be done to a job that exists: cancel, stop or prune it."""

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
SWEEP_OVER = Notice(code="cancelled", message="Its sweep has ended.")
PRUNED = Notice(code="pruned", message="Other trials of its sweep did better.")
STOP_REQUESTED = Notice(code="stop_requested", message="A client asked for the model so far.")


def cancel(db: Database, job_id: str, key_id: str | None = None) -> None:
    with db.write(key_id) as session:
        lock_cluster(session)  # A sweep's children end with it.
        job = transitions.lock_job(session, job_id)
        if job.state in (JobState.SUCCEEDED, JobState.FAILED):
            raise _already_ended(job)
        end(session, job, JobState.CANCELLED, CANCELLED, now(session))


def end(session: Session, job: Job, state: JobState, why: Notice, at: datetime) -> None:
    """End a job now, if it has not ended. The caller holds the cluster lock, and the job's."""
    if job.state.is_final:
        return
    number = None
    if attempt := attempts.open_attempt(session, job):
        attempts.close(session, attempt, "cancelled", at)
        number = attempts.public_number(attempt)
    _cancel_children(session, job, at)
    handler_for(job.kind).on_aborted(session, job)
    transitions.change_state(session, job, state, why, at, number)
    notifications.send(session, notifications.SCHEDULE)  # Room may have been held for it.


def _cancel_children(session: Session, job: Job, at: datetime) -> None:
    unfinished = select(Job.id).where(Job.parent_id == job.id, Job.state.in_(UNFINISHED))
    for child_id in session.scalars(unfinished).all():
        end(session, transitions.lock_job(session, child_id), JobState.CANCELLED, SWEEP_OVER, at)


def stop(db: Database, job_id: str, key_id: str | None = None) -> None:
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


def prune(session: Session, job: Job, at: datetime) -> None:
    if job.state is JobState.RUNNING:
        job.pruned = True
        _ask_to_stop(session, job, PRUNED, at)
    else:
        end(session, job, JobState.CANCELLED, PRUNED, at)


def _ask_to_stop(session: Session, job: Job, why: Notice, at: datetime) -> None:
    job.stop_requested = True
    transitions.record_event(session, job, why, at)
    if attempt := attempts.open_attempt(session, job):
        attempts.notify_workers(session, attempt)
    notifications.send(session, notifications.SCHEDULE)


def _already_ended(job: Job) -> Conflict:
    return Conflict("job_ended", f"The job has already ended: it is {job.state}.")
