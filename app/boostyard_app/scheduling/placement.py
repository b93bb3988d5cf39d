"""Which waiting jobs start, where, and at whose cost.

Guarantees:
- A gang is placed whole, and only in room that is free now and within its project's quota.
- Jobs go in order of priority, then of their project's share, then of arrival.
- A later job may start in room that an earlier one cannot use yet. It then gives way as soon as
  that would let the first such job start, or any earlier one of its own project.
- A job that the present workers or its quota could never hold affects no other.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from boostyard.spelling import counted
from boostyard.views import Notice
from boostyard_app.scheduling.capacity import GangRequest, Node, ResourceSet, pack
from boostyard_app.scheduling.fair_share import FairShare
from boostyard_app.scheduling.free_resources import Allocation, FreeResources

NO_WORKERS = Notice(
    code="no_workers", message="No worker is taking jobs. Start one with `boostyard worker`."
)
BACKING_OFF = Notice(code="backing_off", message="Waiting a moment before it restarts.")
MAKING_ROOM = Notice(code="making_room", message="Other jobs are giving up the room it needs.")
QUOTA_IN_USE = Notice(
    code="waiting_for_quota", message="Other jobs of its project are using the project's quota."
)


@dataclass(frozen=True)
class PendingJob:
    job_id: str
    project: str
    priority: int
    seq: int
    request: GangRequest
    backing_off: bool = False


@dataclass(frozen=True)
class RunningGang:
    """An attempt that holds reservations."""

    job_id: str
    priority: int
    seq: int
    allocation: Allocation
    backfilled_past: int | None = None
    """The `seq` of the first job of its priority that was left waiting when it started."""
    leaving: bool = False
    """It has ended, or was asked to give way: its room will soon be free."""

    def can_be_preempted_by(self, job: PendingJob) -> bool:
        if self.priority != job.priority:
            return self.priority < job.priority
        if self.backfilled_past is None:
            return False
        return job.seq == self.backfilled_past or (
            job.project == self.allocation.project and job.seq < self.seq
        )


@dataclass(frozen=True)
class GangPlacement:
    job_id: str
    workers: list[str]
    """One for each rank."""
    rank_resources: ResourceSet
    backfilled_past: int | None = None
    external_memory: bool = False


@dataclass
class Decision:
    starts: list[GangPlacement] = field(default_factory=list)
    preemptions: dict[str, str] = field(default_factory=dict)
    """From each job that gives way to the job that it makes room for."""
    reasons: dict[str, Notice] = field(default_factory=dict)


def place(
    idle: FreeResources,
    gangs: Sequence[RunningGang],
    queue: Sequence[PendingJob],
    last_started: Mapping[str, float],
) -> Decision:
    shares = FairShare(sum(idle.on_workers.values(), ResourceSet()), last_started)
    placement = _Pass(idle, gangs, shares)
    for job in shares.in_order(queue):
        placement.consider(job)
    return placement.decision


class _Pass:
    def __init__(
        self, idle: FreeResources, gangs: Sequence[RunningGang], shares: FairShare
    ) -> None:
        self.decision = Decision()
        self._idle = idle
        self._shares = shares
        self._staying = [gang for gang in gangs if not gang.leaving]
        self._jumped = {gang.backfilled_past for gang in self._staying}
        self._free_now = idle.without(gang.allocation for gang in gangs)
        self._free_soon = idle.without(gang.allocation for gang in self._staying)
        self._first_left_waiting: dict[tuple[int, str | None], int] = {}
        """By priority and project, where None stands for any."""
        self._hopeless: dict[tuple[str, int, GangRequest], Notice] = {}
        for gang in self._staying:
            shares.charge(gang.allocation.project, gang.allocation.total)

    def consider(self, job: PendingJob) -> None:
        # A long queue holds few kinds of job, and a later one of a kind can do no better.
        kind = job.project, job.priority, job.request
        reason = self._hopeless.get(kind)
        if reason is None or job.backing_off or job.seq in self._jumped:
            reason = _never_fits(job, self._idle) or self._start_or_wait(job)
            if reason and reason is not MAKING_ROOM and not job.backing_off:
                self._hopeless[kind] = reason
        if reason:
            self.decision.reasons[job.job_id] = reason

    def _start_or_wait(self, job: PendingJob) -> Notice | None:
        reason = self._start_or_explain(job)
        if reason:
            self._first_left_waiting.setdefault((job.priority, job.project), job.seq)
            if reason is not QUOTA_IN_USE:  # Other projects' jobs take nothing from that one.
                self._first_left_waiting.setdefault((job.priority, None), job.seq)
        return reason

    def _start_or_explain(self, job: PendingJob) -> Notice | None:
        soon = self._free_soon.fit(job.project, job.request)
        if not soon and job.backing_off:
            return BACKING_OFF
        if not (soon := soon or self._preempt_for(job)):
            is_allowed = job.request.within(self._free_soon.quota_of(job.project))
            return _busy(job.request) if is_allowed else QUOTA_IN_USE

        # An elastic job does not start small while more room is about to be free.
        at_once = self._free_now.fit(job.project, replace(job.request, min_ranks=len(soon)))
        if at_once and not job.backing_off:
            self._start(job, at_once)
            return None

        self._reserve(job, soon)  # So that no later job takes its room in the meantime.
        self._free_now = self._free_now.capped(self._free_soon)
        return BACKING_OFF if job.backing_off else MAKING_ROOM

    def _start(self, job: PendingJob, workers: list[str]) -> None:
        waiting = self._first_left_waiting
        backfilled_past = waiting.get(
            (job.priority, None), waiting.get((job.priority, job.project))
        )
        rank_resources = job.request.rank_resources(len(workers))
        self.decision.starts.append(
            GangPlacement(
                job.job_id, workers, rank_resources, backfilled_past, job.request.external_memory
            )
        )
        self._free_now = self._free_now.without([self._reserve(job, workers)])

    def _reserve(self, job: PendingJob, workers: list[str]) -> Allocation:
        allocation = Allocation.of_gang(job.project, job.request, workers)
        self._free_soon = self._free_soon.without([allocation])
        self._shares.charge(job.project, allocation.total)
        return allocation

    def _preempt_for(self, job: PendingJob) -> list[str] | None:
        """Ask as few jobs as will do to give way, and none unless that lets `job` start."""
        victims = [gang for gang in self._staying if gang.can_be_preempted_by(job)]
        free = self._free_soon.with_freed(gang.allocation for gang in victims)
        if not victims or not free.fit(job.project, job.request):
            return None
        for gang in sorted(victims, key=lambda each: (-each.priority, each.seq)):
            if_spared = free.without([gang.allocation])
            if if_spared.fit(job.project, job.request):
                free = if_spared
            else:
                self._staying.remove(gang)
                self.decision.preemptions[gang.job_id] = job.job_id
        self._free_soon = free
        self._hopeless.clear()
        return free.fit(job.project, job.request)


def _never_fits(job: PendingJob, idle: FreeResources) -> Notice | None:
    if not idle.nodes:
        return NO_WORKERS
    if idle.fit(job.project, job.request):
        return None
    if not pack(job.request, idle.nodes, idle.on_workers):
        return _too_big(job.request, idle.nodes)
    return Notice(
        code="exceeds_quota",
        message=f"It needs {_needs(job.request)}, which is more than its project's quota. Ask for "
        "less in `resources`, or have an operator raise the quota.",
    )


def _needs(request: GangRequest) -> str:
    return f"{counted(request.min_ranks, 'rank')} of {request.rank_resources(request.min_ranks)}"


def _busy(request: GangRequest) -> Notice:
    message = f"It needs {_needs(request)}, and other jobs are using the room."
    return Notice(code="waiting_for_resources", message=message)


def _too_big(request: GangRequest, nodes: Sequence[Node]) -> Notice:
    if request.gpus and not any(node.total.gpus for node in nodes):
        message = "It needs a GPU, and no worker has one. It will not train on a CPU instead."
        return Notice(code="no_gpu_workers", message=message)
    kinds = Counter(f"{node.total} (XGBoost {node.xgboost_version})" for node in nodes)
    offer = "; ".join(f"{counted(count, 'worker')} with {kind}" for kind, count in kinds.items())
    return Notice(
        code="exceeds_cluster",
        message=f"It needs {_needs(request)} on one XGBoost version, but the cluster has {offer}. "
        "Add workers, or ask for less in `resources`.",
    )
