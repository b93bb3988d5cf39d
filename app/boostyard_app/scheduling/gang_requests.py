"""Turning each queued job into a request for a gang, on the workers that the job may use.

A queue may hold many thousands of jobs, and every pass considers all of them. Requests are
therefore cached for as long as the workers stay the same, and homes for as long as the pools do.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

from boostyard.views import Notice, Resources
from boostyard_app.common.gpu_shares import GPU_UNITS
from boostyard_app.common.records import Demand
from boostyard_app.kinds.footprint import gpu_bytes_per_rank
from boostyard_app.scheduling.capacity import GangRequest, Node, ResourceSet
from boostyard_app.scheduling.placement import PendingJob
from boostyard_app.scheduling.pools import (
    Home,
    Pool,
    home_of,
    home_of_unsized,
    reason_to_wait,
    reason_without_workers,
)
from boostyard_app.scheduling.sizing import Sizer
from boostyard_app.scheduling.snapshot import Snapshot

FINALIZE_ONLY = GangRequest(ranks=1, min_ranks=1, cpus=0, gpus=0, fixed_memory=0)
"""The request of a stopped job, which only has to turn its checkpoint into a model.

It reserves nothing, so the job does not have to wait for resources.
"""
CACHED_REQUESTS = 1 << 16


def pending_jobs(snapshot: Snapshot) -> Iterator[PendingJob]:
    """Yield each queued job with its gang request."""
    request_of = _cached_requests(tuple(snapshot.idle.nodes), snapshot.avoided, snapshot.pools)
    for row in snapshot.queued:
        # Unpacking a row is several times faster than reading its columns by name.
        job_id, project, priority, seq, not_before, declined_by, _, pool, _, *sizing = row
        request, pool_reason = request_of(
            pool, *sizing, snapshot.idle.quota_of(project), snapshot.names_of(declined_by)
        )
        if suspects := snapshot.failed_on.get(job_id):
            request = request._replace(suspect_workers=request.suspect_workers | suspects)
        backing_off = snapshot.is_backing_off(not_before)
        yield PendingJob(job_id, project, priority, seq, request, backing_off, pool, pool_reason)


@functools.lru_cache(maxsize=1)
def cached_homes(
    pools: tuple[Pool, ...],
) -> Callable[[str | None, str, str | None, bool, ResourceSet], Home | None]:
    """Return a function that finds a job's home from its stored columns, and caches the results."""

    @functools.lru_cache(maxsize=CACHED_REQUESTS)
    def home_from(
        named: str | None,
        demand_json: str,
        earlier_resources: str | None,
        finalize_only: bool,
        quota: ResourceSet,
    ) -> Home | None:
        if finalize_only:
            pool = home_of_unsized(pools, named, needs_gpu=False)
            return Home(pool, FINALIZE_ONLY) if pool else None
        demand = _parsed_demand(demand_json)
        return home_of(pools, named, demand, quota, _ranks_in(earlier_resources))

    return home_from


@functools.lru_cache(maxsize=1)
def _cached_requests(
    nodes: tuple[Node, ...], avoided: frozenset[str], pools: tuple[Pool, ...]
) -> Callable[..., tuple[GangRequest, Notice | None]]:
    """Return a function that gives a job's request and `pool_reason`, and caches the results.

    When the workers change, the outer cache drops the function, and the function's cache with it.
    """

    unshareable = frozenset(node.name for node in nodes if node.total.gpus and not node.shares_gpus)
    home_from, any_declared = cached_homes(pools), any(pool.is_declared for pool in pools)

    @functools.lru_cache(maxsize=64)
    def sizer_without(excluded: frozenset[str]) -> Sizer:
        return Sizer([node for node in nodes if node.name not in excluded])

    @functools.cache
    def outside_of(pool: str | None) -> frozenset[str]:
        return frozenset(node.name for node in nodes if pool not in (None, node.pool))

    @functools.lru_cache(maxsize=CACHED_REQUESTS)
    def request_of(
        named: str | None,
        demand_json: str,
        earlier_resources: str | None,
        version: str | None,
        finalize_only: bool,
        quota: ResourceSet,
        too_old: frozenset[str],
    ) -> tuple[GangRequest, Notice | None]:
        demand, uses_pools = _parsed_demand(demand_json), bool(named) or any_declared
        home, for_pool, outside = None, None, outside_of(named)
        if uses_pools:
            home = home_from(named, demand_json, earlier_resources, finalize_only, quota)
        if home and home.pool.max_workers is not None:
            for_pool = home.request
            if for_pool.gpus:
                outside |= _with_too_small_gpus(nodes, home, demand)

        def sized_without(excluded: frozenset[str]) -> GangRequest:
            if finalize_only:
                return FINALIZE_ONLY
            return for_pool or sizer_without(excluded).request_for(
                demand, quota, _ranks_in(earlier_resources)
            )

        unusable = too_old | outside if too_old else outside
        if unshareable and not finalize_only and demand.gpu_share:
            unusable |= unshareable
        excluded = unusable | avoided if avoided else unusable
        request = sized_without(excluded)
        if avoided and not sizer_without(excluded).capacity.largest_gang(request):
            # The job cannot run without the avoided workers. Trying them is better than waiting,
            # because the job then either succeeds or fails with the cause.
            excluded, request = unusable, sized_without(unusable)
        reason = None
        if uses_pools and not sizer_without(outside).capacity.largest_gang(request):
            reason = (
                reason_without_workers(pools, named)
                if finalize_only
                else reason_to_wait(pools, named, demand, home)
            )
        if version or excluded or avoided:
            request = request._replace(
                preferred_version=version, excluded_workers=excluded, suspect_workers=avoided
            )
        return request, reason

    return request_of


def _with_too_small_gpus(nodes: Sequence[Node], home: Home, demand: Demand) -> frozenset[str]:
    """Return the workers whose GPUs are smaller than both the job's home's and its estimate."""
    request = home.request
    footprint = demand.on_disk if request.external_memory else demand.in_memory
    needed = gpu_bytes_per_rank(footprint, request.ranks)
    needed = needed * GPU_UNITS // (request.gpu_share or GPU_UNITS)
    least = min(needed, home.pool.size.gpu_memory or needed)
    return frozenset(node.name for node in nodes if node.total.gpus and node.gpu_memory < least)


def _ranks_in(resources_json: str | None) -> int | None:
    return Resources.model_validate_json(resources_json).ranks if resources_json else None


@functools.lru_cache(maxsize=CACHED_REQUESTS)
def _parsed_demand(text: str) -> Demand:
    return Demand.model_validate_json(text)
