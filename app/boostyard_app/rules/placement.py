"""Which waiting jobs start, where, and at whose cost.

Guarantees:
- A gang is placed whole, and only in room that is free now.
- Jobs go in order of priority, then of arrival.
- A later job may start in room that an earlier one cannot use yet. It then gives way as soon as
  that would let the earlier one start, so backfill delays no job by more than a checkpoint.
- A job that the present workers could never hold affects no other.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from boostyard.spelling import counted
from boostyard.views import Notice
from boostyard_app.rules.capacity import Node, Room, Shape, pack

NO_WORKERS = Notice(
    code="no_workers", message="No worker is taking jobs. Start one with `boostyard worker`."
)
BACKING_OFF = Notice(code="backing_off", message="Waiting a moment before it restarts.")
MAKING_ROOM = Notice(code="making_room", message="Other jobs are giving up the room it needs.")


@dataclass(frozen=True)
class Waiting:
    job_id: str
    priority: int
    seq: int
    shape: Shape
    backing_off: bool = False


@dataclass(frozen=True)
class Gang:
    """An attempt that holds reservations."""

    job_id: str
    priority: int
    seq: int
    held: Mapping[str, Room]
    backfilled: bool = False
    leaving: bool = False
    """It has ended, or was asked to give way: its room will soon be free."""

    def gives_way_to(self, job: Waiting) -> bool:
        if self.priority != job.priority:
            return self.priority < job.priority
        return self.backfilled and self.seq > job.seq


@dataclass(frozen=True)
class Start:
    job_id: str
    workers: list[str]
    """One for each rank."""
    rank_room: Room
    backfilled: bool
    external_memory: bool = False


@dataclass
class Decision:
    starts: list[Start] = field(default_factory=list)
    preemptions: dict[str, str] = field(default_factory=dict)
    """From each job that gives way to the job that it makes room for."""
    reasons: dict[str, Notice] = field(default_factory=dict)


def place(nodes: Sequence[Node], gangs: Sequence[Gang], queue: Sequence[Waiting]) -> Decision:
    placement = _Pass(nodes, gangs)
    for job in sorted(queue, key=lambda each: (-each.priority, each.seq)):
        placement.consider(job)
    return placement.decision


class _Pass:
    def __init__(self, nodes: Sequence[Node], gangs: Sequence[Gang]) -> None:
        self.decision = Decision()
        self._nodes = nodes
        self._totals = {node.name: node.total for node in nodes}
        self._staying = [gang for gang in gangs if not gang.leaving]
        self._free_now = dict(self._totals)
        for gang in gangs:
            for name in gang.held.keys() & self._totals.keys():
                self._free_now[name] -= gang.held[name]
        self._free_soon = _freed(self._free_now, [gang for gang in gangs if gang.leaving])
        self._priorities_waiting: set[int] = set()

    def consider(self, job: Waiting) -> None:
        if not self._nodes:
            self.decision.reasons[job.job_id] = NO_WORKERS
        elif not pack(job.shape, self._nodes, self._totals):
            self.decision.reasons[job.job_id] = _too_big(job.shape, self._nodes)
        elif reason := self._start_or_explain(job):
            self.decision.reasons[job.job_id] = reason
            self._priorities_waiting.add(job.priority)

    def _start_or_explain(self, job: Waiting) -> Notice | None:
        soon = pack(job.shape, self._nodes, self._free_soon)
        if not soon and not job.backing_off:
            soon = self._preempt_for(job)
        if not soon:
            return BACKING_OFF if job.backing_off else _busy(job.shape)

        # An elastic job does not start small while more room is about to be free.
        at_once = pack(replace(job.shape, min_ranks=len(soon)), self._nodes, self._free_now)
        if at_once and not job.backing_off:
            rank_room = job.shape.rank_room(len(at_once))
            backfilled = job.priority in self._priorities_waiting
            start = Start(job.job_id, at_once, rank_room, backfilled, job.shape.external_memory)
            self.decision.starts.append(start)
            for name in at_once:
                self._free_now[name] -= rank_room
                self._free_soon[name] -= rank_room
            return None

        # Hold its room, so that no later job takes it in the meantime.
        for name in soon:
            self._free_soon[name] -= job.shape.rank_room(len(soon))
            self._free_now[name] = self._free_now[name].capped(self._free_soon[name])
        return BACKING_OFF if job.backing_off else MAKING_ROOM

    def _preempt_for(self, job: Waiting) -> list[str] | None:
        """Ask as few jobs as will do to give way, and none unless that lets `job` start."""

        def pack_without(victims: Sequence[Gang]) -> list[str] | None:
            return pack(job.shape, self._nodes, _freed(self._free_soon, victims))

        victims = [gang for gang in self._staying if gang.gives_way_to(job)]
        if not victims or not pack_without(victims):
            return None
        for gang in sorted(victims, key=lambda each: (-each.priority, each.seq)):
            others = [victim for victim in victims if victim is not gang]
            if pack_without(others):
                victims = others

        workers = pack_without(victims)
        self._free_soon = _freed(self._free_soon, victims)
        for victim in victims:
            self._staying.remove(victim)
            self.decision.preemptions[victim.job_id] = job.job_id
        return workers


def _freed(free: Mapping[str, Room], gangs: Sequence[Gang]) -> dict[str, Room]:
    after = dict(free)
    for gang in gangs:
        for name in gang.held.keys() & after.keys():
            after[name] += gang.held[name]
    return after


def _needs(shape: Shape) -> str:
    return f"{counted(shape.min_ranks, 'rank')} of {shape.rank_room(shape.min_ranks)}"


def _busy(shape: Shape) -> Notice:
    message = f"It needs {_needs(shape)}, and other jobs are using the room."
    return Notice(code="waiting_for_resources", message=message)


def _too_big(shape: Shape, nodes: Sequence[Node]) -> Notice:
    if shape.gpus and not any(node.total.gpus for node in nodes):
        message = "It needs a GPU, and no worker has one. It will not train on a CPU instead."
        return Notice(code="no_gpu_workers", message=message)
    kinds = Counter(f"{node.total} (XGBoost {node.xgboost_version})" for node in nodes)
    offer = "; ".join(f"{counted(count, 'worker')} with {kind}" for kind, count in kinds.items())
    return Notice(
        code="exceeds_cluster",
        message=f"It needs {_needs(shape)} on one XGBoost version, but the cluster has {offer}. "
        "Add workers, or ask for less in `resources`.",
    )
