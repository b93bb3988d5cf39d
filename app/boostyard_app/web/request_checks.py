"""Checks for what FastAPI would otherwise ignore, or take in without limit."""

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
    known = _query_names(request.scope["route"].dependant)
    for name in request.query_params:
        if name not in known:
            message = f"{name!r} is not a parameter of this route. {suggest(name, known)}"
            raise Invalid.field("invalid_parameter", name, message)
        if name not in REPEATABLE_PARAMETERS and len(request.query_params.getlist(name)) > 1:
            raise Invalid.field("invalid_parameter", name, "Give it once.")


def _query_names(dependant: Dependant) -> list[str]:
    nested = [name for each in dependant.dependencies for name in _query_names(each)]
    return [parameter.alias for parameter in dependant.query_params] + nested


def with_size_limit(request: Request, most_bytes: int, advice: str = "") -> Request:
    """The same request, whose body is refused as soon as it is known to be too large."""
    received = 0

    def check(size: int) -> None:
        if size > most_bytes:
            limit = ByteSize(most_bytes).human_readable(separator=" ")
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
    try:
        document = json.loads(body, object_pairs_hook=_without_repeated_keys)
        is_too_deep = _nests_too_deep(document)
        json.dumps(document, ensure_ascii=False).encode()  # An escape can spell half a character.
    except RecursionError:
        is_too_deep = True
    except json.JSONDecodeError as error:
        raise _not_json(f"{error.msg}, at character {error.pos}.") from None
    except UnicodeError:
        raise _not_json("It is not UTF-8 text.") from None
    except ValueError:
        raise _not_json("A number has too many digits.") from None
    if is_too_deep:
        raise _not_json(f"It nests deeper than the limit of {MAX_NESTING} levels.")


def _nests_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(MAX_NESTING):
        lists = [each for each in level if isinstance(each, list)]
        objects = [each.values() for each in level if isinstance(each, dict)]
        level = list(itertools.chain(*lists, *objects))
        if not level:
            return False
    return any(isinstance(each, list | dict) for each in level)


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    parsed = dict(pairs)
    if len(parsed) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise _not_json(f"The key {key!r} is given twice.")
    return parsed


def _not_json(message: str) -> Invalid:
    return Invalid.field("invalid_json", "body", message)
