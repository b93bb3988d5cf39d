"""Routes about the service itself: its workers and its figures."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from boostyard.views import Page, Role, Worker
from boostyard_app.access.guard import GuardedRoute, needs
from boostyard_app.cluster import workers
from boostyard_app.cluster.cluster_metrics import ClusterMeters
from boostyard_app.web.dependencies import PathText, ServiceDep, WindowDep
from boostyard_app.web.problems import documented

router = APIRouter(tags=["cluster"], route_class=GuardedRoute)


@router.get("/v1/workers")
def list_workers(service: ServiceDep, window: WindowDep) -> Page[Worker]:
    """List workers, with what each has free. One that is gone is listed for a day."""
    return workers.list_workers(service.db, window)


@router.post(
    "/v1/workers/{name}/drain", openapi_extra=needs(Role.OPERATOR), responses=documented(404)
)
def drain_worker(name: PathText, service: ServiceDep) -> Worker:
    """Give a worker no new ranks, and move its running ones away after a checkpoint."""
    return workers.set_draining(service.db, name, draining=True)


@router.post(
    "/v1/workers/{name}/undrain", openapi_extra=needs(Role.OPERATOR), responses=documented(404, 409)
)
def undrain_worker(name: PathText, service: ServiceDep) -> Worker:
    """Let a drained worker take ranks again."""
    return workers.set_draining(service.db, name, draining=False)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_meters(service: ServiceDep) -> Response:
    """Figures of the cluster and of this replica, for Prometheus. They name no project."""
    text = generate_latest(ClusterMeters(service.db)) + generate_latest()
    return Response(text, media_type=CONTENT_TYPE_LATEST)
