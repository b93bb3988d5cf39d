"""Routes that list and drain workers and show pools, and the route for Prometheus metrics."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from boostyard.views import Page, Pool, Role, Worker
from boostyard_app.access.guard import GuardedRoute, requires_role
from boostyard_app.cluster import pool_views, workers
from boostyard_app.cluster.cluster_metrics import ClusterMetrics
from boostyard_app.web.dependencies import PageRequestDep, PathText, ServiceDep
from boostyard_app.web.problems import error_responses

router = APIRouter(tags=["cluster"], route_class=GuardedRoute)


@router.get("/v1/workers")
def list_workers(service: ServiceDep, page_request: PageRequestDep) -> Page[Worker]:
    """List workers and their free resources. A stopped or lost worker stays listed for a day."""
    return workers.list_workers(service.db, page_request)


@router.post(
    "/v1/workers/{name}/drain",
    openapi_extra=requires_role(Role.OPERATOR),
    responses=error_responses(404),
)
def drain_worker(name: PathText, service: ServiceDep) -> Worker:
    """Drain a worker: place no new ranks on it, and restart its jobs on other workers.

    A job that is training writes a checkpoint first.
    """
    return workers.set_draining(service.db, name, draining=True)


@router.post(
    "/v1/workers/{name}/undrain",
    openapi_extra=requires_role(Role.OPERATOR),
    responses=error_responses(404, 409),
)
def undrain_worker(name: PathText, service: ServiceDep) -> Worker:
    """Let a drained worker accept new ranks again."""
    return workers.set_draining(service.db, name, draining=False)


@router.get("/v1/pools")
def list_pools(service: ServiceDep, page_request: PageRequestDep) -> Page[Pool]:
    """List the worker pools, in order of name."""
    return pool_views.list_pools(service.db, page_request)


@router.get("/v1/pools/{name}", responses=error_responses(404))
def get_pool(name: PathText, service: ServiceDep) -> Pool:
    """Get a pool. An autoscaler should keep its number of workers at `desired_workers`."""
    return pool_views.get_pool(service.db, name)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_meters(service: ServiceDep) -> Response:
    """Get Prometheus metrics for the cluster and for this replica. No metric names a project."""
    text = generate_latest(ClusterMetrics(service.db)) + generate_latest()
    return Response(text, media_type=CONTENT_TYPE_LATEST)
