"""One scheduling pass: take a snapshot, let the rules decide, and apply it, under one lock.

Only this pass takes room. Anything that runs beside it can only give room back, so a decision
cannot overbook; and each job is looked at again, under its own lock, before it is changed.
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
PREEMPTED = Notice(code="preempted", message="It gave way to a job that goes before it.")
SLOT = ResourceSet(cpus=1)

_OWNER = Attempt.job_id, Attempt.phase, Attempt.backfilled_past, Job.project, Job.priority, Job.seq
_HELD = (
    select(
        Rank.attempt_id,
        Rank.worker,
        *_OWNER,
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
        Rank.attempt_id, Rank.worker, *_OWNER, Attempt.ended_at, Attempt.eviction_requested_at
    )
)


def schedule(db: Database) -> float | None:
    """Start what can start. Return the seconds until the next back-off ends, if one is on."""
    with db.write() as session:
        lock_cluster(session)
        queued, has_unprepared = (
            waiting_jobs.queued(session),
            waiting_jobs.is_any_unprepared(session),
        )
        if not queued and not has_unprepared:
            return None
        this_pass = _Pass(session)
        unprepared = this_pass.place_unprepared() if has_unprepared else []
        if queued:
            this_pass.place_queued(queued)
    ends = [job.not_before for job in (*unprepared, *queued) if is_backing_off(job, this_pass.at)]
    return (min(ends) - this_pass.at).total_seconds() if ends else None


def free_gangs(session: Session, project: str, demand: Demand) -> int:
    """How many gangs of that size would fit in the room that is free now."""
    idle = _idle(_willing_workers(session), session.scalars(select(Project)))
    free = idle.without(gang.allocation for gang in _gangs(session.execute(_HELD).all()))
    request = sizing.request_for(demand, idle.nodes, idle.quota_of(project))
    rank = request.rank_resources(request.ranks)
    on_workers = sum(room.count_fitting(rank, UNLIMITED) for room in free.on_workers.values())
    return free.quota_of(project).count_fitting(rank, on_workers) // request.ranks


def capacity_of(worker: Worker) -> ResourceSet:
    return ResourceSet(worker.cpus, len(worker.gpus), worker.memory_bytes)


def _willing_workers(session: Session) -> Sequence[Worker]:
    willing = select(Worker).where(Worker.state == WorkerState.ALIVE, ~Worker.draining)
    return session.scalars(willing.order_by(Worker.seq)).all()


def _idle(workers: Iterable[Worker], projects: Iterable[Project]) -> FreeResources:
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
        project.name: ResourceSet(_or_endless(project.cpus), _or_endless(project.gpus), UNLIMITED)
        for project in projects
        if (project.cpus, project.gpus) != (None, None)
    }
    return FreeResources.of_idle(nodes, quotas)


def _or_endless(quota: int | None) -> int:
    return UNLIMITED if quota is None else quota


def _gangs(held: Sequence[AnyRow]) -> list[RunningGang]:
    rooms: dict[int, dict[str, ResourceSet]] = {}
    gangs = []
    for row in held:
        if row.phase is not Phase.RUN:
            continue
        if row.attempt_id not in rooms:
            allocation = Allocation(row.project, rooms.setdefault(row.attempt_id, {}))
            gangs.append(
                RunningGang(
                    row.job_id, row.priority, row.seq, allocation, row.backfilled_past, row.leaving
                )
            )
        rooms[row.attempt_id][row.worker] = ResourceSet(int(row.cpus), row.gpus, int(row.memory))
    return gangs


class _Pass:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._workers = {worker.name: worker for worker in _willing_workers(session)}
        self._projects = session.scalars(select(Project)).all()
        self._last_started = {
            project.name: project.last_started_at.timestamp()
            for project in self._projects
            if project.last_started_at
        }
        self._started_projects: set[str] = set()
        self._held = session.execute(_HELD).all()
        # After the snapshot, so that no attempt starts before the room it takes was released.
        self.at: datetime = now(session)

    def place_unprepared(self) -> Sequence[AnyRow]:
        """Return those that were looked at."""
        spare = Counter({name: worker.prepare_slots for name, worker in self._workers.items()})
        shares = FairShare(ResourceSet(cpus=spare.total()), self._last_started)
        for row in self._held:
            if row.phase is Phase.PREPARE:
                spare[row.worker] -= 1
                shares.charge(row.project, SLOT)
        spare = +spare
        jobs = waiting_jobs.first_unprepared(self._session, spare.total(), self.at) if spare else []
        for job in shares.in_order(each for each in jobs if not is_backing_off(each, self.at)):
            if spare and (locked := self._lock_if(job.id, JobState.PREPARING)):
                name = spare.most_common(1)[0][0]
                spare -= Counter([name])
                shares.charge(job.project, SLOT)
                self._open(locked, Phase.PREPARE, GangPlacement(job.id, [name], ResourceSet()))
                locked.reason = locked.queue_deadline = None
        if not self._workers:
            waiting_jobs.set_unprepared_reason(self._session, placement.NO_WORKERS)
        elif not spare:
            waiting_jobs.set_unprepared_reason(self._session, SLOTS_BUSY)
        else:
            reasons = {
                job.id: placement.BACKING_OFF for job in jobs if is_backing_off(job, self.at)
            }
            waiting_jobs.set_reasons(self._session, jobs, JobState.PREPARING, reasons)
        return jobs

    def place_queued(self, jobs: Sequence[AnyRow]) -> None:
        idle = _idle(self._workers.values(), self._projects)
        queue = list(waiting_jobs.with_requests(jobs, idle, self.at))
        decision = placement.place(idle, _gangs(self._held), queue, self._last_started)
        for victim_id in decision.preemptions:
            victim = self._lock_if(victim_id, JobState.RUNNING)
            if victim and (attempt := attempts.open_attempt(self._session, victim)):
                attempts.evict(self._session, attempt, PREEMPTED, self.at)
        for start in decision.starts:
            if job := self._lock_if(start.job_id, JobState.QUEUED):
                self._start(job, start)
        waiting_jobs.set_reasons(self._session, jobs, JobState.QUEUED, decision.reasons)
        if self._started_projects:
            started = update(Project).where(Project.name.in_(self._started_projects))
            self._session.execute(started.values(last_started_at=self.at))

    def _lock_if(self, job_id: str, state: JobState) -> Job | None:
        job = transitions.try_lock_job(self._session, job_id)
        return job if job and job.state is state else None

    def _start(self, job: Job, start: GangPlacement) -> None:
        attempt = self._open(job, Phase.RUN, start)
        if handler_for(job.kind).has_checkpoints and job.done != attempt.start_round:
            attempts.rewind(self._session, job, attempt.start_round)
        if (
            start.rank_resources.cpus
        ):  # A delivery reserves nothing, and says nothing of the job's size.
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
        why = Notice(code="placed", message=message)
        waited = (self.at - (job.waiting_since or self.at)).total_seconds()
        after_commit(self._session, lambda: prometheus.QUEUE_WAIT.observe(waited))
        self._started_projects.add(job.project)
        transitions.change_state(self._session, job, JobState.RUNNING, why, self.at, attempt.number)

    def _open(self, job: Job, phase: Phase, start: GangPlacement) -> Attempt:
        earlier = select(func.count()).where(Attempt.job_id == job.id, Attempt.phase == phase)
        newest_checkpoint = select(func.max(Checkpoint.round)).where(Checkpoint.job_id == job.id)
        attempt = Attempt(
            job_id=job.id,
            phase=phase,
            number=self._session.scalars(earlier).one() + 1,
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
        offered = (gpu.uuid for gpu in self._workers[name].gpus)
        gpu = next(each for each in offered if (name, each) not in self._gpus_taken)
        self._gpus_taken.add((name, gpu))
        return gpu

    @functools.cached_property
    def _gpus_taken(self) -> set[tuple[str, str | None]]:
        held = select(Rank.worker, Rank.gpu).where(Rank.released_at.is_(None))
        return set(self._session.execute(held).tuples())
