"""Reading the waiting jobs for the scheduler, and recording why each job waits.

A queue may hold many thousands of jobs and is read on every pass, so the queries return plain rows
instead of ORM objects, and the results of parsing and sizing are cached.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Text, cast, exists, func, select, update
from sqlalchemy.orm import Session

from boostyard.views import JobState, Notice, Resources
from boostyard_app.common.records import Demand
from boostyard_app.db.database import AnyRow
from boostyard_app.db.tables import Attempt, Checkpoint, Job
from boostyard_app.kinds.handlers import HANDLERS
from boostyard_app.scheduling import sizing
from boostyard_app.scheduling.capacity import GangRequest, Node, ResourceSet
from boostyard_app.scheduling.free_resources import FreeResources
from boostyard_app.scheduling.placement import PendingJob

FINALIZE_ONLY = GangRequest(ranks=1, min_ranks=1, cpus=0, gpus=0, fixed_memory=0)
"""The request of a stopped job, which only has to turn its checkpoint into a model.

It reserves nothing, so the job does not have to wait for resources.
"""

MAX_IDS_IN_A_STATEMENT = 10_000

_KINDS_WITHOUT_RANKS = [kind for kind, handler in HANDLERS.items() if not handler.runs_ranks]
_HAS_OPEN_ATTEMPT = exists().where(Attempt.job_id == Job.id, Attempt.ended_at.is_(None))
_UNPREPARED = Job.state == JobState.PREPARING, ~_HAS_OPEN_ATTEMPT
# JSON columns are read as text, which can be a cache key, so each distinct value is parsed once.
_REASON = cast(Job.reason, Text).label("reason")
_QUEUED = select(
    Job.id,
    Job.project,
    Job.priority,
    Job.seq,
    Job.not_before,
    Job.xgboost_version,
    _REASON,
    cast(Job.demand, Text).label("demand"),
    cast(Job.resources, Text).label("resources"),
    (Job.stop_requested & exists().where(Checkpoint.job_id == Job.id)).label("finalize_only"),
).where(Job.state == JobState.QUEUED, Job.kind.not_in(_KINDS_WITHOUT_RANKS))


def queued(session: Session) -> Sequence[AnyRow]:
    """Return a row for each queued job that needs a gang. A sweep has no ranks, so is left out."""
    return session.execute(_QUEUED).all()


def is_any_unprepared(session: Session) -> bool:
    """Return whether any job is waiting for a slot in which to be prepared."""
    return bool(session.scalar(select(exists().where(*_UNPREPARED))))


def first_unprepared(session: Session, count: int, at: datetime) -> Sequence[AnyRow]:
    """Return the first `count` jobs of each project that are waiting to be prepared.

    Jobs that are backing off come last in their project, so they cannot crowd out jobs that could
    start.
    """
    is_backing_off = func.coalesce(Job.not_before > at, False)
    order = is_backing_off, Job.priority.desc(), Job.seq
    position = func.row_number().over(partition_by=Job.project, order_by=order).label("place")
    columns = select(Job.id, Job.project, Job.priority, Job.seq, Job.not_before, _REASON, position)
    numbered = columns.where(*_UNPREPARED).subquery()
    return session.execute(select(numbered).where(numbered.c.place <= count)).all()


def is_backing_off(job: AnyRow, at: datetime) -> bool:
    """Return whether the job is still waiting out the delay before a restart."""
    return job.not_before is not None and job.not_before > at


def with_requests(
    jobs: Sequence[AnyRow], idle: FreeResources, at: datetime
) -> Iterator[PendingJob]:
    """Yield each row from `queued` as a `PendingJob`, with its gang sized for this cluster."""
    request_of = _cached_sizer(tuple(idle.nodes))
    for job in jobs:
        demand = None if job.finalize_only else job.demand
        request = request_of(demand, job.resources, job.xgboost_version, idle.quota_of(job.project))
        yield PendingJob(
            job.id, job.project, job.priority, job.seq, request, is_backing_off(job, at)
        )


def set_reasons(
    session: Session, jobs: Sequence[AnyRow], state: JobState, reasons: Mapping[str, Notice]
) -> None:
    """Store why each job waits, unless the reason is unchanged or the job has left `state`."""
    changed: dict[tuple[str, str], list[str]] = defaultdict(list)
    for job in jobs:
        reason = reasons.get(job.id)
        if reason and (reason.code, reason.message) != _parsed_reason(job.reason):
            changed[reason.code, reason.message].append(job.id)
    for (code, message), job_ids in changed.items():
        for first in range(0, len(job_ids), MAX_IDS_IN_A_STATEMENT):
            still_waiting = Job.id.in_(job_ids[first:][:MAX_IDS_IN_A_STATEMENT]), Job.state == state
            _set_reason(session, Notice(code=code, message=message), *still_waiting)


def set_unprepared_reason(session: Session, reason: Notice) -> None:
    """Store `reason` on every job that is waiting to be prepared and has a different reason."""
    differs = func.coalesce(cast(Job.reason, Text), "").not_like(f'%"{reason.code}"%')
    _set_reason(session, reason, *_UNPREPARED, differs)


def _set_reason(session: Session, reason: Notice, *conditions: Any) -> None:
    statement = update(Job).where(*conditions).values(reason=reason)
    session.execute(statement.execution_options(synchronize_session=False))


@functools.lru_cache(maxsize=1024)
def _parsed_reason(text: str | None) -> tuple[str, str] | None:
    if text is None:
        return None
    reason = Notice.model_validate_json(text)
    return reason.code, reason.message


@functools.lru_cache(maxsize=1)
def _cached_sizer(nodes: tuple[Node, ...]) -> Callable[..., GangRequest]:
    """Return a function that sizes gang requests for `nodes` and caches the results.

    A cached request is valid for as long as the workers stay the same. When they change, the outer
    cache drops the function, and the function's cache with it.
    """

    @functools.lru_cache(maxsize=1 << 15)
    def request_of(
        demand: str | None, earlier_resources: str | None, version: str | None, quota: ResourceSet
    ) -> GangRequest:
        request = FINALIZE_ONLY
        if demand:
            earlier_ranks = (
                Resources.model_validate_json(earlier_resources).ranks
                if earlier_resources
                else None
            )
            parsed_demand = Demand.model_validate_json(demand)
            request = sizing.request_for(parsed_demand, nodes, quota, earlier_ranks)
        return replace(request, preferred_version=version)

    return request_of
