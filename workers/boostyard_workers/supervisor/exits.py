"""Explaining why a child process died.

A child never exits by itself, so any exit that the worker did not cause is a fault.
"""

import signal
import time
from pathlib import Path

from boostyard.views import Notice
from boostyard_workers.ipc.failures import out_of_memory
from boostyard_workers.supervisor import cgroups

OOM_MATCH_SECONDS = 30
"""How long after an out-of-memory kill a child's death may still be attributed to that kill.

A large process is reaped some time after the kernel has counted the kill.
"""


class OomWatch:
    """Watches the kernel's count of out-of-memory kills, to tell them from other SIGKILLs."""

    def __init__(self, counters: tuple[Path, ...] | None = None) -> None:
        self._counters = counters or _oom_counters()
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
            if (count := cgroups.counters(counter).get("oom_kill")) is not None:
                return count
        return 0


def _oom_counters() -> tuple[Path, ...]:
    """Return the files that may count kills: the nearest cgroup's first, the machine's last."""
    names = "memory.events", "memory.oom_control"  # Of cgroup versions 2 and 1.
    of_cgroups = [folder / name for folder in cgroups.folders("memory") for name in names]
    return *of_cgroups, Path("/proc/vmstat")


def describe(exit_code: int) -> str:
    """Describe an exit code as the end of a sentence, such as "exited with code 1"."""
    if exit_code < 0:
        return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with code {exit_code}"
