"""Keeping the reservations of a deleted job's ranks until their processes have exited.

A client may delete a job straight after cancelling it, while its ranks still use their CPUs, GPUs
and memory. Deleting the job deletes the ranks' rows, so their reservations are copied first.
"""

from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from boostyard_app.db import notifications
from boostyard_app.db.tables import Attempt, ExitingRank, Job, Rank, Worker, WorkerState


def keep_reservations(session: Session, jobs: ColumnElement[bool], at: datetime) -> None:
    """Copy the reservations that the ranks of `jobs` still hold, before those jobs are deleted."""
    query = select(Rank, Job.project).join(Rank.attempt).join(Attempt.job)
    for rank, project in session.execute(query.where(jobs, Rank.released_at.is_(None))):
        session.merge(
            ExitingRank(
                id=rank.id,
                project=project,
                worker=rank.worker,
                incarnation=rank.incarnation,
                cpus=rank.cpus,
                gpu=rank.gpu,
                gpu_share=rank.gpu_share,
                memory_bytes=rank.memory_bytes,
                deleted_at=at,
            )
        )


def release(session: Session, rank_id: int) -> None:
    session.execute(delete(ExitingRank).where(ExitingRank.id == rank_id))
    notifications.send(session, notifications.SCHEDULE)


def release_unreported(session: Session, workers: Mapping[str, Worker]) -> None:
    """Release each rank whose worker is gone, or has sent a heartbeat that does not list it.

    A worker normally reports the exit itself. This covers a report that raced with the deletion,
    and a worker of release 0.1.0, which does not know of these reservations.
    """
    for rank in session.scalars(select(ExitingRank)).all():
        worker = workers.get(rank.worker)
        if (
            worker is None
            or worker.state is not WorkerState.ALIVE
            or worker.incarnation != rank.incarnation
            or (worker.heartbeat_at > rank.deleted_at and rank.id not in worker.activity)
        ):
            release(session, rank.id)
