"""Choosing a job's home pool, and sizing the job for that pool.

A job's *home* is the one pool that grows for it: the pool that it names, or else the best one that
can hold it. The home and the size depend on the pool's worker size and maximum, and not on how many
workers are up. A job therefore does not shrink to fit the first worker that arrives, and the number
of workers that it asks for does not change as they come.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from boostyard.specs.base import MAX_RANKS
from boostyard.spelling import counted
from boostyard.views import Notice
from boostyard_app.common.pools import WorkerSize
from boostyard_app.common.records import Demand
from boostyard_app.kinds.footprint import gpu_bytes_per_rank
from boostyard_app.scheduling import placement
from boostyard_app.scheduling.capacity import NO_QUOTA, GangRequest, Node, ResourceSet
from boostyard_app.scheduling.sizing import Sizer

WORKERS_WITHOUT_MAXIMUM = 64
"""How many workers a pool with no maximum is taken to reach, for data that needs their memory."""


@dataclass(frozen=True)
class Pool:
    """The scheduler's view of a pool."""

    name: str
    size: WorkerSize
    min_workers: int = 0
    max_workers: int | None = None
    """Jobs are sized for a pool only if it has a maximum, and otherwise for the present workers."""
    is_declared: bool = False
    is_only_remembered: bool = False
    """Whether the pool is neither declared nor has workers, so that it may never get any again."""

    @property
    def resources(self) -> ResourceSet:
        """What one worker offers."""
        return ResourceSet(self.size.cpus, self.size.gpus, self.size.memory)

    def nodes(self, count: int) -> list[Node]:
        """Return `count` imagined workers of this pool, but no more than one gang could use."""
        size = self.size
        return [
            Node(str(number), self.resources, "", size.gpu_memory, size.shares_gpus, self.name)
            for number in range(min(count, MAX_RANKS))
        ]


class Home(NamedTuple):
    pool: Pool
    request: GangRequest
    """The job's gang, sized for the pool."""


def home_of(
    pools: Sequence[Pool],
    named: str | None,
    demand: Demand,
    quota: ResourceSet,
    earlier_ranks: int | None = None,
) -> Home | None:
    """Return the home of a job that names the pool `named`, or None if no pool could hold it."""
    homes = [
        Home(pool, request)
        for pool in _smallest_first(pools, named)
        if (request := _request_in(pool, demand, quota, earlier_ranks))
    ]
    return min(
        homes,
        key=lambda home: (
            _preference(pools, home.pool, bool(demand.gpus)),
            _is_cramped(home, demand),
        ),
        default=None,
    )


def home_of_unsized(pools: Sequence[Pool], named: str | None, needs_gpu: bool) -> Pool | None:
    """Return the pool to grow for a job that any worker can serve, as when it is to be prepared.

    A GPU job is prepared in a GPU pool, because it would otherwise wait for two pools in turn.
    """
    usable = [pool for pool in _smallest_first(pools, named) if pool.max_workers != 0]
    return min(usable, key=lambda pool: _preference(pools, pool, needs_gpu), default=None)


def reason_to_wait(
    pools: Sequence[Pool], named: str | None, demand: Demand, home: Home | None
) -> Notice | None:
    """Return why a job waits that the present workers cannot hold, if pools are the explanation."""
    if home:
        if not (named or home.pool.is_declared):
            return None
        return _awaiting(home.pool, f"It needs {placement.describe(home.request)}")
    if not (candidates := _smallest_first(pools, named)):
        return _unknown(named) if named else None
    if without_quota := home_of(pools, named, demand, NO_QUOTA):
        return placement.exceeds_quota_notice(without_quota.request)
    needed = placement.describe(Sizer([]).request_for(demand))
    sizes = "; ".join(map(_describe, candidates))
    return Notice(
        code="exceeds_pool",
        message=f"It needs {needed}{' on a shared GPU' if demand.gpu_share else ''}, but {sizes}. "
        "Ask for less or for another pool in `resources`, or have an operator enlarge a pool.",
    )


def reason_without_workers(pools: Sequence[Pool], named: str | None) -> Notice:
    """Return why a job cannot be prepared while no worker that it may use is up."""
    pool = home_of_unsized(pools, named, needs_gpu=False)
    if named is None:
        if pool and pool.is_declared:
            message = "It needs a worker to prepare it, and waits for the autoscaler to add one."
            return Notice(code="waiting_for_workers", message=message)
        return placement.NO_WORKERS
    if pool:
        return _awaiting(pool, "It needs a worker to prepare it")
    if _smallest_first(pools, named):
        message = f"The pool {named!r} may have no workers. Have an operator raise its max_workers."
        return Notice(code="exceeds_pool", message=message)
    return _unknown(named)


def _smallest_first(pools: Sequence[Pool], named: str | None) -> list[Pool]:
    return sorted(
        (pool for pool in pools if named in (None, pool.name)),
        key=lambda pool: (pool.size.gpus, pool.size.gpu_memory, pool.resources, pool.name),
    )


def _preference(pools: Sequence[Pool], pool: Pool, needs_gpu: bool) -> tuple[bool, ...]:
    # Where pools are declared, one that is only remembered probably has no autoscaler.
    is_abandoned = pool.is_only_remembered and any(each.is_declared for each in pools)
    is_other_kind = bool(pool.size.gpus) != needs_gpu
    return is_abandoned, is_other_kind, not pool.is_declared, pool.is_only_remembered


def _is_cramped(home: Home, demand: Demand) -> bool:
    """Return whether the job would get external memory, or less memory than its estimate."""
    request, gpu_memory = home.request, home.pool.size.gpu_memory
    wanted = demand.memory or demand.in_memory.per_rank(request.ranks)
    on_gpu = gpu_bytes_per_rank(demand.in_memory, request.ranks) * demand.gpus
    is_short = request.rank_memory(request.ranks) < wanted or 0 < gpu_memory < on_gpu
    return is_short or (request.external_memory and not demand.external_memory)


def _request_in(
    pool: Pool, demand: Demand, quota: ResourceSet, earlier_ranks: int | None
) -> GangRequest | None:
    """Return the job's gang in `pool` at its largest, or None if the gang would not fit."""
    if demand.gpus > pool.size.gpus or (demand.gpu_share and not pool.size.shares_gpus):
        return None
    asked = demand.ranks or earlier_ranks or demand.min_ranks or 1
    has_maximum = pool.max_workers is not None
    for count in (pool.max_workers,) if has_maximum else (asked, WORKERS_WITHOUT_MAXIMUM):
        sizer = _sizer(pool, count)
        request = sizer.request_for(demand, quota, earlier_ranks).within(quota)
        if request and (ranks := sizer.capacity.largest_gang(request)):
            return request._replace(ranks=ranks)
    return None


@functools.lru_cache(maxsize=256)
def _sizer(pool: Pool, count: int) -> Sizer:
    return Sizer(pool.nodes(count))


def _describe(pool: Pool) -> str:
    limit = pool.max_workers
    workers = "workers" if limit is None else f"at most {counted(limit, 'worker')}"
    sharing = ", whose GPUs cannot be shared" * (bool(pool.size.gpus) and not pool.size.shares_gpus)
    return f"the pool {pool.name!r} has {workers} with {pool.resources}{sharing}"


def _awaiting(pool: Pool, need: str) -> Notice:
    advice = "" if pool.is_declared else f" Start them with `boostyard worker --pool {pool.name}`."
    message = f"{need}, and waits for workers to join the pool {pool.name!r}.{advice}"
    return Notice(code="waiting_for_workers", message=message)


def _unknown(name: str) -> Notice:
    return Notice(
        code="unknown_pool",
        message=f"The pool {name!r} no longer exists. Have an operator declare it or start a "
        "worker in it, or submit the job again with another resources.pool.",
    )
