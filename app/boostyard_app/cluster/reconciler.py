"""The reconciler, which detects lost workers, overdue attempts and jobs that queued too long.

Every replica runs the reconciler, and the cluster lock lets only one pass run at a time.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session, joinedload, selectinload

from boostyard.views import JobState, Notice
from boostyard_app.cluster import deadlines, workers
from boostyard_app.common.messages import Activity, Phase
from boostyard_app.common.records import WAITING
from boostyard_app.common.settings import Settings
from boostyard_app.db.database import Database, lock_cluster, now
from boostyard_app.db.tables import Attempt, Cluster, Job, Worker, WorkerState
from boostyard_app.execution import attempts, exiting_ranks, transitions
from boostyard_app.kinds.handlers import handler_for

MAX_TIMED_OUT_AT_ONCE = 200
DEFAULT_ACTIVITY = Activity(idle_seconds=0, suspended_seconds=0)
"""The activity that is assumed for a rank which its worker's last heartbeat did not include."""


def reconcile(db: Database, settings: Settings) -> None:
    """Run one pass of the reconciler, in one transaction."""
    heartbeat_timeout = timedelta(seconds=settings.heartbeat_timeout_seconds)
    limits = deadlines.Limits(
        join=settings.join_timeout_seconds,
        progress=settings.progress_timeout_seconds,
        step=settings.step_timeout_seconds,
        first_gpu_round=settings.first_gpu_round_timeout_seconds,
        # A round may wait out a storage outage, once too many checkpoints are unwritten.
        gpu_round=settings.progress_timeout_seconds + settings.outage_timeout_seconds,
        eviction=settings.yield_timeout_seconds,
    )
    with db.write() as session:
        lock_cluster(session)
        current_time = now(session)
        monitored_since = _record_pass(session, current_time, longest_gap=heartbeat_timeout / 2)
        # After an outage, workers get a whole heartbeat timeout to send a heartbeat again.
        if current_time - monitored_since > heartbeat_timeout:
            _mark_lost_workers(session, current_time, heartbeat_timeout)
        workers_by_name = {worker.name: worker for worker in session.scalars(select(Worker))}
        exiting_ranks.release_unreported(session, workers_by_name)
        _end_overdue_attempts(session, workers_by_name, limits, current_time, monitored_since)
        _fail_jobs_past_queue_deadline(session, current_time)


def _record_pass(session: Session, current_time: datetime, longest_gap: timedelta) -> datetime:
    """Record this pass, and return the time since which passes have run without a long gap.

    A gap may mean that the database was down. A heartbeat or report that is missing from such a
    period does not show that a worker or a rank has failed.
    """
    cluster = session.scalars(select(Cluster)).one()
    had_gap = cluster.reconciled_at is None or current_time - cluster.reconciled_at > longest_gap
    if had_gap or cluster.monitored_since is None:
        cluster.monitored_since = current_time
    cluster.reconciled_at = current_time
    return cluster.monitored_since


def _mark_lost_workers(
    session: Session, current_time: datetime, heartbeat_timeout: timedelta
) -> None:
    """Mark the workers whose heartbeats have timed out as lost, and revoke their ranks."""
    timed_out = (
        Worker.state == WorkerState.ALIVE,
        Worker.heartbeat_at < current_time - heartbeat_timeout,
    )
    mark_lost = (
        update(Worker).where(*timed_out).values(state=WorkerState.LOST).returning(Worker.name)
    )
    for name in session.scalars(mark_lost).all():
        message = f"Worker {name!r} sent no heartbeat for {heartbeat_timeout.total_seconds():g} s."
        workers.revoke_ranks(
            session, name, Notice(code="worker_lost", message=message), current_time
        )


def _end_overdue_attempts(
    session: Session,
    workers_by_name: Mapping[str, Worker],
    limits: deadlines.Limits,
    current_time: datetime,
    monitored_since: datetime,
) -> None:
    def overdue_cause(attempt: Attempt) -> Notice | None:
        return deadlines.timeout_cause(
            _status(attempt, workers_by_name), limits, current_time, monitored_since
        )

    query = select(Attempt).where(Attempt.ended_at.is_(None))
    query = query.options(joinedload(Attempt.job), selectinload(Attempt.ranks))
    for job_id in [attempt.job_id for attempt in session.scalars(query) if overdue_cause(attempt)]:
        # Check again under the job's row lock, because a report may have arrived since the query.
        job = transitions.try_lock_job(session, job_id)
        attempt = attempts.current_attempt(session, job) if job else None
        if attempt and (cause := overdue_cause(attempt)):
            attempts.abort(session, attempt, cause, current_time)


def _status(attempt: Attempt, workers_by_name: Mapping[str, Worker]) -> deadlines.AttemptStatus:
    ranks = []
    for rank in attempt.ranks:
        worker = workers_by_name[rank.worker]
        activity = worker.activity.get(rank.id, DEFAULT_ACTIVITY)
        ranks.append(
            deadlines.RankStatus(
                display_name=f"{attempts.describe_rank(rank)} at {worker.host}",
                joined=rank.joined_at is not None,
                heartbeat_at=worker.heartbeat_at,
                idle_seconds=activity.idle_seconds,
                suspended_seconds=activity.suspended_seconds,
            )
        )
    return deadlines.AttemptStatus(
        ranks=ranks,
        dispatched_at=attempt.dispatched_at,
        progressed_at=attempt.progressed_at,
        is_training_on_gpus=attempt.training_since is not None
        and attempt.ranks[0].gpu is not None
        # A worker of release 0.1.0 neither counts reports nor times rounds.
        and attempt.ranks[0].reports_recorded > 0
        and handler_for(attempt.job.kind).needs_tracker,
        longest_round_seconds=attempt.longest_round_seconds,
        run_deadline=_run_deadline(attempt),
        eviction=attempt.eviction,
        eviction_requested_at=attempt.eviction_requested_at,
        secondary_error=attempt.secondary_error,
        secondary_error_at=attempt.secondary_error_at,
    )


def _run_deadline(attempt: Attempt) -> datetime | None:
    """Return when the job will have used up its `timeout_seconds`, counted over all attempts.

    Return None if the job has no timeout. Preparing does not count, and has no such deadline.
    """
    timeout_seconds = attempt.job.spec["timeout_seconds"]
    if timeout_seconds is None or attempt.phase is not Phase.RUN:
        return None
    remaining = timedelta(seconds=timeout_seconds)
    for earlier in attempt.job.attempts:
        if earlier.phase is Phase.RUN and earlier.ended_at:
            remaining -= earlier.ended_at - earlier.started_at
    return attempt.started_at + remaining


def _fail_jobs_past_queue_deadline(session: Session, current_time: datetime) -> None:
    waiting = Job.state.in_(WAITING)
    # The limit keeps the pass short. Any other such jobs fail in the next passes.
    overdue = select(Job).where(waiting, Job.queue_deadline < current_time)
    query = overdue.limit(MAX_TIMED_OUT_AT_ONCE).with_for_update()
    for job in session.scalars(query.execution_options(populate_existing=True)).all():
        message = "The job waited for longer than its queue_timeout_seconds."
        if job.reason:
            message += f" {job.reason.message}"
        transitions.change_state(
            session,
            job,
            JobState.FAILED,
            Notice(code="queue_timeout", message=message),
            current_time,
        )
