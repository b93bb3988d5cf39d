"""The route that downloads a registered model's file."""

from collections.abc import Generator

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from boostyard.specs.registry import ModelName, VersionOrAlias
from boostyard_app.access.guard import CallerDep, GuardedRoute
from boostyard_app.common.messages import ModelFormat
from boostyard_app.jobs.output_routes import MEDIA_TYPES
from boostyard_app.jobs.registered_models import find_version
from boostyard_app.web.dependencies import ServiceDep
from boostyard_app.web.problems import error_responses
from boostyard_app.web.transfers import Download

router = APIRouter(prefix="/v1/models", tags=["models"], route_class=GuardedRoute)


@router.get(
    "/{name}/versions/{version}/model",
    response_class=StreamingResponse,
    responses={
        200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}},
        **error_responses(404),
    },
)
def download_model_version(
    name: ModelName,
    version: VersionOrAlias,
    service: ServiceDep,
    caller: CallerDep,
    format: ModelFormat = "ubj",
) -> StreamingResponse:
    """Download a version's model, by its number or by an alias.

    The header `Boostyard-Sha256` holds the file's checksum, and `Boostyard-Version` the number.
    """
    with service.db.read() as session:
        found = find_version(session, caller.project, name, version)
    stored = found.booster[format]
    headers = {
        "Content-Length": str(stored.bytes),
        "Content-Disposition": f'attachment; filename="{name}-{found.version}.{format}"',
        "Boostyard-Sha256": stored.sha256,
        "Boostyard-Version": str(found.version),
    }

    def chunks() -> Generator[bytes, None, None]:
        yield from service.storage.stream(stored)

    return Download(service.transfers, chunks(), MEDIA_TYPES[format], headers)
