"""Whether the database, the broker and storage each answer."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated

import structlog
from fastapi import Depends, Request
from sqlalchemy import select

from boostyard_app.broker import celery_app
from boostyard_app.db.database import OUTAGES, Database, describe
from boostyard_app.storage.objects import Storage

PATIENCE_SECONDS = 3
WRITE_EVERY_SECONDS = 60
"""S3 charges for each write, and a versioned bucket keeps it."""

log = structlog.get_logger()


class Readiness:
    """Used from the event loop's thread alone."""

    def __init__(self, db: Database, broker_url: str, storage: Storage) -> None:
        celery = celery_app.make_celery(broker_url)
        self._storage, self._prefix = storage, db.cluster_id
        self._next_write = time.monotonic()
        self._probes: dict[str, Callable[[], object]] = {
            "database": lambda: db.fetch_all(select(1)),
            "broker": lambda: celery_app.check_broker(celery),
            "storage": self._check_storage,
        }
        self._latest: dict[str, asyncio.Task[bool]] = {}

    async def parts_down(self) -> list[str]:
        for part in self._probes:
            # Anyone may ask, so those who ask at once share a probe.
            if part not in self._latest or self._latest[part].done():
                self._latest[part] = asyncio.create_task(asyncio.to_thread(self._answers, part))
        probes = dict(self._latest)
        await asyncio.wait(probes.values(), timeout=PATIENCE_SECONDS)
        return [part for part, probe in probes.items() if not (probe.done() and probe.result())]

    def _check_storage(self) -> None:
        if time.monotonic() < self._next_write:
            self._storage.check_reachable(self._prefix)
        else:
            self._storage.check_writable(self._prefix)
            self._next_write = time.monotonic() + WRITE_EVERY_SECONDS

    def _answers(self, part: str) -> bool:
        try:
            self._probes[part]()
        except (*OUTAGES, celery_app.BrokerDown, OSError) as error:
            log.warning(f"{part} unavailable", cause=describe(error))
            return False
        return True


async def _readiness(request: Request) -> Readiness:
    readiness: Readiness = request.app.state.readiness
    return readiness


ReadinessDep = Annotated[Readiness, Depends(_readiness)]
