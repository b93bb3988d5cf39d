"""The one door for changing a job's state. The caller holds the job's lock."""

import functools
from datetime import datetime, timedelta

import structlog
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from boostyard.views import JobState, Notice
from boostyard_app.common.errors import no_such_job
from boostyard_app.db import notifications
from boostyard_app.db.database import after_commit, current_key_id
from boostyard_app.db.tables import Event, Job
from boostyard_app.execution.lifecycle import check_transition
from boostyard_app.kinds.handlers import handler_for

_LOCKED_JOB = (
    select(Job)
    .where(Job.id == bindparam("job_id"))
    .with_for_update()
    .execution_options(populate_existing=True)
)

log = structlog.get_logger()


def try_lock_job(session: Session, job_id: str) -> Job | None:
    """Lock a job's row. That also guards its attempts, ranks, scores and checkpoints."""
    return session.scalar(_LOCKED_JOB, {"job_id": job_id})


def lock_job(session: Session, job_id: str) -> Job:
    job = try_lock_job(session, job_id)
    if job is None:
        raise no_such_job(job_id)
    return job


def change_state(
    session: Session,
    job: Job,
    target: JobState,
    why: Notice,
    at: datetime,
    attempt: int | None = None,
) -> None:
    """Move a job, record the event, and wake whoever waits on it. A new job has no state yet."""
    source = job.state
    check_transition(source, target)
    job.state = target
    job.reason = None
    job.queue_deadline = None
    if target is JobState.RUNNING:
        job.started_at = job.started_at or at
    elif target.is_final:
        job.finished_at = at
        job.error = why if target is JobState.FAILED else None
        notifications.send(session, notifications.job_ended(job.id))
    else:
        start_waiting(session, job, at)
    if job.parent_id or not handler_for(job.kind).runs_ranks:
        notifications.send(session, notifications.TUNE)
    if source is None:
        session.add(job)
        session.flush()
    _record(session, job, Event(at=at, notice=why, from_state=source, attempt=attempt))


def start_waiting(session: Session, job: Job, at: datetime) -> None:
    job.waiting_since = at
    patience = job.spec["queue_timeout_seconds"]
    job.queue_deadline = at + timedelta(seconds=patience) if patience else None
    notifications.send(session, notifications.SCHEDULE)


def record_event(
    session: Session, job: Job, what: Notice, at: datetime, attempt: int | None = None
) -> None:
    """Record an event that moves nothing."""
    _record(session, job, Event(at=at, notice=what, attempt=attempt))


def _record(session: Session, job: Job, event: Event) -> None:
    event.job_id, event.state, event.key_id = job.id, job.state, current_key_id(session)
    session.add(event)
    facts = {"job_id": job.id, "project": job.project, "code": event.notice.code}
    after_commit(session, functools.partial(log.info, f"job {job.state}", **facts))
