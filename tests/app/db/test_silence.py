"""Every call to Postgres ends, although a proxy keeps a silent connection open."""

import threading
from contextlib import ExitStack

import pytest
from sqlalchemy import func, select, text

from boostyard_app.db import notifications, schema
from boostyard_app.db.database import TRANSIENT_ERRORS, lock_cluster
from tests.app.db.conftest import in_background, open_database, without_hanging
from tests.support.waiting import until

LOCK_WAITERS = text(
    "SELECT count(*) FROM pg_stat_activity"
    " WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


@pytest.fixture
def short_deadlines(monkeypatch):
    monkeypatch.setattr("boostyard_app.db.postgres.LOCK_SECONDS", 1)
    monkeypatch.setattr("boostyard_app.db.postgres.STATEMENT_SECONDS", 1)
    monkeypatch.setattr("boostyard_app.db.postgres.SILENCE_SECONDS", 1.5)


def fill_pool(db, connections):
    """Leave that many connections in the pool, and return their server processes' ids."""
    with ExitStack() as stack:
        sessions = [stack.enter_context(db.read()) for _ in range(connections)]
        return {session.scalar(select(func.pg_backend_pid())) for session in sessions}


def test_a_pool_of_silent_connections_is_replaced_without_an_error(db, proxy):
    # Waiting out a ping on each of ten connections would count as hanging.
    silenced = fill_pool(db, 10)
    proxy.silence_open_connections()
    assert not silenced & without_hanging(lambda: fill_pool(db, 10))


@pytest.mark.slow
@pytest.mark.parametrize("request_text", [b"BEGIN", b"INSERT", b"COMMIT", b"ROLLBACK"])
def test_silence_at_any_step_of_a_transaction_is_a_transient_error(
    short_deadlines, db, proxy, request_text
):
    def transact():
        with db.write() as session:
            session.execute(text("INSERT INTO numbers VALUES (:n)"), [{"n": 1}, {"n": 2}])
        with db.read() as session:
            return session.scalar(text("SELECT count(*) FROM numbers"))

    with db.write() as session:
        session.execute(text("CREATE TABLE numbers (n int)"))
    proxy.silence_open_connections(from_request=request_text)
    with pytest.raises(TRANSIENT_ERRORS, match="did not answer"):
        without_hanging(transact)
    assert transact() == (4 if request_text == b"ROLLBACK" else 2)


@pytest.mark.slow
def test_a_wholly_silent_server_is_a_transient_error_until_it_is_back(db, proxy):
    fill_pool(db, 1)
    with proxy.silent(), pytest.raises(TRANSIENT_ERRORS):
        without_hanging(lambda: db.fetch_all(select(1)))
    assert db.fetch_all(select(1)) == [(1,)]


@pytest.mark.slow
def test_a_silent_listener_reconnects_and_cuts_short_a_silent_transaction(db, proxy, request):
    heard = set()
    request.addfinalizer(notifications.listen(db, heard.add))

    def is_heard(topic):
        with db.write() as session:
            notifications.send(session, topic)
        return topic in heard

    def go_silent_in_a_transaction():
        with db.write() as session:
            session.execute(select(1))
            proxy.silence_open_connections()
            session.execute(select(2))

    until(lambda: is_heard("before"), "the listener is connected")
    # The statement's own deadline is longer than `without_hanging` allows.
    with pytest.raises(TRANSIENT_ERRORS, match="did not answer"):
        without_hanging(go_silent_in_a_transaction)
    until(lambda: is_heard("after"), "the listener has reconnected", timeout=20)


@pytest.mark.slow
def test_a_statement_may_wait_for_a_lock_for_longer_than_a_ping(db):
    def wait_for_the_lock():
        with db.write() as session:
            lock_cluster(session)
            return "locked"

    with db.write() as session:
        lock_cluster(session)
        waiter = in_background(wait_for_the_lock)
        session.execute(select(func.pg_sleep(3)))
        assert db.fetch_all(LOCK_WAITERS) == [(1,)]
    assert waiter.result() == "locked"


@pytest.mark.slow
def test_only_a_migration_may_outlast_the_deadlines(short_deadlines, postgres, monkeypatch):
    url, migrate, started = postgres.new_database(), schema.command.upgrade, threading.Event()

    def migrate_slowly(config, revision):
        started.set()
        config.attributes["connection"].execute(select(func.pg_sleep(2.5)))
        migrate(config, revision)

    monkeypatch.setattr(schema.command, "upgrade", migrate_slowly)
    first, second = open_database(url), open_database(url)
    running = in_background(lambda: schema.upgrade(first))
    until(started.is_set, "the first migration holds the cluster lock")
    schema.upgrade(second)
    running.result()
    schema.check(second)
    with pytest.raises(TRANSIENT_ERRORS, match="statement timeout"):
        first.fetch_all(select(func.pg_sleep(2.5)))
