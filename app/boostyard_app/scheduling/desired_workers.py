"""Counting the workers that each pool should have, as a pure function of a snapshot.

The count starts from a pool's busy workers. Waiting gangs are then packed, in the order of the
queue, into what those have free and onto imagined new workers.

Guarantees:
- The count is within the pool's minimum and maximum, and otherwise covers every busy worker.
- A gang adds workers only as a whole, and only if its project's quota has room for it.
- A gang that must wait for the quota, or for a pool at its limit, still raises the count to what it
  needs on its own. The scheduler ignores a gang that the present workers could not hold, so smaller
  jobs could otherwise pass it for ever.
- Idle workers play no part, so the count does not change when the workers that it asks for arrive.
"""

import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from boostyard_app.kinds.footprint import PREPARE_BYTES
from boostyard_app.scheduling.capacity import NO_QUOTA, UNLIMITED, GangRequest, ResourceSet
from boostyard_app.scheduling.pools import Pool

NEW_WORKERS_KEPT_OPEN = 32
"""Only the last few imagined workers take further ranks, which bounds the cost of a long queue."""


class BusyWorker(NamedTuple):
    free: ResourceSet
    has_prepare_slot: bool = True


class WaitingGang(NamedTuple):
    project: str | None
    """None if the gang already counts against its project's quota."""
    pool: str
    request: GangRequest
    copies: int = 1


@dataclass(frozen=True)
class Load:
    """The work of a cluster. The mappings of workers are by pool name."""

    busy: Mapping[str, Sequence[BusyWorker]] = field(default_factory=dict)
    waiting: Sequence[WaitingGang] = ()
    """The gangs in the order of the queue. Each fits its pool, if the pool is otherwise empty."""
    free_quotas: Mapping[str, ResourceSet] = field(default_factory=dict)
    needed_to_prepare: Collection[str] = ()
    """The pools in which a job waits to be prepared."""
    unusable: Mapping[str, int] = field(default_factory=dict)
    """How many workers are drained or faulty. An autoscaler counts them, but they take no jobs."""


def desired_workers(pools: Sequence[Pool], load: Load) -> dict[str, int]:
    """Return how many workers each pool should have, by its name."""
    packings = {pool.name: _Packing(pool, load.busy.get(pool.name, ())) for pool in pools}
    quotas = dict(load.free_quotas)
    for project, pool_name, request, copies in load.waiting:
        packing = packings[pool_name]
        packing.note(request)
        for _ in range(copies):
            allowed = request.within(quotas.get(project or "", NO_QUOTA))
            if not allowed or not packing.add(allowed):
                break
            if project in quotas:
                for _ in range(allowed.ranks):
                    quotas[project] -= allowed.rank_resources(allowed.ranks)

    desired = {}
    for pool in pools:
        packing, busy = packings[pool.name], load.busy.get(pool.name, ())
        count = max(packing.workers, packing.largest_gang_workers)
        if pool.name in load.needed_to_prepare and not _can_prepare(pool, busy):
            count = max(count, len(busy) + 1)
        if count:
            count += load.unusable.get(pool.name, 0)
        desired[pool.name] = max(pool.min_workers, min(count, packing.limit))
    return desired


def _can_prepare(pool: Pool, workers: Sequence[BusyWorker]) -> bool:
    memory = min(PREPARE_BYTES, pool.size.memory)
    return any(worker.has_prepare_slot and worker.free.memory >= memory for worker in workers)


class _Packing:
    """The workers of one pool, real and imagined, as gangs are added to them by first fit."""

    def __init__(self, pool: Pool, busy: Sequence[BusyWorker]) -> None:
        self.limit = UNLIMITED if pool.max_workers is None else pool.max_workers
        self.workers = len(busy)
        self.largest_gang_workers = 0
        self._empty = pool.resources
        self._open = deque((each.free for each in busy), len(busy) + NEW_WORKERS_KEPT_OPEN)
        self._shares_placed = 0

    def note(self, request: GangRequest) -> None:
        """Record how many empty workers the gang would need if it were alone."""
        if request.ranks > self.largest_gang_workers:
            needed = math.ceil(request.ranks / self._ranks_per_new_worker(request))
            self.largest_gang_workers = max(self.largest_gang_workers, needed)

    def add(self, request: GangRequest) -> bool:
        """Place the whole gang and return True, or return False if the limit leaves no room."""
        rank, missing = request.rank_resources(request.ranks), request.ranks
        counts = []
        for free in self._open:
            counts.append(free.count_fitting(rank, missing))
            missing -= counts[-1]
            if not missing:
                break
        per_worker = self._ranks_per_new_worker(request)
        if missing and self.workers + math.ceil(missing / per_worker) > self.limit:
            return False
        for index in reversed(range(len(counts))):
            if counts[index]:
                self._open[index] = self._after(self._open[index], request, counts[index])
                if not self._open[index].cpus:
                    del self._open[index]
        for placed in range(0, missing, per_worker):
            self.workers += 1
            free = self._after(self._empty, request, min(per_worker, missing - placed))
            if free.cpus:
                self._open.append(free)
        return True

    def _ranks_per_new_worker(self, request: GangRequest) -> int:
        # A gang that a quota has cut to fewer ranks may need more memory for each than there is.
        rank = request.rank_resources(request.ranks)
        return max(1, self._empty.count_fitting(rank, request.ranks))

    def _after(self, free: ResourceSet, request: GangRequest, ranks: int) -> ResourceSet:
        """Return what is left of `free` once it holds this many of the gang's ranks."""
        if request.gpu_share:
            self._shares_placed += 1
            _, device = free.best_fit(request.gpu_share)
            return free - request.rank_resources(1, device or f"new-{self._shares_placed}")
        rank = request.rank_resources(request.ranks)
        return free - ResourceSet(rank.cpus * ranks, rank.gpus * ranks, rank.memory * ranks)
