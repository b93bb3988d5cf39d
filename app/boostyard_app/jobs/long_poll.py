"""Long polls: requests that wait for a job to end.

A waiting request holds neither a thread nor a database connection.
"""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool

from boostyard.views import Job
from boostyard_app.db import notifications
from boostyard_app.db.database import TRANSIENT_ERRORS, Database
from boostyard_app.jobs import job_views

RECHECK_SECONDS = 2


class LongPolls:
    """The long polls that are open on this replica.

    This class is not thread-safe, so call its methods only from the event loop's thread.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._waiting: dict[str, set[asyncio.Event]] = {}
        """One event for each waiting request, by job id."""
        self._closing = False

    def on_notification(self, topic: str) -> None:
        """Wake the requests for a job if `topic` announces that the job has ended."""
        self._wake(topic.removeprefix(notifications.job_ended("")))

    def close(self) -> None:
        """Make every waiting request respond now, since open requests block uvicorn's shutdown."""
        self._closing = True
        for job_id in self._waiting:
            self._wake(job_id)

    async def recheck_periodically(self) -> None:
        """Periodically wake the requests whose jobs have ended, in case a notification was lost.

        One query covers all the waiting requests.
        """
        while not self._closing:
            await asyncio.sleep(RECHECK_SECONDS)
            if job_ids := set(self._waiting):
                # If the database is down, every request is woken, fails to read its job, and
                # responds with a 503.
                with suppress(*TRANSIENT_ERRORS):
                    job_ids -= await run_in_threadpool(
                        job_views.unfinished_among, self._db, job_ids
                    )
                for job_id in job_ids:
                    self._wake(job_id)

    async def wait(self, job_id: str, seconds: float) -> Job:
        """Return the job once it has ended, `seconds` have passed, or the server shuts down."""
        clock = asyncio.get_running_loop().time
        deadline, ended = clock() + seconds, asyncio.Event()
        # Register before reading the job, so that a notification just after the read is not lost.
        self._waiting.setdefault(job_id, set()).add(ended)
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
