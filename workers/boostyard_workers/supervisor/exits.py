"""Explaining why a child process died.

A child never exits by itself, so any exit that the worker did not cause is a fault.
"""

import signal
import time
from contextlib import suppress
from pathlib import Path

from boostyard.views import Notice
from boostyard_workers.ipc.failures import out_of_memory

OOM_COUNTERS = (Path("/sys/fs/cgroup/memory.events"), Path("/proc/vmstat"))
"""Files that count out-of-memory kills: the container's if it exists, or else the machine's."""

OOM_MATCH_SECONDS = 30
"""How long after an out-of-memory kill a child's death may still be attributed to that kill.

A large process is reaped some time after the kernel has counted the kill.
"""


class OomWatch:
    """Watches the kernel's count of out-of-memory kills, to tell them from other SIGKILLs."""

    def __init__(self, counters: tuple[Path, ...] = OOM_COUNTERS) -> None:
        self._counters = counters
        self._count = self._read_kill_count()
        self._unmatched_kill_times: list[float] = []

    def poll(self) -> None:
        """Note the time of each new kill, and forget kills that are too old to match a death."""
        count, now = self._read_kill_count(), time.monotonic()
        recent = [
            seen_at for seen_at in self._unmatched_kill_times if now - seen_at < OOM_MATCH_SECONDS
        ]
        self._unmatched_kill_times = recent + [now] * (count - self._count)
        self._count = count

    def cause_of(self, exit_code: int, child_name: str) -> Notice:
        """Return why a child died. Each counted kill explains at most one death by SIGKILL."""
        self.poll()
        if exit_code == -signal.SIGKILL and self._unmatched_kill_times:
            self._unmatched_kill_times.pop()
            return out_of_memory(f"The kernel killed {child_name} for lack of memory.")
        return Notice(
            code="rank_lost", message=f"The process of {child_name} {describe(exit_code)}."
        )

    def _read_kill_count(self) -> int:
        for counter in self._counters:
            with suppress(OSError, KeyError):
                return int(dict(map(str.split, counter.read_text().splitlines()))["oom_kill"])
        return 0


def describe(exit_code: int) -> str:
    """Describe an exit code as the end of a sentence, such as "exited with code 1"."""
    if exit_code < 0:
        return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with code {exit_code}"
