"""Background loops, such as the scheduler, which run when woken and otherwise on a timer."""

import threading
import time
from collections.abc import Callable

import structlog

from boostyard_app.db import database

CPU_SHARE = 0.2
"""The fraction of one core that a throttled loop may use on average."""
BURST_SECONDS = 0.5
"""How much CPU time a throttled loop may use beyond its share before it has to sleep."""

log = structlog.get_logger()


class Loop:
    """Calls a step function repeatedly on its own thread, and logs any error without stopping."""

    def __init__(
        self,
        name: str,
        step: Callable[[], float | None],
        interval: float,
        *,
        throttled: bool = False,
    ) -> None:
        """Create a loop that calls `step` whenever it is woken, or else after `interval` seconds.

        `step` may return a number of seconds, to be called again sooner than `interval`. If
        `throttled` is true, the loop is limited to `CPU_SHARE` of a core.
        """
        self._throttled = throttled
        self._excess_cpu_seconds = self._last_cpu_time = self._last_measured_at = 0.0
        self._name = name
        self._step = step
        self._interval = interval
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """Run the step at once or, if it is already running, again as soon as it ends."""
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()
        self._thread.join(timeout=2)

    def _throttle(self) -> None:
        """Sleep if this thread has used more than its share of CPU time.

        Python runs one thread at a time, so a loop that is woken constantly would otherwise slow
        down the API's requests.
        """
        cpu_time, measured_at = time.thread_time(), time.monotonic()
        allowed_cpu_seconds = (measured_at - self._last_measured_at) * CPU_SHARE
        self._excess_cpu_seconds = max(
            0.0, self._excess_cpu_seconds + cpu_time - self._last_cpu_time - allowed_cpu_seconds
        )
        self._last_cpu_time, self._last_measured_at = cpu_time, measured_at
        if self._excess_cpu_seconds > BURST_SECONDS:
            time.sleep(min((self._excess_cpu_seconds - BURST_SECONDS) / CPU_SHARE, self._interval))

    def _run(self) -> None:
        in_outage = False
        while not self._stopped:
            if self._throttled:
                self._throttle()
            self._woken.clear()
            requested_delay = None
            try:
                requested_delay = self._step()
                in_outage = False
            except database.TRANSIENT_ERRORS as error:
                if not in_outage:  # Log each outage once, and not at every step.
                    log.warning(
                        "database unavailable", loop=self._name, cause=database.describe(error)
                    )
                in_outage = True
            except Exception:
                log.exception("step failed", loop=self._name)
            self._woken.wait(
                self._interval if requested_delay is None else min(requested_delay, self._interval)
            )
