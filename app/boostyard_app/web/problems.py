"""Turning every error that a request raises into an RFC 9457 problem response."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from boostyard.specs import KINDS
from boostyard.views import FieldError, Problem
from boostyard_app.common.errors import Invalid, RequestError
from boostyard_app.db import database
from boostyard_app.storage.objects import DamagedObject

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_SECONDS = 2
MAX_ERRORS_LISTED = 100

STATUS_DESCRIPTIONS = {
    400: "The request is malformed, or was cut short.",
    401: "The API key is missing, unknown or revoked.",
    403: "The key's role is too low, or a foreign web page sent the request.",
    404: "The resource does not exist.",
    408: "The body stopped arriving.",
    409: "The resource's present state does not allow this.",
    413: "The body is too large.",
    415: "The body is not marked as JSON.",
    422: "A field or parameter is wrong; `errors` names each.",
    429: "The project has too many jobs waiting. Try again after `Retry-After`.",
    503: "The database or storage is down, or the replica is too busy or too old. Try again after "
    "`Retry-After`.",
}

log = structlog.get_logger()


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return a value for a route's `responses` that documents these error statuses in OpenAPI."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {
        status: {"description": STATUS_DESCRIPTIONS[status], "content": content}
        for status in statuses
    }


def install(app: FastAPI) -> None:
    """Register the exception handlers that make `app` answer every error with a problem."""
    expected = (
        RequestError,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        DamagedObject,
    )
    for error_type in (*expected, *database.TRANSIENT_ERRORS, OSError, Exception):
        app.add_exception_handler(error_type, _handle_error)


async def _handle_error(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        error = _as_invalid(error.errors())
    if isinstance(error, RequestError):
        headers = {"Connection": "close"} if error.closes_connection else None
        return _problem_response(
            error.status, error.code, error.message, error.errors, headers, error.details
        )
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        detail = f"{request.method} {request.url.path}: {error.detail}. /docs lists the routes."
        return _problem_response(error.status_code, code, detail, headers=error.headers)
    if isinstance(error, ClientDisconnect):
        return _problem_response(
            400, "request_cut_short", "The connection closed before the body ended."
        )
    if isinstance(error, DamagedObject):
        return _problem_response(500, error.code, error.message)
    if isinstance(error, database.TRANSIENT_ERRORS):
        log.warning("database unavailable", cause=database.describe(error))
        return _problem_response(
            503, "database_unavailable", "The database is down or busy. Try again."
        )
    if isinstance(error, OSError):
        log.warning("storage unavailable", cause=str(error))
        return _problem_response(
            503, "storage_unavailable", "Storage failed; the service's log says why."
        )
    log.error("request failed", exc_info=error)
    return _problem_response(
        500, "internal_error", "This is a bug in Boostyard; its log has the details."
    )


def _as_invalid(errors: Sequence[Mapping[str, Any]]) -> Invalid:
    """Convert pydantic's validation errors into one `Invalid` error that lists the fields."""
    first = errors[0]
    fields = [
        FieldError(
            field=_escape_surrogates(_field_of(error["loc"])),
            message=_escape_surrogates(_as_sentence(error["msg"].removeprefix("Value error, "))),
        )
        for error in errors[:MAX_ERRORS_LISTED]
    ]
    return Invalid("invalid_spec" if first["loc"][0] == "body" else "invalid_parameter", fields)


def _field_of(location: Sequence[Any]) -> str:
    """Return the dotted field name for a pydantic error location, such as `data.label`."""
    source, *path = location
    # A job's spec is a union, and pydantic starts the path with the job's kind, which is not a
    # field.
    if source == "body" and path[:1] and path[0] in KINDS:
        path = path[1:]
    return ".".join(map(str, path)) or str(source)


def _as_sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def _escape_surrogates(text: str) -> str:
    """Escape unpaired surrogates, which a JSON request can contain but UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()


def _problem_response(
    status: int,
    code: str,
    detail: str,
    errors: Sequence[FieldError] = (),
    headers: Mapping[str, str] | None = None,
    details: Mapping[str, object] | None = None,
) -> JSONResponse:
    title = HTTPStatus(status).phrase
    problem = Problem(title=title, status=status, code=code, detail=detail, errors=list(errors))
    if status in (429, 503):
        headers = {**(headers or {}), "Retry-After": str(RETRY_AFTER_SECONDS)}
    elif status == 401:
        headers = {"WWW-Authenticate": "Bearer"}
    return JSONResponse({**problem.model_dump(), **(details or {})}, status, headers, MEDIA_TYPE)
