"""Ending attempts, and restarting or failing their jobs.

The caller must hold the job's row lock, which `lock_rank` or `transitions.lock_job` takes.
"""

from datetime import datetime, timedelta

from sqlalchemy import bindparam, delete, exists, func, select
from sqlalchemy.orm import Session, joinedload
from sqlalchemy.orm.attributes import set_committed_value

from boostyard.spelling import counted
from boostyard.views import JobState, Notice
from boostyard_app.common import gpu_shares
from boostyard_app.common.messages import Phase
from boostyard_app.db import notifications
from boostyard_app.db.tables import Attempt, Job, Rank, RoundScores, Worker, WorkerState
from boostyard_app.execution import retry, transitions, worker_faults
from boostyard_app.kinds.handlers import handler_for

_ATTEMPTS = (
    select(Attempt)
    .where(Attempt.job_id == bindparam("job_id"))
    .options(joinedload(Attempt.ranks))
    .execution_options(populate_existing=True)
)
_OPEN_ATTEMPT = _ATTEMPTS.where(Attempt.ended_at.is_(None))
_ATTEMPT_OF_RANK = _ATTEMPTS.where(Attempt.ranks.any(Rank.id == bindparam("rank_id")))


def current_attempt(session: Session, job: Job) -> Attempt | None:
    """Return the job's attempt that has not ended, if any. A job has at most one such attempt."""
    attempt = session.scalars(_OPEN_ATTEMPT, {"job_id": job.id}).unique().one_or_none()
    return attempt and _linked(attempt, job)


def lock_rank(session: Session, job_id: str, rank_id: int) -> Rank | None:
    """Lock the job's row, then return the rank, or None if the job or the rank no longer exists.

    The rank, its attempt and the attempt's other ranks are reloaded after the lock is taken.
    """
    job = transitions.try_lock_job(session, job_id)
    matches = session.scalars(_ATTEMPT_OF_RANK, {"job_id": job_id, "rank_id": rank_id})
    attempt = matches.unique().one_or_none()
    if job is None or attempt is None:
        return None
    return next(rank for rank in _linked(attempt, job).ranks if rank.id == rank_id)


def _linked(attempt: Attempt, job: Job) -> Attempt:
    """Link the loaded rows to each other. The session would otherwise drop them and query again."""
    set_committed_value(attempt, "job", job)
    for rank in attempt.ranks:
        set_committed_value(rank, "attempt", attempt)
    return attempt


def public_number(attempt: Attempt) -> int | None:
    """Return the attempt number that clients see, or None for a preparing attempt."""
    return attempt.number if attempt.phase is Phase.RUN else None


def describe_rank(rank: Rank) -> str:
    """Return a name for the rank in messages, such as "rank 1 on worker 'w1'"."""
    role = f"rank {rank.number}" if rank.attempt.phase is Phase.RUN else "preparing"
    return f"{role} on worker {rank.worker!r}"


def notify_workers(session: Session, attempt: Attempt) -> None:
    """Tell each worker that has a rank of the attempt to read its ranks' `RankControl` again."""
    for incarnation in {rank.incarnation for rank in attempt.ranks}:
        notifications.send(session, notifications.control_changed(incarnation))


def rewind(session: Session, job: Job, round: int) -> None:
    """Reset the job's progress to `round`, and delete the scores of later rounds.

    The attempt that starts from `round` trains those rounds again, and reports new scores.
    """
    job.done = round
    later_rounds = RoundScores.job_id == job.id, RoundScores.round > round
    session.execute(delete(RoundScores).where(*later_rounds))


def close(session: Session, attempt: Attempt, outcome: str, current_time: datetime) -> None:
    """End the attempt, so that its later reports cannot change the job, and record its usage.

    Ranks that no worker has claimed are released at once. A claimed rank keeps its reservation
    until its worker has seen the rank's process exit.
    """
    attempt.outcome = outcome
    attempt.ended_at = current_time
    seconds = max(0.0, (current_time - attempt.started_at).total_seconds())
    attempt.job.cpu_seconds += seconds * sum(rank.cpus for rank in attempt.ranks)
    gpu_units = sum(gpu_shares.held_units(rank.gpu, rank.gpu_share) for rank in attempt.ranks)
    attempt.job.gpu_seconds += seconds * gpu_shares.fraction_of(gpu_units)
    for rank in attempt.ranks:
        if rank.claimed_at is None:
            release(session, rank, current_time)
    notify_workers(session, attempt)


def release(session: Session, rank: Rank, current_time: datetime) -> None:
    """Free the rank's reservation and wake the scheduler, unless the rank is already released."""
    if rank.released_at is None:
        rank.released_at = current_time
        notifications.send(session, notifications.SCHEDULE)


def abort(
    session: Session,
    attempt: Attempt,
    cause: Notice,
    current_time: datetime,
    *,
    excused: bool = False,
) -> None:
    """End an attempt early, then restart its job or fail it, as `retry.decide` chooses.

    If `excused` is true, or the attempt was already being evicted, the restart does not count
    against the job's `max_restarts`.
    """
    job = attempt.job
    same_phase = Attempt.job_id == job.id, Attempt.phase == attempt.phase
    restarts_used = session.scalars(select(func.count()).where(*same_phase, Attempt.charged)).one()
    restart = retry.decide(
        cause.code,
        excused=excused or (attempt.eviction is not None and cause.code in retry.RETRYABLE),
        restarts_used=restarts_used,
        max_restarts=job.spec["max_restarts"],
    )
    close(session, attempt, cause.code, current_time)

    if restart is None:
        if cause.code in retry.RETRYABLE:
            explanation = f"After {counted(restarts_used, 'restart')}, max_restarts allows no more."
            cause = Notice(code=cause.code, message=f"{cause.message} {explanation}")
        transitions.change_state(
            session, job, JobState.FAILED, cause, current_time, public_number(attempt)
        )
        return

    attempt.charged, attempt.restarted_at = restart.charged, current_time
    job.not_before = current_time + timedelta(seconds=restart.delay_seconds)
    if attempt.phase is Phase.RUN:
        transitions.change_state(session, job, JobState.QUEUED, cause, current_time, attempt.number)
    else:
        # A job stays in the `preparing` state while it waits for another preparing attempt.
        transitions.record_event(session, job, cause, current_time)
        transitions.start_waiting(session, job, current_time)


def abort_for_rank(session: Session, rank: Rank, cause: Notice, current_time: datetime) -> None:
    """End an attempt because `rank` failed, and hold the failure against its worker if need be.

    After a known fault of the worker, the restart is not charged if there is another worker to try.
    """
    attempt = rank.attempt
    # A plan, a checkpoint or another job's model was written in this cluster, so a worker that can
    # read it has existed. No such promise holds for a model file that the user supplied.
    inputs = attempt.job.inputs
    reads_own_formats = attempt.phase is Phase.RUN or inputs.model or inputs.sweep_plan
    if cause.code == retry.WORKER_TOO_OLD and reads_own_formats:
        decline(session, rank, cause, current_time)
        return
    if cause.code == "gpu_out_of_memory" and rank.gpu_share:
        _abort_on_full_shared_gpu(session, rank, rank.gpu_share, current_time)
        return
    excused = False
    if cause.code in retry.WORKER_FAULTS and _has_other_worker(session, rank):
        earlier = Attempt.job_id == attempt.job_id, Attempt.outcome.in_(retry.WORKER_FAULTS)
        count = session.scalars(select(func.count()).where(*earlier)).one()
        excused = count < retry.MAX_EXCUSED_WORKER_FAULTS
    worker_faults.record(session, rank.worker, attempt.job_id, cause, current_time)
    abort(session, attempt, cause, current_time, excused=excused)


def _abort_on_full_shared_gpu(session: Session, rank: Rank, share: int, at: datetime) -> None:
    """Fail a job that asked for its share, but restart on a whole GPU one whose sweep chose it."""
    job = rank.attempt.job
    problem = (
        f"The GPU of {describe_rank(rank)} ran out of memory. The job reserved "
        f"{gpu_shares.describe(share)}, and it or another job there used more than its share."
    )
    if job.demand and not gpu_shares.is_asked_for(job.spec):
        job.demand = job.demand.model_copy(update={"gpu_share": None})
        cause = Notice(code="shared_gpu_full", message=f"{problem} It restarts on a whole GPU.")
    else:
        advice = "Raise resources.gpus_per_rank (1 shares nothing), or lower max_bin or max_depth."
        cause = Notice(code="gpu_out_of_memory", message=f"{problem} {advice}")
    abort(session, rank.attempt, cause, at)


def decline(session: Session, rank: Rank, cause: Notice, current_time: datetime) -> None:
    """End an attempt because the rank's worker is too old, and leave the job to other workers.

    Only a scheduler of release 0.1.0 sends a job back to a worker that has declined it. The job
    then fails, because it would otherwise restart without end.
    """
    job = rank.attempt.job
    declined_by = job.declined_by or []
    job.declined_by = [*declined_by, rank.incarnation]
    abort(session, rank.attempt, cause, current_time, excused=rank.incarnation not in declined_by)


def _has_other_worker(session: Session, rank: Rank) -> bool:
    """Return whether any worker other than this rank's accepts ranks."""
    others = Worker.state == WorkerState.ALIVE, ~Worker.draining, Worker.name != rank.worker
    return bool(session.scalar(select(exists().where(*others))))


def abort_after_lost_reports(session: Session, rank: Rank, current_time: datetime) -> None:
    """Restart the rank's job, uncharged, because the database has lost some of the rank's reports.

    Continuing would leave a gap in the job's history, or wait for a report that was already sent.
    """
    if rank.attempt.ended_at is None:
        message = (
            f"The database is missing reports from {describe_rank(rank)}, as it would after a "
            "failover or a restore."
        )
        cause = Notice(code="reports_lost", message=message)
        abort(session, rank.attempt, cause, current_time, excused=True)


def evict(session: Session, attempt: Attempt, cause: Notice, current_time: datetime) -> None:
    """Ask the attempt's ranks to finish the current round, write a checkpoint and report `Evicted`.

    An attempt that has not begun training, or whose kind writes no checkpoints, has nothing to save
    and is aborted at once.
    """
    if attempt.training_since is None or not handler_for(attempt.job.kind).has_checkpoints:
        abort(session, attempt, cause, current_time)
    elif attempt.eviction is None:
        attempt.eviction = cause
        attempt.eviction_requested_at = current_time
        notify_workers(session, attempt)
