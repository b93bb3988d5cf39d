"""The database calls with which a worker claims its ranks and learns what each should do."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from boostyard.specs import ANY_SPEC, AnySpec
from boostyard.views import Notice
from boostyard_app.common.messages import Assignment, Phase, RankControl, SavedCheckpoint
from boostyard_app.db.database import AnyRow, Database, now
from boostyard_app.db.tables import Attempt, Checkpoint, Job, Rank, Worker
from boostyard_app.execution import attempts, retry
from boostyard_app.kinds.handlers import handler_for
from boostyard_app.predictions import output_parts
from boostyard_app.storage import folders

_JOB_OF_RANK = (
    select(Job.id, Job.spec)
    .join(Attempt)
    .join(Rank)
    .where(Rank.id == bindparam("rank_id"), Rank.incarnation == bindparam("incarnation"))
)
_CONTROLS = (
    select(
        Rank.id,
        Rank.incarnation,
        Attempt.job_id,
        Attempt.tracker,
        Attempt.eviction.label("eviction"),
        Job.stop_requested,
        Job.kind,
        Job.done,
        Job.demand,
    )
    .join(Rank.attempt)
    .join(Attempt.job)
    .where(Rank.id.in_(bindparam("rank_ids", expanding=True)), Attempt.ended_at.is_(None))
)


@dataclass
class Claim:
    """A worker's own record of a rank, from the claim until the rank's exit is recorded.

    The rank's id alone does not identify it, because a database that has lost commits in a failover
    can give the same id to another rank.
    """

    incarnation: str
    job_id: str
    rank_id: int
    spec: AnySpec
    may_hand_over: bool = False
    """Whether the rank runs a sweep's job alone. See `scheduling/handover.py`."""
    reports_recorded: int = 0

    @classmethod
    def of(cls, incarnation: str, assignment: Assignment) -> "Claim":
        job_id, rank_id, spec = assignment.job_id, assignment.rank_id, assignment.spec
        return cls(incarnation, job_id, rank_id, spec, assignment.is_single_rank_of_sweep)

    def is_ahead_of(self, rank: Rank | AnyRow) -> bool:
        """Return whether the database has lost the claim itself or some of the rank's reports."""
        return rank.claimed_at is None or rank.reports_recorded < self.reports_recorded


def claim(db: Database, incarnation: str, rank_id: int) -> Assignment | None:
    """Claim a rank for the worker process `incarnation`, and return what the rank needs to start.

    Return None if the rank does not exist or belongs to another worker process, if its attempt has
    ended, if it has already run, or if this worker is too old for the job or outside its pool.

    Claiming is idempotent, so a worker that lost the connection during a claim can claim again. The
    worker itself must therefore make sure that it starts each rank only once.
    """
    cluster_id = db.cluster_id
    jobs = db.fetch_all(_JOB_OF_RANK, rank_id=rank_id, incarnation=incarnation)
    if not jobs:
        return None
    # A sweep with a large space takes seconds to parse, which is too long for a transaction.
    spec: AnySpec | ValidationError
    try:
        spec = ANY_SPEC.validate_python(jobs[0].spec)
    except ValidationError as error:
        spec = error
    with db.write(can_be_redone=True) as session:
        rank = attempts.lock_rank(session, jobs[0].id, rank_id)
        if rank is None:
            return None
        if rank.attempt.ended_at:
            attempts.release(session, rank, now(session))
            return None
        if rank.reports_recorded:
            return None
        if isinstance(spec, ValidationError):
            cause = _worker_too_old_notice(rank, spec)
            attempts.decline(session, rank, cause, now(session))
            return None
        if wrong_pool := _wrong_pool_notice(session, rank):
            attempts.decline(session, rank, wrong_pool, now(session))
            return None
        rank.claimed_at = rank.claimed_at or now(session)
        return Assignment(spec=spec, **assignment_fields(session, rank, cluster_id))


def _wrong_pool_notice(session: Session, rank: Rank) -> Notice | None:
    """Return why the rank must not run here, if an older scheduler has ignored its job's pool."""
    pool = rank.attempt.job.pool
    if not pool or pool == session.scalar(select(Worker.pool).where(Worker.name == rank.worker)):
        return None
    message = (
        f"An API replica that is too old for resources.pool placed the job on worker "
        f"{rank.worker!r}, outside the pool {pool!r}. Upgrade the API replicas."
    )
    return Notice(code=retry.WORKER_TOO_OLD, message=message)


def assignment_fields(session: Session, rank: Rank, cluster_id: str) -> dict[str, Any]:
    """Return the fields of a claimed rank's `Assignment`, except the spec."""
    attempt, job = rank.attempt, rank.attempt.job
    is_restart = attempt.number > 1 or job.resumed_from is not None
    checkpoints, parts_done = [], []
    if is_restart:
        of_job = select(Checkpoint).where(Checkpoint.job_id == job.id)
        checkpoints = [
            SavedCheckpoint(round=checkpoint.round, booster=checkpoint.booster)
            for checkpoint in session.scalars(of_job.order_by(Checkpoint.round.desc()))
        ]
        parts_done = output_parts.parts_of(session, job.id, before_attempt=attempt.number)
    return {
        "rank_id": rank.id,
        "job_id": job.id,
        "plan_owner": job.plan_owner,
        "phase": attempt.phase,
        "attempt": attempt.number,
        "rank": rank.number,
        "ranks": len(attempt.ranks),
        "needs_tracker": attempt.phase is Phase.RUN and handler_for(job.kind).needs_tracker,
        "cpus": rank.cpus,
        "memory_bytes": rank.memory_bytes,
        "gpu": rank.gpu,
        "gpu_share": rank.gpu_share,
        "external_memory": bool(job.resources and job.resources.external_memory),
        "inputs": job.inputs,
        "plan": job.plan,
        "checkpoints": checkpoints,
        "parts_done": parts_done,
        "is_restart": is_restart,
        "stop_requested": job.stop_requested,
        "prefix": folders.of_attempt(cluster_id, attempt),
    }


def _worker_too_old_notice(rank: Rank, error: ValidationError) -> Notice:
    """Return the error for a spec that this worker cannot parse.

    The API accepted the spec, so the worker must be running an older version than the API.
    """
    field = ".".join(map(str, error.errors()[0]["loc"][1:])) or "kind"
    message = f"Worker {rank.worker!r} is too old for this job's {field}. Upgrade the workers."
    return Notice(code="format_newer", message=message)


def controls(db: Database, claims: Collection[Claim]) -> dict[int, RankControl | None]:
    """Return what each rank should do now, by rank id. None means that its attempt has ended."""
    rank_ids = [claim.rank_id for claim in claims]
    active_controls = {
        (row.incarnation, row.job_id, row.id): RankControl(
            tracker=row.tracker,
            stop=row.stop_requested,
            evict=row.eviction is not None,
            all_parts_done=handler_for(row.kind).all_parts_done(row),
        )
        for row in db.fetch_all(_CONTROLS, rank_ids=rank_ids)
    }
    return {
        claim.rank_id: active_controls.get((claim.incarnation, claim.job_id, claim.rank_id))
        for claim in claims
    }


def repair(db: Database, incarnation: str, claims: Collection[Claim]) -> None:
    """Check the ranks that the database has for a worker against the worker's own `claims`.

    The two differ after a failover or a restore. The job of a rank that differs restarts, and a
    rank that has no process is released. The caller must not claim or record ranks meanwhile.
    """
    by_rank = {(claim.job_id, claim.rank_id): claim for claim in claims}
    columns = select(Rank.id, Rank.claimed_at, Rank.reports_recorded, Attempt.job_id).join(Attempt)
    for row in db.fetch_all(
        columns.where(Rank.incarnation == incarnation, Rank.released_at.is_(None))
    ):
        own_claim = by_rank.get((row.job_id, row.id))
        if own_claim.is_ahead_of(row) if own_claim else row.claimed_at is not None:
            with db.write() as session:
                if rank := attempts.lock_rank(session, row.job_id, row.id):
                    attempts.abort_after_lost_reports(session, rank, now(session))
                    if own_claim is None:
                        attempts.release(session, rank, now(session))
