"""Routes about the service itself: its workers and its figures."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from boostyard.views import Page, Role, Worker
from boostyard_app.access.guard import GuardedRoute, requires_role
from boostyard_app.cluster import workers
from boostyard_app.cluster.cluster_metrics import ClusterMetrics
from boostyard_app.web.dependencies import PageRequestDep, PathText, ServiceDep
from boostyard_app.web.problems import error_responses

router = APIRouter(tags=["cluster"], route_class=GuardedRoute)


@router.get("/v1/workers")
def list_workers(service: ServiceDep, page_request: PageRequestDep) -> Page[Worker]:
    """List workers, with what each has free. One that is gone is listed for a day."""
    return workers.list_workers(service.db, page_request)


@router.post(
    "/v1/workers/{name}/drain",
    openapi_extra=requires_role(Role.OPERATOR),
    responses=error_responses(404),
)
def drain_worker(name: PathText, service: ServiceDep) -> Worker:
    """Give a worker no new ranks, and move its running ones away after a checkpoint."""
    return workers.set_draining(service.db, name, draining=True)


@router.post(
    "/v1/workers/{name}/undrain",
    openapi_extra=requires_role(Role.OPERATOR),
    responses=error_responses(404, 409),
)
def undrain_worker(name: PathText, service: ServiceDep) -> Worker:
    """Let a drained worker take ranks again."""
    return workers.set_draining(service.db, name, draining=False)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_meters(service: ServiceDep) -> Response:
    """Figures of the cluster and of this replica, for Prometheus. They name no project."""
    text = generate_latest(ClusterMetrics(service.db)) + generate_latest()
    return Response(text, media_type=CONTENT_TYPE_LATEST)
