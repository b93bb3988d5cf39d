"""Transactions, the cluster lock and the clock, with one interface for PostgreSQL and SQLite."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sqlalchemy import (
    Connection,
    Engine,
    Executable,
    Row,
    Select,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
)
from sqlalchemy.orm import Session

from boostyard_app.db import postgres, progress
from boostyard_app.db.tables import Cluster

CLUSTER_LOCK = 0xB0057
"""The key of the PostgreSQL advisory lock that `lock_cluster` takes."""

AnyRow = Row[*tuple[Any, ...]]

# Building a SQLAlchemy statement costs more than running it, so frequent statements are built once.
_LOCK_CLUSTER = select(func.pg_advisory_xact_lock(CLUSTER_LOCK))
_SHARE_CLUSTER_LOCK = select(func.pg_advisory_xact_lock_shared(CLUSTER_LOCK))
_CLOCK = select(func.clock_timestamp())

TRANSIENT_ERRORS = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
"""Transient errors: the server is down, silent or read-only, a lock or a statement timed out, or an
idle transaction was ended."""


class Database:
    """A pool of connections to PostgreSQL or SQLite, which any thread may use."""

    def __init__(self, url: str) -> None:
        self.is_sqlite = url.startswith("sqlite")
        pool = {"pool_size": 10, "max_overflow": 10, "pool_timeout": 10}
        if self.is_sqlite:
            self.url = make_url(url)
            Path(self.url.database or "").parent.mkdir(parents=True, exist_ok=True)
            self.engine = create_engine(url, connect_args={"timeout": 20}, **pool)
            event.listen(self.engine, "connect", _set_up_sqlite)
            event.listen(self.engine, "begin", _begin_on_sqlite)
            self._reader = self._autocommit = self.engine.execution_options(reads_only=True)
            self._unsynced: Engine = self.engine.execution_options(synchronous="NORMAL")
        else:
            self.postgres = postgres.Server(url, **pool)
            self.url, self.engine = self.postgres.url, self.postgres.engine
            self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")
            self._autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")
            self._unsynced = self.engine

    @property
    def public_url(self) -> str:
        """The URL for messages, without its password or any option that could be a secret."""
        address = {
            name: value for name, value in self.url.query.items() if name in ("host", "port")
        }
        return unquote(str(self.url.set(query=address)))

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Open a session for reading, which sees a consistent snapshot and blocks no writer."""
        progress.note()
        with Session(self._reader, autoflush=False) as session:
            yield session

    @contextmanager
    def write(self, key_id: str | None = None, *, can_be_redone: bool = False) -> Iterator[Session]:
        """Open a transaction that commits when the block ends, or rolls back on an exception.

        `key_id` identifies the API key on whose behalf the transaction acts. Job events that the
        transaction records carry that id.

        With `can_be_redone`, SQLite does not wait for the disk, which takes several milliseconds.
        Only a power cut can then undo the commit, and that also ends every process that knew of it.
        """
        progress.note()
        last_steps: list[Callable[[], object]] = []
        callbacks: list[Callable[[], object]] = []
        info = {"key_id": key_id, "before_commit": last_steps, "after_commit": callbacks}
        engine = self._unsynced if can_be_redone else self.engine
        with Session(engine, expire_on_commit=False, info=info) as session, session.begin():
            yield session
            for step in last_steps:
                step()
        for callback in callbacks:
            callback()

    def fetch_all(self, query: Executable, **values: Any) -> Sequence[Row[Any]]:
        """Run one read-only statement and return its rows.

        On PostgreSQL this opens no transaction, which would double the number of round trips.
        """
        progress.note()
        with self._autocommit.connect() as connection:
            return connection.execute(query, values).all()

    @functools.cached_property
    def cluster_id(self) -> str:
        """The id of this database, with which every object key starts."""
        with self.read() as session:
            return session.scalars(select(Cluster.id)).one()


def current_key_id(session: Session) -> str | None:
    """Return the `key_id` that was passed to `Database.write` for this session."""
    key_id: str | None = session.info["key_id"]
    return key_id


def before_commit(session: Session, step: Callable[[], object]) -> None:
    """Call `step` at the end of this `Database.write` session's transaction."""
    session.info["before_commit"].append(step)


def after_commit(session: Session, callback: Callable[[], object]) -> None:
    """Call `callback` after this `Database.write` session commits, but not after a rollback."""
    session.info["after_commit"].append(callback)


def on_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def lock_cluster(session: Session, *, shared: bool = False) -> None:
    """Take the cluster-wide lock, and hold it until the transaction ends.

    A transaction needs this lock to reserve workers' resources, or to change several jobs. A
    `shared` lock keeps those transactions out, but not others that share it.
    """
    if on_sqlite(session):
        # This begins the transaction, which takes SQLite's single write lock.
        session.connection()
    else:
        session.execute(_SHARE_CLUSTER_LOCK if shared else _LOCK_CLUSTER)


def now(session: Session) -> datetime:
    """Return the database's time, so that the clocks of API replicas and workers do not matter.

    With SQLite all processes run on one machine, so this is the local clock.
    """
    if on_sqlite(session):
        session.connection()  # Wait for the write lock, if one is needed, before reading the clock.
        return datetime.now(UTC)
    database_time: datetime = session.connection().execute(_CLOCK).scalar_one()
    return database_time.astimezone(UTC)


def read_with_time(
    session: Session, query: Select[*tuple[Any, ...]], **values: Any
) -> tuple[AnyRow, datetime]:
    """Return the only row of a prebuilt `query`, and the time as `now` would, in one round trip."""
    if on_sqlite(session):
        return session.connection().execute(query, values).one(), now(session)
    row = session.connection().execute(_with_clock(query), values).one()
    return row, row.clock.astimezone(UTC)


@functools.lru_cache
def _with_clock(query: Select[*tuple[Any, ...]]) -> Executable:
    return query.add_columns(func.clock_timestamp().label("clock"))


def describe(error: Exception) -> str:
    """Return the first line of the driver's error, without the SQL statement and its values."""
    return str(getattr(error, "orig", None) or error).partition("\n")[0]


def _set_up_sqlite(connection: Any, _: object) -> None:
    # Stop the driver from beginning transactions itself, so that `_begin_on_sqlite` can.
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")


def _begin_on_sqlite(connection: Connection) -> None:
    """Begin a transaction. A writer takes the write lock at once, so writers run one at a time."""
    options = connection.get_execution_options()
    if options.get("reads_only"):
        connection.exec_driver_sql("BEGIN")
    else:
        connection.exec_driver_sql(f"PRAGMA synchronous = {options.get('synchronous', 'FULL')}")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
