"""Checks for what FastAPI would otherwise ignore."""

import json
from collections import Counter
from typing import Any

from fastapi import Request
from fastapi.dependencies.models import Dependant

from boostyard.spelling import suggest
from boostyard_app.refusals import Invalid, UnsupportedMediaType

REPEATABLE_PARAMETERS = ("label", "state")


async def refuse_stray_parameters(request: Request) -> None:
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


async def require_plain_json(request: Request) -> None:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/json":
        raise UnsupportedMediaType(
            "unsupported_media_type",
            "Send the body with the header 'Content-Type: application/json'.",
        )
    if body := await request.body():
        json.loads(body, object_pairs_hook=_refuse_repeated_keys)


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> None:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise Invalid.field("invalid_json", "body", f"The key {key!r} is given twice.")
