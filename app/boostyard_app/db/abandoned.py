"""Ending the PostgreSQL transactions that a frozen or unreachable process has left open.

The server's `idle_in_transaction_session_timeout` ends most of them. Its timer does not run after a
pipelined batch of statements, though, nor while the server waits to send a result. A transaction
that is abandoned there would keep its locks, and so stop the whole service, for good.
"""

import structlog
from sqlalchemy import text

from boostyard_app.db import postgres
from boostyard_app.db.database import Database

CHECK_SECONDS = 2

# A role may end its own sessions. The application name spares those of other programs.
_END_ABANDONED = text("""
    SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
      AND application_name = current_setting('application_name')
      AND xact_start IS NOT NULL AND wait_event IN ('ClientRead', 'ClientWrite')
      AND extract(epoch FROM clock_timestamp() - state_change)
          > CASE state WHEN 'active' THEN :active_seconds ELSE :idle_seconds END
""")

log = structlog.get_logger()


def end_transactions(db: Database) -> None:
    """End the service's sessions that have waited for their clients beyond the usual limits."""
    if db.is_sqlite:
        return
    for session in db.fetch_all(
        _END_ABANDONED,
        active_seconds=postgres.SILENCE_SECONDS,
        idle_seconds=postgres.IDLE_TRANSACTION_SECONDS,
    ):
        log.warning("ended an abandoned transaction", server_pid=session.pid)
