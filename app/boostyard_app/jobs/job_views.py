"""Building the views of jobs that the API returns.

Getting and listing jobs are the busiest routes, so the queries select plain rows, which cost less
than ORM objects. A page can hold a thousand large specs and results, so they are read as text, and
decoded after the transaction has ended.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Text, bindparam, cast, exists, func, select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard.views import JobState, Page
from boostyard_app.common.errors import no_such_job
from boostyard_app.common.gpu_shares import fraction_of, held_units
from boostyard_app.common.messages import Phase
from boostyard_app.common.records import UNFINISHED
from boostyard_app.db.database import AnyRow, Database
from boostyard_app.db.paging import PageRequest, limit_to_page, split_page
from boostyard_app.db.tables import Attempt, Job, JobLabel, Rank, Sweep
from boostyard_app.kinds.handlers import handler_for

# The columns that are copied into the view unchanged.
_SHOWN_AS_STORED = (
    Job.id,
    Job.kind,
    Job.project,
    Job.parent_id,
    Job.resumed_from,
    Job.state,
    Job.reason,
    Job.error,
    Job.warnings,
    Job.resources,
    Job.created_at,
    Job.started_at,
    Job.finished_at,
)
_JOBS = select(
    *_SHOWN_AS_STORED,
    Job.seq,
    Job.done,
    Job.demand,
    Job.cpu_seconds,
    Job.gpu_seconds,
    cast(Job.spec, Text).label("spec"),
    cast(Job.result, Text).label("result"),
    Sweep.goal,
).outerjoin(Sweep)
_JOB_COLUMNS = _JOBS.selected_columns.keys()
_JOB = _JOBS.where(Job.id == bindparam("job_id"))
_RANKS = (
    select(
        Attempt.job_id,
        Attempt.number,
        Attempt.start_round,
        Attempt.outcome,
        Attempt.tracker_pid,
        Attempt.started_at,
        Attempt.training_since,
        Attempt.progressed_at,
        Attempt.ended_at,
        Rank.number.label("rank"),
        Rank.worker,
        Rank.pid,
        Rank.device,
        Rank.rows,
        Rank.cpus,
        Rank.gpu,
        Rank.gpu_share,
    )
    .join(Rank)
    .where(Attempt.job_id.in_(bindparam("job_ids")), Attempt.phase == Phase.RUN)
    .order_by(Attempt.number, Rank.number)
)

AttemptRows = list[AnyRow]
"""The rows of `_RANKS` for one attempt: one row per rank, each repeating the attempt's columns."""


@dataclass(frozen=True)
class JobRows:
    """Everything that the database holds for one job's view."""

    job: dict[str, Any]
    """The columns of `_JOBS`. The spec is still text if it was read from the database."""
    attempts: list[AttemptRows]
    ended_usage: tuple[float, float]
    """The CPU and GPU seconds of the attempts that have ended."""


def unfinished_among(db: Database, job_ids: Collection[str]) -> set[str]:
    query = select(Job.id).where(Job.id.in_(job_ids), Job.state.in_(UNFINISHED))
    return {row.id for row in db.fetch_all(query)}


def get(db: Database, job_id: str) -> views.Job:
    with db.read() as session:
        rows = read(session, job_id)
    return view(rows)


def read(session: Session, job_id: str) -> JobRows:
    """Read a job within the caller's transaction. Pass the result to `view` after it has ended."""
    job = session.connection().execute(_JOB, {"job_id": job_id}).first()
    if job is None:
        raise no_such_job(job_id)
    return _with_attempts(session, [job])[0]


def of_new(job: Job) -> JobRows:
    """Return what `read` would for a job that has just been inserted, without a query."""
    return JobRows({name: vars(job).get(name) for name in _JOB_COLUMNS}, [], (0.0, 0.0))


def list_jobs(
    db: Database,
    project: str,
    page_request: PageRequest,
    *,
    states: Sequence[JobState],
    kind: str | None,
    parent_id: str | None,
    top_level: bool,
    labels: Sequence[tuple[str, str]],
    search: str | None = None,
) -> Page[views.Job]:
    """Return a page of the project's jobs that match every given filter, newest first."""
    query = _JOBS.where(Job.project == project)
    if top_level:
        query = query.where(Job.parent_id.is_(None))
    if states:
        query = query.where(Job.state.in_(states))
    if kind:
        query = query.where(Job.kind == kind)
    if parent_id:
        query = query.where(Job.parent_id == parent_id)
    if search:
        part = search.casefold()
        # `autoescape` keeps % and _ from acting as wildcards. Ids are always in lower case.
        in_name, in_id = (
            each.contains(part, autoescape=True) for each in (Job.folded_name, Job.id)
        )
        query = query.where(in_name | in_id)
    for key, value in labels:
        label = JobLabel.job_id == Job.id, JobLabel.key == key, JobLabel.value == value
        query = query.where(exists().where(*label))
    with db.read() as session:
        rows = session.execute(limit_to_page(query, Job.seq, page_request, newest_first=True)).all()
        page_rows, next_cursor = split_page(rows, Job.seq, page_request)
        jobs = _with_attempts(session, page_rows)
    return Page(items=[view(job) for job in jobs], next_cursor=next_cursor)


def _with_attempts(session: Session, jobs: Sequence[AnyRow]) -> list[JobRows]:
    """Add the attempts and usage to each of `jobs`, reading all the attempts in one query."""
    attempts: dict[str, dict[int, AttemptRows]] = defaultdict(lambda: defaultdict(list))
    if started_ids := [job.id for job in jobs if job.started_at]:
        for rank in session.execute(_RANKS, {"job_ids": started_ids}):
            attempts[rank.job_id][rank.number].append(rank)
    return [
        JobRows(job._asdict(), list(attempts[job.id].values()), _ended_usage(session, job))
        for job in jobs
    ]


def _ended_usage(session: Session, job: AnyRow) -> tuple[float, float]:
    if not job.goal:
        return job.cpu_seconds, job.gpu_seconds
    # Only a sweep has a goal, and a sweep's usage includes that of its child jobs.
    usage_query = select(func.sum(Job.cpu_seconds), func.sum(Job.gpu_seconds))
    job_or_child = (Job.id == job.id) | (Job.parent_id == job.id)
    cpu_seconds, gpu_seconds = session.execute(usage_query.where(job_or_child)).one()
    return cpu_seconds, gpu_seconds


def view(rows: JobRows) -> views.Job:
    attempts = rows.attempts
    job: Any = SimpleNamespace(**rows.job)
    if isinstance(job.spec, str):
        job.spec = json.loads(job.spec)
    handler = handler_for(job.kind)
    total, unit = handler.progress_total(job)
    eta = _eta(attempts[-1], job.done, total, unit) if attempts else None
    fields = {column.key: getattr(job, column.key) for column in _SHOWN_AS_STORED}
    fields |= {
        "spec": job.spec,
        "name": job.spec["name"],
        "labels": job.spec["labels"],
        "metadata": job.spec["metadata"],
        "resources": job.resources or {},
        "progress": {"done": job.done, "total": total, "unit": unit, "eta_seconds": eta},
        "usage": _usage(rows),
        "attempts": [_attempt_view(ranks) for ranks in attempts],
        "result": job.result and handler.result_type.model_validate_json(job.result),
    }
    if job.goal:
        direction = "maximize" if job.goal.maximize else "minimize"
        fields["goal"] = {"metric": job.goal.metric, "direction": direction}
    return views.Job.model_validate(fields)


def _usage(rows: JobRows) -> dict[str, float]:
    """Return the CPU and GPU seconds that the job has used so far."""
    cpu_seconds, gpu_seconds = rows.ended_usage
    # The stored totals cover only ended attempts, so add the open attempt up to its last progress.
    for rank in rows.attempts[-1] if rows.attempts else ():
        if rank.ended_at is None and rank.progressed_at:
            seconds = max(0.0, (rank.progressed_at - rank.started_at).total_seconds())
            cpu_seconds += seconds * rank.cpus
            gpu_seconds += seconds * fraction_of(held_units(rank.gpu, rank.gpu_share))
    return {"cpu_seconds": round(cpu_seconds, 3), "gpu_seconds": round(gpu_seconds, 3)}


def _eta(ranks: AttemptRows, done: int, total: int, unit: str) -> float | None:
    """Estimate the seconds left from the attempt's speed so far. Return None if that is unknown."""
    attempt = ranks[0]
    done_before = attempt.start_round
    if unit == "rows":
        # The ranks share out the rows that earlier attempts left, and each reports its share.
        if any(rank.rows is None for rank in ranks):
            return None
        done_before = total - sum(rank.rows for rank in ranks)
    if attempt.ended_at or not (
        attempt.training_since and attempt.progressed_at and done_before < done <= total
    ):
        return None
    elapsed = (attempt.progressed_at - attempt.training_since).total_seconds()
    return float(round(elapsed / (done - done_before) * (total - done), 1))


def _attempt_view(ranks: AttemptRows) -> dict[str, Any]:
    attempt = ranks[0]
    return {
        "number": attempt.number,
        "start_round": attempt.start_round,
        "outcome": attempt.outcome,
        "started_at": attempt.started_at,
        "ended_at": attempt.ended_at,
        "ranks": [
            {
                "rank": row.rank,
                "worker": row.worker,
                "pid": row.pid,
                "device": row.device,
                "rows": row.rows,
            }
            for row in ranks
        ],
        "tracker": attempt.tracker_pid and {"worker": attempt.worker, "pid": attempt.tracker_pid},
    }
