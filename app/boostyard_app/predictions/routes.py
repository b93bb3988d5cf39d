"""The route that downloads a predict job's output."""

from typing import Literal

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from boostyard_app.access.guard import GuardedRoute
from boostyard_app.predictions import download, output_parts
from boostyard_app.web.dependencies import PathText, ServiceDep
from boostyard_app.web.problems import error_responses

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
        200: {"content": {media_type: {} for media_type in download.MEDIA_TYPES.values()}},
        **error_responses(409),
    },
)
def download_predictions(
    job_id: PathText, service: ServiceDep, format: Literal["parquet", "csv"] = "parquet"
) -> StreamingResponse:
    """Download a predict job's output as one file, with the rows in input order.

    In a CSV file, text that a spreadsheet would run as a formula is escaped with an apostrophe.
    """
    parts = output_parts.output_of(service.db, job_id)
    return StreamingResponse(
        download.stream_as_one_file(service.storage, parts, format),
        headers={"Content-Disposition": f'attachment; filename="{job_id}.{format}"'},
        media_type=download.MEDIA_TYPES[format],
    )
