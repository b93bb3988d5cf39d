"""/healthz and /readyz on a real replica, whose database and broker are behind proxies."""

import socket
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from boostyard_app.common.settings import Settings
from boostyard_app.db import schema
from boostyard_app.db.database import Database
from boostyard_app.db.loop import Loop
from boostyard_app.scheduling import scheduler
from boostyard_app.server import control_loops
from boostyard_app.server.replica import Replica
from boostyard_app.storage import garbage
from boostyard_app.storage.objects import Storage
from tests.support.proxy import Proxy
from tests.support.servers import LOOPBACK, free_port
from tests.support.waiting import until

STALL_SECONDS = 1


@pytest.fixture
def start_replica(postgres, redis, tmp_path):
    """A context manager that runs a replica in this process, so that a test can make it hang."""

    @contextmanager
    def start():
        with Proxy(postgres) as database, Proxy(redis) as broker:
            settings = Settings(
                state_dir=tmp_path,
                database_url=database.url_for(postgres.new_database()),
                broker_url=broker.url_for(redis.url),
            )
            db = Database(settings.database_url)
            schema.upgrade(db)
            replica = Replica(settings, db, on_loopback=True)
            listener = socket.create_server((LOOPBACK, 0))
            url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
            thread = threading.Thread(target=replica.run, args=[[listener]], daemon=True)
            thread.start()
            try:
                with httpx.Client(base_url=url, timeout=60) as http:
                    yield SimpleNamespace(http=http, database=database, broker=broker)
            finally:
                replica.should_exit = True
                thread.join(20)

    return start


@pytest.fixture
def release():
    """An event for a call to hang on."""
    event = threading.Event()
    yield event
    event.set()


def wait_until_down(replica, parts):
    """Wait until /readyz names exactly `parts`. It must answer 200 all along."""

    def are_named():
        return replica.http.get("/readyz").raise_for_status().json()["down"] == parts

    until(are_named, f"/readyz names {parts}", timeout=20)


def test_a_replica_without_its_broker_and_storage_is_ready_and_names_them(start_replica, tmp_path):
    (tmp_path / "objects").write_text("A plain file, in which no folder can be made.")
    with start_replica() as replica:
        replica.broker.switch_to(SimpleNamespace(host=LOOPBACK, port=free_port()))
        wait_until_down(replica, ["broker", "storage"])
        assert replica.http.get("/v1/jobs").status_code == 200


@pytest.mark.slow
def test_a_hung_probe_is_replaced(start_replica, release, monkeypatch):
    probes = []

    def hang_the_first_time(*_):
        probes.append(1)
        if len(probes) == 1:
            release.wait()

    monkeypatch.setattr(Storage, "check_writable", hang_the_first_time)
    with start_replica() as replica:
        until(lambda: "storage" in replica.http.get("/readyz").text, "storage is down")
        until(lambda: "storage" not in replica.http.get("/readyz").text, "it is up", timeout=20)
        assert len(probes) == 2


@pytest.mark.slow
def test_a_silent_database_fails_readiness_but_not_liveness(start_replica):
    with start_replica() as replica:
        wait_until_down(replica, [])
        with replica.database.silent():
            ready, alive = replica.http.get("/readyz"), replica.http.get("/healthz")
        until(lambda: replica.http.get("/readyz").is_success, "it is ready again", timeout=20)
    assert (ready.status_code, ready.json()["code"]) == (503, "database_unavailable")
    assert alive.status_code == 200


@pytest.mark.slow
def test_a_stalled_scheduler_is_restarted_and_fails_liveness_until_it_works(
    start_replica, release, monkeypatch
):
    schedule, hung = scheduler.schedule, []

    def hang(*_):
        hung.append(threading.current_thread())
        release.wait()

    monkeypatch.setattr(scheduler, "schedule", hang)
    monkeypatch.setitem(Loop.__init__.__kwdefaults__, "stall_seconds", STALL_SECONDS)
    with start_replica() as replica:
        until(lambda: len(hung) > 1, "the scheduler is restarted", timeout=20)
        stalled = replica.http.get("/healthz")
        monkeypatch.setattr(scheduler, "schedule", schedule)
        until(lambda: replica.http.get("/healthz").is_success, "the scheduler works again")
    assert (stalled.status_code, stalled.json()["code"]) == (503, "loop_stalled")
    assert "scheduler" in stalled.json()["detail"]


@pytest.mark.slow
def test_a_cleaner_that_works_through_many_slow_calls_is_not_stalled(start_replica, monkeypatch):
    started, finished = [], threading.Event()

    def collect_slowly(_, storage):
        started.append(threading.current_thread())
        for _ in range(30):
            storage.delete_folder("nothing")
            time.sleep(STALL_SECONDS / 10)
        finished.set()

    monkeypatch.setattr(garbage, "collect", collect_slowly)
    monkeypatch.setattr(control_loops, "STORAGE_STALL_SECONDS", STALL_SECONDS)
    with start_replica() as replica:
        until(lambda: replica.http.get("/healthz").raise_for_status() and finished.is_set(), "done")
    assert len(started) == 1
