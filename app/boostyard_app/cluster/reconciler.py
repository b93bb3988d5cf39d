"""Noticing what has gone quiet. Any replica may do it, one at a time."""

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
from boostyard_app.execution import attempts, transitions

BUSY = Activity(idle_seconds=0, suspended_seconds=0)


def reconcile(db: Database, settings: Settings) -> None:
    lease = timedelta(seconds=settings.heartbeat_timeout_seconds)
    limits = deadlines.Limits(
        join=settings.join_timeout_seconds,
        progress=settings.progress_timeout_seconds,
        step=settings.step_timeout_seconds,
        eviction=settings.yield_timeout_seconds,
    )
    with db.write() as session:
        lock_cluster(session)
        at = now(session)
        monitored_since = _mark_watch(session, at, longest_gap=lease / 2)
        if at - monitored_since > lease:
            _give_up_silent_workers(session, at, lease)
        _end_overdue_attempts(session, limits, at, monitored_since)
        _fail_jobs_tired_of_waiting(session, at)


def _mark_watch(session: Session, at: datetime, longest_gap: timedelta) -> datetime:
    """Return since when passes have run without a gap. In a gap, silence proves nothing."""
    cluster = session.scalars(select(Cluster)).one()
    had_gap = cluster.reconciled_at is None or at - cluster.reconciled_at > longest_gap
    if had_gap or cluster.monitored_since is None:
        cluster.monitored_since = at
    cluster.reconciled_at = at
    return cluster.monitored_since


def _give_up_silent_workers(session: Session, at: datetime, lease: timedelta) -> None:
    silent = Worker.state == WorkerState.ALIVE, Worker.heartbeat_at < at - lease
    lose = update(Worker).where(*silent).values(state=WorkerState.LOST).returning(Worker.name)
    for name in session.scalars(lose).all():
        message = f"Worker {name!r} sent no heartbeat for {lease.total_seconds():g} s."
        workers.revoke_ranks(session, name, Notice(code="worker_lost", message=message), at)


def _end_overdue_attempts(
    session: Session, limits: deadlines.Limits, at: datetime, monitored_since: datetime
) -> None:
    by_name = {worker.name: worker for worker in session.scalars(select(Worker))}

    def verdict(attempt: Attempt) -> Notice | None:
        return deadlines.timeout_cause(_status(attempt, by_name), limits, at, monitored_since)

    query = select(Attempt).where(Attempt.ended_at.is_(None))
    query = query.options(joinedload(Attempt.job), selectinload(Attempt.ranks))
    for job_id in [attempt.job_id for attempt in session.scalars(query) if verdict(attempt)]:
        # Look again under the lock: a report may just have arrived.
        job = transitions.try_lock_job(session, job_id)
        attempt = attempts.open_attempt(session, job) if job else None
        if attempt and (cause := verdict(attempt)):
            attempts.abort(session, attempt, cause, at)


def _status(attempt: Attempt, by_name: Mapping[str, Worker]) -> deadlines.AttemptStatus:
    ranks = []
    for rank in attempt.ranks:
        worker = by_name[rank.worker]
        activity = worker.activity.get(rank.id, BUSY)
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
        run_deadline=_run_deadline(attempt),
        eviction=attempt.eviction,
        eviction_requested_at=attempt.eviction_requested_at,
        secondary_error=attempt.secondary_error,
        secondary_error_at=attempt.secondary_error_at,
    )


def _run_deadline(attempt: Attempt) -> datetime | None:
    allowed = attempt.job.spec["timeout_seconds"]
    if allowed is None or attempt.phase is not Phase.RUN:
        return None
    remaining = timedelta(seconds=allowed)
    for earlier in attempt.job.attempts:
        if earlier.phase is Phase.RUN and earlier.ended_at:
            remaining -= earlier.ended_at - earlier.started_at
    return attempt.started_at + remaining


def _fail_jobs_tired_of_waiting(session: Session, at: datetime) -> None:
    waiting = Job.state.in_(WAITING)
    query = select(Job).where(waiting, Job.queue_deadline < at).with_for_update()
    for job in session.scalars(query.execution_options(populate_existing=True)).all():
        message = "The job waited for longer than its queue_timeout_seconds."
        if job.reason:
            message += f" {job.reason.message}"
        transitions.change_state(
            session, job, JobState.FAILED, Notice(code="queue_timeout", message=message), at
        )
