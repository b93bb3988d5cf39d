"""How attempts end, and what becomes of their jobs. The caller holds the job's lock."""

from datetime import datetime, timedelta

from sqlalchemy import bindparam, delete, func, select
from sqlalchemy.orm import Session, joinedload

from boostyard.spelling import counted
from boostyard.views import JobState, Notice
from boostyard_app.common.messages import Phase
from boostyard_app.db import notifications
from boostyard_app.db.tables import Attempt, Job, Rank, RoundScores
from boostyard_app.execution import retry, transitions
from boostyard_app.kinds.handlers import handler_for

_ATTEMPTS = (
    select(Attempt)
    .where(Attempt.job_id == bindparam("job_id"))
    .options(joinedload(Attempt.ranks), joinedload(Attempt.job))
    .execution_options(populate_existing=True)
)
_OPEN_ATTEMPT = _ATTEMPTS.where(Attempt.ended_at.is_(None))
_ATTEMPT_OF_RANK = _ATTEMPTS.where(Attempt.ranks.any(Rank.id == bindparam("rank_id")))


def open_attempt(session: Session, job: Job) -> Attempt | None:
    return session.scalars(_OPEN_ATTEMPT, {"job_id": job.id}).unique().one_or_none()


def lock_rank(session: Session, job_id: str, rank_id: int) -> Rank | None:
    """Lock a rank's job, and return the rank, with its attempt and peers, as it then stands."""
    job = transitions.try_lock_job(session, job_id)
    found = session.scalars(_ATTEMPT_OF_RANK, {"job_id": job_id, "rank_id": rank_id})
    attempt = found.unique().one_or_none()
    if job is None or attempt is None:
        return None
    return next(rank for rank in attempt.ranks if rank.id == rank_id)


def public_number(attempt: Attempt) -> int | None:
    """Clients do not see the attempts at preparing."""
    return attempt.number if attempt.phase is Phase.RUN else None


def describe_rank(rank: Rank) -> str:
    role = f"rank {rank.number}" if rank.attempt.phase is Phase.RUN else "preparing"
    return f"{role} on worker {rank.worker!r}"


def notify_workers(session: Session, attempt: Attempt) -> None:
    for incarnation in {rank.incarnation for rank in attempt.ranks}:
        notifications.send(session, notifications.control_changed(incarnation))


def rewind(session: Session, job: Job, round: int) -> None:
    """Forget the rounds that a new attempt will train again."""
    job.done = round
    later = RoundScores.job_id == job.id, RoundScores.round > round
    session.execute(delete(RoundScores).where(*later))


def close(session: Session, attempt: Attempt, outcome: str, at: datetime) -> None:
    """Shut the fence. A claimed rank keeps its room until its worker has seen it exit."""
    attempt.outcome = outcome
    attempt.ended_at = at
    seconds = max(0.0, (at - attempt.started_at).total_seconds())
    attempt.job.cpu_seconds += seconds * sum(rank.cpus for rank in attempt.ranks)
    attempt.job.gpu_seconds += seconds * sum(rank.gpu is not None for rank in attempt.ranks)
    for rank in attempt.ranks:
        if rank.claimed_at is None:
            release(session, rank, at)
    notify_workers(session, attempt)


def release(session: Session, rank: Rank, at: datetime) -> None:
    if rank.released_at is None:
        rank.released_at = at
        notifications.send(session, notifications.SCHEDULE)


def abort(
    session: Session, attempt: Attempt, cause: Notice, at: datetime, *, excused: bool = False
) -> None:
    """End an attempt early, then restart its job or fail it."""
    job = attempt.job
    same_phase = Attempt.job_id == job.id, Attempt.phase == attempt.phase
    restarts_used = session.scalars(select(func.count()).where(*same_phase, Attempt.charged)).one()
    restart = retry.decide(
        cause.code,
        excused=excused or attempt.eviction is not None,
        restarts_used=restarts_used,
        max_restarts=job.spec["max_restarts"],
    )
    close(session, attempt, cause.code, at)

    if restart is None:
        if cause.code in retry.RETRYABLE:
            spent = f"After {counted(restarts_used, 'restart')}, max_restarts allows no more."
            cause = Notice(code=cause.code, message=f"{cause.message} {spent}")
        transitions.change_state(session, job, JobState.FAILED, cause, at, public_number(attempt))
        return

    attempt.charged, attempt.restarted_at = restart.charged, at
    job.not_before = at + timedelta(seconds=restart.delay_seconds)
    if attempt.phase is Phase.RUN:
        transitions.change_state(session, job, JobState.QUEUED, cause, at, attempt.number)
    else:
        transitions.record_event(session, job, cause, at)
        transitions.start_waiting(session, job, at)


def evict(session: Session, attempt: Attempt, cause: Notice, at: datetime) -> None:
    """Have an attempt checkpoint after its round, and end. One with no round to lose ends now."""
    if attempt.training_since is None or not handler_for(attempt.job.kind).has_checkpoints:
        abort(session, attempt, cause, at)
    elif attempt.eviction is None:
        attempt.eviction = cause
        attempt.eviction_requested_at = at
        notify_workers(session, attempt)
