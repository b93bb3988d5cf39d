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
from boostyard_app.scheduling.free_resources import FreeResources
from boostyard_app.scheduling.placement import Decision, GangPlacement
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


def place(snapshot: Snapshot, jobs: Sequence[AnyRow], free: FreeResources) -> Decision:
    """Give free slots to `jobs`, using only the memory in `free`, and say why the others wait."""
    decision, slots = Decision(free), free_slots(snapshot)
    free_memory = {name: resources.memory for name, resources in free.on_workers.items()}
    all_slots = sum(worker.prepare_slots for worker in snapshot.workers.values())
    shares = FairShare(ResourceSet(cpus=all_slots), snapshot.last_started)
    lowest_priority: dict[str, int] = {}
    for row in snapshot.reservations:
        if row.phase is Phase.PREPARE:
            shares.charge(row.project, PREPARE_SLOT)
        else:
            lowest = lowest_priority.get(row.worker, row.priority)
            lowest_priority[row.worker] = min(lowest, row.priority)

    def memory_on(name: str) -> int:
        return min(PREPARE_BYTES, snapshot.workers[name].memory_bytes)

    def has_room(name: str, priority: int) -> bool:
        # A job cannot pre-empt until it is prepared. It may therefore overcommit the memory of a
        # worker that runs a job of lower priority, or that job could delay it for hours.
        outranks = priority > lowest_priority.get(name, priority)
        return slots[name] > 0 and (free_memory[name] >= memory_on(name) or outranks)

    for job in shares.in_order(jobs):
        usable = snapshot.workers.keys() - snapshot.names_of(job.declined_by)
        candidates = [
            name for name in (usable - snapshot.avoided) or usable if has_room(name, job.priority)
        ]
        if snapshot.is_backing_off(job.not_before):
            decision.reasons[job.id] = placement.BACKING_OFF
        elif not candidates:
            decision.reasons[job.id] = SLOTS_BUSY if usable else placement.NEEDS_NEWER_WORKER
        else:
            suspects = snapshot.failed_on.get(job.id, frozenset())
            name = min(
                candidates,
                key=lambda name: (name in suspects, -slots[name], snapshot.workers[name].seq),
            )
            slots[name] -= 1
            free_memory[name] -= memory_on(name)
            shares.charge(job.project, PREPARE_SLOT)
            decision.starts.append(
                GangPlacement(job.id, [name], ResourceSet(memory=memory_on(name)))
            )
    return decision
