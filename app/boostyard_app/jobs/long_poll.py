"""Requests that wait for a job to end. They hold neither a thread nor a connection meanwhile."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool

from boostyard.views import Job
from boostyard_app.db import notifications
from boostyard_app.db.database import OUTAGES, Database
from boostyard_app.jobs import job_views

RECHECK_SECONDS = 2


class LongPolls:
    """Used from the event loop's thread alone."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._waiting: dict[str, set[asyncio.Event]] = {}
        self._closing = False

    def on_notification(self, topic: str) -> None:
        self._wake(topic.removeprefix(notifications.job_ended("")))

    def close(self) -> None:
        """Answer everyone now: an open request would hold up the server's shutdown."""
        self._closing = True
        for job_id in self._waiting:
            self._wake(job_id)

    async def recheck_periodically(self) -> None:
        """One query serves all who wait."""
        while not self._closing:
            await asyncio.sleep(RECHECK_SECONDS)
            if job_ids := set(self._waiting):
                with suppress(*OUTAGES):  # Then each is woken, and answered 503.
                    job_ids -= await run_in_threadpool(
                        job_views.unfinished_among, self._db, job_ids
                    )
                for job_id in job_ids:
                    self._wake(job_id)

    async def wait(self, job_id: str, seconds: float) -> Job:
        clock = asyncio.get_running_loop().time
        deadline, ended = clock() + seconds, asyncio.Event()
        self._waiting.setdefault(job_id, set()).add(ended)  # Before reading, to miss nothing.
        try:
            while True:
                ended.clear()
                job = await run_in_threadpool(job_views.get, self._db, job_id)
                remaining = deadline - clock()
                if job.state.is_final or remaining <= 0 or self._closing:
                    return job
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), remaining)
        finally:
            self._waiting[job_id].remove(ended)
            if not self._waiting[job_id]:
                del self._waiting[job_id]

    def _wake(self, job_id: str) -> None:
        for event in self._waiting.get(job_id, ()):
            event.set()


async def _long_polls(request: Request) -> LongPolls:
    long_polls: LongPolls = request.app.state.long_polls
    return long_polls


LongPollsDep = Annotated[LongPolls, Depends(_long_polls)]
