"""Notifications with which a transaction wakes other processes when it commits.

A notification carries only a topic, and means "check the database now". Every listener also checks
on a timer, so a lost notification only causes a delay.

PostgreSQL delivers notifications with NOTIFY. On SQLite the sender inserts a row and touches the
database file, which listeners watch with inotify.
"""

import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import psycopg
from sqlalchemy import ARRAY, Text, bindparam, func, insert, select
from sqlalchemy.orm import Session

from boostyard_app.common.file_watcher import FileWatcher
from boostyard_app.db.database import Database, after_commit, before_commit, on_sqlite
from boostyard_app.db.tables import Notification

CHANNEL = "boostyard"
RECONNECT_SECONDS = 0.5
PING_INTERVAL_SECONDS = 1
"""How often the listener checks its connection. Without a check, a silent or a demoted server would
look like one that has nothing to say."""

# The topics that wake the scheduler, the tuner, the cleaner and the sender of webhooks.
SCHEDULE = "schedule"
TUNE = "tune"
GARBAGE = "garbage"
WEBHOOKS = "webhooks"
SUBMITTED = "submitted"
"""A new job waits to be prepared. This wakes the scheduler only if a slot for that may be free."""

_NOTIFY = select(func.pg_notify(CHANNEL, func.unnest(bindparam("topics", type_=ARRAY(Text)))))
_INSERT = insert(Notification)


def job_ended(job_id: str) -> str:
    """Return the topic that wakes the long polls that are waiting for this job to end."""
    return f"job:{job_id}"


def control_changed(incarnation: str) -> str:
    """Return the topic that tells a worker process to read its ranks' `RankControl` again."""
    return f"worker:{incarnation}"


def send(session: Session, topic: str) -> None:
    """Notify all listeners of `topic` if and when the session's transaction commits."""
    topics = session.info.setdefault("topics", {})
    if not topics:
        before_commit(session, lambda: _send_all(session, list(topics)))
    topics[topic] = None


def _send_all(session: Session, topics: list[str]) -> None:
    """Send a transaction's notifications in one statement, each only once."""
    if on_sqlite(session):
        session.connection().execute(_INSERT, [{"topic": topic} for topic in topics])
        after_commit(session, lambda: _touch_database_file(session))
    else:
        session.connection().execute(_NOTIFY, {"topics": topics})


def listen(db: Database, on_notification: Callable[[str], None]) -> Callable[[], None]:
    """Call `on_notification` with each topic, from a thread. Return a function that ends it."""
    receive = _listen_to_sqlite if db.is_sqlite else _listen_to_postgres
    stopped = threading.Event()

    def run() -> None:
        while not stopped.is_set():
            try:
                receive(db, on_notification, stopped)
            except (psycopg.Error, sqlite3.Error):
                stopped.wait(RECONNECT_SECONDS)

    threading.Thread(target=run, name="notifications", daemon=True).start()
    return stopped.set


def _touch_database_file(session: Session) -> None:
    """Wake the SQLite listeners, which watch the database file's timestamps."""
    # The transaction has already committed, so an error here must not reach the caller.
    with suppress(OSError):
        os.utime(session.get_bind().engine.url.database or "")


def _listen_to_postgres(
    db: Database, on_notification: Callable[[str], None], stopped: threading.Event
) -> None:
    with closing(db.postgres.connect()) as connection:
        connection.execute(f"LISTEN {CHANNEL}")
        while not stopped.is_set():
            # psycopg keeps the notifications that arrive during a ping for the next call.
            for notification in connection.notifies(timeout=PING_INTERVAL_SECONDS):
                on_notification(notification.payload)
            connection.ping()


def _listen_to_sqlite(
    db: Database, on_notification: Callable[[str], None], stopped: threading.Event
) -> None:
    file = Path(db.url.database or "")
    watcher = FileWatcher(file)
    with closing(sqlite3.connect(file)) as connection:
        (last_seen_id,) = connection.execute("SELECT coalesce(max(id), 0) FROM signals").fetchone()
        while not stopped.is_set():
            watcher.wait()
            query = "SELECT id, topic FROM signals WHERE id > ? ORDER BY id"
            for notification_id, topic in connection.execute(query, (last_seen_id,)).fetchall():
                last_seen_id = notification_id
                on_notification(topic)
