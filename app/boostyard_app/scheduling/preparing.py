"""Deciding which unprepared jobs start preparing, and on which workers.

Preparing takes one of a worker's slots and a fixed amount of its memory, but none of its CPUs.
"""

from collections import Counter
from collections.abc import Sequence

from boostyard.views import Notice
from boostyard_app.common.messages import Phase
from boostyard_app.db.database import AnyRow
from boostyard_app.kinds.footprint import PREPARE_BYTES
from boostyard_app.scheduling import placement
from boostyard_app.scheduling.capacity import ResourceSet
from boostyard_app.scheduling.fair_share import FairShare
from boostyard_app.scheduling.placement import Decision, GangPlacement, PendingJob
from boostyard_app.scheduling.snapshot import Snapshot

SLOTS_BUSY = Notice(
    code="waiting_to_prepare",
    message="Other jobs are using the slots or the memory that preparing needs.",
)
PREPARE_SLOT = ResourceSet(cpus=1)
"""One of a worker's slots for preparing, which `FairShare` counts as if it were one CPU."""


def free_slots(snapshot: Snapshot) -> Counter[str]:
    """Return the number of free slots on each worker that has any."""
    slots = Counter({name: worker.prepare_slots for name, worker in snapshot.workers.items()})
    return slots - Counter(
        row.worker for row in snapshot.reservations if row.phase is Phase.PREPARE
    )


def place(
    snapshot: Snapshot, jobs: Sequence[AnyRow], queue: Sequence[PendingJob], to_run: Decision
) -> Decision:
    """Give free slots to `jobs`, and say why the others wait.

    `to_run` is the decision about the `queue` of prepared jobs, which get memory first.
    """
    decision, slots = Decision(to_run.left_free), free_slots(snapshot)
    if not jobs:
        return decision
    free_memory = {name: free.memory for name, free in to_run.left_free.on_workers.items()}
    waiting_projects = {job.project for job in queue}
    awaiting_evictions = [
        job.priority
        for job in queue
        if to_run.reasons.get(job.job_id) is placement.AWAITING_EVICTIONS
    ]
    all_slots = sum(worker.prepare_slots for worker in snapshot.workers.values())
    shares = FairShare(ResourceSet(cpus=all_slots), snapshot.last_started)
    lowest_priority: dict[str, int] = {}
    for row in snapshot.reservations:
        if row.phase is Phase.PREPARE:
            shares.charge(row.project, PREPARE_SLOT)
            waiting_projects.add(row.project)
        else:
            lowest = lowest_priority.get(row.worker, row.priority)
            lowest_priority[row.worker] = min(lowest, row.priority)

    def memory_on(name: str) -> int:
        return min(PREPARE_BYTES, snapshot.workers[name].memory_bytes)

    def may_overcommit(name: str, job: AnyRow) -> bool:
        # A job can neither pre-empt nor get its project's fair share until it is prepared. Jobs
        # that fill a worker's memory must therefore not hold back a job of higher priority, nor the
        # first job of another project.
        if name not in lowest_priority or any(top >= job.priority for top in awaiting_evictions):
            return False
        is_first = job.priority == lowest_priority[name] and job.project not in waiting_projects
        return bool(job.priority > lowest_priority[name] or is_first)

    # Preparing a CPU job on a GPU worker would keep an autoscaler from removing that worker.
    scaled = [pool for pool in snapshot.pools if pool.size.gpus and pool.max_workers is not None]
    kept_for_gpu_jobs = {name for pool in scaled for name in snapshot.workers_in(pool.name)}
    workers_in = {pool: snapshot.workers_in(pool) for pool in {job.pool for job in jobs}}

    for job in shares.in_order(jobs):
        if not workers_in[job.pool]:
            continue  # The scheduler gives all the jobs of such a pool their reason at once.
        usable = workers_in[job.pool] - snapshot.names_of(job.declined_by)
        with_slot = [name for name in (usable - snapshot.avoided) or usable if slots[name] > 0]
        candidates = [name for name in with_slot if free_memory[name] >= memory_on(name)]
        candidates = candidates or [name for name in with_slot if may_overcommit(name, job)]
        if snapshot.is_backing_off(job.not_before):
            decision.reasons[job.id] = placement.BACKING_OFF
        elif not candidates:
            decision.reasons[job.id] = SLOTS_BUSY if usable else placement.NEEDS_NEWER_WORKER
        else:
            suspects = snapshot.failed_on.get(job.id, frozenset())
            name = min(
                candidates,
                key=lambda name: (
                    name in suspects,
                    name in kept_for_gpu_jobs and not job.needs_gpu,
                    -slots[name],
                    snapshot.workers[name].seq,
                ),
            )
            slots[name] -= 1
            free_memory[name] -= memory_on(name)
            shares.charge(job.project, PREPARE_SLOT)
            waiting_projects.add(job.project)
            decision.starts.append(
                GangPlacement(job.id, [name], ResourceSet(memory=memory_on(name)))
            )
    return decision
