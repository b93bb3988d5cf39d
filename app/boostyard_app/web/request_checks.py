"""Request checks that FastAPI lacks: unknown parameters, oversized bodies and unsafe JSON."""

import itertools
import json
from collections import Counter
from typing import Any

from fastapi import Request
from fastapi.dependencies.models import Dependant
from pydantic import ByteSize
from starlette.types import Message

from boostyard.spelling import suggest
from boostyard_app.common.errors import Invalid, TooLarge, UnsupportedMediaType

REPEATABLE_PARAMETERS = ("label", "state")
MAX_JSON_BYTES = 16 << 20
MAX_NESTING = 64


async def reject_unknown_parameters(request: Request) -> None:
    """Refuse a query parameter that the route does not declare, or that is wrongly repeated."""
    known = _query_names(request.scope["route"].dependant)
    for name in request.query_params:
        if name not in known:
            message = f"{name!r} is not a parameter of this route. {suggest(name, known)}"
            raise Invalid.field("invalid_parameter", name, message)
        if name not in REPEATABLE_PARAMETERS and len(request.query_params.getlist(name)) > 1:
            raise Invalid.field("invalid_parameter", name, "Give it once.")


def _query_names(dependant: Dependant) -> list[str]:
    """Return the names of the query parameters of a route and of all its dependencies."""
    nested = [name for dependency in dependant.dependencies for name in _query_names(dependency)]
    return [parameter.alias for parameter in dependant.query_params] + nested


def with_size_limit(request: Request, max_bytes: int, advice: str = "") -> Request:
    """Return a copy of `request` that raises `TooLarge` once its body exceeds `max_bytes`.

    If Content-Length is already over the limit, this raises before any of the body is read.
    `advice` is appended to the error's message.
    """
    received = 0

    def check(size: int) -> None:
        if size > max_bytes:
            limit = ByteSize(max_bytes).human_readable(separator=" ")
            raise TooLarge(
                "body_too_large", f"The body is over the limit of {limit}. {advice}".strip()
            )

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check(received)
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


async def with_checked_json(request: Request) -> Request:
    """Read and check the request's JSON body, and return a request that holds the body."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/json":
        raise UnsupportedMediaType(
            "unsupported_media_type",
            "Send the body with the header 'Content-Type: application/json'.",
        )
    request = with_size_limit(request, MAX_JSON_BYTES, "Upload data to /v1/datasets instead.")
    if body := await request.body():
        _check_json(body)
    return request


def _check_json(body: bytes) -> None:
    """Refuse JSON that is malformed, repeats a key, nests too deeply or is not valid Unicode."""
    try:
        document = json.loads(body, object_pairs_hook=_without_repeated_keys)
        is_too_deep = _nests_too_deep(document)
        # Encoding fails if a `\u` escape in the body produced an unpaired surrogate.
        json.dumps(document, ensure_ascii=False).encode()
    except RecursionError:
        is_too_deep = True
    except json.JSONDecodeError as error:
        raise _not_json(f"{error.msg}, at character {error.pos}.") from None
    except UnicodeError:
        raise _not_json("It is not UTF-8 text.") from None
    except ValueError:  # Python limits the number of digits in an integer that it parses.
        raise _not_json("A number has too many digits.") from None
    if is_too_deep:
        raise _not_json(f"It nests deeper than the limit of {MAX_NESTING} levels.")


def _nests_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(MAX_NESTING):
        lists = [value for value in level if isinstance(value, list)]
        objects = [value.values() for value in level if isinstance(value, dict)]
        level = list(itertools.chain(*lists, *objects))
        if not level:
            return False
    return any(isinstance(value, list | dict) for value in level)


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    parsed = dict(pairs)
    if len(parsed) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise _not_json(f"The key {key!r} is given twice.")
    return parsed


def _not_json(message: str) -> Invalid:
    return Invalid.field("invalid_json", "body", message)
