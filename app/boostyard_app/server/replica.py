"""One API replica: a uvicorn server, with the control loops running in the same process."""

import asyncio
import socket
from contextlib import suppress

import uvicorn

from boostyard_app.cluster.readiness import Readiness
from boostyard_app.common.settings import Settings
from boostyard_app.db import notifications
from boostyard_app.db.database import Database
from boostyard_app.jobs.long_poll import LongPolls
from boostyard_app.server.app import create_app
from boostyard_app.server.control_loops import ControlLoops
from boostyard_app.storage.objects import Storage
from boostyard_app.web.dependencies import Service
from boostyard_app.web.request_logging import RequestLogging

SHUTDOWN_GRACE_SECONDS = 10
KEEP_ALIVE_SECONDS = 75
"""Longer than clients and load balancers keep an idle connection, so that the server never closes a
connection that they are about to reuse."""


class Replica(uvicorn.Server):
    """A uvicorn server that also starts and stops the control loops and the long polls."""

    def __init__(self, settings: Settings, db: Database, *, on_loopback: bool) -> None:
        storage = Storage(settings.storage_url)
        readiness = Readiness(db, settings.broker_url, storage)
        self._service = Service(settings, db, storage, on_loopback)
        self._long_polls = LongPolls(db)
        self._control = ControlLoops(settings, db, storage)
        app = create_app(self._service, self._long_polls, readiness)
        app.state.stalled_loops = self._control.stalled
        config = uvicorn.Config(
            RequestLogging(app),
            ws="none",
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_GRACE_SECONDS,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        event_loop = asyncio.get_running_loop()

        def on_notification(topic: str) -> None:
            self._control.on_notification(topic)
            if not topic.startswith(notifications.job_ended("")):
                return
            # This callback runs on the listener's thread, which may outlive the event loop.
            # Scheduling a call raises RuntimeError once the event loop has closed.
            with suppress(RuntimeError):
                event_loop.call_soon_threadsafe(self._long_polls.on_notification, topic)

        self._stop_listening = notifications.listen(self._service.db, on_notification)
        self._control.start()
        self._rechecks = asyncio.create_task(self._long_polls.recheck_periodically())
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._long_polls.close()
        await super().shutdown(sockets)
        self._control.stop()
        self._stop_listening()
