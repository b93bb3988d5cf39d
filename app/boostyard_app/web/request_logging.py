"""Gives each request an id, a line in the log, and its place among the latency figures."""

import re
import secrets
import time
from http import HTTPMethod

import structlog
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from boostyard_app.common import prometheus

HEADER = "X-Request-Id"
GIVEN_ID = re.compile(r"[\w.:=-]{1,128}", re.ASCII)
JOB_ID = re.compile(r"job_[0-9a-f]+")

log = structlog.get_logger()


class RequestLogging:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get(HEADER, "")
        request_id = given if GIVEN_ID.fullmatch(given) else secrets.token_hex(8)
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(request_id=request_id)
        began = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[HEADER] = request_id
                _record(scope, message["status"], time.perf_counter() - began)
            await send(message)

        await self._app(scope, receive, send_and_record)


def _record(scope: Scope, status: int, seconds: float) -> None:
    # The route's pattern, since a path is the client's text: endless, and at times a secret.
    route = getattr(scope.get("route"), "path", "other")
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    if not scope.get("state", {}).get("waits"):
        prometheus.REQUEST_SECONDS.labels(method, route, status).observe(seconds)
    job_id = scope.get("path_params", {}).get("job_id", "")
    about = {"job_id": job_id} if JOB_ID.fullmatch(job_id) else {}
    write = log.debug if method == "GET" and status < 400 else log.info
    write("request", method=method, route=route, status=status, seconds=round(seconds, 4), **about)
