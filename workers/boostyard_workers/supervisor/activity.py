"""Tells a frozen rank from a slow one: a slow one uses CPU time, or has something to say."""

import time
from contextlib import suppress

import psutil

from boostyard_app.common.messages import Activity

NOTICEABLE_CPU_SECONDS = 0.1
SUSPENDED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


class ActivityMeter:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cpu_seconds = 0.0
        self._active_at = self._awake_at = time.monotonic()

    def record_activity(self) -> None:
        self._active_at = time.monotonic()

    def measure(self) -> Activity:
        now = time.monotonic()
        with suppress(psutil.Error):  # It has just died, and the supervisor will say so.
            process = psutil.Process(self._pid)
            times = process.cpu_times()
            if times.user + times.system - self._cpu_seconds >= NOTICEABLE_CPU_SECONDS:
                self._cpu_seconds, self._active_at = times.user + times.system, now
            if process.status() not in SUSPENDED:
                self._awake_at = now
        return Activity(
            idle_seconds=max(0, now - self._active_at), suspended_seconds=now - self._awake_at
        )
