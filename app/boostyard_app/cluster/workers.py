"""The registry of workers: registration, heartbeats, draining and shutdown."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard.spelling import suggest
from boostyard.views import Notice
from boostyard_app.cluster import pool_records
from boostyard_app.common.errors import Conflict, NotFound
from boostyard_app.common.gpu_shares import fraction_of
from boostyard_app.common.messages import Activity, Gpu
from boostyard_app.common.pools import DEFAULT_POOL
from boostyard_app.db import notifications
from boostyard_app.db.database import Database, lock_cluster, now
from boostyard_app.db.paging import PageRequest, page
from boostyard_app.db.tables import Attempt, ExitingRank, Rank, Worker, WorkerState
from boostyard_app.execution import attempts, worker_faults
from boostyard_app.execution.worker_faults import Avoidance
from boostyard_app.scheduling.capacity import ResourceSet
from boostyard_app.scheduling.snapshot import capacity_of, resources_of


@dataclass(frozen=True)
class WorkerInfo:
    """What a worker process registers about itself. Each field is a column of `tables.Worker`."""

    name: str
    incarnation: str
    """An id that is new each time the worker's process starts."""
    host: str
    pid: int
    cpus: int
    gpus: list[Gpu]
    memory_bytes: int
    prepare_slots: int
    """How many jobs the worker may prepare at once."""
    xgboost_version: str
    pool: str = DEFAULT_POOL


class HeartbeatResult(Enum):
    OK = auto()
    MARKED_LOST = auto()
    """The worker's ranks were revoked. It may register again once their processes have exited."""
    REPLACED = auto()
    """Another process has registered under this worker's name."""


def register(db: Database, info: WorkerInfo) -> datetime:
    """Add a worker to the cluster, and revoke any ranks that are still placed under its name.

    A new process starts with no recorded faults, and is drained only if an operator drained its
    predecessor. Return the time of the registration, which `heartbeat` needs.
    """
    with db.write() as session:
        lock_cluster(session)
        current_time = now(session)
        worker = _lock_worker(session, info.name) or Worker()
        cause = Notice(code="worker_lost", message=f"Worker {info.name!r} was restarted.")
        revoke_ranks(session, info.name, cause, current_time)
        if worker.incarnation != info.incarnation:
            worker.draining = worker.drained_by_operator = bool(
                worker.draining and worker.drained_by_operator
            )
            worker.leaving = False
            worker_faults.forget(session, [info.name], before=current_time)
        worker.registered_at, worker.deferring_incarnation = current_time, info.incarnation
        worker.pool_incarnation = info.incarnation
        for name, value in vars(info).items():
            setattr(worker, name, value)
        worker.state, worker.heartbeat_at, worker.activity = WorkerState.ALIVE, current_time, {}
        session.add(worker)
        pool_records.remember_sizes(session, current_time)
        notifications.send(session, notifications.SCHEDULE)
    return current_time


def heartbeat(
    db: Database, info: WorkerInfo, registered_at: datetime, activity: Mapping[int, Activity]
) -> HeartbeatResult:
    """Record a heartbeat and the activity of the worker's ranks, if the worker is registered.

    `activity` is keyed by rank id. Nothing is recorded unless the result is `OK`.
    """
    with db.write() as session:
        worker = _lock_worker(session, info.name)
        if worker and worker.incarnation != info.incarnation:
            # An earlier registration means that a failover has lost this worker's own.
            is_predecessor = worker.registered_at is None or worker.registered_at < registered_at
            return HeartbeatResult.MARKED_LOST if is_predecessor else HeartbeatResult.REPLACED
        if worker is None or worker.state is not WorkerState.ALIVE:
            return HeartbeatResult.MARKED_LOST
        worker.heartbeat_at, worker.activity = now(session), dict(activity)
        return HeartbeatResult.OK


def set_draining(db: Database, name: str, draining: bool) -> views.Worker:
    """Drain a worker, which also evicts its attempts, or let the worker accept ranks again.

    Undraining also forgets the worker's faults, so that an operator can end an avoidance early.
    """
    with db.write() as session:
        lock_cluster(session)
        worker = _lock_worker(session, name)
        if worker is None:
            hint = suggest(name, session.scalars(select(Worker.name)))
            raise NotFound("worker_not_found", f"There is no worker {name!r}. {hint}")
        is_drained_and_gone = worker.drained_by_operator and worker.state is not WorkerState.ALIVE
        if worker.leaving and not draining and not is_drained_and_gone:
            raise Conflict("worker_leaving", "The worker was told to shut down. Start it again.")
        worker.draining = worker.drained_by_operator = draining
        if draining:
            _evict_attempts(session, name)
        else:
            worker_faults.forget(session, [name], before=now(session))
        notifications.send(session, notifications.SCHEDULE)
        return _view(worker, reserved_by_worker(session), _avoided(session))


def begin_shutdown(db: Database, info: WorkerInfo) -> None:
    """Drain a worker that has been told to shut down. An operator cannot undo this drain."""
    with db.write() as session:
        lock_cluster(session)
        worker = _lock_worker(session, info.name)
        if worker and worker.incarnation == info.incarnation:
            # A replica of release 0.1.0 undrains a worker without clearing `drained_by_operator`.
            worker.drained_by_operator &= worker.draining
            worker.draining = worker.leaving = True
            _evict_attempts(session, info.name)


def deregister(db: Database, info: WorkerInfo) -> None:
    """Mark a worker as stopped, and revoke any ranks that it still has."""
    with db.write() as session:
        lock_cluster(session)
        worker = _lock_worker(session, info.name)
        if worker and worker.incarnation == info.incarnation:
            worker.state = WorkerState.STOPPED
            revoke_ranks(session, info.name, _drained_notice(info.name), now(session))


def revoke_ranks(session: Session, name: str, cause: Notice, current_time: datetime) -> None:
    """Abort every attempt that has a rank on the named worker, and release the worker's ranks.

    The caller must hold the cluster lock.
    """
    for rank in _lock_unreleased_ranks(session, name):
        if rank.attempt.ended_at is None:
            # If the rank was never claimed, the worker was probably dead before the rank was
            # placed, so the restart does not count against the job's `max_restarts`.
            attempts.abort(
                session, rank.attempt, cause, current_time, excused=rank.claimed_at is None
            )
        attempts.release(session, rank, current_time)


def list_workers(db: Database, page_request: PageRequest) -> views.Page[views.Worker]:
    with db.read() as session:
        reserved, avoided = reserved_by_worker(session), _avoided(session)
        return page(
            session,
            select(Worker),
            Worker.seq,
            page_request,
            lambda worker: _view(worker, reserved, avoided),
        )


def _lock_worker(session: Session, name: str) -> Worker | None:
    return session.scalar(select(Worker).where(Worker.name == name).with_for_update())


def _drained_notice(name: str) -> Notice:
    return Notice(code="drained", message=f"Worker {name!r} was drained or shut down.")


def _evict_attempts(session: Session, name: str) -> None:
    """Evict every open attempt that has a rank on the named worker."""
    for rank in _lock_unreleased_ranks(session, name):
        if rank.attempt.ended_at is None:
            attempts.evict(session, rank.attempt, _drained_notice(name), now(session))


def _lock_unreleased_ranks(session: Session, name: str) -> Iterator[Rank]:
    """Yield the worker's unreleased ranks, each reloaded after its job's row has been locked."""
    unreleased = Rank.worker == name, Rank.released_at.is_(None)
    query = select(Rank.id, Attempt.job_id).join(Attempt).where(*unreleased)
    for rank_id, job_id in session.execute(query.order_by(Rank.id)).all():
        if rank := attempts.lock_rank(session, job_id, rank_id):
            yield rank


def reserved_by_worker(session: Session) -> Mapping[str, ResourceSet]:
    """Return the resources that unreleased ranks reserve, by worker name. The default is zero."""
    reserved: dict[str, ResourceSet] = defaultdict(ResourceSet)
    for rank in session.scalars(select(Rank).where(Rank.released_at.is_(None))):
        reserved[rank.worker] += resources_of(rank)
    for exiting in session.scalars(select(ExitingRank)):
        reserved[exiting.worker] += resources_of(exiting)
    return reserved


def _avoided(session: Session) -> Mapping[str, Avoidance]:
    current_time = now(session)
    return worker_faults.avoided(worker_faults.recent(session, current_time), current_time)


def _view(
    worker: Worker, reserved: Mapping[str, ResourceSet], avoided: Mapping[str, Avoidance]
) -> views.Worker:
    avoidance = avoided.get(worker.name)
    is_alive = worker.state is WorkerState.ALIVE
    is_busy = worker.name in reserved
    free = capacity_of(worker) - reserved[worker.name] if is_alive else ResourceSet()
    return views.Worker(
        name=worker.name,
        state="draining" if is_alive and worker.draining else worker.state,
        pool=worker.pool,
        busy=is_busy,
        host=worker.host,
        pid=worker.pid,
        cpus=worker.cpus,
        gpus=len(worker.gpus),
        memory_bytes=worker.memory_bytes,
        free=views.Capacity(cpus=free.cpus, gpus=free.gpus, memory_bytes=free.memory),
        free_gpu_shares=[fraction_of(units) for _, units in free.shares],
        xgboost_version=worker.xgboost_version,
        heartbeat_at=worker.heartbeat_at,
        avoid_reason=avoidance.reason if avoidance else None,
        avoided_until=avoidance.until if avoidance else None,
    )
