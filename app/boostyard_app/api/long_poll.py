"""Requests that wait for a job to end. They hold neither a thread nor a connection meanwhile."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from starlette.concurrency import run_in_threadpool

from boostyard.views import Job
from boostyard_app import signals

RECHECK_SECONDS = 5


class LongPolls:
    """Used from the event loop's thread alone."""

    def __init__(self) -> None:
        self._waiting: dict[str, set[asyncio.Event]] = {}
        self._closing = False

    def on_signal(self, topic: str) -> None:
        for event in self._waiting.get(topic, ()):
            event.set()

    def close(self) -> None:
        """Answer everyone now: an open request would hold up the server's shutdown."""
        self._closing = True
        for topic in self._waiting:
            self.on_signal(topic)

    async def wait(self, job_id: str, seconds: float, read: Callable[[], Job]) -> Job:
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        topic, ended = signals.job_ended(job_id), asyncio.Event()
        self._waiting.setdefault(topic, set()).add(ended)  # Before reading, to miss nothing.
        try:
            while True:
                ended.clear()
                job = await run_in_threadpool(read)
                remaining = deadline - clock()
                if job.state.is_final or remaining <= 0 or self._closing:
                    return job
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), min(remaining, RECHECK_SECONDS))
        finally:
            self._waiting[topic].remove(ended)
            if not self._waiting[topic]:
                del self._waiting[topic]
