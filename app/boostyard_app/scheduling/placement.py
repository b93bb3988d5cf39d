"""Deciding which waiting jobs start, on which workers, and which running jobs are pre-empted.

`place` is a pure function of a snapshot of the cluster. `scheduler.py` applies its decision.

Guarantees:
- All of a gang's ranks are placed together or not at all, and only on resources that are free now
  and within its project's quota.
- Jobs are considered in order of priority, then of their project's fair share, then of arrival.
- A job may pre-empt jobs of lower priority. Nothing is pre-empted unless that lets the job start.
- A later job may backfill: start on resources that a waiting job of its priority cannot use yet.
  Backfilling cannot starve the waiting job, because the later job is pre-empted as soon as that
  would let the first job that it passed start, or any earlier job of its own project.
- The shares on one GPU add up to at most 1, and a rank that takes a whole GPU has it to itself.
- A job that could never fit on the present workers or in its quota does not affect any other job.

The algorithm is one pass over the queue, which keeps two views of the free resources. "Free now"
is what no gang holds. "Free soon" adds what is held by gangs that have ended or are being evicted,
whose ranks have yet to exit. For each job in turn:

1. If the job would not fit even in an idle cluster, record the reason and skip it.
2. Fit the job into what is free soon. If it does not fit, look for gangs to pre-empt. If that
   fails too, the job waits and reserves nothing, so later jobs may backfill past it.
3. If a gang of the same size also fits into what is free now, start the job.
4. Otherwise set the job's resources aside for the rest of the pass, so that later jobs cannot take
   them. A later pass starts the job, once the leaving gangs have exited.

A job that is backing off before a restart neither starts nor pre-empts, but its resources are set
aside as in step 4 if it fits.
"""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from boostyard.spelling import counted
from boostyard.views import Notice
from boostyard_app.scheduling.capacity import GangRequest, ResourceSet
from boostyard_app.scheduling.fair_share import FairShare
from boostyard_app.scheduling.free_resources import Allocation, FreeResources

NO_WORKERS = Notice(
    code="no_workers", message="No worker is taking jobs. Start one with `boostyard worker`."
)
BACKING_OFF = Notice(code="backing_off", message="Waiting a moment before it restarts.")
AWAITING_EVICTIONS = Notice(
    code="making_room", message="Other jobs are releasing the resources that it needs."
)
NO_GPU_WORKERS = Notice(
    code="no_gpu_workers",
    message="It needs a GPU, and no worker has one. It will not train on a CPU instead.",
)
NO_SHAREABLE_GPUS = Notice(
    code=NO_GPU_WORKERS.code,
    message="It needs a share of a GPU, and no worker can share one. Upgrade the workers, put "
    "their GPUs in the default compute mode, or set resources.gpus_per_rank to 1.",
)
NEEDS_NEWER_WORKER = Notice(
    code="needs_newer_worker",
    message="The workers that could hold it are too old to run it. Upgrade them.",
)
QUOTA_IN_USE = Notice(
    code="waiting_for_quota", message="Other jobs of its project are using the project's quota."
)
NEVER_FITS = (
    *("exceeds_quota", "exceeds_cluster", NO_GPU_WORKERS.code, NEEDS_NEWER_WORKER.code),
    *("exceeds_pool", "unknown_pool", "waiting_for_workers"),
)
"""The codes of the reasons that say that a job would not fit even if every worker were idle."""


class PendingJob(NamedTuple):
    """A queued job that is waiting for its gang to be placed."""

    job_id: str
    project: str
    priority: int
    seq: int
    """The job's order of arrival: a lower number was submitted earlier."""
    request: GangRequest
    backing_off: bool = False
    """Whether the job is waiting out the delay before a restart."""
    pool: str | None = None
    """The pool that the job names. Its request already excludes all other workers."""
    pool_reason: Notice | None = None
    """Why the present workers cannot hold the job, if they cannot and its pool explains that."""


@dataclass(frozen=True)
class RunningGang:
    """An attempt whose ranks still reserve resources on workers."""

    job_id: str
    priority: int
    seq: int
    allocation: Allocation
    backfilled_past: int | None = None
    """The `seq` of the first job of the same priority left waiting when this gang started."""
    leaving: bool = False
    """Whether the attempt has ended or is being evicted, so its resources will soon be free."""

    def can_be_preempted_by(self, job: PendingJob) -> bool:
        """Return whether `job` may evict this gang.

        A job of higher priority always may. At equal priority only a gang that backfilled can be
        evicted: by the job that it backfilled past, or by any earlier job of its own project.
        """
        if self.priority != job.priority:
            return self.priority < job.priority
        if self.backfilled_past is None:
            return False
        return job.seq == self.backfilled_past or (
            job.project == self.allocation.project and job.seq < self.seq
        )


@dataclass(frozen=True)
class GangPlacement:
    """Where a job's ranks are to start, and what each rank reserves."""

    job_id: str
    workers: list[str]
    """The name of each rank's worker, in rank order."""
    rank_resources: ResourceSet
    """A share's device is a GPU's UUID or, if this pass begins to share the GPU, a job's id."""
    backfilled_past: int | None = None
    external_memory: bool = False


@dataclass
class Decision:
    """The outcome of one placement pass. Every queued job is in `starts` or in `reasons`."""

    left_free: FreeResources
    """What is still free once the jobs have started, less what is set aside for waiting jobs."""
    starts: list[GangPlacement] = field(default_factory=list)
    preemptions: dict[str, str] = field(default_factory=dict)
    """Maps the id of each job to evict to the id of the job that needs its resources."""
    reasons: dict[str, Notice] = field(default_factory=dict)
    """Why each job that does not start is waiting, by job id."""


def place(
    idle: FreeResources,
    gangs: Sequence[RunningGang],
    queue: Sequence[PendingJob],
    last_started: Mapping[str, float],
) -> Decision:
    """Decide which jobs in `queue` start, which `gangs` are pre-empted, and why other jobs wait.

    `idle` is what would be free if nothing were running. `last_started` holds the time at which
    each project last started a job, which breaks ties between projects with equal shares.
    """
    shares = FairShare(sum(idle.on_workers.values(), ResourceSet()), last_started)
    placement = _PlacementPass(idle, gangs, shares)
    for job in shares.in_order(queue):
        placement.consider(job)
    placement.decision.left_free = placement.free_now
    return placement.decision


class _PlacementPass:
    """The state of one pass over the queue. The module's docstring outlines the algorithm."""

    def __init__(
        self, idle: FreeResources, gangs: Sequence[RunningGang], shares: FairShare
    ) -> None:
        self.decision = Decision(idle)
        self._idle = idle
        self._shares = shares
        self._staying = [gang for gang in gangs if not gang.leaving]
        self._backfilled_past = {gang.backfilled_past for gang in self._staying}
        self.free_now = idle.without(gang.allocation for gang in gangs)
        self._free_soon = idle.without(gang.allocation for gang in self._staying)
        self._first_left_waiting: dict[tuple[int, str | None], dict[str | None, int]] = {}
        """The `seq` of the first job left waiting, by (priority, project) and then by the pool that
        it names, in the order of the queue. None is any project, or no pool."""
        self._pool_of = {node.name: node.pool for node in idle.nodes}
        self._preemption_bounds: dict[tuple[int, str], FreeResources] = {}
        """The most that the next job of a (priority, project) could have free by pre-empting."""
        for gang in self._staying:
            shares.charge(gang.allocation.project, gang.allocation.total)

    def consider(self, job: PendingJob) -> None:
        """Start `job`, or record in the decision why it waits."""
        if reason := self._why_it_never_fits(job) or self._start_or_wait(job):
            self.decision.reasons[job.job_id] = reason

    def _start_or_wait(self, job: PendingJob) -> Notice | None:
        """Start `job`, or note that later jobs would backfill past it and return why it waits."""
        reason = self._start_or_explain(job)
        if reason:
            self._first_left_waiting.setdefault((job.priority, job.project), {}).setdefault(
                job.pool, job.seq
            )
            # A job that waits for its own project's quota is not delayed by other projects' jobs,
            # so starting them does not count as backfilling past it.
            if reason is not QUOTA_IN_USE:
                self._first_left_waiting.setdefault((job.priority, None), {}).setdefault(
                    job.pool, job.seq
                )
        return reason

    def _start_or_explain(self, job: PendingJob) -> Notice | None:
        """Start `job` and return None, or return why it waits (steps 2 to 4 of the algorithm)."""
        workers_soon = self._free_soon.fit(job.project, job.request)
        if not workers_soon and job.backing_off:
            return BACKING_OFF
        if not (workers_soon := workers_soon or self._preempt_for(job)):
            fits_quota = job.request.within(self._free_soon.quota_of(job.project))
            return _cluster_busy_notice(job.request) if fits_quota else QUOTA_IN_USE

        # Raising `min_ranks` keeps an elastic job (one that accepts a range of rank counts) from
        # starting small when the resources for a larger gang are about to be free.
        workers_now = self.free_now.fit(
            job.project, job.request._replace(min_ranks=len(workers_soon))
        )
        if workers_now and not job.backing_off:
            self._start(job, workers_now)
            return None

        # Keep the job's resources out of both views, so that no later job takes them meanwhile.
        self._reserve(job, _rank_on(self._free_soon, job, workers_soon), workers_soon)
        self.free_now = self.free_now.capped(self._free_soon)
        return BACKING_OFF if job.backing_off else AWAITING_EVICTIONS

    def _start(self, job: PendingJob, workers: list[str]) -> None:
        backfilled_past = self._first_passed(job, workers)
        rank_resources = _rank_on(self.free_now, job, workers)
        self.decision.starts.append(
            GangPlacement(
                job.job_id, workers, rank_resources, backfilled_past, job.request.external_memory
            )
        )
        self.free_now = self.free_now.without([self._reserve(job, rank_resources, workers)])

    def _first_passed(self, job: PendingJob, workers: list[str]) -> int | None:
        """Return the `seq` of the first waiting job that `job` passes by starting on `workers`.

        A job that waits for other workers' pool is passed only within its project's quota.
        """
        pools = {None, *(self._pool_of[name] for name in workers)}
        of_any = self._first_left_waiting.get((job.priority, None), {})
        of_project = self._first_left_waiting.get((job.priority, job.project), {})
        rivals = [seq for pool, seq in of_any.items() if pool in pools]
        return next(iter([*rivals, *of_project.values()]), None)

    def _reserve(self, job: PendingJob, rank: ResourceSet, workers: list[str]) -> Allocation:
        """Subtract the gang from what is free soon, and charge it to its project's fair share."""
        allocation = Allocation.of_gang(job.project, rank, workers)
        self._free_soon = self._free_soon.without([allocation])
        self._shares.charge(job.project, allocation.total)
        return allocation

    def _preempt_for(self, job: PendingJob) -> list[str] | None:
        """Pre-empt gangs so that `job` fits, and return the workers that it will then fit on.

        Start by assuming that every eligible gang is evicted. If `job` would still not fit, evict
        nothing and return None. Otherwise spare each gang that `job` can fit without evicting,
        highest priority and oldest first, so that no gang is evicted needlessly.
        """
        # Listing the eligible gangs for every job of a long queue would be too slow. A job can
        # evict no more than an earlier job of its priority and project could, unless a gang
        # backfilled past this very job, so that earlier result rules most jobs out.
        key, was_passed = (job.priority, job.project), job.seq in self._backfilled_past
        bound = None if was_passed else self._preemption_bounds.get(key)
        if bound and not bound.largest_gang(job.project, job.request):
            return None
        victims = [gang for gang in self._staying if gang.can_be_preempted_by(job)]
        free = self._free_soon.with_freed(gang.allocation for gang in victims)
        if not free.largest_gang(job.project, job.request):
            self._preemption_bounds[key] = free
            return None
        for gang in sorted(victims, key=lambda victim: (-victim.priority, victim.seq)):
            if_spared = free.without([gang.allocation])
            if if_spared.largest_gang(job.project, job.request):
                free = if_spared
            else:
                self._staying.remove(gang)
                self.decision.preemptions[gang.job_id] = job.job_id
        self._free_soon = free
        # The evictions may free more than `job` needs, so requests that failed before may fit.
        self._preemption_bounds.clear()
        return free.fit(job.project, job.request)

    def _why_it_never_fits(self, job: PendingJob) -> Notice | None:
        """Return why `job` would not fit even in an idle cluster, or None if it would."""
        idle, request = self._idle, job.request
        if idle.largest_gang(job.project, request):
            return None
        if job.pool_reason:
            return job.pool_reason
        if not idle.nodes:
            return NO_WORKERS
        if idle.largest_gang(None, request):
            return exceeds_quota_notice(request)
        if request.gpu_share and self._has_gpus and not self._shares_gpus:
            return NO_SHAREABLE_GPUS
        if request.excluded_workers:
            return NEEDS_NEWER_WORKER
        if request.gpus and not self._has_gpus:
            return NO_GPU_WORKERS
        return _too_big_notice(request, self._worker_sizes)

    @functools.cached_property
    def _has_gpus(self) -> bool:
        return any(node.total.gpus for node in self._idle.nodes)

    @functools.cached_property
    def _shares_gpus(self) -> bool:
        return any(node.shares_gpus for node in self._idle.nodes)

    @functools.cached_property
    def _worker_sizes(self) -> str:
        """The cluster in words, such as "2 workers with 4 CPUs and 16.0 GiB (XGBoost 3.4.1)"."""
        sizes = Counter(
            f"{node.total} (XGBoost {node.xgboost_version})" for node in self._idle.nodes
        )
        return "; ".join(f"{counted(count, 'worker')} with {size}" for size, count in sizes.items())


def _rank_on(free: FreeResources, job: PendingJob, workers: Sequence[str]) -> ResourceSet:
    """Return what each of the job's ranks reserves on `workers`, and choose a share's device."""
    if not job.request.gpu_share:
        return job.request.rank_resources(len(workers))
    _, device = free.on_workers[workers[0]].best_fit(job.request.gpu_share)
    return job.request.rank_resources(1, device or job.job_id)


def describe(request: GangRequest) -> str:
    return f"{counted(request.min_ranks, 'rank')} of {request.rank_resources(request.min_ranks)}"


def exceeds_quota_notice(request: GangRequest) -> Notice:
    return Notice(
        code="exceeds_quota",
        message=f"It needs {describe(request)}, which is more than its project's quota. "
        "Ask for less in `resources`, or have an operator raise the quota.",
    )


@functools.lru_cache(maxsize=1 << 16)
def _cluster_busy_notice(request: GangRequest) -> Notice:
    message = f"It needs {describe(request)}, and other jobs are using the resources."
    return Notice(code="waiting_for_resources", message=message)


@functools.lru_cache(maxsize=1 << 16)
def _too_big_notice(request: GangRequest, worker_sizes: str) -> Notice:
    return Notice(
        code="exceeds_cluster",
        message=f"It needs {describe(request)} on one XGBoost version, but the cluster has "
        f"{worker_sizes}. Add workers, or ask for less in `resources`.",
    )
