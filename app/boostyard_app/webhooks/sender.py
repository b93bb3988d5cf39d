"""The part of an API replica that sends webhook deliveries.

A control loop calls `Sender.step`, which does all the work on the database and never waits for a
receiver. The tries run on an event loop in another thread, where a slow one costs only a socket.
"""

import asyncio
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta

import structlog

from boostyard.views import Notice
from boostyard_app.common.settings import Settings
from boostyard_app.db.database import TRANSIENT_ERRORS, Database
from boostyard_app.webhooks import leases
from boostyard_app.webhooks.leases import Lease, Outcome
from boostyard_app.webhooks.posting import Poster

TRIES_PER_WEBHOOK = 4
"""How many tries to one webhook a replica runs at once."""
BUSY_TRIES = 256
"""With this many tries running, a replica saves sockets by allowing each webhook only one."""
TIMEOUTS_PER_LEASE = 2
"""A lease outlasts its try's deadline, so that there is time to record the outcome."""
STOP_SECONDS = 2

log = structlog.get_logger()


class Sender:
    def __init__(self, settings: Settings, db: Database, on_try_ended: Callable[[], None]) -> None:
        """Create a sender. `on_try_ended` should arrange for `step` to be called again soon."""
        self._db = db
        self._on_try_ended = on_try_ended
        self._poster = Poster(settings)
        self._lease_time = timedelta(seconds=settings.webhook_timeout_seconds * TIMEOUTS_PER_LEASE)
        self._event_loop = asyncio.new_event_loop()
        self._tries: dict[Future[Outcome], Lease] = {}
        """The tries whose outcome has not been recorded yet."""

    def start(self) -> None:
        threading.Thread(target=self._event_loop.run_forever, name="posting", daemon=True).start()

    def step(self) -> None:
        """Record the tries that have ended, and start tries for the deliveries that are due."""
        self._record_ended_tries()
        running = Counter(lease.webhook_id for lease in self._tries.copy().values())
        limit = TRIES_PER_WEBHOOK if running.total() < BUSY_TRIES else 1
        for lease in leases.claim(self._db, self._lease_time, lambda id: limit - running[id]):
            future = asyncio.run_coroutine_threadsafe(self._try(lease), self._event_loop)
            self._tries[future] = lease
            future.add_done_callback(lambda _: self._on_try_ended())

    def stop(self) -> None:
        """Cancel the running tries, and hand their deliveries back for another replica to send."""
        for future in self._tries.copy():
            future.cancel()

        def hand_back() -> None:
            with suppress(*TRANSIENT_ERRORS):
                self._record_ended_tries()

        # Shutdown does not wait long for the database, because the leases run out in any case.
        thread = threading.Thread(target=hand_back, daemon=True)
        thread.start()
        thread.join(STOP_SECONDS)

    async def _try(self, lease: Lease) -> Outcome:
        try:
            return await self._poster.post(lease)
        except Exception as error:
            # The error's message is left out, because it may quote the URL.
            stack = "".join(traceback.format_tb(error.__traceback__))
            log.error("webhook try crashed", error=type(error).__name__, stack=stack)
            message = "This is a bug in Boostyard; its log has the details."
            return Outcome(Notice(code="internal_error", message=message))

    def _record_ended_tries(self) -> None:
        """Record outcomes. If the database is down, they are kept for the next step."""
        for future, lease in self._tries.copy().items():
            if future.done():
                outcome = Outcome(leases.INTERRUPTED) if future.cancelled() else future.result()
                leases.release(self._db, lease, outcome)
                self._tries.pop(future, None)
