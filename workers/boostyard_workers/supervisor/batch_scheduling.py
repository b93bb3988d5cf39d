"""Choosing whether the ranks of a group run under Linux's `SCHED_BATCH` scheduling policy.

Under the normal policy, a rank that is woken by a peer takes over that peer's core, which slows
every round. `SCHED_BATCH` prevents that. But when other programs fill the cores, it makes a rank
wait for a time slice at every exchange with its peers, which is several times slower.
"""

import os
import time
from contextlib import suppress
from typing import Literal

import psutil

Mode = Literal["auto", "always", "never"]

MIN_SLACK_CORES = 0.4
SLACK_SHARE = 0.05
"""The cores may be overbooked by this much, so that a database or an API does not count as load."""


class BatchScheduling:
    """Measures how busy other programs keep the worker's cores, and sets the ranks' policy."""

    def __init__(self, mode: Mode) -> None:
        self._mode = mode
        self._normal_policy = os.sched_getscheduler(0)
        self._cores = os.sched_getaffinity(0)
        self._others_cores = 0.0
        """How many cores other programs kept busy between the last two measurements."""
        self._last = time.monotonic(), self._others_cpu_seconds(0)

    def measure(self, ranks_cpu_seconds: float) -> None:
        """Update the load, given the CPU time of all the ranks that this worker has ever run."""
        last_at, last_seconds = self._last
        self._last = at, seconds = time.monotonic(), self._others_cpu_seconds(ranks_cpu_seconds)
        self._others_cores = (seconds - last_seconds) / (at - last_at)

    def apply(self, pids: list[int], threads: int) -> None:
        """Set the policy of the processes `pids`. All the worker's ranks have `threads` threads."""
        use_batch = self._mode == "always" or (
            self._mode == "auto" and has_room(threads, self._others_cores, len(self._cores))
        )
        policy = os.SCHED_BATCH if use_batch else self._normal_policy
        for pid in pids:
            # Each thread has its own policy. A thread or the whole process may have just ended.
            with suppress(OSError):
                for thread_id in map(int, os.listdir(f"/proc/{pid}/task")):  # noqa: PTH208
                    os.sched_setscheduler(thread_id, policy, os.sched_param(0))

    def _others_cpu_seconds(self, ranks_cpu_seconds: float) -> float:
        times = psutil.cpu_times(percpu=True)
        # Some containers show only their own cores, numbered from 0.
        own_cores = (
            [times[core] for core in self._cores] if max(self._cores) < len(times) else times
        )
        busy_seconds = sum(core.user + core.nice + core.system for core in own_cores)
        return busy_seconds - ranks_cpu_seconds - time.process_time()


def has_room(threads: int, others_cores: float, cores: int) -> bool:
    """Return whether each of the ranks' threads can have a core that other programs leave free.

    The ranks of another worker on the same machine count as other programs.
    """
    return min(threads, cores) + others_cores <= cores + max(MIN_SLACK_CORES, cores * SLACK_SHARE)
