"""The readiness check: whether the database, the broker and storage each respond."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Annotated

import structlog
from fastapi import Depends, Request
from sqlalchemy import select

from boostyard_app.broker import celery_app
from boostyard_app.db.database import Database, describe
from boostyard_app.storage.objects import Storage

DATABASE = "database"
"""The only dependency without which a replica can neither accept nor show jobs."""
PROBE_TIMEOUT_SECONDS = 3
BRIEF_WAIT_SECONDS = 0.5
"""How long a check waits for the broker and storage, before it uses their previous results. A load
balancer may allow a check only one second, and must not drop a replica because storage is slow."""
WRITE_PROBE_INTERVAL_SECONDS = 60
"""How often the storage probe writes an object. Other probes only check that storage is reachable,
because S3 charges for each write and a versioned bucket keeps every version."""

log = structlog.get_logger()


class Readiness:
    """Probes the services that this replica depends on.

    This class is not thread-safe, so call its public method only from the event loop's thread.
    """

    def __init__(self, db: Database, broker_url: str, storage: Storage) -> None:
        celery = celery_app.make_celery(broker_url)
        self._storage, self._prefix = storage, db.cluster_id
        self._next_write = time.monotonic()
        self._probes: dict[str, Callable[[], object]] = {
            # The pool gives out no connection to a read-only server, so a query is enough.
            DATABASE: lambda: db.fetch_all(select(1)),
            "broker": lambda: celery_app.check_broker(celery),
            "storage": self._check_storage,
        }
        self._latest_probes: dict[str, asyncio.Task[None]] = {}
        """The most recent probe of each dependency, which may still be running."""
        self._down: set[str] = set()

    async def unavailable_dependencies(self) -> list[str]:
        """Return the names of the dependencies whose last probes failed or timed out."""
        for name in self._probes:
            # Concurrent requests share one probe. `/readyz` needs no API key, so otherwise anyone
            # could start any number of probes.
            if name not in self._latest_probes or self._latest_probes[name].done():
                self._latest_probes[name] = asyncio.create_task(self._run_probe(name))
        probes = dict(self._latest_probes)
        await asyncio.wait(probes.values(), timeout=BRIEF_WAIT_SECONDS)
        await asyncio.shield(probes[DATABASE])
        return [name for name in probes if name in self._down]

    def _check_storage(self) -> None:
        if time.monotonic() < self._next_write:
            self._storage.check_reachable(self._prefix)
        else:
            self._storage.check_writable(self._prefix)
            self._next_write = time.monotonic() + WRITE_PROBE_INTERVAL_SECONDS

    async def _run_probe(self, name: str) -> None:
        """Probe one dependency, and record whether it responded. A failure is logged.

        An overdue probe's thread is abandoned, so that the next check starts a new probe.
        """
        try:
            await asyncio.wait_for(_on_new_thread(self._probes[name]), PROBE_TIMEOUT_SECONDS)
        except Exception as error:
            cause = describe(error) or f"no answer within {PROBE_TIMEOUT_SECONDS} s"
            log.warning(f"{name} unavailable", cause=cause)
            self._down.add(name)
        else:
            self._down.discard(name)


def _on_new_thread(call: Callable[[], object]) -> asyncio.Future[object]:
    """Run `call` on a daemon thread. A hung call would fill a pool, and delay the exit."""
    future: Future[object] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="probe", daemon=True).start()
    return asyncio.wrap_future(future)


async def _readiness(request: Request) -> Readiness:
    readiness: Readiness = request.app.state.readiness
    return readiness


ReadinessDep = Annotated[Readiness, Depends(_readiness)]
