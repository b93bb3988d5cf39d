"""Reading the waiting jobs for the scheduler, and recording why each job waits.

A queue may hold many thousands of jobs and is read on every pass, so the queries return plain rows
instead of ORM objects.
"""

import functools
from collections.abc import Mapping, Sequence
from datetime import datetime

from sqlalchemy import Text, bindparam, cast, exists, func, select, update
from sqlalchemy.orm import Session

from boostyard.views import JobState, Notice
from boostyard_app.db.database import AnyRow, Database
from boostyard_app.db.tables import Attempt, Checkpoint, Job
from boostyard_app.kinds.handlers import HANDLERS

MAX_REASONS_AT_ONCE = 300
"""A change of workers can change every job's reason. Writing them all would delay the next pass."""

# A kind that this replica does not know is left to a newer replica.
KINDS_WITH_RANKS = [kind for kind, handler in HANDLERS.items() if handler.runs_ranks]
_HAS_OPEN_ATTEMPT = exists().where(Attempt.job_id == Job.id, Attempt.ended_at.is_(None))
_UNPREPARED = Job.state == JobState.PREPARING, ~_HAS_OPEN_ATTEMPT
# JSON columns are read as text, which can be a cache key, so each distinct value is parsed once.
_COLUMNS = (
    Job.id,
    Job.project,
    Job.priority,
    Job.seq,
    Job.not_before,
    Job.declined_by,
    cast(Job.reason, Text).label("reason"),
    Job.pool,
)
_QUEUED = select(
    *_COLUMNS,
    Job.parent_id,
    cast(Job.demand, Text).label("demand"),
    cast(Job.resources, Text).label("resources"),
    Job.xgboost_version,
    (Job.stop_requested & exists().where(Checkpoint.job_id == Job.id)).label("finalize_only"),
).where(Job.state == JobState.QUEUED, Job.kind.in_(KINDS_WITH_RANKS))
_UNPREPARED_GROUPS = select(Job.project, Job.pool, Job.needs_gpu).where(*_UNPREPARED).distinct()
_POSITION = func.row_number().over(
    partition_by=(
        Job.project,
        Job.pool,
        func.coalesce(Job.not_before > bindparam("at", type_=Job.not_before.type), False),
        Job.declined_by.is_(None),
    ),
    order_by=(Job.priority.desc(), Job.seq),
)
_NUMBERED = (
    select(*_COLUMNS, Job.needs_gpu, _POSITION.label("position")).where(*_UNPREPARED).subquery()
)
_FIRST_UNPREPARED = select(_NUMBERED).where(_NUMBERED.c.position <= bindparam("count"))


def queued(session: Session) -> Sequence[AnyRow]:
    """Return a row for each queued job that needs a gang. A sweep has no ranks, so is left out."""
    return session.connection().execute(_QUEUED).all()


def unprepared_groups(session: Session) -> Sequence[AnyRow]:
    """Return each distinct project, pool and need of a GPU among the jobs awaiting preparing."""
    return session.connection().execute(_UNPREPARED_GROUPS).all()


def first_unprepared(session: Session, count: int, at: datetime) -> Sequence[AnyRow]:
    """Return the first `count` jobs of each project and pool that are waiting to be prepared.

    Jobs that are backing off, or that a worker has declined, are counted separately, so that they
    cannot crowd out jobs that could start.
    """
    return session.connection().execute(_FIRST_UNPREPARED, {"count": count, "at": at}).all()


def set_reasons(
    db: Database, jobs: Sequence[AnyRow], state: JobState, reasons: Mapping[str, Notice]
) -> None:
    """Store why each job waits, unless the reason is unchanged or the job has moved on.

    If there are too many changes for one pass, new codes go before reworded messages, and the
    newest jobs go first. Later passes store the rest.
    """
    changes = []
    for job_id, _, _, seq, _, _, stored_json, *_ in jobs:
        if reason := reasons.get(job_id):
            code, message = _parsed_reason(stored_json)
            if message != reason.message:
                changes.append((code != reason.code, seq, reason))
    if not changes:
        return
    by_seq = {seq: reason for _, seq, reason in sorted(changes)[-MAX_REASONS_AT_ONCE:]}
    still_waiting = select(Job.seq).where(
        Job.seq.in_(by_seq), Job.state == state, ~_HAS_OPEN_ATTEMPT
    )
    with db.write(can_be_redone=True) as session:
        # Skipping locked rows prevents deadlocks. Whoever holds such a lock is changing the job.
        if locked := session.scalars(still_waiting.with_for_update(skip_locked=True)).all():
            session.execute(update(Job), [{"seq": seq, "reason": by_seq[seq]} for seq in locked])


def set_unprepared_reason(db: Database, pool: str | None, reason: Notice) -> None:
    """Store `reason` on every job that names `pool`, awaits preparing and has another reason."""
    differs = func.coalesce(cast(Job.reason, Text), "").not_like(f'%"{reason.code}"%')
    outdated = select(Job.seq).where(*_UNPREPARED, Job.pool == pool, differs)
    outdated = outdated.with_for_update(skip_locked=True)
    statement = update(Job).where(Job.seq.in_(outdated.correlate(None))).values(reason=reason)
    with db.write(can_be_redone=True) as session:
        session.execute(statement.execution_options(synchronize_session=False))


@functools.lru_cache(maxsize=1 << 15)
def _parsed_reason(text: str | None) -> tuple[str | None, str | None]:
    if text is None:
        return None, None
    reason = Notice.model_validate_json(text)
    return reason.code, reason.message
