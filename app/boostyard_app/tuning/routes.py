"""The route that lists a sweep's trials."""

from fastapi import APIRouter

from boostyard.views import Page, Trial
from boostyard_app.access.guard import GuardedRoute
from boostyard_app.tuning import sweep_views
from boostyard_app.web.dependencies import PageRequestDep, PathText, ServiceDep
from boostyard_app.web.problems import error_responses

router = APIRouter(
    prefix="/v1/jobs/{job_id}",
    tags=["outputs"],
    responses=error_responses(404),
    route_class=GuardedRoute,
)


@router.get("/trials")
def list_trials(job_id: PathText, service: ServiceDep, page_request: PageRequestDep) -> Page[Trial]:
    """List the trials that a sweep has started so far, in order of trial number."""
    return sweep_views.list_trials(service.db, job_id, page_request)
