"""Routes that read a job's metrics, events, logs, checkpoints, model and report."""

import hashlib
from collections.abc import Generator
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from boostyard.reports import Report
from boostyard.specs import MAX_RANKS, MAX_ROUNDS
from boostyard.views import Checkpoint, Event, LogLine, Metrics, Page
from boostyard_app.access.guard import GuardedRoute
from boostyard_app.exports.download import (
    MODEL_RESPONSE,
    DownloadFormat,
    model_download,
    stored_format,
)
from boostyard_app.jobs import examples, job_outputs
from boostyard_app.report_page import page
from boostyard_app.web.dependencies import PageRequestDep, PathText, ServiceDep
from boostyard_app.web.problems import error_responses
from boostyard_app.web.transfers import Download

REPORT_MEDIA_TYPES = {"json": "application/json", "html": "text/html"}
REPORT_POLICY = f"{page.CONTENT_SECURITY_POLICY}; base-uri 'none'; frame-ancestors 'none'"
"""The page shows users' column names and values, so it may run no script and load nothing."""

router = APIRouter(
    prefix="/v1/jobs/{job_id}",
    tags=["outputs"],
    responses=error_responses(404),
    route_class=GuardedRoute,
)


@router.get("/metrics", responses=examples.METRICS_RESPONSE)
def get_metrics(
    job_id: PathText,
    service: ServiceDep,
    after: Annotated[int, Query(ge=0, le=MAX_ROUNDS, description="Only later rounds.")] = 0,
) -> Metrics:
    """Get the scores of every round so far. The first round is round 1."""
    return job_outputs.metrics(service.db, job_id, after)


@router.get("/events")
def list_events(job_id: PathText, service: ServiceDep, page_request: PageRequestDep) -> Page[Event]:
    """List the job's events, oldest first. They include every state change and its cause."""
    return job_outputs.events(service.db, job_id, page_request)


@router.get("/logs")
def list_logs(
    job_id: PathText,
    service: ServiceDep,
    page_request: PageRequestDep,
    rank: Annotated[int | None, Query(ge=0, lt=MAX_RANKS)] = None,
) -> Page[LogLine]:
    """List the lines that the job's processes printed, oldest first."""
    return job_outputs.logs(service.db, job_id, rank, page_request)


@router.get("/checkpoints")
def list_checkpoints(
    job_id: PathText, service: ServiceDep, page_request: PageRequestDep
) -> Page[Checkpoint]:
    """List the checkpoints that the job still has, oldest first."""
    return job_outputs.checkpoints(service.db, job_id, page_request)


@router.get(
    "/model", response_class=StreamingResponse, responses=MODEL_RESPONSE | error_responses(409)
)
def download_model(
    job_id: PathText,
    service: ServiceDep,
    format: DownloadFormat = "ubj",
    round: Annotated[int | None, Query(ge=1, le=MAX_ROUNDS, description="A checkpoint.")] = None,
) -> StreamingResponse:
    """Download the job's model, or with `round` a checkpoint.

    Stock XGBoost loads `ubj` and `json`, and `mlflow` is the zip of an MLflow model folder. The
    `Boostyard-Sha256` header holds the file's checksum.
    """
    stored = job_outputs.model(service.db, job_id, stored_format(format), round)
    origin: dict[str, str | int] = {"job": job_id, **({"round": round} if round else {})}
    return model_download(service, stored, format, job_id, origin)


@router.get(
    "/report",
    response_model=Report,
    responses={200: {"content": {"text/html": {}}}, **error_responses(409)},
)
def get_report(
    job_id: PathText, service: ServiceDep, format: Literal["json", "html"] = "json"
) -> StreamingResponse:
    """Get an evaluate job's report, as JSON or as one self-contained HTML page.

    The `Boostyard-Sha256` header holds the checksum of the response's body.
    """
    stored = job_outputs.report(service.db, job_id)

    def chunks() -> Generator[bytes, None, None]:
        content = service.storage.read(stored)
        if format == "html":
            content = page.render(job_outputs.parse_report(content)).encode()
        # A download sends its headers only once it has its first chunk.
        download.headers["Content-Length"] = str(len(content))
        download.headers["Boostyard-Sha256"] = hashlib.sha256(content).hexdigest()
        yield content

    headers = {
        "Content-Disposition": f'inline; filename="{job_id}.{format}"',
        "Content-Security-Policy": REPORT_POLICY,
        "X-Content-Type-Options": "nosniff",
    }
    download = Download(service.transfers, chunks(), REPORT_MEDIA_TYPES[format], headers)
    return download
