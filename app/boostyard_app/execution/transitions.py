"""Locking a job, changing its state and recording its events.

Every state change goes through `change_state`, whose caller must hold the job's row lock.
"""

import functools
from collections.abc import Sequence
from datetime import datetime, timedelta

import structlog
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from boostyard.views import JobState, Notice
from boostyard_app.common.errors import no_such_job
from boostyard_app.db import inserts, notifications
from boostyard_app.db.database import after_commit, current_key_id
from boostyard_app.db.tables import Base, Event, Job
from boostyard_app.execution.lifecycle import check_transition
from boostyard_app.kinds.handlers import handler_for
from boostyard_app.webhooks import events as webhook_events

_LOCKED_JOB = (
    select(Job)
    .where(Job.id == bindparam("job_id"))
    .with_for_update()
    .execution_options(populate_existing=True)
)

log = structlog.get_logger()


def try_lock_job(session: Session, job_id: str) -> Job | None:
    """Lock a job's row and return the reloaded job, or return None if there is no such job.

    The job's row lock also guards the job's attempts, ranks, scores and checkpoints.
    """
    return session.scalar(_LOCKED_JOB, {"job_id": job_id})


def lock_job(session: Session, job_id: str) -> Job:
    """Lock and return a job as `try_lock_job` does, but raise `NotFound` if it does not exist."""
    job = try_lock_job(session, job_id)
    if job is None:
        raise no_such_job(job_id)
    return job


def change_state(
    session: Session,
    job: Job,
    target: JobState,
    notice: Notice,
    current_time: datetime,
    attempt: int | None = None,
    *,
    new_rows: Sequence[Base] = (),
) -> None:
    """Change the job's state, record the event, and wake the loops and long polls that it affects.

    A new job, whose state is still None, is also inserted, with the `new_rows` that refer to it. It
    does not join the session. `attempt` is the attempt number to show on the event. When a job
    ends, its webhook deliveries are recorded too.
    """
    source = job.state
    check_transition(source, target)
    job.state = target
    job.reason = None
    job.queue_deadline = None
    if target is JobState.RUNNING:
        job.started_at = job.started_at or current_time
    elif target.is_final:
        job.finished_at = current_time
        job.error = notice if target is JobState.FAILED else None
        notifications.send(session, notifications.job_ended(job.id))
    else:
        is_submitted = source is None and target is JobState.PREPARING
        topic = notifications.SUBMITTED if is_submitted else notifications.SCHEDULE
        start_waiting(session, job, current_time, topic)
    if job.parent_id or not handler_for(job.kind).runs_ranks:
        notifications.send(session, notifications.TUNE)
    if target.is_final and not job.parent_id and handler_for(job.kind).sends_webhooks:
        webhook_events.record_job_ended(session, job, current_time)
    event = _event(session, job, notice, at=current_time, from_state=source, attempt=attempt)
    if source is None:
        inserts.insert_all(session, [job, event, *new_rows])
    else:
        session.add(event)


def start_waiting(
    session: Session, job: Job, current_time: datetime, topic: str = notifications.SCHEDULE
) -> None:
    """Start the job's queue timeout afresh, and wake the scheduler."""
    job.waiting_since = current_time
    timeout = job.spec["queue_timeout_seconds"]
    job.queue_deadline = current_time + timedelta(seconds=timeout) if timeout else None
    notifications.send(session, topic)


def record_event(
    session: Session, job: Job, notice: Notice, current_time: datetime, attempt: int | None = None
) -> None:
    """Record an event that does not change the job's state."""
    session.add(_event(session, job, notice, at=current_time, attempt=attempt))


def _event(session: Session, job: Job, notice: Notice, **fields: object) -> Event:
    """Return an event for the caller to store, and log it once the transaction has committed."""
    log_fields = {"job_id": job.id, "project": job.project, "code": notice.code}
    after_commit(session, functools.partial(log.info, f"job {job.state}", **log_fields))
    key_id = current_key_id(session)
    return Event(job_id=job.id, state=job.state, key_id=key_id, notice=notice, **fields)
