"""The route that downloads a predict job's output."""

from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

from boostyard.transfers import CHECKSUMMED_MEDIA_TYPE
from boostyard_app.access.guard import GuardedRoute
from boostyard_app.predictions import download, output_parts
from boostyard_app.web.dependencies import PathText, ServiceDep
from boostyard_app.web.problems import error_responses
from boostyard_app.web.transfers import Download

MEDIA_TYPES = [*download.MEDIA_TYPES.values(), CHECKSUMMED_MEDIA_TYPE]

router = APIRouter(
    prefix="/v1/jobs/{job_id}",
    tags=["outputs"],
    responses=error_responses(404),
    route_class=GuardedRoute,
)


@router.get(
    "/predictions",
    response_class=StreamingResponse,
    responses={
        200: {"content": {media_type: {} for media_type in MEDIA_TYPES}},
        **error_responses(409),
    },
)
def download_predictions(
    job_id: PathText,
    request: Request,
    service: ServiceDep,
    format: Literal["parquet", "csv"] = "parquet",
) -> StreamingResponse:
    """Download a predict job's output as one file, with the rows in input order.

    In a CSV file, text that a spreadsheet would run as a formula is escaped with an apostrophe.

    With the header `Accept: application/vnd.boostyard.checksummed`, the file is followed by its
    SHA-256 as 64 hexadecimal digits.
    """
    parts = output_parts.output_of(service.db, job_id)
    chunks = download.stream_as_one_file(service.storage, parts, format)
    media_type = download.MEDIA_TYPES[format]
    if CHECKSUMMED_MEDIA_TYPE in request.headers.get("accept", ""):
        chunks, media_type = download.followed_by_checksum(chunks), CHECKSUMMED_MEDIA_TYPE
    headers = {"Content-Disposition": f'attachment; filename="{job_id}.{format}"', "Vary": "Accept"}
    return Download(service.transfers, chunks, media_type, headers)
