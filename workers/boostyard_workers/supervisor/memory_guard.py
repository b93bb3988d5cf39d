"""Ending one rank before the kernel kills the whole worker for lack of memory.

The kernel normally kills a single child, which the worker then reports. But in a cgroup with
`memory.oom.group`, which Kubernetes sets on every container, it kills all the processes at once.
"""

from collections.abc import Collection
from pathlib import Path

import psutil
import structlog

from boostyard_workers.ipc.failures import out_of_memory
from boostyard_workers.supervisor import cgroups
from boostyard_workers.supervisor.running_rank import RunningRank

CHECK_SECONDS = 0.05
MARGIN_SHARE = 0.05
MAX_MARGIN_BYTES = 1 << 30
"""The margin has to cover only what the ranks can allocate between two checks."""
RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")
"""The caches in `memory.stat` that the kernel frees instead of killing. They exclude tmpfs."""

log = structlog.get_logger()


class MemoryGuard:
    """Watches the memory limits at which the kernel would kill the worker with its children."""

    def __init__(self) -> None:
        folders = cgroups.folders("memory")
        groups = [each for each in folders if cgroups.number(each / "memory.oom.group") == 1]
        # At the limit of a cgroup below the group, the kernel still kills only one process.
        self._folders = folders[folders.index(groups[0]) :] if groups else []
        if groups:
            log.warning(
                "memory.oom.group is set, so the kernel would kill this worker together with a "
                "rank that runs out of memory. The worker will try to end that rank first. On "
                "Kubernetes, set singleProcessOOMKill in the kubelet's configuration."
            )

    @property
    def is_needed(self) -> bool:
        return bool(self._folders)

    def check(self, ranks: Collection[RunningRank]) -> None:
        """End the rank that is furthest over its reservation, if memory has nearly run out."""
        if not ranks or any(rank.is_ending for rank in ranks):  # An ending rank frees its memory.
            return
        full = next(filter(_is_nearly_full, self._folders), None)
        if full is None:
            return
        used = {rank: rank.meter.memory_bytes() for rank in ranks}
        rank = max(ranks, key=lambda each: used[each] - each.config.assignment.memory_bytes)
        reserved = rank.config.assignment.memory_bytes
        # Other programs may be filling an ancestor, which is no reason to end a blameless rank.
        if full == self._folders[0] or used[rank] > reserved:
            problem = (
                f"The worker's container was about to run out of memory, so "
                f"{rank.config.display_name} was ended. It was using {used[rank] >> 20:,} MiB, "
                f"and had reserved {reserved >> 20:,} MiB."
            )
            rank.end(out_of_memory(problem))


def _is_nearly_full(folder: Path) -> bool:
    """Return whether a cgroup is near its limit, even after freeing caches and swapping."""
    limit = cgroups.number(folder / "memory.max")
    margin = min(limit * MARGIN_SHARE, MAX_MARGIN_BYTES)
    room = limit - cgroups.number(folder / "memory.current", default=0)
    if room >= margin:
        return False
    usage = cgroups.counters(folder / "memory.stat")
    room += sum(usage.get(name, 0) for name in RECLAIMABLE)
    return room < margin and room + _swap_room(folder) < margin


def _swap_room(folder: Path) -> float:
    used = cgroups.number(folder / "memory.swap.current", default=0)
    allowed = cgroups.number(folder / "memory.swap.max") - used
    return min(allowed, psutil.swap_memory().free) if allowed > 0 else 0
