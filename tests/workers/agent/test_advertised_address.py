"""The address that a worker advertises by default, for each way of naming the database's hosts."""

import socket

import pytest

from boostyard_app.db.database import Database
from boostyard_workers.agent import discovery
from tests.support.servers import Postgres, free_port


class PostgresOnIpv6(Postgres):
    """A server on ::1, so that the right address differs from the fallback of 127.0.0.1."""

    def _url(self, database):
        return f"postgresql://test@[{self.host}]:{self.port}/{database}"


@pytest.fixture(scope="module")
def server():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("This machine has no IPv6 loopback address")
    with PostgresOnIpv6("::1") as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize(
    "hosts",
    [
        "[::1]:{live}/postgres",
        "/postgres?host=127.0.0.1,::1&port={dead},{live}",
        "127.0.0.1:{dead},[::1]:{live}/postgres",
    ],
)
def test_the_address_is_the_one_that_reaches_the_live_host(server, hosts):
    db = Database("postgresql+psycopg://test@" + hosts.format(dead=free_port(), live=server.port))
    assert discovery.address_towards(db) == "::1"
    db.engine.dispose()


def test_looking_at_a_connection_leaves_it_usable(postgres):
    db = Database(postgres.new_database().replace("postgresql:", "postgresql+psycopg:"))

    def backend_pid():
        with db.engine.connect() as connection:
            return connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()

    before = backend_pid()
    assert discovery.address_towards(db) == "127.0.0.1"
    assert backend_pid() == before
    db.engine.dispose()
