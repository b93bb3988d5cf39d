"""A transaction that its process has abandoned must not keep its locks."""

import psycopg
import pytest
from sqlalchemy import text

from boostyard_app.db import abandoned
from boostyard_app.db.database import TRANSIENT_ERRORS, lock_cluster
from tests.app.db.conftest import open_database
from tests.support.waiting import until

HELD_LOCKS = text(
    "SELECT count(*) FROM pg_locks JOIN pg_database ON database = oid"
    " WHERE locktype = 'advisory' AND datname = current_database()"
)


def test_a_transaction_abandoned_after_a_batch_is_ended_and_other_programs_are_not(
    postgres, monkeypatch
):
    monkeypatch.setattr("boostyard_app.db.postgres.IDLE_TRANSACTION_SECONDS", 1)
    url = postgres.new_database()
    db = open_database(url)

    def is_unlocked():
        abandoned.end_transactions(db)
        return db.fetch_all(HELD_LOCKS) == [(0,)]

    with psycopg.connect(url) as other_program:
        other_program.execute("SELECT 1")
        with pytest.raises(TRANSIENT_ERRORS), db.write() as session:
            lock_cluster(session)
            session.execute(text("CREATE TABLE numbers (n int)"))
            session.execute(text("INSERT INTO numbers VALUES (:n)"), [{"n": 1}, {"n": 2}])
            # A Flush message, which psycopg sends around a batch, stops the server's idle timer.
            connection = session.connection().connection.dbapi_connection.pgconn
            connection.send_flush_request()
            connection.flush()
            until(is_unlocked, "the lock is released", 10)
        assert other_program.execute("SELECT 2").fetchone() == (2,)
