"""The request with which an admin creates a webhook."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StringConstraints

from boostyard.specs.base import Spec

EventType = Literal["job.succeeded", "job.failed", "job.cancelled", "model.promoted"]


class WebhookSpec(Spec):
    """A request to post some of the project's events to a URL."""

    # The URL may hold a token, which pydantic would otherwise quote in its errors.
    model_config = ConfigDict(hide_input_in_errors=True)

    url: Annotated[str, StringConstraints(min_length=1, max_length=4096)]
    """An `https` or `http` URL, whose host the operator allows in `BOOSTYARD_WEBHOOK_HOSTS`."""
    events: Annotated[list[EventType], Field(min_length=1, max_length=100)]
    """The types of event to post."""
