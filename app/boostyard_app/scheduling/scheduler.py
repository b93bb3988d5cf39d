"""The scheduling pass: read a snapshot of the cluster, decide what starts, and apply the decision.

Deciding takes time in proportion to the queue, so it happens outside any transaction. The decision
is then applied under the cluster lock, but only if no other pass has reserved anything since the
snapshot. Every other transaction can only release resources or hand them over, so a decision cannot
overbook a worker. A job may still change state after the snapshot, so each job is checked again
under its row lock before it is started or evicted.
"""

from collections.abc import Callable

from sqlalchemy import bindparam, func, select, update
from sqlalchemy.orm import Session

from boostyard.spelling import counted
from boostyard.views import JobState, Notice, Resources
from boostyard_app.common import gpu_shares, prometheus
from boostyard_app.common.messages import Phase
from boostyard_app.db.database import Database, after_commit, lock_cluster, now
from boostyard_app.db.tables import Attempt, Checkpoint, Job, Project, Rank
from boostyard_app.execution import attempts, transitions
from boostyard_app.kinds.handlers import handler_for
from boostyard_app.scheduling import (
    dispatch,
    gang_requests,
    placement,
    pools,
    preparing,
    waiting_jobs,
)
from boostyard_app.scheduling.gpu_devices import DevicePicker
from boostyard_app.scheduling.placement import Decision, GangPlacement
from boostyard_app.scheduling.snapshot import Snapshot, has_reserved_since, schedulable_workers

PREEMPTED = Notice(
    code="preempted", message="It was pre-empted by a job that is ahead of it in the queue."
)
MAX_STARTS_AT_ONCE = 200
"""This bounds the time for which a pass holds the cluster lock. The next pass starts the rest."""

_HISTORY = select(
    select(func.count())
    .where(Attempt.job_id == bindparam("job_id"), Attempt.phase == bindparam("phase"))
    .scalar_subquery(),
    select(func.max(Checkpoint.round))
    .where(Checkpoint.job_id == bindparam("job_id"))
    .scalar_subquery(),
)


def schedule(
    db: Database,
    send: dispatch.Send = lambda incarnation, rank_id: None,
    note_backlog: Callable[[bool], None] = lambda has_backlog: None,
) -> float | None:
    """Run one scheduling pass, which creates the ranks of the waiting jobs that can start.

    Those ranks are passed to `send`. Return the seconds until another pass is needed, or None if
    only a change in the cluster can let a job start. `note_backlog` is told whether jobs wait to be
    prepared while no slot is free.
    """
    with db.read() as session:
        queued = waiting_jobs.queued(session)
        awaited_pools = {group.pool for group in waiting_jobs.unprepared_groups(session)}
        has_unprepared = bool(awaited_pools)
        if not queued and not has_unprepared:
            note_backlog(False)
            return None
        snapshot = Snapshot(session, queued)
        slots = preparing.free_slots(snapshot).total() if has_unprepared else 0
        unprepared = waiting_jobs.first_unprepared(session, slots, snapshot.time) if slots else []
    note_backlog(has_unprepared and not slots)

    queue = list(gang_requests.pending_jobs(snapshot))
    to_run = placement.place(snapshot.idle, snapshot.gangs, queue, snapshot.last_started)
    # Queued jobs get memory first, or a stream of new jobs could keep a large one from starting.
    to_prepare = preparing.place(snapshot, unprepared, queue, to_run)
    if to_run.starts or to_run.preemptions or to_prepare.starts:
        with db.write(can_be_redone=True) as session:
            lock_cluster(session)
            writer = _DecisionWriter(session, to_run)
            if not writer.is_still_valid(snapshot):
                return 0
            writer.apply(to_run, to_prepare)
        dispatch.send_new(db, writer.new_ranks(), send)
        if writer.has_left_room:
            return 0

    waiting_jobs.set_reasons(db, queued, JobState.QUEUED, to_run.reasons)
    waiting_jobs.set_reasons(db, unprepared, JobState.PREPARING, to_prepare.reasons)
    is_full = len(to_prepare.starts) == slots or preparing.SLOTS_BUSY in to_prepare.reasons.values()
    for pool in awaited_pools:
        if not snapshot.workers_in(pool):
            reason = pools.reason_without_workers(snapshot.pools, pool)
            waiting_jobs.set_unprepared_reason(db, pool, reason)
        elif is_full:
            waiting_jobs.set_unprepared_reason(db, pool, preparing.SLOTS_BUSY)

    if max(len(to_run.starts), len(to_prepare.starts)) > MAX_STARTS_AT_ONCE:
        return 0
    backing_off = [row for row, job in zip(queued, queue, strict=True) if job.backing_off]
    backing_off += [row for row in unprepared if snapshot.is_backing_off(row.not_before)]
    return min(
        ((row.not_before - snapshot.time).total_seconds() for row in backing_off), default=None
    )


class _DecisionWriter:
    """Evicts and starts jobs as a pass has decided. The caller holds the cluster lock."""

    def __init__(self, session: Session, to_run: Decision) -> None:
        self._session = session
        self._workers = {worker.name: worker for worker in schedulable_workers(session)}
        self._devices = DevicePicker(session, to_run.starts)
        self._started_projects: set[str] = set()
        self._time = now(session)
        self._attempts: list[Attempt] = []
        self.has_left_room = False
        """Whether a job that was to start had moved on, so that another could take its place."""

    def is_still_valid(self, snapshot: Snapshot) -> bool:
        """Return whether the snapshot's workers are all still here, with nothing newly reserved."""
        incarnations = {worker.incarnation for worker in self._workers.values()}
        return not has_reserved_since(self._session, snapshot.newest_rank_id) and all(
            worker.incarnation in incarnations for worker in snapshot.workers.values()
        )

    def apply(self, to_run: Decision, to_prepare: Decision) -> None:
        for victim_id, waiting_id in to_run.preemptions.items():
            # The job that needs the resources may have been cancelled since the snapshot.
            victim = transitions.try_lock_job(self._session, victim_id)
            state = self._session.scalar(select(Job.state).where(Job.id == waiting_id))
            attempt = victim and attempts.current_attempt(self._session, victim)
            if attempt and state is JobState.QUEUED:
                attempts.evict(self._session, attempt, PREEMPTED, self._time)
        for start in to_run.starts[:MAX_STARTS_AT_ONCE]:
            if job := self._lock_if_in_state(start.job_id, JobState.QUEUED):
                self._start(job, start)
            else:
                self.has_left_room = True
        for start in to_prepare.starts[:MAX_STARTS_AT_ONCE]:
            if job := self._lock_if_in_state(start.job_id, JobState.PREPARING):
                self._create_attempt(job, Phase.PREPARE, start)
                job.reason = job.queue_deadline = None
        if self._started_projects:
            started = update(Project).where(Project.name.in_(self._started_projects))
            self._session.execute(started.values(last_started_at=self._time))

    def new_ranks(self) -> list[dispatch.DueRank]:
        """Return the ranks that were placed. They have ids once the transaction has committed."""
        return [
            dispatch.DueRank(rank.id, rank.incarnation, attempt.job_id)
            for attempt in self._attempts
            for rank in attempt.ranks
        ]

    def _lock_if_in_state(self, job_id: str, state: JobState) -> Job | None:
        """Lock the job's row, and return the job if it still exists and is still in `state`."""
        job = transitions.try_lock_job(self._session, job_id)
        return job if job and job.state is state else None

    def _start(self, job: Job, start: GangPlacement) -> None:
        """Open an attempt for the placed gang, and change the job's state to running."""
        attempt = self._create_attempt(job, Phase.RUN, start)
        if handler_for(job.kind).has_checkpoints and job.done != attempt.start_round:
            attempts.rewind(self._session, job, attempt.start_round)
        # A job that was stopped while queued runs only to turn its checkpoint into a model, and
        # reserves no CPUs (`gang_requests.FINALIZE_ONLY`). Such an attempt says nothing about the
        # job's size, so it must not overwrite `job.resources`.
        if start.rank_resources.cpus:
            gpu_units = start.rank_resources.gpu_units
            _warn_if_share_raised(job, gpu_units, start.external_memory)
            job.xgboost_version = self._workers[start.workers[0]].xgboost_version
            job.resources = Resources(
                ranks=len(start.workers),
                cpus_per_rank=start.rank_resources.cpus,
                gpus_per_rank=int(gpu_units > 0),
                gpu_share=gpu_shares.fraction_of(gpu_units)
                if start.rank_resources.shares
                else None,
                memory_per_rank=start.rank_resources.memory,
                external_memory=start.external_memory,
            )
        where = ", ".join(dict.fromkeys(start.workers))
        message = f"{counted(len(start.workers), 'rank')} placed on {where}."
        notice = Notice(code="placed", message=message)
        waited = (self._time - (job.waiting_since or self._time)).total_seconds()
        after_commit(self._session, lambda: prometheus.QUEUE_WAIT.observe(waited))
        self._started_projects.add(job.project)
        transitions.change_state(
            self._session, job, JobState.RUNNING, notice, self._time, attempt.number
        )

    def _create_attempt(self, job: Job, phase: Phase, start: GangPlacement) -> Attempt:
        """Add an attempt and its ranks. The ranks' rows are what reserves the resources."""
        values = {"job_id": job.id, "phase": phase}
        earlier_attempts, newest_checkpoint = self._session.execute(_HISTORY, values).one()
        attempt = Attempt(
            job_id=job.id,
            phase=phase,
            number=earlier_attempts + 1,
            start_round=newest_checkpoint or 0,
            backfilled_past=start.backfilled_past,
            started_at=self._time,
            dispatched_at=self._time,
        )
        attempt.ranks = [
            Rank(
                number=number,
                worker=name,
                incarnation=self._workers[name].incarnation,
                cpus=start.rank_resources.cpus,
                gpu=self._devices.pick(self._workers[name], start.rank_resources),
                gpu_share=start.rank_resources.gpu_units if start.rank_resources.shares else None,
                memory_bytes=start.rank_resources.memory,
                sent_at=self._time,
            )
            for number, name in enumerate(start.workers)
        ]
        self._session.add(attempt)
        self._attempts.append(attempt)
        return attempt


def _warn_if_share_raised(job: Job, gpu_units: int, external_memory: bool) -> None:
    """Warn a job that gets more of a GPU than its spec asks for. A sweep's own choice is exempt."""
    asked = job.demand.gpu_share if job.demand else None
    if asked and gpu_units > asked and gpu_shares.is_asked_for(job.spec):
        cause = (
            "it uses external memory"
            if external_memory
            else "its estimated memory does not fit in that share of the smallest GPU"
        )
        message = (
            f"The job reserves {gpu_shares.describe(gpu_units)}, and not the "
            f"{gpu_shares.describe(asked)} in resources.gpus_per_rank, because {cause}."
        )
        others = [each for each in job.warnings if each.code != "gpu_share_raised"]
        job.warnings = [*others, Notice(code="gpu_share_raised", message=message)]
