"""Removing objects. The transaction that forgets them lists them, so a crash leaks none."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from boostyard_app.db import notifications
from boostyard_app.db.database import Database, now
from boostyard_app.db.tables import Dataset, Garbage, Job, Notification, Worker, WorkerState
from boostyard_app.storage import folders
from boostyard_app.storage.objects import Storage

STRAGGLER_WINDOW = timedelta(hours=1)
GONE_WORKERS_LISTED_FOR = timedelta(days=1)
SIGNALS_KEPT = 10_000


def schedule_deletion(
    session: Session, prefixes: Sequence[str], at: datetime, *, may_still_be_written: bool = False
) -> None:
    """A folder may still be written by a rank that has yet to learn that its attempt is over."""
    times = [at, at + STRAGGLER_WINDOW] if may_still_be_written else [at]
    session.add_all(Garbage(prefix=each, not_before=time) for each in prefixes for time in times)
    notifications.send(session, notifications.GARBAGE)


def collect(db: Database, storage: Storage) -> None:
    with db.read() as session:
        due = session.scalars(select(Garbage).where(Garbage.not_before <= now(session))).all()
    for garbage in due:
        storage.delete_folder(garbage.prefix)
        with db.write() as session:
            session.execute(delete(Garbage).where(Garbage.id == garbage.id))


def collect_orphans(db: Database, storage: Storage, kept_for: timedelta) -> None:
    """An API that dies between writing an object and recording it leaves a folder of no row."""
    owners = {
        folders.of_dataset: Dataset.id,
        folders.of_job: Job.id,
        folders.of_plan: Job.plan_owner,
    }
    for folder_of, owner in owners.items():
        names = storage.names_in(folder_of(db.cluster_id, "").rstrip("/"))
        with db.read() as session:
            orphans = names - set(session.scalars(select(owner)))
            cutoff = now(session) - kept_for
        for folder in (folder_of(db.cluster_id, name) for name in orphans):
            written_at = storage.last_written(folder)
            if written_at and written_at < cutoff:  # A younger one may be about to get its row.
                storage.delete_folder(folder)


def delete_old_rows(db: Database) -> None:
    with db.write() as session:
        long_silent = Worker.heartbeat_at < now(session) - GONE_WORKERS_LISTED_FOR
        session.execute(delete(Worker).where(Worker.state != WorkerState.ALIVE, long_silent))
        newest = select(func.max(Notification.id)).scalar_subquery()
        session.execute(delete(Notification).where(Notification.id < newest - SIGNALS_KEPT))
