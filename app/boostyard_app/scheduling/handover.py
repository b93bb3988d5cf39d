"""Handing a finished trial's reservation to the next job of its sweep, without the scheduler.

A short trial would otherwise spend as long in the scheduler, the broker and their transactions as
in training. The worker records the trial's end and starts the next job in one transaction.

Guarantees:
- The next job reserves exactly what the finished one did, so nothing can be overbooked, and a
  decision that the scheduler has made from an earlier snapshot stays valid.
- Nothing is handed over while a job from outside the sweep, of the same or a higher priority, waits
  for resources that the worker could give it. The reservation is then released, and the scheduler
  decides as it always does.
"""

from collections.abc import Sequence
from datetime import datetime

from pydantic import ValidationError
from sqlalchemy import Text, bindparam, cast, exists, func, not_, or_, select, update
from sqlalchemy.orm import Session

from boostyard.specs import ANY_SPEC
from boostyard.views import JobState, Notice
from boostyard_app.common.gpu_shares import GPU_UNITS, held_units
from boostyard_app.common.messages import Assignment, Phase, Report
from boostyard_app.common.records import Demand
from boostyard_app.db.database import Database, lock_cluster, now
from boostyard_app.db.tables import Attempt, Job, Project, Rank, Worker, WorkerState
from boostyard_app.execution import attempts, ranks, reports, transitions
from boostyard_app.execution.ranks import Claim
from boostyard_app.kinds.footprint import gpu_bytes_per_rank
from boostyard_app.scheduling import placement, waiting_jobs
from boostyard_app.scheduling.snapshot import Snapshot

_REASON = func.coalesce(cast(Job.reason, Text), "")
_WORKERS_POOL = (
    select(Worker.pool).where(Worker.incarnation == bindparam("incarnation")).scalar_subquery()
)
_RIVAL_WAITS = exists().where(
    Job.state == JobState.QUEUED,
    Job.kind.in_(waiting_jobs.KINDS_WITH_RANKS),
    Job.priority >= bindparam("priority"),
    Job.parent_id.is_distinct_from(bindparam("sweep_id")),
    Job.pool.is_(None) | (Job.pool == _WORKERS_POOL),
    not_(or_(*(_REASON.contains(f'"{code}"') for code in placement.NEVER_FITS))),
)
_ACCEPTS_RANKS = exists().where(
    Worker.incarnation == bindparam("incarnation"),
    Worker.state == WorkerState.ALIVE,
    ~Worker.draining,
)
_HAS_QUOTA = exists().where(
    Project.name == bindparam("project"), Project.cpus.is_not(None) | Project.gpus.is_not(None)
)
_CONDITIONS = select(_RIVAL_WAITS, _ACCEPTS_RANKS, _HAS_QUOTA)
# Skipping locked rows lets the processes of one sweep each take a different job at the same time.
_NEXT_JOB = (
    select(Job)
    .where(Job.parent_id == bindparam("sweep_id"), Job.state == JobState.QUEUED)
    .order_by(Job.seq)
    .limit(1)
    .with_for_update(skip_locked=True)
)
_REQUESTED = {"ranks", "min_ranks", "cpus", "gpus", "memory", "external_memory", "rows"}
"""The fields of `Demand` that must be equal, for the scheduler to have sized two jobs alike."""


def record_last_reports(db: Database, claim: Claim, batch: Sequence[Report]) -> Assignment | None:
    """Record the last reports of a rank that ran a sweep's job alone, and pass on its reservation.

    Return the assignment of the rank that has taken over, which is already claimed, or None if the
    reservation was released. If the commit's answer is lost, `ranks.repair` restarts that job.
    """
    cluster_id = db.cluster_id
    with db.write() as session:
        # The lock keeps out the transactions that drain a worker, end a sweep or place its jobs.
        lock_cluster(session, shared=True)
        rank = reports.apply(session, claim, batch)
        if rank is None:
            return None
        current_time = now(session)
        job = _next_job(session, rank)
        if job is None:
            if rank.is_handed_over:
                _record_start(session, rank.attempt)
            attempts.release(session, rank, current_time)
            return None
        successor = _start(session, job, rank, current_time)
        session.flush()
        fields = ranks.assignment_fields(session, successor, cluster_id)
    # A long spec takes too long to parse in a transaction.
    try:
        return Assignment(spec=ANY_SPEC.validate_python(job.spec), **fields)
    except ValidationError:
        return ranks.claim(db, claim.incarnation, successor.id)  # This declines the job.


def _record_start(session: Session, attempt: Attempt) -> None:
    """Count the last handover of a reservation as a start, for the fair share of its project.

    Recording every handover would make all of a project's trials wait for one row's lock.
    """
    is_earlier = Project.name == attempt.job.project, Project.last_started_at < attempt.started_at
    session.execute(update(Project).where(*is_earlier).values(last_started_at=attempt.started_at))


def _next_job(session: Session, rank: Rank) -> Job | None:
    """Lock and return the job that may take over the reservation of `rank`, if there is one."""
    finished = rank.attempt.job
    if finished.state is not JobState.SUCCEEDED or rank.attempt.eviction or rank.released_at:
        return None
    values = {
        "sweep_id": finished.parent_id,
        "priority": finished.priority,
        "project": finished.project,
        "incarnation": rank.incarnation,
    }
    with session.no_autoflush:
        rival_waits, accepts_ranks, has_quota = session.execute(_CONDITIONS, values).one()
        if rival_waits or not accepts_ranks or (has_quota and _exceeds_quota(session, finished)):
            return None
        job = session.scalar(_NEXT_JOB, values)
    # A job that has run before has a back-off, checkpoints and workers to avoid.
    if job is None or job.started_at or not (job.demand and finished.demand and finished.resources):
        return None
    if rank.incarnation in (job.declined_by or []):
        return None
    if finished.resources.external_memory or not _fits(job.demand, finished.demand, rank):
        return None
    return job if rank.gpu is None or _fits_gpu(session, job.demand, rank) else None


def _fits(demand: Demand, earlier: Demand, rank: Rank) -> bool:
    """Return whether a job with `demand` can run on what `rank` reserved for the `earlier` one."""
    return (
        rank.cpus > 0
        and demand.model_dump(include=_REQUESTED) == earlier.model_dump(include=_REQUESTED)
        and (demand.memory or demand.in_memory.per_rank(1)) <= rank.memory_bytes
    )


def _fits_gpu(session: Session, demand: Demand, rank: Rank) -> bool:
    """Return whether a job asks for just the part of a GPU that `rank` holds, and fits in it."""
    with session.no_autoflush:
        gpus = session.scalars(select(Worker.gpus).where(Worker.name == rank.worker)).one()
    memory = sum(gpu.memory_bytes for gpu in gpus if gpu.uuid == rank.gpu)
    held_bytes = memory * held_units(rank.gpu, rank.gpu_share) // GPU_UNITS
    needed_bytes = gpu_bytes_per_rank(demand.in_memory, 1)
    return demand.gpu_share == rank.gpu_share and needed_bytes <= held_bytes


def _exceeds_quota(session: Session, job: Job) -> bool:
    """Return whether the job's project holds more than its quota, which has been lowered."""
    snapshot = Snapshot(session)
    left = snapshot.idle.without(gang.allocation for gang in snapshot.gangs).quota_of(job.project)
    return left.cpus < 0 or left.gpus < 0


def _start(session: Session, job: Job, earlier: Rank, at: datetime) -> Rank:
    """Start `job` on the reservation of the rank `earlier`, and return the job's own rank."""
    finished = earlier.attempt.job
    earlier.released_at = at
    rank = Rank(
        number=0,
        worker=earlier.worker,
        incarnation=earlier.incarnation,
        cpus=earlier.cpus,
        gpu=earlier.gpu,
        gpu_share=earlier.gpu_share,
        memory_bytes=earlier.memory_bytes,
        is_handed_over=True,
        sent_at=at,
        claimed_at=at,
    )
    first = {"phase": Phase.RUN, "number": 1, "start_round": 0}
    session.add(Attempt(job=job, **first, started_at=at, dispatched_at=at, ranks=[rank]))
    job.resources, job.xgboost_version = finished.resources, finished.xgboost_version
    message = f"1 rank placed on {rank.worker}, after {finished.id}."
    placed = Notice(code="placed", message=message)
    transitions.change_state(session, job, JobState.RUNNING, placed, at, attempt=1)
    return rank
