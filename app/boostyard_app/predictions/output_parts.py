"""The finished parts of predict jobs. They outlast the attempt that wrote them."""

from collections import Counter, defaultdict
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard.spelling import counted, listing
from boostyard.views import JobState, Notice
from boostyard_app.common.errors import Conflict, no_such_job
from boostyard_app.common.messages import OutputPart, StoredObject
from boostyard_app.db import notifications
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Attempt, Job, PredictionPart

COUNTED = {
    "unseen_category": "that the model has not seen counted as missing",
    "infinite_as_missing": "of infinite size counted as missing",
    "labels_dropped": "had no label, and did not count in the metrics",
}


def add_part(session: Session, attempt: Attempt, part: OutputPart, at: datetime) -> None:
    job = attempt.job
    if session.get(PredictionPart, (job.id, part.number)):
        return
    session.add(
        PredictionPart(job_id=job.id, number=part.number, attempt=attempt.number, part=part)
    )
    job.done += part.rows
    attempt.progressed_at = at
    if job.demand and job.done == job.demand.rows:
        notifications.send(session, notifications.control_changed(attempt.ranks[0].incarnation))


def parts_of(session: Session, job_id: str, before_attempt: int | None = None) -> list[OutputPart]:
    query = select(PredictionPart.part).where(PredictionPart.job_id == job_id)
    if before_attempt:
        query = query.where(PredictionPart.attempt < before_attempt)
    return list(session.scalars(query.order_by(PredictionPart.number)))


def warnings(session: Session, job: Job) -> list[Notice]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for part in parts_of(session, job.id):
        for code, by_column in part.counts.items():
            totals[code] += Counter(by_column)
    blank = [name for name, rows in totals.pop("empty_column", {}).items() if rows == job.done]
    notices = [
        Notice(
            code=code,
            message=f"{counted(total.total(), 'value')} {COUNTED[code]}, in {listing(total)}.",
        )
        for code, total in totals.items()
        if total
    ]
    if blank:
        message = f"Every value is missing in {listing(blank)}."
        notices.append(Notice(code="empty_column", message=message))
    return notices


def output_of(db: Database, job_id: str) -> list[StoredObject]:
    with db.read() as session:
        job = session.scalar(select(Job).where(Job.id == job_id))
        if job is None:
            raise no_such_job(job_id)
        if job.kind != "predict" or job.state is not JobState.SUCCEEDED:
            message = f"This {job.kind} job is {job.state}, so it has no predictions."
            raise Conflict("predictions_not_ready", message)
        return [part.content for part in parts_of(session, job_id)]
