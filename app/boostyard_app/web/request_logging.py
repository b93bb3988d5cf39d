"""Middleware that gives each request an id, logs the request, and measures its latency."""

import re
import secrets
import time
from http import HTTPMethod

import structlog
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from boostyard_app.common import prometheus

HEADER = "X-Request-Id"
VALID_REQUEST_ID = re.compile(r"[\w.:=-]{1,128}", re.ASCII)
JOB_ID = re.compile(r"job_[0-9a-f]+")

log = structlog.get_logger()


class RequestLogging:
    """ASGI middleware that records each request when its response starts.

    The request's id is the client's `X-Request-Id` if that is valid, and is otherwise random. The
    id is added to the request's log lines and returned in the response.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client_request_id = Headers(scope=scope).get(HEADER, "")
        request_id = (
            client_request_id
            if VALID_REQUEST_ID.fullmatch(client_request_id)
            else secrets.token_hex(8)
        )
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(request_id=request_id)
        started_at = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[HEADER] = request_id
                _record(scope, message["status"], time.perf_counter() - started_at)
            await send(message)

        await self._app(scope, receive, send_and_record)


def _record(scope: Scope, status: int, seconds: float) -> None:
    # Record the route's pattern instead of the path. The client chooses the path, so paths would
    # create unlimited metric labels, and a path can contain a secret.
    route = getattr(scope.get("route"), "path", "other")
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    # A long poll sets `waits`. It is slow on purpose, so it is left out of the latency metric.
    if not scope.get("state", {}).get("is_long_poll"):
        prometheus.REQUEST_SECONDS.labels(method, route, status).observe(seconds)
    job_id = scope.get("path_params", {}).get("job_id", "")
    job_fields = {"job_id": job_id} if JOB_ID.fullmatch(job_id) else {}
    log_method = log.debug if method == "GET" and status < 400 else log.info
    log_method(
        "request",
        method=method,
        route=route,
        status=status,
        seconds=round(seconds, 4),
        **job_fields,
    )
