"""Routes for projects and their keys."""

from typing import Annotated

from fastapi import APIRouter, Path

from boostyard.specs import PROJECT_PATTERN, KeySpec, ProjectSpec
from boostyard.views import Identity, Key, NewKey, Page, Project, Role
from boostyard_app.access import keys, projects
from boostyard_app.access.guard import CallerDep, GuardedRoute, requires_role
from boostyard_app.web.dependencies import PageRequestDep, PathText, ServiceDep
from boostyard_app.web.problems import error_responses

router = APIRouter(prefix="/v1", tags=["access"], route_class=GuardedRoute)


@router.get("/me")
def get_identity(caller: CallerDep) -> Identity:
    """Get the project and the role of the request's API key."""
    return Identity(project=caller.project, role=caller.role, key_id=caller.key_id)


@router.get("/projects")
def list_projects(
    service: ServiceDep, caller: CallerDep, page_request: PageRequestDep
) -> Page[Project]:
    """List projects. An operator sees every project, and any other role sees only its own."""
    return projects.list_projects(service.db, caller, page_request)


@router.get("/projects/{name}", responses=error_responses(404))
def get_project(name: PathText, service: ServiceDep, caller: CallerDep) -> Project:
    """Get a project's quotas, data roots and usage."""
    return projects.get(service.db, caller, name)


@router.put(
    "/projects/{name}",
    openapi_extra=requires_role(Role.OPERATOR),
    responses=error_responses(404, 413, 415),
)
def put_project(
    name: Annotated[str, Path(pattern=PROJECT_PATTERN)], spec: ProjectSpec, service: ServiceDep
) -> Project:
    """Create a project, or replace its settings.

    Jobs that are already running continue, even if they exceed a lowered quota.
    """
    return projects.put(service.db, name, spec)


@router.post(
    "/keys",
    status_code=201,
    openapi_extra=requires_role(Role.ADMIN),
    responses=error_responses(413, 415),
)
def create_key(spec: KeySpec, service: ServiceDep, caller: CallerDep) -> NewKey:
    """Create an API key. This response is the only place where the key's secret appears.

    Once the first key has been created, the service requires a key from every client.
    """
    return keys.create(service.db, caller, spec)


@router.get("/keys", openapi_extra=requires_role(Role.ADMIN))
def list_keys(service: ServiceDep, caller: CallerDep, page_request: PageRequestDep) -> Page[Key]:
    """List API keys, newest first. An operator sees all keys, and an admin their project's keys."""
    return keys.list_keys(service.db, caller, page_request)


@router.delete(
    "/keys/{key_id}",
    status_code=204,
    openapi_extra=requires_role(Role.ADMIN),
    responses=error_responses(404),
)
def revoke_key(key_id: PathText, service: ServiceDep, caller: CallerDep) -> None:
    """Revoke an API key, immediately and permanently. Jobs submitted with the key continue."""
    keys.revoke(service.db, caller, key_id)
