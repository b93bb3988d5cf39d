"""One scheduling pass: take a snapshot, let the rules decide, and apply it, under one lock.

Only this pass takes room. Anything that runs beside it can only give room back, so a decision
cannot overbook; and each job is looked at again, under its own lock, before it is changed.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Row, exists, func, select, update
from sqlalchemy.orm import Session

from boostyard.spelling import counted
from boostyard.views import JobState, Notice, Resources
from boostyard_app.db import Database, lock_cluster, now
from boostyard_app.messages import Phase
from boostyard_app.rules import placement, sizing
from boostyard_app.rules.capacity import Node, Room, Shape
from boostyard_app.rules.placement import Gang, Start, Waiting
from boostyard_app.services import attempts, moves
from boostyard_app.services.workers import offer_of, room_of, rooms_held
from boostyard_app.tables import Attempt, Checkpoint, Job, Rank, Worker, WorkerState

SLOTS_BUSY = Notice(code="waiting_to_prepare", message="Every worker is preparing other jobs.")

DELIVERY = Shape(ranks=1, min_ranks=1, cpus=0, gpus=0, own_memory=0)
"""A stopped job only turns its checkpoint into a model, and need not queue for that."""


_WaitingJob = Row[*tuple[Any, ...]]


def schedule(db: Database) -> float | None:
    """Start what can start. Return the seconds until the next back-off ends, if one is on."""
    with db.write() as session:
        lock_cluster(session)
        waiting = _waiting_jobs(session)
        if not waiting:
            return None
        this_pass = _Pass(session)
        reasons = this_pass.place_preparing([j for j in waiting if j.state is JobState.PREPARING])
        reasons |= this_pass.place_queued([j for j in waiting if j.state is JobState.QUEUED])
        for job in waiting:
            if job.id in reasons and reasons[job.id] != job.reason:
                unmoved = Job.id == job.id, Job.state == job.state
                session.execute(update(Job).where(*unmoved).values(reason=reasons[job.id]))
    backoffs = [job.not_before - this_pass.at for job in waiting if this_pass.backs_off(job)]
    return min(backoffs).total_seconds() if backoffs else None


def free_gangs(session: Session, demand: sizing.Demand) -> int:
    """How many gangs of that size would fit in the room that is free now."""
    nodes, held = _nodes(_willing_workers(session)), rooms_held(session)
    shape = sizing.shape_for(demand, nodes)
    rank = shape.rank_room(shape.ranks)
    return sum((node.total - held[node.name]).holds(rank, 1 << 20) for node in nodes) // shape.ranks


def _willing_workers(session: Session) -> Sequence[Worker]:
    willing = select(Worker).where(Worker.state == WorkerState.ALIVE, ~Worker.draining)
    return session.scalars(willing).all()


def _nodes(workers: Iterable[Worker]) -> list[Node]:
    return [
        Node(
            worker.name,
            offer_of(worker),
            worker.xgboost_version,
            gpu_memory=min((gpu.memory_bytes for gpu in worker.gpus), default=0),
        )
        for worker in workers
    ]


def _waiting_jobs(session: Session) -> Sequence[_WaitingJob]:
    has_attempt = exists().where(Attempt.job_id == Job.id, Attempt.ended_at.is_(None))
    has_checkpoint = exists().where(Checkpoint.job_id == Job.id)
    columns = select(
        Job.id,
        Job.seq,
        Job.state,
        Job.priority,
        Job.reason,
        Job.not_before,
        Job.demand,
        Job.resources,
        Job.xgboost_version,
        (Job.stop_requested & has_checkpoint).label("only_delivers"),
    )
    wants_ranks = (Job.state == JobState.QUEUED) & (Job.kind != "tune")
    query = columns.where((Job.state == JobState.PREPARING) | wants_ranks, ~has_attempt)
    return session.execute(query.order_by(Job.priority.desc(), Job.seq)).all()


class _Pass:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._workers = {worker.name: worker for worker in _willing_workers(session)}
        held = select(Rank, Attempt, Job.priority, Job.seq).join(Rank.attempt).join(Attempt.job)
        self._held = session.execute(held.where(Rank.released_at.is_(None))).all()
        self._gpus_taken = {(rank.worker, rank.gpu) for rank, *_ in self._held}
        # After the snapshot, so that no attempt starts before the room it takes was released.
        self.at: datetime = now(session)

    def backs_off(self, job: _WaitingJob) -> bool:
        return job.not_before is not None and job.not_before > self.at

    def place_preparing(self, jobs: Sequence[_WaitingJob]) -> dict[str, Notice]:
        used = Counter(row.Rank.worker for row in self._held if row.Attempt.phase is Phase.PREPARE)
        reasons = {}
        for job in jobs:
            spare = [
                name for name, worker in self._workers.items() if used[name] < worker.prepare_slots
            ]
            if not spare:
                reasons[job.id] = SLOTS_BUSY if self._workers else placement.NO_WORKERS
            elif self.backs_off(job):
                reasons[job.id] = placement.BACKING_OFF
            elif locked := self._lock_if(job.id, JobState.PREPARING):
                name = min(spare, key=lambda each: used[each])
                used[name] += 1
                self._open(locked, Phase.PREPARE, Start(job.id, [name], Room(), backfilled=False))
                locked.reason = locked.queue_deadline = None
        return reasons

    def place_queued(self, jobs: Sequence[_WaitingJob]) -> dict[str, Notice]:
        nodes = _nodes(self._workers.values())
        queue = [
            Waiting(job.id, job.priority, job.seq, _shape(job, nodes), self.backs_off(job))
            for job in jobs
        ]
        decision = placement.place(nodes, self._gangs(), queue)
        for victim_id, winner_id in decision.preemptions.items():
            victim = self._lock_if(victim_id, JobState.RUNNING)
            if victim and (attempt := attempts.open_attempt(self._session, victim)):
                cause = Notice(code="preempted", message=f"It gave way to {winner_id}.")
                attempts.ask_to_give_way(self._session, attempt, cause, self.at)
        for start in decision.starts:
            if job := self._lock_if(start.job_id, JobState.QUEUED):
                self._start(job, start)
        return decision.reasons

    def _gangs(self) -> list[Gang]:
        held: dict[int, dict[str, Room]] = {}
        gangs = {}
        for rank, attempt, priority, seq in self._held:
            if attempt.phase is Phase.RUN:
                rooms = held.setdefault(attempt.id, {})
                rooms[rank.worker] = rooms.get(rank.worker, Room()) + room_of(rank)
                leaving = bool(attempt.ended_at or attempt.give_way)
                gang = Gang(attempt.job_id, priority, seq, rooms, attempt.backfilled, leaving)
                gangs[attempt.id] = gang
        return list(gangs.values())

    def _lock_if(self, job_id: str, state: JobState) -> Job | None:
        job = moves.try_lock_job(self._session, job_id)
        return job if job and job.state is state else None

    def _start(self, job: Job, start: Start) -> None:
        attempt = self._open(job, Phase.RUN, start)
        if job.kind == "train":
            attempts.rewind(self._session, job, attempt.start_round)
        if start.rank_room.cpus:  # A delivery reserves nothing, and says nothing of the job's size.
            job.xgboost_version = self._workers[start.workers[0]].xgboost_version
            job.resources = Resources(
                ranks=len(start.workers),
                cpus_per_rank=start.rank_room.cpus,
                gpus_per_rank=start.rank_room.gpus,
                memory_per_rank=start.rank_room.memory,
                external_memory=start.external_memory,
            )
        where = ", ".join(dict.fromkeys(start.workers))
        message = f"{counted(len(start.workers), 'rank')} placed on {where}."
        why = Notice(code="placed", message=message)
        moves.move(self._session, job, JobState.RUNNING, why, self.at, attempt.number)

    def _open(self, job: Job, phase: Phase, start: Start) -> Attempt:
        earlier = select(func.count()).where(Attempt.job_id == job.id, Attempt.phase == phase)
        newest_checkpoint = select(func.max(Checkpoint.round)).where(Checkpoint.job_id == job.id)
        attempt = Attempt(
            job_id=job.id,
            phase=phase,
            number=self._session.scalars(earlier).one() + 1,
            start_round=self._session.scalar(newest_checkpoint) or 0,
            backfilled=start.backfilled,
            started_at=self.at,
        )
        attempt.ranks = [
            Rank(
                number=number,
                worker=name,
                incarnation=self._workers[name].incarnation,
                cpus=start.rank_room.cpus,
                gpu=self._take_gpu(name) if start.rank_room.gpus else None,
                memory_bytes=start.rank_room.memory,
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


def _shape(job: _WaitingJob, nodes: Sequence[Node]) -> Shape:
    shape = DELIVERY
    if not job.only_delivers:
        shape = sizing.shape_for(job.demand, nodes, job.resources and job.resources.ranks)
    return replace(shape, preferred_version=job.xgboost_version)
