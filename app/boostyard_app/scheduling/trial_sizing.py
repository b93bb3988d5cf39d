"""Sizing the jobs of a sweep's trials, and counting how many more of them could start now."""

from sqlalchemy.orm import Session

from boostyard_app.common.records import Demand, TrialRoom
from boostyard_app.scheduling.capacity import UNLIMITED, GangRequest
from boostyard_app.scheduling.free_resources import FreeResources
from boostyard_app.scheduling.sizing import Sizer
from boostyard_app.scheduling.snapshot import Snapshot

SIDE_BY_SIDE_CELLS = 10_000_000
"""Jobs with up to this many cells use CPUs better side by side than each does with many threads."""


def room_for(session: Session, project: str, demand: Demand, parallel_jobs: int) -> TrialRoom:
    """Return the room for jobs with `demand`, of which at most `parallel_jobs` can run at once."""
    snapshot = Snapshot(session)
    idle = snapshot.idle
    sizer, quota = Sizer(idle.nodes), idle.quota_of(project)
    request, resources = sizer.request_for(demand, quota), {}
    is_small = demand.rows * demand.row_cells <= SIDE_BY_SIDE_CELLS
    if is_small and demand.cpus is None and not demand.gpus:
        side_by_side = min(parallel_jobs, _gangs(idle, project, request._replace(cpus=1)))
        all_cpus = min(quota.cpus, sum(node.total.cpus for node in idle.nodes))
        cpus = max(1, all_cpus // max(1, side_by_side * request.ranks))
        if cpus < request.cpus:
            request, resources = request._replace(cpus=cpus), {"cpus_per_rank": cpus}
    free = idle.without(gang.allocation for gang in snapshot.gangs)
    are_new = all(worker.reads_deferred_plans for worker in snapshot.workers.values())
    return TrialRoom(
        free_gangs=_gangs(free, project, request),
        resources=resources,
        can_skip_preparing=are_new and request.ranks == 1,
    )


def _gangs(free: FreeResources, project: str, request: GangRequest) -> int:
    rank = request.rank_resources(request.ranks)
    on_workers = sum(each.count_fitting(rank, UNLIMITED) for each in free.on_workers.values())
    return free.quota_of(project).count_fitting(rank, on_workers) // request.ranks
