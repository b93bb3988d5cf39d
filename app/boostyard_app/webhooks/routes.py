"""Routes for webhooks and their deliveries. All need an admin, because a URL may be a secret."""

from fastapi import APIRouter

from boostyard.specs import WebhookSpec
from boostyard.views import Page, Role
from boostyard.webhook_views import Delivery, DeliveryState, NewWebhook, Webhook
from boostyard_app.access.guard import CallerDep, GuardedRoute, requires_role
from boostyard_app.web.dependencies import PageRequestDep, PathText, ServiceDep
from boostyard_app.web.problems import error_responses
from boostyard_app.webhooks import deliveries, subscriptions

ADMIN = requires_role(Role.ADMIN)

router = APIRouter(prefix="/v1/webhooks", tags=["webhooks"], route_class=GuardedRoute)


@router.post("", status_code=201, openapi_extra=ADMIN, responses=error_responses(409, 413, 415))
def create_webhook(spec: WebhookSpec, service: ServiceDep, caller: CallerDep) -> NewWebhook:
    """Create a webhook. This response is the only place where the webhook's secret appears."""
    return subscriptions.create(service.db, caller.project, spec, service.settings.webhook_hosts)


@router.get("", openapi_extra=ADMIN)
def list_webhooks(
    service: ServiceDep, caller: CallerDep, page_request: PageRequestDep
) -> Page[Webhook]:
    """List the project's webhooks, newest first."""
    return subscriptions.list_webhooks(service.db, caller.project, page_request)


@router.get("/{webhook_id}", openapi_extra=ADMIN, responses=error_responses(404))
def get_webhook(webhook_id: PathText, service: ServiceDep, caller: CallerDep) -> Webhook:
    """Get a webhook."""
    return subscriptions.get(service.db, caller.project, webhook_id)


@router.delete(
    "/{webhook_id}", status_code=204, openapi_extra=ADMIN, responses=error_responses(404)
)
def delete_webhook(webhook_id: PathText, service: ServiceDep, caller: CallerDep) -> None:
    """Delete a webhook and all of its deliveries, including those that are pending."""
    subscriptions.delete_webhook(service.db, caller.project, webhook_id)


@router.post("/{webhook_id}/enable", openapi_extra=ADMIN, responses=error_responses(404))
def enable_webhook(webhook_id: PathText, service: ServiceDep, caller: CallerDep) -> Webhook:
    """Enable a webhook that a 410 disabled. The deliveries that waited meanwhile are then sent."""
    return subscriptions.enable(service.db, caller.project, webhook_id)


@router.get("/{webhook_id}/deliveries", openapi_extra=ADMIN, responses=error_responses(404))
def list_deliveries(
    webhook_id: PathText,
    service: ServiceDep,
    caller: CallerDep,
    page_request: PageRequestDep,
    state: DeliveryState | None = None,
) -> Page[Delivery]:
    """List a webhook's deliveries, newest first, each with its tries."""
    return deliveries.list_deliveries(service.db, caller.project, webhook_id, state, page_request)


@router.post(
    "/{webhook_id}/deliveries/{delivery_id}/resend",
    status_code=202,
    openapi_extra=ADMIN,
    responses=error_responses(404, 409),
)
def resend_delivery(
    webhook_id: PathText, delivery_id: PathText, service: ServiceDep, caller: CallerDep
) -> Delivery:
    """Send a delivery again now, with the same body and `webhook-id`, and retry it if it fails."""
    return deliveries.resend(service.db, caller.project, webhook_id, delivery_id)
