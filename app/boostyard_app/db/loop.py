"""A duty that runs on its own thread: at once when woken, and otherwise on a timer."""

import threading
import time
from collections.abc import Callable

import structlog

from boostyard_app.db import database

SHARE_OF_A_CORE = 0.2
BURST_SECONDS = 0.5
"""A loop that is woken without pause works off this much, and then keeps to its share."""

log = structlog.get_logger()


class Loop:
    def __init__(
        self, name: str, step: Callable[[], float | None], interval: float, *, yields: bool = False
    ) -> None:
        """`step` may return the seconds after which it wants to run again, if that is sooner."""
        self._yields = yields
        self._debt = self._spent = self._counted_at = 0.0
        self._name = name
        self._step = step
        self._interval = interval
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()
        self._thread.join(timeout=2)

    def _rest(self) -> None:
        """Python runs one thread at a time, and requests must have their turn."""
        spent, at = time.thread_time(), time.monotonic()
        earned = (at - self._counted_at) * SHARE_OF_A_CORE
        self._debt = max(0.0, self._debt + spent - self._spent - earned)
        self._spent, self._counted_at = spent, at
        if self._debt > BURST_SECONDS:
            time.sleep(min((self._debt - BURST_SECONDS) / SHARE_OF_A_CORE, self._interval))

    def _run(self) -> None:
        in_outage = False
        while not self._stopped:
            if self._yields:
                self._rest()
            self._woken.clear()
            sooner = None
            try:
                sooner = self._step()
                in_outage = False
            except database.OUTAGES as error:
                if not in_outage:
                    log.warning(
                        "database unavailable", loop=self._name, cause=database.describe(error)
                    )
                in_outage = True
            except Exception:
                log.exception("step failed", loop=self._name)
            self._woken.wait(self._interval if sooner is None else min(sooner, self._interval))
