"""Connections leave a server that is read-only, and find the primary among several hosts."""

import psycopg
import pytest
from sqlalchemy import text

from boostyard_app.db import notifications, schema
from boostyard_app.db.database import TRANSIENT_ERRORS
from tests.app.db.conftest import open_database
from tests.support.proxy import Proxy
from tests.support.servers import Postgres
from tests.support.standby import Standby
from tests.support.waiting import until

pytestmark = pytest.mark.slow

NUMBERS = text("SELECT n FROM numbers ORDER BY n")


@pytest.fixture
def primary():
    with Postgres() as server:
        yield server


def insert(db, number):
    with db.write() as session:
        session.execute(text("INSERT INTO numbers VALUES (:n)"), {"n": number})


def demote(url):
    """Make a server read-only without closing its connections, as some managed services do."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        connection.execute("SELECT pg_reload_conf()")
        is_read_only = "SHOW transaction_read_only"
        until(lambda: connection.execute(is_read_only).fetchone() == ("on",), "it is read-only")


def test_the_pool_and_the_listener_follow_a_failover_that_closes_no_connection(primary, request):
    url, heard = primary.new_database(), set()

    def is_heard(topic):
        with db.write() as session:
            notifications.send(session, topic)
        return topic in heard

    with Standby(primary) as standby, Proxy(primary) as proxy:
        db = open_database(proxy.url_for(url))
        request.addfinalizer(notifications.listen(db, heard.add))
        with db.write() as session:
            session.execute(text("CREATE TABLE numbers (n int)"))
        insert(db, 1)
        standby.hold_behind()
        insert(db, 2)
        until(lambda: is_heard("before"), "the listener is connected")

        demote(url)
        with pytest.raises(TRANSIENT_ERRORS, match="read-only"):
            insert(db, 3)
        standby.promote()
        proxy.switch_to(standby)

        insert(db, 4)
        assert db.fetch_all(NUMBERS) == [(1,), (4,)]
        until(lambda: is_heard("after"), "the listener is on the new primary", timeout=20)


def test_a_standby_that_is_listed_first_is_passed_over(primary):
    url = primary.new_database()
    with Standby(primary) as standby:
        hosts = f"host={standby.host},{primary.host}&port={standby.port},{primary.port}"
        db = open_database(f"postgresql://test@/{url.rpartition('/')[2]}?{hosts}")
        schema.upgrade(db)
        assert db.fetch_all(text("SELECT inet_server_port()")) == [(primary.port,)]
