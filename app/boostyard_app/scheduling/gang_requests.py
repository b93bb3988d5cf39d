"""Turning each queued job into a request for a gang, on the workers that the job may use.

A queue may hold many thousands of jobs, and every pass considers all of them. Requests are
therefore cached for as long as the workers stay the same.
"""

import functools
from collections.abc import Callable, Iterator

from boostyard.views import Resources
from boostyard_app.common.records import Demand
from boostyard_app.scheduling.capacity import GangRequest, Node, ResourceSet
from boostyard_app.scheduling.placement import PendingJob
from boostyard_app.scheduling.sizing import Sizer
from boostyard_app.scheduling.snapshot import Snapshot

FINALIZE_ONLY = GangRequest(ranks=1, min_ranks=1, cpus=0, gpus=0, fixed_memory=0)
"""The request of a stopped job, which only has to turn its checkpoint into a model.

It reserves nothing, so the job does not have to wait for resources.
"""
CACHED_REQUESTS = 1 << 16


def pending_jobs(snapshot: Snapshot) -> Iterator[PendingJob]:
    """Yield each queued job with its gang request."""
    request_of = _cached_requests(tuple(snapshot.idle.nodes), snapshot.avoided)
    for row in snapshot.queued:
        # Unpacking a row is several times faster than reading its columns by name.
        job_id, project, priority, seq, not_before, declined_by, _, *sizing = row
        request = request_of(
            *sizing, snapshot.idle.quota_of(project), snapshot.names_of(declined_by)
        )
        if suspects := snapshot.failed_on.get(job_id):
            request = request._replace(suspect_workers=request.suspect_workers | suspects)
        yield PendingJob(
            job_id, project, priority, seq, request, snapshot.is_backing_off(not_before)
        )


@functools.lru_cache(maxsize=1)
def _cached_requests(
    nodes: tuple[Node, ...], avoided: frozenset[str]
) -> Callable[..., GangRequest]:
    """Return a function that sizes gang requests for `nodes` and caches the results.

    When the workers change, the outer cache drops the function, and the function's cache with it.
    """

    unshareable = frozenset(node.name for node in nodes if node.total.gpus and not node.shares_gpus)

    @functools.lru_cache(maxsize=64)
    def sizer_without(excluded: frozenset[str]) -> Sizer:
        return Sizer([node for node in nodes if node.name not in excluded])

    @functools.lru_cache(maxsize=CACHED_REQUESTS)
    def request_of(
        demand_json: str,
        earlier_resources: str | None,
        version: str | None,
        finalize_only: bool,
        quota: ResourceSet,
        too_old: frozenset[str],
    ) -> GangRequest:
        def sized_without(excluded: frozenset[str]) -> GangRequest:
            if finalize_only:
                return FINALIZE_ONLY
            earlier = earlier_resources and Resources.model_validate_json(earlier_resources)
            return sizer_without(excluded).request_for(
                _parsed_demand(demand_json), quota, earlier.ranks if earlier else None
            )

        if unshareable and not finalize_only and _parsed_demand(demand_json).gpu_share:
            too_old |= unshareable
        excluded = too_old | avoided
        request = sized_without(excluded)
        if avoided and not sizer_without(excluded).capacity.largest_gang(request):
            # The job cannot run without the avoided workers. Trying them is better than waiting,
            # because the job then either succeeds or fails with the cause.
            excluded, request = too_old, sized_without(too_old)
        if version or excluded or avoided:
            return request._replace(
                preferred_version=version, excluded_workers=excluded, suspect_workers=avoided
            )
        return request

    return request_of


@functools.lru_cache(maxsize=CACHED_REQUESTS)
def _parsed_demand(text: str) -> Demand:
    return Demand.model_validate_json(text)
