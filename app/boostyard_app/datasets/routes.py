"""Routes for uploaded files."""

from collections.abc import AsyncIterator, Iterator
from typing import Annotated

import anyio.from_thread
from fastapi import APIRouter, Query, Request, Response
from starlette.datastructures import UploadFile

from boostyard.views import Dataset, Page
from boostyard_app.access.guard import CallerDep, GuardedRoute
from boostyard_app.common.errors import Invalid
from boostyard_app.datasets import uploads
from boostyard_app.storage.objects import read_chunks
from boostyard_app.web.dependencies import (
    NO_NUL,
    IdempotencyKey,
    PageRequestDep,
    PathText,
    ServiceDep,
)
from boostyard_app.web.problems import error_responses
from boostyard_app.web.request_checks import with_size_limit

DEFAULT_NAME = "upload"
MAX_NAME_LENGTH = 256

router = APIRouter(prefix="/v1/datasets", tags=["datasets"], route_class=GuardedRoute)

# The upload route reads its body itself, so FastAPI cannot derive the body's OpenAPI schema.
_FILE = {"type": "string", "format": "binary"}
_UPLOAD_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}}},
    },
}


@router.post(
    "",
    status_code=201,
    openapi_extra={"requestBody": _UPLOAD_BODY},
    responses=error_responses(400, 408, 409, 413),
)
async def upload_dataset(
    request: Request,
    response: Response,
    service: ServiceDep,
    caller: CallerDep,
    name: Annotated[
        str | None, Query(max_length=MAX_NAME_LENGTH, pattern=NO_NUL, examples=["churn.csv"])
    ] = None,
    idempotency_key: IdempotencyKey = None,
) -> Dataset:
    """Upload a data file or a model file.

    The body is either the file's bytes, or a multipart form that holds one file.
    """
    advice = "Split the file, or put it in a data root."
    request = with_size_limit(request, service.settings.max_upload_size, advice)

    async def store(name: str, chunks: Iterator[bytes]) -> Dataset:
        dataset = await transfer.run(
            uploads.upload,
            service.db,
            service.storage,
            caller.project,
            name,
            chunks,
            idempotency_key,
        )
        response.headers["Location"] = f"{router.prefix}/{dataset.id}"
        return dataset

    async with service.transfers.slot() as transfer:
        request = transfer.with_timeout(request)
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            return await store(name or DEFAULT_NAME, _blocking_chunks(request.stream()))

        async with request.form() as form:  # Starlette spools a form's files to disk.
            parts = [part for _, part in form.multi_items()]
            if len(parts) != 1 or not isinstance(parts[0], UploadFile):
                message = "Send one file and no other field, as in curl -F file=@churn.csv."
                raise Invalid.field("invalid_upload", "body", message)
            filename = (parts[0].filename or "").replace("\0", "")[:MAX_NAME_LENGTH]
            return await store(name or filename or DEFAULT_NAME, read_chunks(parts[0].file))


def _blocking_chunks(body: AsyncIterator[bytes]) -> Iterator[bytes]:
    """Yield a request body's chunks to code in a thread, reading each on the event loop."""

    async def next_chunk() -> bytes | None:
        return await anext(body, None)

    while (chunk := anyio.from_thread.run(next_chunk)) is not None:
        yield chunk


@router.get("")
def list_datasets(
    service: ServiceDep,
    caller: CallerDep,
    page_request: PageRequestDep,
    idempotency_key: Annotated[str | None, Query(max_length=256, pattern=NO_NUL)] = None,
) -> Page[Dataset]:
    """List datasets, newest first, or only the one that was uploaded with `idempotency_key`."""
    return uploads.list_datasets(service.db, caller.project, page_request, idempotency_key)


@router.get("/{dataset_id}", responses=error_responses(404))
def get_dataset(dataset_id: PathText, service: ServiceDep, caller: CallerDep) -> Dataset:
    """Get a dataset's name, URI, size and checksum."""
    return uploads.get(service.db, caller.project, dataset_id)


@router.delete("/{dataset_id}", status_code=204, responses=error_responses(404, 409))
def delete_dataset(dataset_id: PathText, service: ServiceDep, caller: CallerDep) -> None:
    """Delete a dataset. This is refused while an unfinished job needs the dataset."""
    uploads.delete(service.db, caller.project, dataset_id)
