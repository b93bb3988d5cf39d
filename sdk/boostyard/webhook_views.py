"""The models of the API's responses about webhooks."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from boostyard.views import Notice, View


class Webhook(View):
    """A URL to which the service posts a project's events."""

    id: str
    url: str
    """The URL, with `***` in place of any user name, password and query."""
    events: list[str]
    enabled: bool
    """Whether deliveries are sent. While this is false, they are recorded and wait."""
    disabled_reason: Notice | None
    created_at: datetime


class NewWebhook(Webhook):
    """A webhook that has just been created."""

    secret: str
    """The secret with which the receiver verifies signatures. It is never shown again."""


class DeliveryState(StrEnum):
    """The state of a delivery. A delivery has failed once it has no retry left."""

    PENDING = "pending"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class DeliveryTry(View):
    """One try to send a delivery."""

    at: datetime
    """When the try began."""
    seconds: float | None
    """How long the try took. Null if it was interrupted."""
    status: int | None
    """The HTTP status of the receiver's answer. Null if there was no answer."""
    error: Notice | None
    """Why the try failed. Null if it succeeded."""


class Delivery(View):
    """One event on its way to one webhook."""

    id: str
    """The `webhook-id` header, which is the same in every try."""
    type: str
    """The type of the event, such as `job.succeeded`."""
    state: DeliveryState
    body: dict[str, Any]
    """The JSON that is posted: `{type, timestamp, data}`."""
    tries: list[DeliveryTry]
    """The latest 50 tries, oldest first."""
    next_try_at: datetime | None
    """When the next try is due. Null during a try, and unless the delivery is pending."""
    created_at: datetime
