"""Wake-ups between processes, sent when a transaction commits.

A signal only says "look now". Whoever waits for one also looks on a timer, so losing one costs
time and nothing else.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import psycopg
from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from boostyard_app.common.file_watcher import FileWatcher
from boostyard_app.db.database import POSTGRES_TIMEOUTS, Database, after_commit, on_sqlite
from boostyard_app.db.tables import Notification

CHANNEL = "boostyard"
RECONNECT_SECONDS = 0.5

SCHEDULE = "schedule"
TUNE = "tune"
GARBAGE = "garbage"

_NOTIFY = select(func.pg_notify(CHANNEL, bindparam("topic")))


def job_ended(job_id: str) -> str:
    return f"job:{job_id}"


def control_changed(incarnation: str) -> str:
    return f"worker:{incarnation}"


def send(session: Session, topic: str) -> None:
    if on_sqlite(session):
        session.add(Notification(topic=topic))
        after_commit(session, lambda: _ring(session))
    else:
        session.execute(_NOTIFY, {"topic": topic})


def listen(db: Database, on_notification: Callable[[str], None]) -> None:
    """Call `on_notification` with each topic, from a thread that lasts as long as the process."""
    receive = _listen_to_sqlite if db.is_sqlite else _listen_to_postgres

    def run() -> None:
        while True:
            try:
                receive(db, on_notification)
            except (psycopg.Error, sqlite3.Error):
                time.sleep(RECONNECT_SECONDS)

    threading.Thread(target=run, name="signals", daemon=True).start()


def _ring(session: Session) -> None:
    with suppress(OSError):  # The commit has landed, so nothing may fail now.
        os.utime(session.get_bind().engine.url.database or "")


def _listen_to_postgres(db: Database, on_notification: Callable[[str], None]) -> None:
    _, options = db.engine.dialect.create_connect_args(db.url)
    with psycopg.connect(**{**options, **POSTGRES_TIMEOUTS}, autocommit=True) as connection:
        connection.execute(f"LISTEN {CHANNEL}")
        for notification in connection.notifies():
            on_notification(notification.payload)


def _listen_to_sqlite(db: Database, on_notification: Callable[[str], None]) -> None:
    file = Path(db.url.database or "")
    watcher = FileWatcher(file)
    with closing(sqlite3.connect(file)) as connection:
        (seen,) = connection.execute("SELECT coalesce(max(id), 0) FROM signals").fetchone()
        while True:
            watcher.wait()
            query = "SELECT id, topic FROM signals WHERE id > ? ORDER BY id"
            for signal_id, topic in connection.execute(query, (seen,)).fetchall():
                seen = signal_id
                on_notification(topic)
