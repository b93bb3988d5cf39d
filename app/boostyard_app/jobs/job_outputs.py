"""Reading what a job has produced: scores, events, logs, checkpoints, the model and a report."""

import json

from sqlalchemy import Text, cast, func, select
from sqlalchemy.orm import Session, load_only

from boostyard import views
from boostyard.reports import REPORT_FORMAT, Report
from boostyard.spelling import listing
from boostyard.views import Page
from boostyard_app.common.errors import Conflict, NotFound, ReplicaTooOld, no_such_job
from boostyard_app.common.messages import REPORT_FILE, ModelFormat, Phase, StoredObject
from boostyard_app.db.database import Database
from boostyard_app.db.paging import PageRequest, page
from boostyard_app.db.tables import Attempt, Checkpoint, Event, Job, LogLine, RoundScores
from boostyard_app.storage import folders


def metrics(db: Database, job_id: str, after: int) -> views.Metrics:
    """Return the scores of the rounds later than `after`, as one series per data set and metric."""
    run_attempts = Attempt.job_id == job_id, Attempt.phase == Phase.RUN
    latest_attempt = select(func.max(Attempt.number)).where(*run_attempts).scalar_subquery()
    # A long history takes seconds to decode, so it is read as text and in no transaction. A single
    # statement sees one snapshot, so the rounds still match the attempt.
    found = db.fetch_all(
        select(
            latest_attempt.label("attempt"),
            RoundScores.round,
            cast(RoundScores.scores, Text).label("scores"),
        )
        .select_from(Job)
        .outerjoin(RoundScores, (RoundScores.job_id == Job.id) & (RoundScores.round > after))
        .where(Job.id == job_id)
        .order_by(RoundScores.round)
    )
    if not found:
        raise no_such_job(job_id)
    # For a job with no such rounds, the outer join gives one row whose round is null.
    attempt, rows = found[0].attempt, [] if found[0].round is None else found
    series: dict[str, dict[str, list[float | None]]] = {}
    for index, row in enumerate(rows):
        for set_name, scores in json.loads(row.scores).items():
            for metric, value in scores.items():
                # A plugin's metric may be missing in some rounds, so a series starts as all None.
                if metric not in series.setdefault(set_name, {}):
                    series[set_name][metric] = [None] * len(rows)
                series[set_name][metric][index] = value
    return views.Metrics(attempt=attempt or 0, rounds=[row.round for row in rows], metrics=series)


def events(db: Database, job_id: str, page_request: PageRequest) -> Page[views.Event]:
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
        require_job(session, job_id)
        return page(
            session, select(Event).where(Event.job_id == job_id), Event.id, page_request, view
        )


def logs(
    db: Database, job_id: str, rank: int | None, page_request: PageRequest
) -> Page[views.LogLine]:
    def view(line: LogLine) -> views.LogLine:
        return views.LogLine(at=line.at, attempt=line.attempt, rank=line.rank, message=line.message)

    query = select(LogLine).where(LogLine.job_id == job_id)
    if rank is not None:
        query = query.where(LogLine.rank == rank)
    with db.read() as session:
        require_job(session, job_id)
        return page(session, query, LogLine.id, page_request, view)


def checkpoints(db: Database, job_id: str, page_request: PageRequest) -> Page[views.Checkpoint]:
    def view(checkpoint: Checkpoint) -> views.Checkpoint:
        return views.Checkpoint(
            round=checkpoint.round,
            attempt=checkpoint.attempt,
            bytes=checkpoint.booster["ubj"].bytes,
            sha256=checkpoint.booster["ubj"].sha256,
            created_at=checkpoint.created_at,
        )

    with db.read() as session:
        require_job(session, job_id)
        query = select(Checkpoint).where(Checkpoint.job_id == job_id)
        return page(session, query, Checkpoint.round, page_request, view)


def model(db: Database, job_id: str, format: ModelFormat, round: int | None) -> StoredObject:
    """Return the stored object of the job's final model, or of its checkpoint at `round`."""
    with db.read() as session:
        job = require_job(session, job_id)
        if round is None and job.booster:
            return job.booster[format]
        if round is not None and (checkpoint := session.get(Checkpoint, (job_id, round))):
            return checkpoint.booster[format]
        checkpoint_rounds = sorted(
            session.scalars(select(Checkpoint.round).where(Checkpoint.job_id == job_id))
        )
    if job.kind == "evaluate":
        message = f"An evaluate job has no model of its own. Get /v1/jobs/{job_id}/report."
        raise Conflict("model_not_ready", message)
    hint = (
        f"?round= can pick {listing(checkpoint_rounds)}."
        if checkpoint_rounds
        else "It has no checkpoints."
    )
    if round is None:
        raise Conflict(
            "model_not_ready", f"This {job.kind} job is {job.state}, so it has no model. {hint}"
        )
    raise NotFound("checkpoint_not_found", f"The job has no checkpoint of round {round}. {hint}")


def report(db: Database, job_id: str) -> StoredObject:
    """Return the stored object of a report. Raise `Conflict` unless an evaluate job succeeded."""
    cluster_id = db.cluster_id
    with db.read() as session:
        job = require_job(session, job_id)
        if job.kind != "evaluate":
            message = f"A {job.kind} job has no report. Submit an evaluate job to get one."
            raise Conflict("report_not_ready", message)
        if job.state is not views.JobState.SUCCEEDED:
            message = f"This evaluate job is {job.state}, so it has no report."
            raise Conflict("report_not_ready", message)
        query = select(Attempt).filter_by(job_id=job_id, phase=Phase.RUN, outcome="succeeded")
        # The key is not taken from the result's URI, because storage may have moved since.
        key = f"{folders.of_attempt(cluster_id, session.scalars(query).one())}/{REPORT_FILE}"
        stored = views.EvaluateResult.model_validate(job.result).report
    return StoredObject(key=key, bytes=stored.bytes, sha256=stored.sha256)


def parse_report(content: bytes) -> Report:
    if json.loads(content)["format"] > REPORT_FORMAT:
        raise ReplicaTooOld("this report")
    return Report.model_validate_json(content)


def require_job(session: Session, job_id: str) -> Job:
    """Return the job without locking it, or raise `NotFound`.

    Most columns are loaded only on first use, because a job's spec and result can be large.
    """
    query = select(Job).options(load_only(Job.kind, Job.state, Job.booster))
    job = session.scalar(query.where(Job.id == job_id))
    if job is None:
        raise no_such_job(job_id)
    return job
