"""Deleting stored objects and database rows that are not needed any more.

The transaction that deletes the last reference to a folder also adds the folder to the `garbage`
table, and the cleaner deletes the folder afterwards. A crash between the two steps therefore leaks
no objects.
"""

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
"""How long a rank is assumed to go on writing, at most, after its attempt has ended."""
GONE_WORKERS_LISTED_FOR = timedelta(days=1)
"""How long a stopped or lost worker stays in the list of workers after its last heartbeat."""
NOTIFICATIONS_KEPT = 10_000


def schedule_deletion(
    session: Session, prefixes: Sequence[str], at: datetime, *, may_still_be_written: bool = False
) -> None:
    """Have the cleaner delete the folders in `prefixes` at the time `at`.

    Pass `may_still_be_written` if a rank that has not yet learned that its attempt has ended could
    still write to the folders. They are then deleted a second time, after `STRAGGLER_WINDOW`.
    """
    times = [at, at + STRAGGLER_WINDOW] if may_still_be_written else [at]
    session.add_all(
        Garbage(prefix=prefix, not_before=time) for prefix in prefixes for time in times
    )
    notifications.send(session, notifications.GARBAGE)


def collect(db: Database, storage: Storage) -> None:
    """Delete every folder in the `garbage` table that is due, and then its row."""
    with db.read() as session:
        due = session.scalars(select(Garbage).where(Garbage.not_before <= now(session))).all()
    for garbage in due:
        storage.delete_folder(garbage.prefix)
        with db.write() as session:
            session.execute(delete(Garbage).where(Garbage.id == garbage.id))


def collect_orphans(db: Database, storage: Storage, min_age: timedelta) -> None:
    """Delete folders that belong to no dataset or job, and were last written over `min_age` ago.

    An API replica leaves such a folder if it dies between writing an object and recording it.
    """
    owner_columns = {
        folders.of_dataset: Dataset.id,
        folders.of_job: Job.id,
        folders.of_plan: Job.plan_owner,
    }
    for folder_of, owner_column in owner_columns.items():
        names = storage.names_in(folder_of(db.cluster_id, "").rstrip("/"))
        with db.read() as session:
            orphans = names - set(session.scalars(select(owner_column)))
            cutoff = now(session) - min_age
        for folder in (folder_of(db.cluster_id, name) for name in orphans):
            written_at = storage.last_written(folder)
            # A recently written folder may belong to a row that is about to be committed.
            if written_at and written_at < cutoff:
                storage.delete_folder(folder)


def delete_old_rows(db: Database) -> None:
    """Delete the rows of workers that left long ago, and all but the newest notifications."""
    with db.write() as session:
        heartbeat_is_old = Worker.heartbeat_at < now(session) - GONE_WORKERS_LISTED_FOR
        # A worker that an operator drained keeps its row, so that it is still drained on return.
        is_gone = Worker.state != WorkerState.ALIVE, heartbeat_is_old, ~Worker.drained_by_operator
        session.execute(delete(Worker).where(*is_gone))
        newest_id = select(func.max(Notification.id)).scalar_subquery()
        session.execute(
            delete(Notification).where(Notification.id < newest_id - NOTIFICATIONS_KEPT)
        )
