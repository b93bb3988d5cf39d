"""Authentication and authorisation, which run before a route reads its request's body."""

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

ROLE_FIELD = "x-role"
"""The OpenAPI extension field that holds the lowest role that may call a route."""
SECURITY_SCHEMES = {"key": {"type": "http", "scheme": "bearer"}}


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


CallerDep = Annotated[Caller, Depends(_caller)]


def requires_role(role: Role) -> dict[str, Any]:
    """Return the `openapi_extra` that makes a route require `role` or a higher role.

    Without this, a GET route requires the viewer role, and any other route the member role.
    """
    return {ROLE_FIELD: role}


class GuardedRoute(APIRoute):
    """A route that checks the caller's key and role, and then any JSON body, before it runs.

    The required role, the security scheme and the 401 and 403 responses are also added to the
    route's OpenAPI description.
    """

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        default_role = Role.VIEWER if set(options["methods"]) == {"GET"} else Role.MEMBER
        default_extra = {ROLE_FIELD: default_role, "security": [{"key": []}]}
        options["openapi_extra"] = default_extra | (options.get("openapi_extra") or {})
        options["responses"] = problems.error_responses(401, 403) | (options.get("responses") or {})
        self._role = options["openapi_extra"][ROLE_FIELD]
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def guarded_handler(request: Request) -> Response:
            caller = request.state.caller = await run_in_threadpool(_authorize, request, self._role)
            structlog.contextvars.bind_contextvars(key_id=caller.key_id)
            if self.body_field:
                request = await request_checks.with_checked_json(request)
            return await handler(request)

        return guarded_handler


def _authorize(request: Request, role: Role) -> Caller:
    """Return the caller, if they have at least `role` and own any job that the path names."""
    service: Service = request.app.state.service
    caller = _identify(request, service)
    if not caller.role.includes(role):
        message = (
            f"This needs a key with the role {role} or above, and this one's is {caller.role}."
        )
        raise Forbidden("role_too_low", message)
    # Ownership is checked here, and not in each route, so that no job route can omit the check.
    if job_id := request.path_params.get("job_id"):
        projects.check_owns_job(service.db, job_id, caller.project)
    return caller


def _identify(request: Request, service: Service) -> Caller:
    """Return the caller that the request's API key belongs to.

    A request needs no key if the service listens only on loopback and no key was ever created.
    """
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and secret.strip():
        return keys.authenticate(service.db, secret.strip())
    if not service.on_loopback or keys.any_exists(service.db):
        raise Unauthorized(
            "key_required",
            "Send an API key as 'Authorization: Bearer KEY', or set BOOSTYARD_API_KEY for the "
            "client. `boostyard keys create` makes one.",
        )
    _refuse_foreign_origin(request)
    return OWNER


def _refuse_foreign_origin(request: Request) -> None:
    """Refuse a request without a key that another site's page may have made through a browser.

    Any page can make a browser post to a loopback address, which the Origin header reveals. A site
    can also point its own DNS name at loopback (DNS rebinding), which the Host header reveals.
    """
    host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
    if not _is_loopback_host(host) or origin not in (None, f"http://{host}"):
        raise Forbidden(
            "foreign_origin",
            "With no keys, the service answers only at localhost, and only its own pages. Make a "
            "key with `boostyard keys create` to use it by another name.",
        )


def _is_loopback_host(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
