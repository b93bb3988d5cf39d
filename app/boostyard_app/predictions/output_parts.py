"""The record of the finished parts of a predict or evaluate job.

A part outlasts the attempt that wrote it, so a restarted job scores only the remaining parts.
"""

from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard.views import JobState, Notice
from boostyard_app.common import value_counts
from boostyard_app.common.errors import Conflict, no_such_job
from boostyard_app.common.messages import OutputPart, StoredObject
from boostyard_app.db import notifications
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Attempt, Job, PredictionPart

PARTS_PER_QUERY = 200


def add_part(session: Session, attempt: Attempt, part: OutputPart, current_time: datetime) -> None:
    """Record a finished part and add its rows to the job's progress. A repeat is ignored."""
    job = attempt.job
    if session.get(PredictionPart, (job.id, part.number)):
        return
    session.add(
        PredictionPart(job_id=job.id, number=part.number, attempt=attempt.number, part=part)
    )
    job.done += part.rows
    attempt.progressed_at = current_time
    if job.demand and job.done == job.demand.rows:
        # Every row is scored, so wake the worker of rank 0, which finishes the job.
        notifications.send(session, notifications.control_changed(attempt.ranks[0].incarnation))


def parts_of(session: Session, job_id: str, before_attempt: int | None = None) -> list[OutputPart]:
    """Return the job's parts in order, optionally only those written before a given attempt."""
    return list(_each_part(session, job_id, before_attempt))


def _each_part(
    session: Session, job_id: str, before_attempt: int | None = None
) -> Iterator[OutputPart]:
    """Yield the parts in order, reading a few at a time.

    PostgreSQL ends a transaction that sends no query for a few seconds, and decoding all the parts
    of a large output can take longer than that.
    """
    query = select(PredictionPart.part).where(PredictionPart.job_id == job_id)
    if before_attempt:
        query = query.where(PredictionPart.attempt < before_attempt)
    query, last_number = query.order_by(PredictionPart.number).limit(PARTS_PER_QUERY), -1
    while True:
        parts = session.scalars(query.where(PredictionPart.number > last_number)).all()
        yield from parts
        if len(parts) < PARTS_PER_QUERY:
            return
        last_number = parts[-1].number


def warnings(session: Session, job: Job) -> list[Notice]:
    """Sum the per-column counts of all the job's parts into one warning for each code."""
    return value_counts.warnings((part.counts for part in _each_part(session, job.id)), job.done)


def output_of(db: Database, job_id: str) -> list[StoredObject]:
    """Return the output's objects in order. Raise `Conflict` unless a predict job has succeeded."""
    with db.read() as session:
        job = session.execute(select(Job.kind, Job.state).where(Job.id == job_id)).first()
        if job is None:
            raise no_such_job(job_id)
        if job.kind != "predict" or job.state is not JobState.SUCCEEDED:
            message = f"This {job.kind} job is {job.state}, so it has no predictions."
            if job.kind == "evaluate":
                message = f"An evaluate job has no predictions. Get /v1/jobs/{job_id}/report."
            raise Conflict("predictions_not_ready", message)
        return [part.content for part in _each_part(session, job_id)]
