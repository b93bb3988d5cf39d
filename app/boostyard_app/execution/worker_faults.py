"""Telling a faulty worker from a faulty job, by the failures that each worker's ranks report.

Some errors, such as a full disk, are known to be the worker's fault, and the scheduler avoids that
worker at once. A rank that merely dies could be the fault of either, so a worker is avoided only
after several such failures with no success in between.

Faults have a table of their own because they are recorded under a job's row lock. Updating the
worker's row at that point could deadlock with code that locks a worker and then its jobs.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from boostyard.views import Notice
from boostyard_app.db.tables import WorkerFault
from boostyard_app.execution.retry import WORKER_FAULTS

POSSIBLE_WORKER_FAULTS = frozenset({"rank_lost", "tracker_lost", "storage_unavailable"})
FAILURES_BEFORE_AVOIDING = 3
FIRST_AVOIDANCE = timedelta(minutes=1)
LONGEST_AVOIDANCE = timedelta(minutes=16)
REMEMBERED_FOR = timedelta(hours=1)


@dataclass(frozen=True)
class Avoidance:
    """Why, and until when, the scheduler uses a worker only for jobs that fit nowhere else."""

    reason: Notice
    until: datetime


def record(session: Session, worker: str, job_id: str, cause: Notice, at: datetime) -> None:
    """Remember that a rank on `worker` ended its attempt, if the worker may be to blame."""
    if cause.code in WORKER_FAULTS | POSSIBLE_WORKER_FAULTS:
        session.execute(delete(WorkerFault).where(WorkerFault.at < at - REMEMBERED_FOR))
        session.add(WorkerFault(worker=worker, job_id=job_id, cause=cause, at=at))


def forget(session: Session, workers: Iterable[str], before: datetime) -> None:
    """Forget the faults that these workers had before the given time."""
    session.execute(
        delete(WorkerFault).where(WorkerFault.worker.in_(set(workers)), WorkerFault.at <= before)
    )


def recent(session: Session, current_time: datetime) -> Sequence[WorkerFault]:
    """Return the faults that are still remembered, oldest first."""
    query = select(WorkerFault).where(WorkerFault.at >= current_time - REMEMBERED_FOR)
    return session.scalars(query.order_by(WorkerFault.id)).all()


def avoided(faults: Sequence[WorkerFault], current_time: datetime) -> dict[str, Avoidance]:
    """Return the workers to avoid now, by name. `faults` must be ordered oldest first.

    A worker that fails again after its avoidance has ended is avoided for twice as long. Failures
    during an avoidance do not lengthen it, because one fault often ends many ranks at once.
    """
    failures: dict[str, int] = defaultdict(int)
    periods: dict[str, timedelta] = {}
    latest: dict[str, Avoidance] = {}
    for fault in faults:
        name, reason = fault.worker, fault.cause
        failures[name] += 1
        if name in latest and fault.at < latest[name].until:
            continue
        if reason.code not in WORKER_FAULTS:
            if failures[name] < FAILURES_BEFORE_AVOIDING:
                continue
            message = f"{failures[name]} ranks in a row failed here. The last: {reason.message}"
            reason = Notice(code=reason.code, message=message)
        periods[name] = (
            min(2 * periods[name], LONGEST_AVOIDANCE) if name in periods else FIRST_AVOIDANCE
        )
        latest[name] = Avoidance(reason, fault.at + periods[name])
    return {name: avoidance for name, avoidance in latest.items() if avoidance.until > current_time}
