"""Transactions, the cluster lock and the clock, alike on PostgreSQL and SQLite."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import (
    Connection,
    Executable,
    Row,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
)
from sqlalchemy.orm import Session

from boostyard_app.db.tables import Cluster

CLUSTER_LOCK = 0xB0057

AnyRow = Row[*tuple[Any, ...]]

# Building a statement costs more than running it, so the frequent ones are built once.
_LOCK_CLUSTER = select(func.pg_advisory_xact_lock(CLUSTER_LOCK))
_CLOCK = select(func.clock_timestamp())

OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
"""Errors that pass: the server is down, a lock timed out, or it ended an idle transaction."""

# A cut network would otherwise block a call for as long as TCP keeps trying.
POSTGRES_TIMEOUTS = {
    "connect_timeout": 3,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
}


class Database:
    def __init__(self, url: str) -> None:
        self.url = make_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        pool = {"pool_size": 10, "max_overflow": 10, "pool_timeout": 10}
        if self.is_sqlite:
            Path(self.url.database or "").parent.mkdir(parents=True, exist_ok=True)
            self.engine = create_engine(url, connect_args={"timeout": 20}, **pool)
            event.listen(self.engine, "connect", _set_up_sqlite)
            event.listen(self.engine, "begin", _begin_on_sqlite)
            self._reader = self._autocommit = self.engine.execution_options(reads_only=True)
        else:
            self.engine = create_engine(
                url, connect_args=POSTGRES_TIMEOUTS, pool_pre_ping=True, **pool
            )
            event.listen(self.engine, "connect", _set_up_postgres)
            self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")
            self._autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def read(self) -> Iterator[Session]:
        """A consistent snapshot that blocks nobody."""
        with Session(self._reader, autoflush=False) as session:
            yield session

    @contextmanager
    def write(self, key_id: str | None = None) -> Iterator[Session]:
        """A transaction that commits when the block ends. Its events name the key that acts."""
        sequels: list[Callable[[], object]] = []
        info = {"key_id": key_id, "sequels": sequels}
        with Session(self.engine, expire_on_commit=False, info=info) as session, session.begin():
            yield session
        for sequel in sequels:
            sequel()

    def fetch_all(self, query: Executable, **values: Any) -> Sequence[Row[Any]]:
        """One statement needs no transaction, which would double its round trips."""
        with self._autocommit.connect() as connection:
            return connection.execute(query, values).all()

    @functools.cached_property
    def cluster_id(self) -> str:
        with self.read() as session:
            return session.scalars(select(Cluster.id)).one()


def current_key_id(session: Session) -> str | None:
    key_id: str | None = session.info["key_id"]
    return key_id


def after_commit(session: Session, sequel: Callable[[], object]) -> None:
    session.info["sequels"].append(sequel)


def on_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def lock_cluster(session: Session) -> None:
    """Take the one lock under which capacity is handed out and several jobs may be changed."""
    if on_sqlite(session):
        session.connection()  # Begins the transaction, and SQLite has one writer at a time.
    else:
        session.execute(_LOCK_CLUSTER)


def now(session: Session) -> datetime:
    """The database's time, so that the clocks of API replicas and workers do not matter."""
    if on_sqlite(session):
        session.connection()
        return datetime.now(UTC)
    moment: datetime = session.execute(_CLOCK).scalar_one()
    return moment.astimezone(UTC)


def describe(error: Exception) -> str:
    """The driver's own first line, without the statement and its values."""
    return str(getattr(error, "orig", None) or error).partition("\n")[0]


def _set_up_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")


def _begin_on_sqlite(connection: Connection) -> None:
    reads_only = connection.get_execution_options().get("reads_only")
    connection.exec_driver_sql("BEGIN" if reads_only else "BEGIN IMMEDIATE")


def _set_up_postgres(connection: Any, _: object) -> None:
    # A process that freezes inside a transaction must not hold its locks for ever.
    connection.execute("SET idle_in_transaction_session_timeout = '4s'")
    connection.execute("SET lock_timeout = '20s'")
    connection.commit()
