"""Measuring a rank's activity, so that the service can tell a frozen rank from a slow one.

A slow rank still uses CPU time, sends reports or prints output. A frozen rank does none of these.
"""

import time
from contextlib import suppress

import psutil

from boostyard_app.common.messages import Activity

NOTICEABLE_CPU_SECONDS = 0.1
"""How much more CPU time a process must use before that counts as activity."""
SUSPENDED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


class ActivityMeter:
    """Tracks how long one process has been idle, and how long it has been suspended."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cpu_seconds = 0.0
        self._active_at = self._not_suspended_at = time.monotonic()

    def record_activity(self) -> None:
        """Note that the rank has just sent a report or printed output."""
        self._active_at = time.monotonic()

    def measure(self) -> Activity:
        now = time.monotonic()
        # psutil raises if the process has just died, which the supervisor reports separately.
        with suppress(psutil.Error):
            process = psutil.Process(self._pid)
            times = process.cpu_times()
            if times.user + times.system - self._cpu_seconds >= NOTICEABLE_CPU_SECONDS:
                self._cpu_seconds, self._active_at = times.user + times.system, now
            if process.status() not in SUSPENDED:
                self._not_suspended_at = now
        return Activity(
            idle_seconds=max(0, now - self._active_at),
            suspended_seconds=now - self._not_suspended_at,
        )
