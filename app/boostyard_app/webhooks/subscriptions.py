"""Creating, reading, enabling and deleting a project's webhooks."""

from collections.abc import Sequence

import structlog
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from boostyard import webhook_views as views
from boostyard.specs import WebhookSpec
from boostyard.views import Page
from boostyard_app.common.errors import Conflict, Invalid, NotFound
from boostyard_app.common.host_patterns import HostPattern
from boostyard_app.db import notifications
from boostyard_app.db.database import Database, lock_cluster, now
from boostyard_app.db.paging import PageRequest, page
from boostyard_app.db.webhook_tables import Delivery, Webhook
from boostyard_app.storage import folders
from boostyard_app.webhooks import destinations, signatures

MAX_WEBHOOKS = 50
"""How many webhooks a project may have. A job that ends may write a delivery for each."""

log = structlog.get_logger()


def create(
    db: Database, project: str, spec: WebhookSpec, allowed_hosts: Sequence[HostPattern]
) -> views.NewWebhook:
    """Create a webhook, and return it with its secret, which cannot be retrieved later."""
    try:
        destinations.check(spec.url, allowed_hosts)
    except destinations.DestinationError as error:
        raise Invalid.field(error.code, "url", error.message) from None
    with db.write() as session:
        lock_cluster(session)  # Racing requests must not pass the limit together.
        count = session.scalars(select(func.count()).where(Webhook.project == project)).one()
        if count >= MAX_WEBHOOKS:
            message = f"A project may have {MAX_WEBHOOKS} webhooks. Delete one first."
            raise Conflict("too_many_webhooks", message)
        webhook = Webhook(
            id=folders.new_id("wh"),
            project=project,
            url=spec.url,
            secret=signatures.new_secret(),
            events=list(dict.fromkeys(spec.events)),
            created_at=now(session),
        )
        session.add(webhook)
    log.info("webhook created", webhook_id=webhook.id, project=project)
    return views.NewWebhook(**_view(webhook).model_dump(), secret=webhook.secret)


def list_webhooks(db: Database, project: str, page_request: PageRequest) -> Page[views.Webhook]:
    query = select(Webhook).where(Webhook.project == project)
    with db.read() as session:
        return page(session, query, Webhook.seq, page_request, _view, newest_first=True)


def get(db: Database, project: str, webhook_id: str) -> views.Webhook:
    with db.read() as session:
        return _view(find(session, project, webhook_id))


def enable(db: Database, project: str, webhook_id: str) -> views.Webhook:
    with db.write() as session:
        webhook = find(session, project, webhook_id, lock=True)
        webhook.disabled_reason = None
        notifications.send(session, notifications.WEBHOOKS)
    log.info("webhook enabled", webhook_id=webhook_id)
    return _view(webhook)


def delete_webhook(db: Database, project: str, webhook_id: str) -> None:
    with db.write() as session:
        find(session, project, webhook_id)
        # `leases.release` also locks a delivery before its webhook, so the two cannot deadlock.
        session.execute(delete(Delivery).where(Delivery.webhook_id == webhook_id))
        session.execute(delete(Webhook).where(Webhook.id == webhook_id))
    log.info("webhook deleted", webhook_id=webhook_id)


def find(session: Session, project: str, webhook_id: str, *, lock: bool = False) -> Webhook:
    """Return the project's webhook with this id, or raise `NotFound`."""
    query = select(Webhook).where(Webhook.id == webhook_id, Webhook.project == project)
    webhook = session.scalar(query.with_for_update() if lock else query)
    if webhook is None:
        # The message does not repeat `webhook_id`, which may be the secret, passed by mistake.
        raise NotFound("webhook_not_found", "There is no such webhook. Give its id, as in wh_1a2b.")
    return webhook


def _view(webhook: Webhook) -> views.Webhook:
    return views.Webhook(
        id=webhook.id,
        url=destinations.redacted(webhook.url),
        events=webhook.events,
        enabled=webhook.disabled_reason is None,
        disabled_reason=webhook.disabled_reason,
        created_at=webhook.created_at,
    )
