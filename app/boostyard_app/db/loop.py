"""Background loops, such as the scheduler, which run when woken and otherwise on a timer."""

import sys
import threading
import time
import traceback
from collections.abc import Callable

import structlog

from boostyard_app.db import database
from boostyard_app.db.progress import WatchedThread

CPU_SHARE = 0.2
"""The fraction of one core that a throttled loop may use on average."""
BURST_SECONDS = 0.5
"""How much CPU time a throttled loop may use beyond its share before it has to sleep."""
STALL_SECONDS = 120
"""How long a step may go without progress. A database call fails sooner, even in an outage."""
MAX_ABANDONED_THREADS = 3
"""A stalled thread cannot be killed, and may hold a pooled connection, so few are left behind."""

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
        stall_seconds: float = STALL_SECONDS,
    ) -> None:
        """Create a loop that calls `step` whenever it is woken, or else after `interval` seconds.

        `step` may return a number of seconds, to be called again sooner than `interval`. If
        `throttled` is true, the loop is limited to `CPU_SHARE` of a core. A step has stalled once
        it has gone `stall_seconds` without a call of `progress.note`.
        """
        self.name = name
        self._step = step
        self._interval = interval
        self._throttled = throttled
        self._stall_seconds = stall_seconds
        self._woken = threading.Event()
        self._stopped = False
        self._thread = self._new_thread()
        self._abandoned: list[WatchedThread] = []
        self._restarted_at: float | None = None
        """When a stalled thread was replaced, or None once its replacement has finished a step."""

    @property
    def is_stalled(self) -> bool:
        """Whether the step is stuck, or was restarted and has yet to show that this helped."""
        progress_at, restarted_at = self._thread.progress_at, self._restarted_at
        if self._is_stuck():
            return True
        # A new thread may get as far as the old one and stick there, so a little progress is not
        # enough.
        return restarted_at is not None and (progress_at or 0) < restarted_at + self._stall_seconds

    def restart_if_stalled(self) -> None:
        """Abandon a stuck thread, and run the step on a new one.

        The old thread may still finish its step, so use this only if two steps may run at once.
        """
        self._abandoned = [thread for thread in self._abandoned if thread.is_alive()]
        if not self._is_stuck() or len(self._abandoned) >= MAX_ABANDONED_THREADS:
            return
        frame = sys._current_frames().get(self._thread.ident or 0)
        stack = "".join(traceback.format_stack(frame)) if frame else None
        log.error("restarting a stalled loop", loop=self.name, stack=stack)
        self._abandoned.append(self._thread)
        self._restarted_at = time.monotonic()
        self._thread = self._new_thread()
        self._thread.start()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """Run the step at once or, if it is already running, again as soon as it ends."""
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()
        self._thread.join(timeout=2)

    def _new_thread(self) -> WatchedThread:
        thread: WatchedThread = WatchedThread(
            target=lambda: self._run(thread), name=self.name, daemon=True
        )
        return thread

    def _is_stuck(self) -> bool:
        progress_at = self._thread.progress_at
        return progress_at is not None and time.monotonic() - progress_at > self._stall_seconds

    def _run(self, thread: WatchedThread) -> None:
        in_outage = False
        throttle = _Throttle(longest_sleep=self._interval)
        while not self._stopped and thread is self._thread:
            if self._throttled:
                throttle.sleep_if_over_share()
            self._woken.clear()
            requested_delay = None
            thread.progress_at = time.monotonic()
            try:
                requested_delay = self._step()
                in_outage = False
            except database.TRANSIENT_ERRORS as error:
                if not in_outage:  # Log each outage once, and not at every step.
                    log.warning(
                        "database unavailable", loop=self.name, cause=database.describe(error)
                    )
                in_outage = True
            except Exception:
                log.exception("step failed", loop=self.name)
            thread.progress_at = None
            if thread is not self._thread:
                return
            self._restarted_at = None
            self._woken.wait(
                self._interval if requested_delay is None else min(requested_delay, self._interval)
            )


class _Throttle:
    """Limits one thread to `CPU_SHARE` of a core.

    Python runs one thread at a time, so a loop that is woken constantly would otherwise slow down
    the API's requests.
    """

    def __init__(self, longest_sleep: float) -> None:
        self._longest_sleep = longest_sleep
        self._excess_cpu_seconds = self._last_cpu_time = self._last_measured_at = 0.0

    def sleep_if_over_share(self) -> None:
        cpu_time, measured_at = time.thread_time(), time.monotonic()
        allowed_cpu_seconds = (measured_at - self._last_measured_at) * CPU_SHARE
        self._excess_cpu_seconds = max(
            0.0, self._excess_cpu_seconds + cpu_time - self._last_cpu_time - allowed_cpu_seconds
        )
        self._last_cpu_time, self._last_measured_at = cpu_time, measured_at
        if self._excess_cpu_seconds > BURST_SECONDS:
            seconds = (self._excess_cpu_seconds - BURST_SECONDS) / CPU_SHARE
            time.sleep(min(seconds, self._longest_sleep))
