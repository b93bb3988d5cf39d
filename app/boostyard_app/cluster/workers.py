"""Workers joining, reporting, draining and leaving."""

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
from boostyard_app.common.errors import Conflict, NotFound
from boostyard_app.common.messages import Activity, Gpu
from boostyard_app.db import notifications
from boostyard_app.db.database import Database, lock_cluster, now
from boostyard_app.db.paging import PageRequest, page
from boostyard_app.db.tables import Attempt, Rank, Worker, WorkerState
from boostyard_app.execution import attempts
from boostyard_app.scheduling.capacity import ResourceSet
from boostyard_app.scheduling.scheduler import capacity_of


@dataclass(frozen=True)
class WorkerInfo:
    name: str
    incarnation: str
    host: str
    pid: int
    cpus: int
    gpus: list[Gpu]
    memory_bytes: int
    prepare_slots: int
    xgboost_version: str


class HeartbeatResult(Enum):
    OK = auto()
    MARKED_LOST = auto()
    """Its ranks were taken back. Once they are gone, it may register again."""
    REPLACED = auto()
    """Another process has registered under its name."""


def resources_of(rank: Rank) -> ResourceSet:
    return ResourceSet(rank.cpus, 0 if rank.gpu is None else 1, rank.memory_bytes)


def register(db: Database, offer: WorkerInfo) -> None:
    """Join the cluster. Whatever an earlier process of this name held is lost at once."""
    with db.write() as session:
        lock_cluster(session)
        at = now(session)
        worker = _lock(session, offer.name) or Worker()
        cause = Notice(code="worker_lost", message=f"Worker {offer.name!r} was restarted.")
        revoke_ranks(session, offer.name, cause, at)
        if worker.incarnation != offer.incarnation:
            worker.draining = worker.leaving = False
        for name, value in vars(offer).items():
            setattr(worker, name, value)
        worker.state, worker.heartbeat_at, worker.activity = WorkerState.ALIVE, at, {}
        session.add(worker)
        notifications.send(session, notifications.SCHEDULE)


def heartbeat(db: Database, offer: WorkerInfo, activity: Mapping[int, Activity]) -> HeartbeatResult:
    with db.write() as session:
        worker = _lock(session, offer.name)
        if worker and worker.incarnation != offer.incarnation:
            return HeartbeatResult.REPLACED
        if worker is None or worker.state is not WorkerState.ALIVE:
            return HeartbeatResult.MARKED_LOST
        worker.heartbeat_at, worker.activity = now(session), dict(activity)
        return HeartbeatResult.OK


def set_draining(db: Database, name: str, draining: bool) -> views.Worker:
    with db.write() as session:
        lock_cluster(session)
        worker = _lock(session, name)
        if worker is None:
            hint = suggest(name, session.scalars(select(Worker.name)))
            raise NotFound("worker_not_found", f"There is no worker {name!r}. {hint}")
        if worker.leaving and not draining:
            raise Conflict("worker_leaving", "The worker was told to shut down. Start it again.")
        worker.draining = draining
        if draining:
            _move_ranks_away(session, name)
        notifications.send(session, notifications.SCHEDULE)
        return _view(worker, reserved_by_worker(session))


def begin_leaving(db: Database, offer: WorkerInfo) -> None:
    with db.write() as session:
        lock_cluster(session)
        worker = _lock(session, offer.name)
        if worker and worker.incarnation == offer.incarnation:
            worker.draining = worker.leaving = True
            _move_ranks_away(session, offer.name)


def leave(db: Database, offer: WorkerInfo) -> None:
    with db.write() as session:
        lock_cluster(session)
        worker = _lock(session, offer.name)
        if worker and worker.incarnation == offer.incarnation:
            worker.state = WorkerState.STOPPED
            revoke_ranks(session, offer.name, _drained(offer.name), now(session))


def revoke_ranks(session: Session, name: str, cause: Notice, at: datetime) -> None:
    """End every attempt that a worker holds a rank of. The caller holds the cluster lock."""
    for rank in _lock_held_ranks(session, name):
        if rank.attempt.ended_at is None:
            # A job is not charged for being placed on a worker that was already dead.
            attempts.abort(session, rank.attempt, cause, at, excused=rank.claimed_at is None)
        attempts.release(session, rank, at)


def list_workers(db: Database, page_request: PageRequest) -> views.Page[views.Worker]:
    with db.read() as session:
        held = reserved_by_worker(session)
        return page(
            session, select(Worker), Worker.seq, page_request, lambda each: _view(each, held)
        )


def _lock(session: Session, name: str) -> Worker | None:
    return session.scalar(select(Worker).where(Worker.name == name).with_for_update())


def _drained(name: str) -> Notice:
    return Notice(code="drained", message=f"Worker {name!r} was drained or shut down.")


def _move_ranks_away(session: Session, name: str) -> None:
    for rank in _lock_held_ranks(session, name):
        if rank.attempt.ended_at is None:
            attempts.evict(session, rank.attempt, _drained(name), now(session))


def _lock_held_ranks(session: Session, name: str) -> Iterator[Rank]:
    """Yield a worker's unreleased ranks, each as it stands once its job is locked."""
    held = Rank.worker == name, Rank.released_at.is_(None)
    query = select(Rank.id, Attempt.job_id).join(Attempt).where(*held)
    for rank_id, job_id in session.execute(query.order_by(Rank.id)).all():
        if rank := attempts.lock_rank(session, job_id, rank_id):
            yield rank


def reserved_by_worker(session: Session) -> Mapping[str, ResourceSet]:
    held: dict[str, ResourceSet] = defaultdict(ResourceSet)
    for rank in session.scalars(select(Rank).where(Rank.released_at.is_(None))):
        held[rank.worker] += resources_of(rank)
    return held


def _view(worker: Worker, held: Mapping[str, ResourceSet]) -> views.Worker:
    is_alive = worker.state is WorkerState.ALIVE
    free = capacity_of(worker) - held[worker.name] if is_alive else ResourceSet()
    return views.Worker(
        name=worker.name,
        state="draining" if is_alive and worker.draining else worker.state,
        host=worker.host,
        pid=worker.pid,
        cpus=worker.cpus,
        gpus=len(worker.gpus),
        memory_bytes=worker.memory_bytes,
        free=views.Capacity(cpus=free.cpus, gpus=free.gpus, memory_bytes=free.memory),
        xgboost_version=worker.xgboost_version,
        heartbeat_at=worker.heartbeat_at,
    )
