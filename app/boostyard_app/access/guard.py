"""The gate before every route: who asks, and whether they may. It opens before a body is read."""

import ipaddress
from collections.abc import Callable, Coroutine
from typing import Annotated, Any
from urllib.parse import urlsplit

import structlog
from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from boostyard.views import Role
from boostyard_app.access import keys, projects
from boostyard_app.access.callers import OWNER, Caller
from boostyard_app.common.errors import Forbidden, Unauthorized
from boostyard_app.web import problems, request_checks
from boostyard_app.web.dependencies import Service

ROLE = "x-role"
SECURITY_SCHEMES = {"key": {"type": "http", "scheme": "bearer"}}


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


CallerDep = Annotated[Caller, Depends(_caller)]


def requires_role(role: Role) -> dict[str, Any]:
    """For `openapi_extra`. By default a viewer may read, and a member may change."""
    return {ROLE: role}


class GuardedRoute(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        usual = Role.VIEWER if set(options["methods"]) == {"GET"} else Role.MEMBER
        guard = {ROLE: usual, "security": [{"key": []}]}
        options["openapi_extra"] = guard | (options.get("openapi_extra") or {})
        options["responses"] = problems.error_responses(401, 403) | (options.get("responses") or {})
        self._role = options["openapi_extra"][ROLE]
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guard(request: Request) -> Response:
            caller = request.state.caller = await run_in_threadpool(_admit, request, self._role)
            structlog.contextvars.bind_contextvars(key_id=caller.key_id)
            if self.body_field:
                request = await request_checks.with_checked_json(request)
            return await handle(request)

        return guard


def _admit(request: Request, role: Role) -> Caller:
    service: Service = request.app.state.service
    caller = _identify(request, service)
    if not caller.role.includes(role):
        message = (
            f"This needs a key with the role {role} or above, and this one's is {caller.role}."
        )
        raise Forbidden("role_too_low", message)
    # Here, and not in each route, so that no route about a job can forget it.
    if job_id := request.path_params.get("job_id"):
        projects.check_owns_job(service.db, job_id, caller.project)
    return caller


def _identify(request: Request, service: Service) -> Caller:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and secret.strip():
        return keys.authenticate(service.db, secret.strip())
    if not service.on_loopback or keys.any_exists(service.db):
        raise Unauthorized(
            "key_required",
            "Send an API key as 'Authorization: Bearer KEY', or set BOOSTYARD_API_KEY for the "
            "client. `boostyard keys create` makes one.",
        )
    _refuse_web_pages(request)
    return OWNER


def _refuse_web_pages(request: Request) -> None:
    """Any page can have a browser post to loopback, or can point its own name there."""
    host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
    if not _names_loopback(host) or origin not in (None, f"http://{host}"):
        raise Forbidden(
            "foreign_origin",
            "With no keys, the service answers only at localhost, and only its own pages. Make a "
            "key with `boostyard keys create` to use it by another name.",
        )


def _names_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
