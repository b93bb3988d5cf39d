"""Why a child died. Children never exit of their own accord, so every exit needs a cause."""

import signal
import time
from contextlib import suppress
from pathlib import Path

from boostyard.views import Notice
from boostyard_workers.ipc.failures import out_of_memory

OOM_COUNTERS = (Path("/sys/fs/cgroup/memory.events"), Path("/proc/vmstat"))
"""The container's own count of kills where there is one, and otherwise the machine's."""

TEARDOWN_SECONDS = 30
"""A large process is reaped some time after the kernel has counted its kill."""


class OomWatch:
    def __init__(self, counters: tuple[Path, ...] = OOM_COUNTERS) -> None:
        self._counters = counters
        self._count = self._read()
        self._unexplained_at: list[float] = []

    def poll(self) -> None:
        count, now = self._read(), time.monotonic()
        recent = [at for at in self._unexplained_at if now - at < TEARDOWN_SECONDS]
        self._unexplained_at = recent + [now] * (count - self._count)
        self._count = count

    def cause_of(self, exit_code: int, who: str) -> Notice:
        self.poll()
        if exit_code == -signal.SIGKILL and self._unexplained_at:
            self._unexplained_at.pop()
            return out_of_memory(f"The kernel killed {who} for lack of memory.")
        return Notice(code="rank_lost", message=f"The process of {who} {describe(exit_code)}.")

    def _read(self) -> int:
        for counter in self._counters:
            with suppress(OSError, KeyError):
                return int(dict(map(str.split, counter.read_text().splitlines()))["oom_kill"])
        return 0


def describe(exit_code: int) -> str:
    if exit_code < 0:
        return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with code {exit_code}"
