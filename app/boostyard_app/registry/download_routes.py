"""The route that downloads a registered model's file."""

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from boostyard.specs.registry import ModelName, VersionOrAlias
from boostyard_app.access.guard import CallerDep, GuardedRoute
from boostyard_app.exports.download import (
    MODEL_RESPONSE,
    DownloadFormat,
    model_download,
    stored_format,
)
from boostyard_app.jobs.registered_models import find_version
from boostyard_app.web.dependencies import ServiceDep
from boostyard_app.web.problems import error_responses

router = APIRouter(prefix="/v1/models", tags=["models"], route_class=GuardedRoute)


@router.get(
    "/{name}/versions/{version}/model",
    response_class=StreamingResponse,
    responses=MODEL_RESPONSE | error_responses(404),
)
def download_model_version(
    name: ModelName,
    version: VersionOrAlias,
    service: ServiceDep,
    caller: CallerDep,
    format: DownloadFormat = "ubj",
) -> StreamingResponse:
    """Download a version's model, by its number or by an alias, in the formats of a job's model.

    The header `Boostyard-Sha256` holds the file's checksum, and `Boostyard-Version` the number.
    """
    with service.db.read() as session:
        found = find_version(session, caller.project, name, version)
    stored = found.booster[stored_format(format)]
    origin: dict[str, str | int] = {"job": found.job_id, "model": name, "version": found.version}
    download = model_download(service, stored, format, f"{name}-{found.version}", origin)
    download.headers["Boostyard-Version"] = str(found.version)
    return download
