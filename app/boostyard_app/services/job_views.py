"""Reading jobs, and what they have produced."""

import functools
from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, exists, func, select
from sqlalchemy.orm import Session, defer, joinedload, selectinload

from boostyard import views
from boostyard.spelling import listing
from boostyard.views import JobState, Page
from boostyard_app.db import Database
from boostyard_app.messages import ModelFormat, Phase, StoredObject
from boostyard_app.refusals import Conflict, NotFound
from boostyard_app.rules.lifecycle import UNFINISHED
from boostyard_app.services.attempts import usage_of
from boostyard_app.services.moves import no_such_job
from boostyard_app.services.paging import Window, page
from boostyard_app.tables import Attempt, Checkpoint, Event, Job, JobLabel, LogLine, RoundScores

_WHOLE_JOBS = select(Job).options(
    selectinload(Job.attempts.and_(Attempt.phase == Phase.RUN)).joinedload(Attempt.ranks),
    joinedload(Job.sweep),
    *map(defer, (Job.inputs, Job.plan, Job.booster)),
)
_WHOLE_JOB = _WHOLE_JOBS.where(Job.id == bindparam("job_id"))
_PROJECT_OF = select(Job.project).where(Job.id == bindparam("job_id"))
_RESULTS = {"train": views.TrainResult, "predict": views.PredictResult, "tune": views.TuneResult}


def check_belongs(db: Database, job_id: str, project: str) -> None:
    """Another project's job looks like one that does not exist."""
    if "\0" in job_id or db.glance(_PROJECT_OF, job_id=job_id) != [(project,)]:
        raise no_such_job(job_id)


def unfinished_among(db: Database, job_ids: Collection[str]) -> set[str]:
    query = select(Job.id).where(Job.id.in_(job_ids), Job.state.in_(UNFINISHED))
    return {row.id for row in db.glance(query)}


def get(db: Database, job_id: str) -> views.Job:
    with db.read() as session:
        return read(session, job_id)


def read(session: Session, job_id: str) -> views.Job:
    job = session.scalar(_WHOLE_JOB, {"job_id": job_id})
    if job is None:
        raise no_such_job(job_id)
    return view_of(session, job)


def list_jobs(
    db: Database,
    project: str,
    window: Window,
    *,
    states: Sequence[JobState],
    kind: str | None,
    parent_id: str | None,
    top_level: bool,
    labels: Sequence[tuple[str, str]],
) -> Page[views.Job]:
    query = _WHOLE_JOBS.where(Job.project == project)
    if top_level:
        query = query.where(Job.parent_id.is_(None))
    if states:
        query = query.where(Job.state.in_(states))
    if kind:
        query = query.where(Job.kind == kind)
    if parent_id:
        query = query.where(Job.parent_id == parent_id)
    for key, value in labels:
        label = JobLabel.job_id == Job.id, JobLabel.key == key, JobLabel.value == value
        query = query.where(exists().where(*label))
    with db.read() as session:
        view = functools.partial(view_of, session)
        return page(session, query, Job.seq, window, view, newest_first=True)


def metrics(db: Database, job_id: str, after: int) -> views.Metrics:
    with db.read() as session:
        require(session, job_id)
        trainings = Attempt.job_id == job_id, Attempt.phase == Phase.RUN
        attempt = session.scalar(select(func.max(Attempt.number)).where(*trainings))
        later = RoundScores.job_id == job_id, RoundScores.round > after
        query = select(RoundScores.round, RoundScores.scores).where(*later)
        rows = session.execute(query.order_by(RoundScores.round)).all()
    series: dict[str, dict[str, list[float | None]]] = {}
    for at, row in enumerate(rows):
        for name, scores in row.scores.items():
            for metric, value in scores.items():
                if metric not in series.setdefault(name, {}):  # A plugin's may skip rounds.
                    series[name][metric] = [None] * len(rows)
                series[name][metric][at] = value
    return views.Metrics(attempt=attempt or 0, rounds=[row.round for row in rows], metrics=series)


def events(db: Database, job_id: str, window: Window) -> Page[views.Event]:
    def view(event: Event) -> views.Event:
        return views.Event(
            at=event.at,
            code=event.notice.code,
            message=event.notice.message,
            from_state=event.from_state,
            state=event.state,
            attempt=event.attempt,
            key_id=event.key_id,
        )

    with db.read() as session:
        require(session, job_id)
        return page(session, select(Event).where(Event.job_id == job_id), Event.id, window, view)


def logs(db: Database, job_id: str, rank: int | None, window: Window) -> Page[views.LogLine]:
    def view(line: LogLine) -> views.LogLine:
        return views.LogLine(at=line.at, attempt=line.attempt, rank=line.rank, message=line.message)

    query = select(LogLine).where(LogLine.job_id == job_id)
    if rank is not None:
        query = query.where(LogLine.rank == rank)
    with db.read() as session:
        require(session, job_id)
        return page(session, query, LogLine.id, window, view)


def checkpoints(db: Database, job_id: str, window: Window) -> Page[views.Checkpoint]:
    def view(checkpoint: Checkpoint) -> views.Checkpoint:
        return views.Checkpoint(
            round=checkpoint.round,
            attempt=checkpoint.attempt,
            bytes=checkpoint.booster["ubj"].bytes,
            sha256=checkpoint.booster["ubj"].sha256,
            created_at=checkpoint.created_at,
        )

    with db.read() as session:
        require(session, job_id)
        query = select(Checkpoint).where(Checkpoint.job_id == job_id)
        return page(session, query, Checkpoint.round, window, view)


def model(db: Database, job_id: str, format: ModelFormat, round: int | None) -> StoredObject:
    with db.read() as session:
        job = require(session, job_id)
        if round is None and job.booster:
            return job.booster[format]
        if round is not None and (checkpoint := session.get(Checkpoint, (job_id, round))):
            return checkpoint.booster[format]
        kept = sorted(session.scalars(select(Checkpoint.round).where(Checkpoint.job_id == job_id)))
    hint = f"?round= can pick {listing(kept)}." if kept else "It has no checkpoints."
    if round is None:
        raise Conflict(
            "model_not_ready", f"This {job.kind} job is {job.state}, so it has no model. {hint}"
        )
    raise NotFound("checkpoint_not_found", f"The job has no checkpoint of round {round}. {hint}")


def require(session: Session, job_id: str) -> Job:
    job = session.scalar(select(Job).where(Job.id == job_id))
    if job is None:
        raise no_such_job(job_id)
    return job


def view_of(session: Session, job: Job) -> views.Job:
    trainings = [attempt for attempt in job.attempts if attempt.phase is Phase.RUN]
    total, unit = _extent(job)
    goal = None
    if job.sweep:
        direction = "maximize" if job.sweep.goal.maximize else "minimize"
        goal = views.Goal(metric=job.sweep.goal.metric, direction=direction)
    return views.Job(
        id=job.id,
        kind=job.kind,
        name=job.spec["name"],
        labels=job.spec["labels"],
        metadata=job.spec["metadata"],
        project=job.project,
        parent_id=job.parent_id,
        resumed_from=job.resumed_from,
        state=job.state,
        reason=job.reason,
        error=job.error,
        warnings=job.warnings,
        spec=job.spec,
        resources=job.resources or views.Resources(),
        progress=views.Progress(
            done=job.done,
            total=total,
            unit=unit,
            eta_seconds=_eta(trainings[-1], job.done, total) if trainings else None,
        ),
        usage=_usage(session, job),
        attempts=[_attempt(attempt) for attempt in trainings],
        goal=goal,
        result=job.result and _RESULTS[job.kind].model_validate(job.result),
        created_at=job.created_at,
        started_at=job.started_at,
        finished_at=job.finished_at,
    )


def _usage(session: Session, job: Job) -> views.Usage:
    cpu_seconds, gpu_seconds = job.cpu_seconds, job.gpu_seconds
    if job.sweep:
        spent = select(func.sum(Job.cpu_seconds), func.sum(Job.gpu_seconds))
        family = (Job.id == job.id) | (Job.parent_id == job.id)
        cpu_seconds, gpu_seconds = session.execute(spent.where(family)).one()
    for attempt in job.attempts:
        if attempt.ended_at is None and attempt.stepped_at:
            so_far = usage_of(attempt, until=attempt.stepped_at)
            cpu_seconds += so_far.cpu_seconds
            gpu_seconds += so_far.gpu_seconds
    return views.Usage(cpu_seconds=round(cpu_seconds, 3), gpu_seconds=round(gpu_seconds, 3))


def _extent(job: Job) -> tuple[int, str]:
    if job.kind == "predict":
        return job.demand.rows if job.demand else 0, "rows"
    if job.kind == "tune":
        return job.spec["trials"], "trials"
    return job.spec["num_boost_round"], "rounds"


def _eta(attempt: Attempt, done: int, total: int) -> float | None:
    trained = done - attempt.start_round
    if attempt.ended_at or not (attempt.training_since and attempt.stepped_at and trained > 0):
        return None
    elapsed = (attempt.stepped_at - attempt.training_since).total_seconds()
    return round(elapsed / trained * (total - done), 1)


def _attempt(attempt: Attempt) -> views.Attempt:
    tracker = None
    if attempt.tracker_pid:
        tracker = views.Tracker(worker=attempt.ranks[0].worker, pid=attempt.tracker_pid)
    return views.Attempt(
        number=attempt.number,
        start_round=attempt.start_round,
        outcome=attempt.outcome,
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        ranks=[
            views.Rank(
                rank=rank.number,
                worker=rank.worker,
                pid=rank.pid,
                device=rank.device,
                rows=rank.rows,
            )
            for rank in attempt.ranks
        ],
        tracker=tracker,
    )
