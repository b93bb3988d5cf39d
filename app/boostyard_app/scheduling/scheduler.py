"""The scheduling pass: read the cluster's state, let `placement` decide, and apply the decision.

The whole pass is one transaction under the cluster lock. Only this pass reserves resources, and
concurrent transactions can only release them, so a decision cannot overbook a worker. A job may
still change state after the snapshot, so each job is checked again under its row lock before it
is started or evicted.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from boostyard.spelling import counted
from boostyard.views import JobState, Notice, Resources
from boostyard_app.common import prometheus
from boostyard_app.common.messages import Phase
from boostyard_app.common.records import Demand
from boostyard_app.db.database import AnyRow, Database, after_commit, lock_cluster, now
from boostyard_app.db.tables import Attempt, Checkpoint, Job, Project, Rank, Worker, WorkerState
from boostyard_app.execution import attempts, transitions
from boostyard_app.kinds.handlers import handler_for
from boostyard_app.scheduling import placement, sizing, waiting_jobs
from boostyard_app.scheduling.capacity import UNLIMITED, Node, ResourceSet
from boostyard_app.scheduling.fair_share import FairShare
from boostyard_app.scheduling.free_resources import Allocation, FreeResources
from boostyard_app.scheduling.placement import GangPlacement, RunningGang
from boostyard_app.scheduling.waiting_jobs import is_backing_off

SLOTS_BUSY = Notice(code="waiting_to_prepare", message="Every worker is preparing other jobs.")
PREEMPTED = Notice(
    code="preempted", message="It was pre-empted by a job that is ahead of it in the queue."
)
PREPARE_SLOT = ResourceSet(cpus=1)
"""One of a worker's slots for preparing, which `FairShare` counts as if it were one CPU."""

_OWNER_COLUMNS = (
    Attempt.job_id,
    Attempt.phase,
    Attempt.backfilled_past,
    Job.project,
    Job.priority,
    Job.seq,
)
# The resources that unreleased ranks reserve, with one row for each attempt and worker.
_RESERVATIONS = (
    select(
        Rank.attempt_id,
        Rank.worker,
        *_OWNER_COLUMNS,
        (Attempt.ended_at.is_not(None) | Attempt.eviction_requested_at.is_not(None)).label(
            "leaving"
        ),
        func.sum(Rank.cpus).label("cpus"),
        func.count(Rank.gpu).label("gpus"),
        func.sum(Rank.memory_bytes).label("memory"),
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


def schedule(db: Database) -> float | None:
    """Run one scheduling pass, which creates the ranks of every waiting job that can start.

    `dispatch.dispatch` then sends those ranks to their workers. Return the seconds until the
    earliest restart back-off ends, or None if no job is backing off.
    """
    with db.write() as session:
        lock_cluster(session)
        queued, has_unprepared = (
            waiting_jobs.queued(session),
            waiting_jobs.is_any_unprepared(session),
        )
        if not queued and not has_unprepared:
            return None
        this_pass = _SchedulingPass(session)
        unprepared = this_pass.place_unprepared() if has_unprepared else []
        if queued:
            this_pass.place_queued(queued)
    backoff_ends = [
        job.not_before for job in (*unprepared, *queued) if is_backing_off(job, this_pass.at)
    ]
    return (min(backoff_ends) - this_pass.at).total_seconds() if backoff_ends else None


def free_gangs(session: Session, project: str, demand: Demand) -> int:
    """Return how many gangs sized for `demand` would fit in the free resources and quota now."""
    idle = _idle_cluster(_schedulable_workers(session), session.scalars(select(Project)))
    free = idle.without(
        gang.allocation for gang in _running_gangs(session.execute(_RESERVATIONS).all())
    )
    request = sizing.request_for(demand, idle.nodes, idle.quota_of(project))
    rank = request.rank_resources(request.ranks)
    on_workers = sum(
        resources.count_fitting(rank, UNLIMITED) for resources in free.on_workers.values()
    )
    return free.quota_of(project).count_fitting(rank, on_workers) // request.ranks


def capacity_of(worker: Worker) -> ResourceSet:
    return ResourceSet(worker.cpus, len(worker.gpus), worker.memory_bytes)


def _schedulable_workers(session: Session) -> Sequence[Worker]:
    """Return the workers that accept new ranks: those that are alive and not draining."""
    schedulable = select(Worker).where(Worker.state == WorkerState.ALIVE, ~Worker.draining)
    return session.scalars(schedulable.order_by(Worker.seq)).all()


def _idle_cluster(workers: Iterable[Worker], projects: Iterable[Project]) -> FreeResources:
    """Return what would be free on these workers, and in the quotas, if nothing were running."""
    nodes = [
        Node(
            worker.name,
            capacity_of(worker),
            worker.xgboost_version,
            gpu_memory=min((gpu.memory_bytes for gpu in worker.gpus), default=0),
        )
        for worker in workers
    ]
    quotas = {
        project.name: ResourceSet(
            _or_unlimited(project.cpus), _or_unlimited(project.gpus), UNLIMITED
        )
        for project in projects
        if (project.cpus, project.gpus) != (None, None)
    }
    return FreeResources.of_idle(nodes, quotas)


def _or_unlimited(quota: int | None) -> int:
    return UNLIMITED if quota is None else quota


def _running_gangs(reservations: Sequence[AnyRow]) -> list[RunningGang]:
    """Group the rows of `_RESERVATIONS` into one gang per attempt, except preparing attempts."""
    by_attempt: dict[int, dict[str, ResourceSet]] = {}
    gangs = []
    for row in reservations:
        if row.phase is not Phase.RUN:
            continue
        if row.attempt_id not in by_attempt:
            allocation = Allocation(row.project, by_attempt.setdefault(row.attempt_id, {}))
            gangs.append(
                RunningGang(
                    row.job_id, row.priority, row.seq, allocation, row.backfilled_past, row.leaving
                )
            )
        by_attempt[row.attempt_id][row.worker] = ResourceSet(
            int(row.cpus), row.gpus, int(row.memory)
        )
    return gangs


class _SchedulingPass:
    """One scheduling pass: a snapshot of the cluster, and the writes that start jobs on it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._workers = {worker.name: worker for worker in _schedulable_workers(session)}
        self._projects = session.scalars(select(Project)).all()
        self._last_started = {
            project.name: project.last_started_at.timestamp()
            for project in self._projects
            if project.last_started_at
        }
        self._started_projects: set[str] = set()
        self._reservations = session.execute(_RESERVATIONS).all()
        # The clock is read after the snapshot, so that an attempt's start time is never earlier
        # than the release of the resources that it takes.
        self.at: datetime = now(session)

    def place_unprepared(self) -> Sequence[AnyRow]:
        """Give free preparing slots to unprepared jobs, and record why the other jobs wait.

        Return the jobs that were considered, which may be only the front of each project's queue.
        """
        free_slots = Counter({name: worker.prepare_slots for name, worker in self._workers.items()})
        shares = FairShare(ResourceSet(cpus=free_slots.total()), self._last_started)
        for row in self._reservations:
            if row.phase is Phase.PREPARE:
                free_slots[row.worker] -= 1
                shares.charge(row.project, PREPARE_SLOT)
        free_slots = +free_slots  # Unary plus drops the workers that have no free slot.
        jobs = (
            waiting_jobs.first_unprepared(self._session, free_slots.total(), self.at)
            if free_slots
            else []
        )
        for job in shares.in_order(job for job in jobs if not is_backing_off(job, self.at)):
            if free_slots and (locked := self._lock_if_in_state(job.id, JobState.PREPARING)):
                name = free_slots.most_common(1)[0][0]
                free_slots -= Counter([name])
                shares.charge(job.project, PREPARE_SLOT)
                self._create_attempt(
                    locked, Phase.PREPARE, GangPlacement(job.id, [name], ResourceSet())
                )
                locked.reason = locked.queue_deadline = None
        if not self._workers:
            waiting_jobs.set_unprepared_reason(self._session, placement.NO_WORKERS)
        elif not free_slots:
            waiting_jobs.set_unprepared_reason(self._session, SLOTS_BUSY)
        else:
            reasons = {
                job.id: placement.BACKING_OFF for job in jobs if is_backing_off(job, self.at)
            }
            waiting_jobs.set_reasons(self._session, jobs, JobState.PREPARING, reasons)
        return jobs

    def place_queued(self, jobs: Sequence[AnyRow]) -> None:
        """Start the gangs of queued jobs, evict pre-empted jobs, and record why the others wait."""
        idle = _idle_cluster(self._workers.values(), self._projects)
        queue = list(waiting_jobs.with_requests(jobs, idle, self.at))
        decision = placement.place(
            idle, _running_gangs(self._reservations), queue, self._last_started
        )
        for victim_id in decision.preemptions:
            victim = self._lock_if_in_state(victim_id, JobState.RUNNING)
            if victim and (attempt := attempts.current_attempt(self._session, victim)):
                attempts.evict(self._session, attempt, PREEMPTED, self.at)
        for start in decision.starts:
            if job := self._lock_if_in_state(start.job_id, JobState.QUEUED):
                self._start(job, start)
        waiting_jobs.set_reasons(self._session, jobs, JobState.QUEUED, decision.reasons)
        if self._started_projects:
            started = update(Project).where(Project.name.in_(self._started_projects))
            self._session.execute(started.values(last_started_at=self.at))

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
        # reserves no CPUs (`waiting_jobs.FINALIZE_ONLY`). Such an attempt says nothing about the
        # job's size, so it must not overwrite `job.resources`.
        if start.rank_resources.cpus:
            job.xgboost_version = self._workers[start.workers[0]].xgboost_version
            job.resources = Resources(
                ranks=len(start.workers),
                cpus_per_rank=start.rank_resources.cpus,
                gpus_per_rank=start.rank_resources.gpus,
                memory_per_rank=start.rank_resources.memory,
                external_memory=start.external_memory,
            )
        where = ", ".join(dict.fromkeys(start.workers))
        message = f"{counted(len(start.workers), 'rank')} placed on {where}."
        notice = Notice(code="placed", message=message)
        waited = (self.at - (job.waiting_since or self.at)).total_seconds()
        after_commit(self._session, lambda: prometheus.QUEUE_WAIT.observe(waited))
        self._started_projects.add(job.project)
        transitions.change_state(
            self._session, job, JobState.RUNNING, notice, self.at, attempt.number
        )

    def _create_attempt(self, job: Job, phase: Phase, start: GangPlacement) -> Attempt:
        """Add an attempt and its ranks. The ranks' rows are what reserves the resources."""
        earlier_attempts = select(func.count()).where(
            Attempt.job_id == job.id, Attempt.phase == phase
        )
        newest_checkpoint = select(func.max(Checkpoint.round)).where(Checkpoint.job_id == job.id)
        attempt = Attempt(
            job_id=job.id,
            phase=phase,
            number=self._session.scalars(earlier_attempts).one() + 1,
            start_round=self._session.scalar(newest_checkpoint) or 0,
            backfilled_past=start.backfilled_past,
            started_at=self.at,
        )
        attempt.ranks = [
            Rank(
                number=number,
                worker=name,
                incarnation=self._workers[name].incarnation,
                cpus=start.rank_resources.cpus,
                gpu=self._take_gpu(name) if start.rank_resources.gpus else None,
                memory_bytes=start.rank_resources.memory,
            )
            for number, name in enumerate(start.workers)
        ]
        self._session.add(attempt)
        return attempt

    def _take_gpu(self, name: str) -> str:
        """Return the UUID of a free GPU on the named worker, and mark that GPU as taken."""
        uuids = (gpu.uuid for gpu in self._workers[name].gpus)
        gpu = next(uuid for uuid in uuids if (name, uuid) not in self._gpus_taken)
        self._gpus_taken.add((name, gpu))
        return gpu

    @functools.cached_property
    def _gpus_taken(self) -> set[tuple[str, str | None]]:
        reservations = select(Rank.worker, Rank.gpu).where(Rank.released_at.is_(None))
        return set(self._session.execute(reservations).tuples())
