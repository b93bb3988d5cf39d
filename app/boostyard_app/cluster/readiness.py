"""The readiness check: whether the database, the broker and storage each respond."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated

import structlog
from fastapi import Depends, Request
from sqlalchemy import select

from boostyard_app.broker import celery_app
from boostyard_app.db.database import TRANSIENT_ERRORS, Database, describe
from boostyard_app.storage.objects import Storage

PROBE_TIMEOUT_SECONDS = 3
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
            "database": lambda: db.fetch_all(select(1)),
            "broker": lambda: celery_app.check_broker(celery),
            "storage": self._check_storage,
        }
        self._latest_probes: dict[str, asyncio.Task[bool]] = {}
        """The most recent probe of each dependency, which may still be running."""

    async def unavailable_dependencies(self) -> list[str]:
        """Return the names of the dependencies whose probes fail or do not finish in time."""
        for name in self._probes:
            # Concurrent requests share one probe. `/readyz` needs no API key, so otherwise anyone
            # could start any number of probes.
            if name not in self._latest_probes or self._latest_probes[name].done():
                self._latest_probes[name] = asyncio.create_task(
                    asyncio.to_thread(self._run_probe, name)
                )
        probes = dict(self._latest_probes)
        await asyncio.wait(probes.values(), timeout=PROBE_TIMEOUT_SECONDS)
        return [name for name, probe in probes.items() if not (probe.done() and probe.result())]

    def _check_storage(self) -> None:
        if time.monotonic() < self._next_write:
            self._storage.check_reachable(self._prefix)
        else:
            self._storage.check_writable(self._prefix)
            self._next_write = time.monotonic() + WRITE_PROBE_INTERVAL_SECONDS

    def _run_probe(self, name: str) -> bool:
        """Probe one dependency and return whether it responded. A failure is logged."""
        try:
            self._probes[name]()
        except (*TRANSIENT_ERRORS, celery_app.BrokerDown, OSError) as error:
            log.warning(f"{name} unavailable", cause=describe(error))
            return False
        return True


async def _readiness(request: Request) -> Readiness:
    readiness: Readiness = request.app.state.readiness
    return readiness


ReadinessDep = Annotated[Readiness, Depends(_readiness)]
