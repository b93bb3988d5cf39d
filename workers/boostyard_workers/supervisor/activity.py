"""Measuring a rank's activity, so that the service can tell a frozen rank from a slow one.

A slow rank still uses CPU time, sends reports or prints output. A frozen rank does none of these.
"""

import time
from contextlib import suppress

import psutil

from boostyard_app.common.messages import Activity
from boostyard_workers.ipc.process_memory import private_memory_bytes

NOTICEABLE_CPU_SECONDS = 0.1
"""How much more CPU time a process must use before that counts as activity."""
SUSPENDED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


class ActivityMeter:
    """Tracks how long one process has been idle or suspended, and what it uses."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cpu_seconds = self._cpu_seconds_when_active = self._earlier_cpu_seconds = 0.0
        self._earlier_cpu_seconds, self._cpu_seconds = self.cpu_seconds(), 0.0
        """The CPU time of the process's earlier tasks."""
        self._active_at = self._not_suspended_at = time.monotonic()

    def record_activity(self) -> None:
        """Note that the rank has just sent a report or printed output."""
        self._active_at = time.monotonic()

    def cpu_seconds(self) -> float:
        """Return the rank's CPU time, or the last reading if the process has exited."""
        # psutil raises if the process has just died, which the supervisor reports separately.
        with suppress(psutil.Error):
            times = psutil.Process(self._pid).cpu_times()
            self._cpu_seconds = times.user + times.system - self._earlier_cpu_seconds
        return self._cpu_seconds

    def memory_bytes(self) -> int:
        return private_memory_bytes(self._pid)

    def measure(self) -> Activity:
        now = time.monotonic()
        cpu_seconds = self.cpu_seconds()
        if cpu_seconds - self._cpu_seconds_when_active >= NOTICEABLE_CPU_SECONDS:
            self._cpu_seconds_when_active, self._active_at = cpu_seconds, now
        with suppress(psutil.Error):
            if psutil.Process(self._pid).status() not in SUSPENDED:
                self._not_suspended_at = now
        return Activity(
            idle_seconds=max(0, now - self._active_at),
            suspended_seconds=now - self._not_suspended_at,
        )
