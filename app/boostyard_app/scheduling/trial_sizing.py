"""Sizing the jobs of a sweep's trials, and counting how many more of them could start now."""

import math

from sqlalchemy.orm import Session

from boostyard_app.common.gpu_shares import GPU_UNITS
from boostyard_app.common.records import Demand, TrialRoom
from boostyard_app.kinds.footprint import gpu_bytes_per_rank
from boostyard_app.scheduling.capacity import UNLIMITED, GangRequest
from boostyard_app.scheduling.free_resources import FreeResources
from boostyard_app.scheduling.pools import home_of
from boostyard_app.scheduling.sizing import Sizer
from boostyard_app.scheduling.snapshot import Snapshot

SIDE_BY_SIDE_CELLS = 10_000_000
"""Jobs with up to this many cells use CPUs better side by side than each does with many threads."""
GPU_SHARING_CELLS = 50_000_000
"""Jobs with up to this many cells are taken to leave a GPU idle for much of their time."""
MAX_TRIALS_PER_GPU = 4
"""Processes take turns on a GPU, so they gain only while the others are working on the host."""
GPU_HEADROOM = 2
"""A trial's default share holds this many times the estimate, because nothing enforces a share."""


def room_for(
    session: Session,
    project: str,
    demand: Demand,
    parallel_jobs: int,
    may_share_gpus: bool,
    pool: str | None = None,
) -> TrialRoom:
    """Return the room for jobs with `demand`, of which at most `parallel_jobs` can run at once.

    If the jobs' home pool has a maximum, they are sized for that many of its workers. Only the
    count of those that could start now comes from the workers that are up.
    """
    snapshot = Snapshot(session)
    quotas, quota = snapshot.idle.in_quotas, snapshot.idle.quota_of(project)
    usable = snapshot.workers_in(pool)
    present = FreeResources.of_idle(
        [each for each in snapshot.idle.nodes if each.name in usable], quotas
    )
    idle, home = present, home_of(snapshot.pools, pool, demand, quota)
    if home and home.pool.max_workers:
        idle = FreeResources.of_idle(home.pool.nodes(home.pool.max_workers), quotas)
    sizer = Sizer(idle.nodes)
    request, resources = sizer.request_for(demand, quota), {}
    is_small = demand.rows * demand.row_cells <= SIDE_BY_SIDE_CELLS
    if is_small and demand.cpus is None and not demand.gpus:
        side_by_side = min(parallel_jobs, _gangs(idle, project, request._replace(cpus=1)))
        all_cpus = min(quota.cpus, sum(node.total.cpus for node in idle.nodes))
        cpus = max(1, all_cpus // max(1, side_by_side * request.ranks))
        if cpus < request.cpus:
            request, resources = request._replace(cpus=cpus), {"cpus_per_rank": cpus}
    are_new = all(snapshot.workers[name].reads_deferred_plans for name in usable)
    share = None
    if may_share_gpus and are_new and demand.gpus and not demand.gpu_share:
        trials = _trials_per_gpu(idle, project, demand, request, parallel_jobs, sizer)
        if trials > 1:
            share = GPU_UNITS // trials
            request = sizer.request_for(demand.model_copy(update={"gpu_share": share}), quota)
    free = present.without(gang.allocation for gang in snapshot.gangs)
    return TrialRoom(
        free_gangs=_gangs(free, project, request),
        resources=resources,
        # With no workers, every job is sized as one rank, however large it is.
        can_skip_preparing=bool(idle.nodes) and are_new and request.ranks == 1,
        gpu_share=share,
    )


def _trials_per_gpu(
    idle: FreeResources,
    project: str,
    demand: Demand,
    request: GangRequest,
    parallel_jobs: int,
    sizer: Sizer,
) -> int:
    """Return how many jobs should share each GPU. `request` is that of a job with a whole GPU."""
    nodes = [node for node in idle.nodes if node.total.gpus]
    gpus = min(idle.quota_of(project).gpus, sum(node.total.gpus for node in nodes))
    needed = GPU_HEADROOM * gpu_bytes_per_rank(demand.in_memory, 1)
    most = min(MAX_TRIALS_PER_GPU, sizer.smallest_gpu_bytes // needed)
    is_small = demand.rows * demand.row_cells <= GPU_SHARING_CELLS and not request.external_memory
    can_share = gpus and request.ranks == 1 and all(node.shares_gpus for node in nodes)
    if not (is_small and can_share and most > 1):
        return 1
    smallest = request._replace(cpus=demand.cpus or 1, gpu_share=GPU_UNITS // most)
    return math.ceil(min(parallel_jobs, _gangs(idle, project, smallest)) / gpus)


def _gangs(free: FreeResources, project: str, request: GangRequest) -> int:
    rank = request.rank_resources(request.ranks)
    on_workers = sum(each.count_fitting(rank, UNLIMITED) for each in free.on_workers.values())
    return free.quota_of(project).count_fitting(rank, on_workers) // request.ranks
