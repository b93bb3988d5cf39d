"""Sending each placed rank to its worker through the Celery broker.

The broker may lose a message, so a rank is sent again until its worker claims it.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NamedTuple

import structlog
from sqlalchemy import or_, select

from boostyard.views import Notice
from boostyard_app.broker.celery_app import BrokerDown
from boostyard_app.db.database import Database, now
from boostyard_app.db.tables import Attempt, Rank
from boostyard_app.execution import attempts, transitions

Send = Callable[[str, int], None]
"""Sends a rank, given its worker's incarnation and its own id, or raises `BrokerDown`."""

RESEND_AFTER = timedelta(seconds=2)
BROKER_DOWN = Notice(
    code="broker_unavailable", message="The broker is down. The job starts when it is back."
)

log = structlog.get_logger()


class DueRank(NamedTuple):
    id: int
    incarnation: str
    job_id: str


def dispatch(db: Database, send: Send) -> None:
    """Send each unclaimed rank that was not sent recently."""
    with db.read() as session:
        not_sent_recently = or_(Rank.sent_at.is_(None), Rank.sent_at < now(session) - RESEND_AFTER)
        unclaimed = Rank.released_at.is_(None), Rank.claimed_at.is_(None), not_sent_recently
        query = select(Rank.id, Rank.incarnation, Attempt.job_id).join(Attempt).where(*unclaimed)
        due = [DueRank(*row) for row in session.execute(query.order_by(Rank.id))]
    _record_sends_of(db, due, _send_each(due, send))


def send_new(db: Database, ranks: Sequence[DueRank], send: Send) -> None:
    """Send ranks that were recorded as sent when they were placed, which saves a transaction."""
    if len(sent := _send_each(ranks, send)) < len(ranks):
        _record_sends_of(db, ranks, sent)


def _send_each(ranks: Sequence[DueRank], send: Send) -> set[int]:
    """Send ranks until the broker fails, and return the ids of those that were sent."""
    sent = set()
    try:
        for rank in ranks:
            send(rank.incarnation, rank.id)
            sent.add(rank.id)
    except BrokerDown as error:
        log.warning("broker unavailable", cause=str(error))
    return sent


def _record_sends_of(db: Database, ranks: Sequence[DueRank], sent: set[int]) -> None:
    unsent = {rank.id for rank in ranks} - sent
    for job_id in {rank.job_id for rank in ranks}:
        _record_sends(db, job_id, sent, unsent)


def _record_sends(db: Database, job_id: str, sent: set[int], unsent: set[int]) -> None:
    """Record which of a job's ranks were sent, and whether the job is waiting for the broker."""
    with db.write() as session:
        job = transitions.try_lock_job(session, job_id)
        attempt = attempts.current_attempt(session, job) if job else None
        if job is None or attempt is None:
            return
        at = now(session)
        for rank in attempt.ranks:
            if rank.id in sent:
                rank.sent_at = at
            elif rank.id in unsent:
                rank.sent_at = None
        if any(rank.id in unsent for rank in attempt.ranks):
            # Clearing `dispatched_at` suspends the join deadline while the broker is down. Timing
            # out would not help, because a restart would need the broker too.
            attempt.dispatched_at, job.reason = None, BROKER_DOWN
        else:
            attempt.dispatched_at, job.reason = attempt.dispatched_at or at, None
