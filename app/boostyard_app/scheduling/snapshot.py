"""Reading the state of the cluster that a scheduling pass decides from."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property

from sqlalchemy import bindparam, exists, func, select
from sqlalchemy.orm import Session

from boostyard_app.common.gpu_shares import GPU_UNITS
from boostyard_app.common.messages import Phase
from boostyard_app.common.pools import WorkerSize
from boostyard_app.db.database import AnyRow, now
from boostyard_app.db.tables import (
    Attempt,
    ExitingRank,
    Job,
    PoolRecord,
    Project,
    Rank,
    Worker,
    WorkerState,
)
from boostyard_app.execution import worker_faults
from boostyard_app.scheduling.capacity import UNLIMITED, Node, ResourceSet
from boostyard_app.scheduling.free_resources import Allocation, FreeResources
from boostyard_app.scheduling.placement import RunningGang
from boostyard_app.scheduling.pools import Pool

NO_NAMES: frozenset[str] = frozenset()

_OWNER_COLUMNS = (
    Attempt.job_id,
    Attempt.phase,
    Attempt.backfilled_past,
    Job.project,
    Job.priority,
    Job.seq,
    Job.parent_id,
)
_IS_ENDING = Attempt.ended_at.is_not(None) | Attempt.eviction_requested_at.is_not(None)
# The resources that unreleased ranks reserve, with one row for each attempt and worker.
_RESERVATIONS = (
    select(
        Rank.attempt_id,
        Rank.worker,
        *_OWNER_COLUMNS,
        _IS_ENDING.label("leaving"),
        Attempt.ended_at.is_not(None).label("has_ended"),
        func.sum(Rank.cpus).label("cpus"),
        func.count(Rank.gpu).label("gpus"),
        func.sum(Rank.memory_bytes).label("memory_bytes"),
        # An attempt with a share has only one rank.
        func.max(Rank.gpu).label("gpu"),
        func.max(Rank.gpu_share).label("gpu_share"),
    )
    .join(Rank.attempt)
    .join(Attempt.job)
    .where(Rank.released_at.is_(None))
    .group_by(
        Rank.attempt_id,
        Rank.worker,
        *_OWNER_COLUMNS,
        Attempt.ended_at,
        Attempt.eviction_requested_at,
    )
)
_ALIVE_WORKERS = select(Worker).where(Worker.state == WorkerState.ALIVE).order_by(Worker.seq)
_NEWEST_RANKS = select(
    *(
        select(func.coalesce(func.max(table.id), 0)).scalar_subquery()
        for table in (Rank, ExitingRank)
    )
)
_HAS_NEWER_RANK = select(
    exists().where(Rank.id > bindparam("rank_id"), ~Rank.is_handed_over)
    | exists().where(ExitingRank.id > bindparam("rank_id"))
)


def has_reserved_since(session: Session, rank_id: int) -> bool:
    """Return whether a pass has reserved resources since `rank_id` was the highest id of a rank."""
    return bool(session.scalar(_HAS_NEWER_RANK, {"rank_id": rank_id}))


def schedulable_workers(session: Session) -> Sequence[Worker]:
    """Return the workers that accept new ranks: those that are alive and not draining."""
    return session.scalars(_ALIVE_WORKERS.where(~Worker.draining)).all()


def capacity_of(worker: Worker) -> ResourceSet:
    return ResourceSet(worker.cpus, len(worker.gpus), worker.memory_bytes)


def size_of(worker: Worker) -> WorkerSize:
    return WorkerSize(
        cpus=worker.cpus,
        memory=worker.memory_bytes,
        gpus=len(worker.gpus),
        gpu_memory=min((gpu.memory_bytes for gpu in worker.gpus), default=0),
        shares_gpus=min((gpu.is_shareable for gpu in worker.gpus), default=False),
    )


def reserved_in(row: AnyRow) -> ResourceSet:
    """Return what one of `Snapshot.reservations` holds."""
    if row.gpu_share:
        return resources_of(row)
    return ResourceSet(int(row.cpus), row.gpus, int(row.memory_bytes))


def resources_of(rank: Rank | ExitingRank | AnyRow) -> ResourceSet:
    if rank.gpu and rank.gpu_share:
        return ResourceSet(int(rank.cpus), 0, int(rank.memory_bytes), ((rank.gpu, rank.gpu_share),))
    return ResourceSet(rank.cpus, 0 if rank.gpu is None else 1, rank.memory_bytes)


class Snapshot:
    """The workers, pools, projects, reservations and recent faults at one moment.

    The constructor only fetches rows. Everything else is derived on first use, which can be after
    the transaction has ended.
    """

    def __init__(self, session: Session, queued: Sequence[AnyRow] = ()) -> None:
        self.queued = queued
        """The rows from `waiting_jobs.queued`."""
        self.newest_rank_id = int(max(session.execute(_NEWEST_RANKS).one()))
        self.alive_workers = session.scalars(_ALIVE_WORKERS).all()
        self.workers = {each.name: each for each in self.alive_workers if not each.draining}
        """The workers that accept new ranks."""
        self._pools = session.scalars(select(PoolRecord)).all()
        self.reservations = session.execute(_RESERVATIONS).all()
        self.time = now(session)
        self._projects = session.scalars(select(Project)).all()
        self._exiting = session.scalars(select(ExitingRank)).all()
        self._faults = worker_faults.recent(session, self.time)

    @cached_property
    def idle(self) -> FreeResources:
        """What would be free on the workers, and in the quotas, if nothing were running."""
        nodes = [
            Node(
                worker.name,
                capacity_of(worker),
                worker.xgboost_version,
                self._sizes[name].gpu_memory,
                self._sizes[name].shares_gpus,
                worker.pool,
            )
            for name, worker in self.workers.items()
        ]
        quotas = {
            project.name: ResourceSet(
                _or_unlimited(project.cpus), _or_unlimited(project.gpus), UNLIMITED
            )
            for project in self._projects
            if (project.cpus, project.gpus) != (None, None)
        }
        return FreeResources.of_idle(nodes, quotas)

    @cached_property
    def pools(self) -> tuple[Pool, ...]:
        """The pools that are recorded or have workers, in order of name.

        A pool's size is the least that its present workers offer, or else what its last ones
        offered, or else what is declared. A gang that is sized for the pool thus fits real workers.
        """
        sizes = defaultdict(list)
        for name, worker in self.workers.items():
            sizes[worker.pool].append(self._sizes[name])
        declared = {record.name: record.declared_size for record in self._pools}
        pools = {
            name: Pool(name, WorkerSize.least_of(each, declared.get(name)))
            for name, each in sizes.items()
        }
        for record in self._pools:
            present, is_declared = pools.get(record.name), record.declared_size is not None
            if size := present.size if present else record.seen_size or record.declared_size:
                limits = record.min_workers, record.max_workers
                is_only_remembered = not (present or is_declared)
                pools[record.name] = Pool(
                    record.name, size, *limits, is_declared, is_only_remembered
                )
        return tuple(pools[name] for name in sorted(pools))

    @cached_property
    def _sizes(self) -> dict[str, WorkerSize]:
        return {name: size_of(worker) for name, worker in self.workers.items()}

    def workers_in(self, pool: str | None) -> set[str]:
        """Return the names of the workers that accept ranks in `pool`, or in any if it is None."""
        return {name for name, worker in self.workers.items() if pool in (None, worker.pool)}

    @cached_property
    def gangs(self) -> list[RunningGang]:
        """One gang for each attempt that holds reservations, and for each deleted job's rank."""
        by_attempt: dict[int, dict[str, ResourceSet]] = {}
        gangs = []
        top_priority = max((row.priority for row in self.queued), default=-math.inf)
        for row in self.reservations:
            if row.attempt_id not in by_attempt:
                allocation = Allocation(row.project, by_attempt.setdefault(row.attempt_id, {}))
                # Preparing usually ends soon, so its memory is waited for. It can take hours,
                # though, so a job of higher priority may pre-empt it instead.
                is_waited_for = row.phase is Phase.PREPARE and row.priority >= top_priority
                leaving = row.leaving or is_waited_for
                gangs.append(
                    RunningGang(
                        row.job_id, row.priority, row.seq, allocation, row.backfilled_past, leaving
                    )
                )
            by_attempt[row.attempt_id][row.worker] = reserved_in(row)
        for rank, reserved in self._exiting_reservations():
            allocation = Allocation(rank.project, {rank.worker: reserved})
            gangs.append(RunningGang("", 0, 0, allocation, leaving=True))
        return gangs

    def _exiting_reservations(self) -> Iterator[tuple[ExitingRank, ResourceSet]]:
        """Yield each deleted job's rank with what it holds.

        An older replica that deletes a job does not copy its share. Such a rank is taken to hold
        all that other ranks leave of its GPU.
        """
        shared: Counter[tuple[str, str | None]] = Counter()
        rows: list[AnyRow | ExitingRank] = [*self.reservations, *self._exiting]
        for row in rows if self._exiting else ():
            shared[row.worker, row.gpu] += row.gpu_share or 0
        for rank in self._exiting:
            reserved = resources_of(rank)
            if rank.gpu and not rank.gpu_share and (held := shared[rank.worker, rank.gpu]):
                reserved -= ResourceSet(shares=((rank.gpu, held),))
                shared[rank.worker, rank.gpu] = GPU_UNITS
            yield rank, reserved

    @cached_property
    def last_started(self) -> dict[str, float]:
        """When each project last started a job."""
        return {
            project.name: project.last_started_at.timestamp()
            for project in self._projects
            if project.last_started_at
        }

    @cached_property
    def avoided(self) -> frozenset[str]:
        """The names of the workers to use only for jobs that fit nowhere else."""
        return frozenset(worker_faults.avoided(self._faults, self.time))

    @cached_property
    def failed_on(self) -> dict[str, frozenset[str]]:
        """The names of the workers on which each job has recently failed, by job id."""
        names: dict[str, frozenset[str]] = defaultdict(frozenset)
        for fault in self._faults:
            names[fault.job_id] |= {fault.worker}
        return dict(names)

    def names_of(self, incarnations: Iterable[str] | None) -> frozenset[str]:
        """Return the names of the schedulable workers that have one of these incarnations."""
        if not incarnations:
            return NO_NAMES
        return frozenset(
            worker.name for worker in self.workers.values() if worker.incarnation in incarnations
        )

    def is_backing_off(self, not_before: datetime | None) -> bool:
        """Return whether a job is still waiting out the delay before a restart."""
        return not_before is not None and not_before > self.time


def _or_unlimited(quota: int | None) -> int:
    return UNLIMITED if quota is None else quota
