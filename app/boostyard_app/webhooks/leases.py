"""Claiming the deliveries that are due, and recording how each try ended.

A replica claims a delivery by moving its `due_at` to the end of a lease. If the replica dies, the
delivery simply falls due again, and any replica claims it. A receiver may therefore get a delivery
twice, but none is lost. All times are the database's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from http import HTTPStatus

import structlog
from sqlalchemy import bindparam, exists, select, update

from boostyard.views import Notice
from boostyard.webhook_views import DeliveryState, DeliveryTry
from boostyard_app.common import prometheus
from boostyard_app.db.database import Database, now
from boostyard_app.db.webhook_tables import IS_ENABLED, Delivery, Webhook
from boostyard_app.webhooks import backoff

TRIES_KEPT = 50
INTERRUPTED = Notice(
    code="try_interrupted",
    message="The API replica stopped during this try, so the receiver may or may not have it.",
)
GONE = Notice(
    code="receiver_gone",
    message="The receiver answered 410 Gone. Deliveries wait until the webhook is enabled again.",
)

_IS_DUE = Delivery.due_at <= bindparam("now")
_WEBHOOKS_WITH_WORK = select(Webhook).where(
    IS_ENABLED, exists().where(Delivery.webhook_id == Webhook.id, _IS_DUE)
)
_DUE_DELIVERIES = (
    select(Delivery)
    .where(Delivery.webhook_id == bindparam("webhook_id"), _IS_DUE)
    .order_by(Delivery.due_at)
    .limit(bindparam("limit"))
    .with_for_update(skip_locked=True)
)

log = structlog.get_logger()


@dataclass(frozen=True)
class Lease:
    """A replica's right to try one delivery, with all that the try needs."""

    delivery_id: str
    webhook_id: str
    leased_at: datetime
    body: str = field(repr=False)
    url: str = field(repr=False)
    secret: str = field(repr=False)


@dataclass(frozen=True)
class Outcome:
    """How a try ended. It succeeded if it has no `error`."""

    error: Notice | None
    seconds: float | None = None
    status: int | None = None
    retry_after: str = ""


def claim(db: Database, duration: timedelta, free_slots: Callable[[str], int]) -> list[Lease]:
    """Lease the deliveries that have been due longest, up to `free_slots(id)` for each webhook."""
    # Usually nothing is due, and a read finds that out without SQLite's write lock.
    with db.read() as session:
        webhooks = session.scalars(_WEBHOOKS_WITH_WORK, {"now": now(session)}).all()
    limits = {webhook: limit for webhook in webhooks if (limit := free_slots(webhook.id)) > 0}
    if not limits:
        return []
    leases = []
    with db.write() as session:
        at = now(session)
        for webhook, limit in limits.items():
            values = {"webhook_id": webhook.id, "now": at, "limit": limit}
            for delivery in session.scalars(_DUE_DELIVERIES, values).all():
                if delivery.leased_at:  # An earlier lease ran out.
                    _add_try(delivery, delivery.leased_at, Outcome(INTERRUPTED))
                delivery.leased_at, delivery.due_at = at, at + duration
                leases.append(
                    Lease(delivery.id, webhook.id, at, delivery.body, webhook.url, webhook.secret)
                )
    return leases


def release(db: Database, lease: Lease, outcome: Outcome) -> None:
    """Record a try, and end its delivery or schedule the next try. Repeating this is harmless."""
    with db.write() as session:
        query = select(Delivery).where(Delivery.id == lease.delivery_id).with_for_update()
        delivery = session.scalar(query)
        if delivery is None:  # The webhook was deleted during the try.
            return
        _add_try(delivery, lease.leased_at, outcome)
        if delivery.leased_at != lease.leased_at:  # A later try or a resend now decides the state.
            return
        _advance(delivery, outcome, now(session))
        if outcome.status == HTTPStatus.GONE:
            disable = update(Webhook).values(disabled_reason=GONE)
            session.execute(disable.where(Webhook.id == lease.webhook_id))
    _report(delivery, outcome)


def _add_try(delivery: Delivery, at: datetime, outcome: Outcome) -> None:
    """Add a try to the history. It replaces an entry that had presumed the try interrupted."""
    entry = DeliveryTry(at=at, seconds=outcome.seconds, status=outcome.status, error=outcome.error)
    others = [each for each in delivery.tries if each.at != at]
    delivery.tries = sorted([*others, entry], key=lambda each: each.at)[-TRIES_KEPT:]


def _advance(delivery: Delivery, outcome: Outcome, current_time: datetime) -> None:
    delivery.leased_at = None
    if outcome.error is None:
        delivery.state, delivery.due_at = DeliveryState.SUCCEEDED, None
    elif outcome.error == INTERRUPTED or outcome.status == HTTPStatus.GONE:
        # Neither uses up a retry. After a 410, the delivery waits for its webhook to be enabled.
        delivery.due_at = current_time
    else:
        delivery.failures += 1
        delivery.due_at = backoff.next_try_at(delivery.failures, outcome.retry_after, current_time)
        if delivery.due_at is None:
            delivery.state = DeliveryState.FAILED


def _report(delivery: Delivery, outcome: Outcome) -> None:
    """Log a try and count it. The log names the webhook by id, because its URL may be a secret."""
    code = outcome.error.code if outcome.error else "succeeded"
    if outcome.seconds is not None:
        prometheus.WEBHOOK_TRY_SECONDS.labels(code).observe(outcome.seconds)
    if delivery.state is DeliveryState.FAILED:
        prometheus.FAILED_DELIVERIES.inc()
    log_method = log.warning if outcome.error else log.info
    log_method(
        "webhook tried",
        webhook_id=delivery.webhook_id,
        delivery_id=delivery.id,
        code=code,
        status=outcome.status,
        state=delivery.state.value,
    )
