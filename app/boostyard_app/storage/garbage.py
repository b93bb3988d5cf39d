"""Deleting stored objects and database rows that are not needed any more.

The transaction that deletes the last reference to a folder also adds the folder to the `garbage`
table, and the cleaner deletes the folder afterwards. A crash between the two steps therefore leaks
no objects.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

import structlog
from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from boostyard_app.db import notifications
from boostyard_app.db.database import Database, now
from boostyard_app.db.registry_tables import ModelVersion
from boostyard_app.db.tables import Dataset, Garbage, Job, Notification, Worker, WorkerState
from boostyard_app.storage import folders, store_errors
from boostyard_app.storage.objects import Storage

STRAGGLER_WINDOW = timedelta(hours=1)
"""How long a rank is assumed to go on writing, at most, after its attempt has ended."""
GONE_WORKERS_LISTED_FOR = timedelta(days=1)
"""How long a stopped or lost worker stays in the list of workers after its last heartbeat."""
NOTIFICATIONS_KEPT = 10_000
RETRY_DELETION_AFTER = timedelta(minutes=1)
BATCH_ROWS = 500
"""How many rows one transaction reads, at most, so that it stays short."""

log = structlog.get_logger()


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
    """Delete the folders in the `garbage` table that are due, and then their rows.

    A folder that cannot be deleted is put off, so that it does not hold up the others.
    """
    with db.read() as session:
        started_at = now(session)
    query = select(Garbage.id, Garbage.prefix).where(Garbage.not_before <= started_at)
    while due := db.fetch_all(query.order_by(Garbage.not_before, Garbage.id).limit(BATCH_ROWS)):
        for row in due:
            try:
                storage.delete_folder(row.prefix)
            except OSError as error:
                with db.write() as session:
                    later = update(Garbage).values(not_before=now(session) + RETRY_DELETION_AFTER)
                    session.execute(later.where(Garbage.id == row.id))
                _skip_unless_outage(row.prefix, error)
            else:
                with db.write() as session:
                    session.execute(delete(Garbage).where(Garbage.id == row.id))


def collect_orphans(db: Database, storage: Storage, min_age: timedelta) -> None:
    """Delete folders that belong to no row, and were last written over `min_age` ago.

    An API replica leaves such a folder if it dies between writing an object and recording it.
    """
    owner_columns = {
        folders.of_dataset: Dataset.id,
        folders.of_job: Job.id,
        folders.of_plan: Job.plan_owner,
        folders.of_model_version: ModelVersion.id,
    }
    for folder_of, owner_column in owner_columns.items():
        names = sorted(storage.names_in(folder_of(db.cluster_id, "").rstrip("/")))
        for start in range(0, len(names), BATCH_ROWS):
            batch = names[start : start + BATCH_ROWS]
            with db.read() as session:
                owners = session.scalars(
                    select(owner_column).where(owner_column.in_(batch)).distinct()
                )
                orphans = set(batch) - set(owners)
                cutoff = now(session) - min_age
            for name in sorted(orphans):
                _delete_if_older(storage, folder_of(db.cluster_id, name), cutoff)


def _delete_if_older(storage: Storage, folder: str, cutoff: datetime) -> None:
    try:
        written_at = storage.last_written(folder)
        # A recently written folder may belong to a row that is about to be committed.
        if written_at and written_at < cutoff:
            storage.delete_folder(folder)
    except OSError as error:
        _skip_unless_outage(folder, error)


def _skip_unless_outage(folder: str, error: OSError) -> None:
    """Log a folder's error. In an outage, raise it, since each folder would wait for a timeout."""
    if store_errors.is_outage(error):
        raise error
    log.warning("folder not deleted", folder=folder, cause=store_errors.explain(error))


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
