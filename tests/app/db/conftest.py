"""A database behind a proxy, and helpers for calls that would hang without a deadline."""

import threading
from concurrent.futures import Future

import pytest

from boostyard_app.common.settings import Settings
from boostyard_app.db.database import Database
from tests.support.proxy import Proxy
from tests.support.waiting import until


def open_database(url):
    """Open `url` as the service would if it were the `database_url` setting."""
    return Database(Settings(database_url=url).database_url)


def in_background(call):
    """Start `call` on a daemon thread, which cannot keep pytest from exiting. Return its future."""
    future = Future()

    def run():
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def without_hanging(call):
    """Return or raise what `call` does, but fail if it has not ended after 20 s."""
    future = in_background(call)
    until(future.done, "the call ends", timeout=20)
    return future.result()


@pytest.fixture
def proxy(postgres):
    with Proxy(postgres) as proxy:
        yield proxy


@pytest.fixture
def db(postgres, proxy):
    """An empty database, reached through `proxy`."""
    db = open_database(proxy.url_for(postgres.new_database()))
    yield db
    db.engine.dispose()
