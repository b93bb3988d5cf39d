"""Leaving a sweep that this replica cannot parse to a replica of a newer release.

During an upgrade the newer replica advances the sweep, and this one must not interfere. After a
rollback there is no newer replica, so a sweep that stands still is given a reason that says so.
"""

import functools
from datetime import timedelta

import structlog
from sqlalchemy import exists, or_, select, update
from sqlalchemy.orm import aliased

from boostyard.views import Notice
from boostyard_app.common.records import UNFINISHED
from boostyard_app.db.database import Database, now
from boostyard_app.db.tables import Job
from boostyard_app.tuning.snapshots import ACTIVE

PATIENCE = timedelta(seconds=30)
"""How long a sweep may have no unfinished job before no newer replica is assumed to be running."""

log = structlog.get_logger()


def leave(db: Database, job_id: str, unreadable_part: str) -> None:
    """Leave the sweep as it is, but give it a reason for waiting if no replica is advancing it.

    A newer replica replaces the reason with its next step.
    """
    _log_once(job_id, unreadable_part)
    with db.read() as session:
        recently, child = now(session) - PATIENCE, aliased(Job)
        is_busy = exists().where(
            child.parent_id == job_id,
            or_(child.state.in_(UNFINISHED), child.finished_at > recently),
        )
        is_stalled = Job.id == job_id, Job.state.in_(ACTIVE), Job.waiting_since < recently, ~is_busy
        stalled = session.execute(select(Job.reason).where(*is_stalled)).first()
    if stalled is None or (stalled.reason and stalled.reason.code == "format_newer"):
        return
    message = f"The API is too old for this sweep's {unreadable_part}. Upgrade the API replicas."
    reason = Notice(code="format_newer", message=message)
    with db.write() as session:
        session.execute(update(Job).where(*is_stalled).values(reason=reason))


@functools.lru_cache(maxsize=1024)
def _log_once(job_id: str, unreadable_part: str) -> None:
    log.warning("sweep left to a newer replica", job_id=job_id, unreadable=unreadable_part)
