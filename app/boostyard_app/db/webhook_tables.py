"""The tables of webhooks and their deliveries. Any change to them needs a migration."""

from datetime import datetime

from sqlalchemy import JSON, Index, select, text
from sqlalchemy.orm import Mapped, mapped_column

from boostyard.views import Notice
from boostyard.webhook_views import DeliveryState, DeliveryTry
from boostyard_app.db.columns import NEVER_REUSE_IDS, TypedJson, serial_key, text_enum
from boostyard_app.db.tables import Base

_IS_PENDING = text("due_at IS NOT NULL")


class Webhook(Base):
    """A URL to which a project's events are posted."""

    __tablename__ = "webhooks"
    __table_args__ = NEVER_REUSE_IDS

    seq: Mapped[int] = serial_key()
    id: Mapped[str] = mapped_column(unique=True)
    project: Mapped[str] = mapped_column(index=True)
    url: Mapped[str]
    secret: Mapped[str]
    """The secret itself, and not a hash of it, because every try is signed with it."""
    events: Mapped[list[str]] = mapped_column(JSON)
    disabled_reason: Mapped[Notice | None]
    """Why the webhook's deliveries are held back. None while the webhook is enabled."""
    created_at: Mapped[datetime]


class Delivery(Base):
    """One event for one webhook, recorded in the transaction that caused the event."""

    __tablename__ = "webhook_deliveries"
    __table_args__ = (
        Index(None, "webhook_id", "seq"),
        Index(
            "pending_deliveries",
            "webhook_id",
            "due_at",
            postgresql_where=_IS_PENDING,
            sqlite_where=_IS_PENDING,
        ),
        NEVER_REUSE_IDS,
    )

    seq: Mapped[int] = serial_key()
    id: Mapped[str] = mapped_column(unique=True)
    webhook_id: Mapped[str]
    """This is not a foreign key, because ending a job would then wait for, and fail after, the
    deletion of a webhook at the same moment. A delivery that has no webhook is never sent."""
    type: Mapped[str]
    body: Mapped[str]
    """The request's body, which every try sends byte for byte."""
    state: Mapped[DeliveryState] = mapped_column(text_enum(DeliveryState))
    due_at: Mapped[datetime | None]
    """When a replica may next claim the delivery: the time of the next try or, during a try, the
    end of the lease. None unless the delivery is pending."""
    leased_at: Mapped[datetime | None]
    """When the try in progress began, if there is one. This time also identifies the lease."""
    failures: Mapped[int] = mapped_column(default=0)
    """How many tries have failed since `queued_at`. It sets the next backoff."""
    tries: Mapped[list[DeliveryTry]] = mapped_column(TypedJson(list[DeliveryTry]), default=list)
    created_at: Mapped[datetime]
    queued_at: Mapped[datetime] = mapped_column(index=True)
    """When the delivery was recorded or last resent. Its retention counts from this time."""


IS_ENABLED = Webhook.disabled_reason.is_(None)
WILL_BE_SENT = Delivery.due_at.is_not(None) & Delivery.webhook_id.in_(
    select(Webhook.id).where(IS_ENABLED)
)
"""Whether a delivery is pending, and its webhook exists and is enabled."""
