"""Listing a webhook's deliveries, resending one, and deleting old ones."""

import json
from datetime import timedelta

from sqlalchemy import delete, select

from boostyard import webhook_views as views
from boostyard.views import Page
from boostyard.webhook_views import DeliveryState
from boostyard_app.common.errors import Conflict, NotFound
from boostyard_app.db import notifications
from boostyard_app.db.database import Database, now
from boostyard_app.db.paging import PageRequest, page
from boostyard_app.db.webhook_tables import WILL_BE_SENT, Delivery
from boostyard_app.webhooks import subscriptions

DELETED_AT_ONCE = 5000
"""A limit that keeps the cleaner's transaction short. Its next run deletes more."""


def list_deliveries(
    db: Database,
    project: str,
    webhook_id: str,
    state: DeliveryState | None,
    page_request: PageRequest,
) -> Page[views.Delivery]:
    query = select(Delivery).where(Delivery.webhook_id == webhook_id)
    if state:
        query = query.where(Delivery.state == state)
    with db.read() as session:
        subscriptions.find(session, project, webhook_id)
        return page(session, query, Delivery.seq, page_request, _view, newest_first=True)


def resend(db: Database, project: str, webhook_id: str, delivery_id: str) -> views.Delivery:
    """Make a delivery in any state due now, with all of its retries ahead of it."""
    query = select(Delivery).where(Delivery.webhook_id == webhook_id, Delivery.id == delivery_id)
    with db.write() as session:
        webhook = subscriptions.find(session, project, webhook_id)
        delivery = session.scalar(query.with_for_update())
        if delivery is None:
            message = "The webhook has no such delivery. Give its id, as in msg_1a2b."
            raise NotFound("delivery_not_found", message)
        if webhook.disabled_reason:
            raise Conflict("webhook_disabled", "The webhook is disabled. Enable it first.")
        delivery.state, delivery.failures, delivery.leased_at = DeliveryState.PENDING, 0, None
        delivery.due_at = delivery.queued_at = now(session)
        notifications.send(session, notifications.WEBHOOKS)
    return _view(delivery)


def delete_expired(db: Database, retention: timedelta) -> None:
    """Delete the deliveries that are older than `retention`, unless they are still being tried."""
    with db.write() as session:
        expired = (
            select(Delivery.seq)
            .where(Delivery.queued_at < now(session) - retention, ~WILL_BE_SENT)
            .limit(DELETED_AT_ONCE)
            .with_for_update(skip_locked=True)
        )
        session.execute(delete(Delivery).where(Delivery.seq.in_(expired)))


def _view(delivery: Delivery) -> views.Delivery:
    return views.Delivery(
        id=delivery.id,
        type=delivery.type,
        state=delivery.state,
        body=json.loads(delivery.body),
        tries=delivery.tries,
        next_try_at=None if delivery.leased_at else delivery.due_at,
        created_at=delivery.created_at,
    )
