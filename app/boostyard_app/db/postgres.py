"""Connections to PostgreSQL that give up on a silent server and leave a read-only one.

TCP's timeouts notice only a peer that stops acknowledging packets. A proxy or a pooler goes on
acknowledging them after its server is gone, so every wait for an answer has a deadline here.
"""

import re
import time
from collections.abc import Generator
from typing import Any, TypeVar

import psycopg
from psycopg import generators
from sqlalchemy import URL, create_engine, event, exc, make_url
from sqlalchemy.orm import Session

from boostyard.errors import BoostyardError
from boostyard_app.db import progress

PING_SECONDS = 2
"""How long to wait for an answer that needs no lock. A worker that loses this much time still
sends its heartbeat well within the heartbeat timeout."""
LOCK_SECONDS = 20
STATEMENT_SECONDS = 25
"""When the server cancels a statement, so that none runs on after its client has given up."""
SILENCE_SECONDS = 30
"""How long to wait for a statement's answer. A live server has sent an error by then."""
IDLE_TRANSACTION_SECONDS = 4
"""When the server ends an idle transaction, so that a frozen process cannot keep its locks."""
MIGRATION_SECONDS = 6 * 3600
POLL_SECONDS = 0.1

CONNECT_OPTIONS = {
    "fallback_application_name": "boostyard",
    "connect_timeout": 3,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    # This picks the primary among several hosts. It also keeps reads off a standby, whose old rows
    # would tell a worker that its attempts do not exist.
    "target_session_attrs": "read-write",
}

# The first group matches a user and a password exactly as SQLAlchemy does.
_HOST_LIST = re.compile(r"([\w+]+://(?:[^:/]*(?::[^@]*)?@)?+)([^/?]*,[^/?]*)(.*)")
_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::(\d*))?")

Result = TypeVar("Result")


class Server:
    """The database at a URL. It has an `engine`, and opens connections outside its pool too."""

    def __init__(self, url: str, **pool_options: int) -> None:
        try:
            self.url = _parse_url(url)
            self.engine = create_engine(
                self.url, connect_args=CONNECT_OPTIONS, pool_pre_ping=True, **pool_options
            )
        except (ValueError, exc.ArgumentError):
            # The library's message is left out, because it may quote a part of the password.
            raise BoostyardError(
                "invalid_setting",
                "BOOSTYARD_DATABASE_URL: use postgresql://USER:PASSWORD@HOST:PORT/NAME, with "
                "commas between several HOST:PORT pairs, and with %40 for an @ in the password.",
            ) from None
        self.silent_at = float("-inf")
        """When a connection to this server last missed a deadline, as a monotonic time."""
        event.listen(self.engine, "do_connect", self._connect_for_pool)
        # After a failed ping, SQLAlchemy replaces every pooled connection and raises no error.
        self.engine.dialect.do_ping = Connection.ping  # type: ignore[method-assign,assignment]

    def connect(self) -> "Connection":
        """Open a connection in autocommit mode, which the caller must close."""
        _, options = self.engine.dialect.create_connect_args(self.url)
        return self._connect({**options, **CONNECT_OPTIONS})

    def _connect_for_pool(self, _dialect: Any, _entry: Any, _args: Any, options: Any) -> Any:
        connection = self._connect(options)
        connection.autocommit = False
        return connection

    def _connect(self, options: dict[str, Any]) -> "Connection":
        connection = Connection.connect(**options, autocommit=True)
        connection.server, connection.opened_at = self, time.monotonic()
        connection.patience_seconds = PING_SECONDS
        connection.execute(
            f"SET lock_timeout = '{LOCK_SECONDS}s';"
            f"SET statement_timeout = '{STATEMENT_SECONDS}s';"
            f"SET idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_SECONDS}s'"
        )
        connection.patience_seconds = SILENCE_SECONDS
        return connection


class Connection(psycopg.Connection[Any]):
    """A connection that closes itself and raises `OperationalError` if the server is silent."""

    server: Server
    opened_at: float
    patience_seconds: float

    @property
    def _is_suspect(self) -> bool:
        """Whether another connection has gone silent since this one was opened.

        Connections usually go silent together, so the others need not each wait out a deadline.
        """
        return self.opened_at < self.server.silent_at

    def ping(self) -> bool:
        """Return True, or close the connection and raise unless the server can still be written."""
        if self._is_suspect:
            raise self._abandon("another connection to the server went silent")
        self.patience_seconds = PING_SECONDS
        # Every checkout pings, so this goes straight to libpq: a cursor costs much more.
        self.pgconn.send_query(b"SHOW transaction_read_only")
        answer = self.wait(generators.execute(self.pgconn))[0]
        if answer.error_message:
            raise self._abandon(answer.get_error_message())
        # A primary that is demoted, or set to read-only, may keep its connections open.
        if answer.get_value(0, 0) != b"off":
            raise self._abandon("the server has become read-only")
        self.patience_seconds = SILENCE_SECONDS
        return True

    def wait(self, gen: Generator[Any, Any, Result], *_: Any, **options: Any) -> Result:
        """Run one exchange with the server. psycopg does all I/O but connecting through here."""
        try:
            return super().wait(self._until_silent(gen), **{"interval": POLL_SECONDS, **options})
        except _Silence as silence:
            if not self._is_suspect:
                self.server.silent_at = time.monotonic()
            raise self._abandon(f"the server did not answer for {silence.args[0]:.0f} s") from None
        finally:
            progress.note()

    def _until_silent(self, exchange: Generator[Any, Any, Result]) -> Generator[Any, Any, Result]:
        """Pass on psycopg's polls of the socket, until too many in a row have found nothing.

        Counting polls, and not reading a clock, keeps a pause of this process from looking like
        silence.
        """
        empty_polls = 0
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                empty_polls = 0 if ready else empty_polls + 1
                seconds = empty_polls * POLL_SECONDS
                if seconds >= (PING_SECONDS if self._is_suspect else self.patience_seconds):
                    raise _Silence(seconds)
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: Result = end.value
            return result

    def _abandon(self, reason: str) -> psycopg.OperationalError:
        """Close the connection, which SQLAlchemy takes for a disconnect, and return an error."""
        self.close()
        return psycopg.OperationalError(reason)


class _Silence(Exception):
    """The server has sent nothing for the given number of seconds."""


def allow_long_transaction(session: Session) -> None:
    """Let this transaction's statements, and its pauses between them, take `MIGRATION_SECONDS`."""
    for limit in ("statement_timeout", "idle_in_transaction_session_timeout", "lock_timeout"):
        set_limit(session, limit, MIGRATION_SECONDS)
    # Under its own name, the transaction is safe from `abandoned.end_transactions`.
    session.connection().exec_driver_sql("SET LOCAL application_name = 'boostyard migrate'")
    connection: Any = session.connection().connection.dbapi_connection
    connection.patience_seconds = MIGRATION_SECONDS  # The next checkout's ping resets this.


def set_limit(session: Session, name: str, seconds: int) -> None:
    """Change one of the server's timeouts until the transaction ends."""
    session.connection().exec_driver_sql(f"SET LOCAL {name} = '{seconds}s'")


def _parse_url(text: str) -> URL:
    """Parse a URL, which may list several hosts as libpq allows: `a:5432,b:5432`.

    SQLAlchemy takes several hosts only in the query, and only with a port for each.
    """
    if several := _HOST_LIST.fullmatch(text):
        start, addresses, rest = several.groups()
        matches = [_HOST_AND_PORT.fullmatch(address) for address in addresses.split(",")]
        hosts, ports = zip(*(match.groups("") for match in matches if match), strict=True)
        url = make_url(start + rest).update_query_dict({"host": ",".join(hosts)})
        if any(ports):
            url = url.update_query_dict({"port": ",".join(ports)})
    else:
        url = make_url(text)
    listed_hosts, port = url.query.get("host", ""), url.query.get("port")
    if "@" in (several[2] if several else url.host or ""):
        raise ValueError("The rest of a password was taken for the host.")
    if isinstance(listed_hosts, str) and isinstance(port, str) and "," not in port:
        url = url.update_query_dict({"port": ",".join(port for _ in listed_hosts.split(","))})
    return url
