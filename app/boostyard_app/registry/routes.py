"""Routes of the model registry: its models, versions and aliases."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from starlette.concurrency import run_in_threadpool

from boostyard.registry import Alias, AliasMove, ModelVersion, RegisteredModel
from boostyard.specs import AliasSpec, ModelVersionSpec
from boostyard.specs.base import MAX_VERSION
from boostyard.specs.registry import AliasName, ModelName, VersionOrAlias
from boostyard.views import Page
from boostyard_app.access.guard import CallerDep, GuardedRoute
from boostyard_app.registry import aliases, model_views, versions
from boostyard_app.web.dependencies import IdempotencyKey, PageRequestDep, ServiceDep
from boostyard_app.web.problems import error_responses

router = APIRouter(prefix="/v1/models", tags=["models"], route_class=GuardedRoute)


@router.get("")
def list_models(
    service: ServiceDep, caller: CallerDep, page_request: PageRequestDep
) -> Page[RegisteredModel]:
    """List the models that have a version, newest first, with their aliases."""
    return model_views.list_models(service.db, caller.project, page_request)


@router.get("/{name}", responses=error_responses(404))
def get_registered_model(
    name: ModelName, service: ServiceDep, caller: CallerDep
) -> RegisteredModel:
    """Get a model's latest version and its aliases, with who moved each and when."""
    return model_views.get_model(service.db, caller.project, name)


@router.get("/{name}/history", responses=error_responses(404))
def list_alias_moves(
    name: ModelName,
    service: ServiceDep,
    caller: CallerDep,
    page_request: PageRequestDep,
    alias: Annotated[AliasName | None, Query(description="Only this alias's moves.")] = None,
) -> Page[AliasMove]:
    """List every move of the model's aliases, newest first."""
    return model_views.list_moves(service.db, caller.project, name, alias, page_request)


@router.post("/{name}/versions", status_code=201, responses=error_responses(409, 413, 415))
async def register_model(
    name: ModelName,
    spec: ModelVersionSpec,
    response: Response,
    service: ServiceDep,
    caller: CallerDep,
    idempotency_key: IdempotencyKey = None,
) -> ModelVersion:
    """Register a job's model as the next version. The first version creates the model."""
    async with service.transfers.slot() as transfer:
        version = await transfer.run(
            versions.register, service.db, service.storage, caller, name, spec.job, idempotency_key
        )
    response.headers["Location"] = f"{router.prefix}/{name}/versions/{version.version}"
    return version


@router.get("/{name}/versions", responses=error_responses(404))
def list_model_versions(
    name: ModelName, service: ServiceDep, caller: CallerDep, page_request: PageRequestDep
) -> Page[ModelVersion]:
    """List a model's versions, newest first."""
    return model_views.list_versions(service.db, caller.project, name, page_request)


@router.get("/{name}/versions/{version}", responses=error_responses(404))
def get_model_version(
    name: ModelName, version: VersionOrAlias, service: ServiceDep, caller: CallerDep
) -> ModelVersion:
    """Get a version, by its number or by an alias."""
    return model_views.get_version(service.db, caller.project, name, version)


@router.delete("/{name}/versions/{version}", status_code=204, responses=error_responses(404, 409))
def delete_model_version(
    name: ModelName,
    version: Annotated[int, Path(ge=1, le=MAX_VERSION)],
    service: ServiceDep,
    caller: CallerDep,
) -> None:
    """Delete a version that no alias names. Its number is never used again."""
    versions.delete(service.db, caller, name, version)


@router.put("/{name}/aliases/{alias}", responses=error_responses(404, 409, 413, 415))
async def set_alias(
    name: ModelName,
    alias: AliasName,
    spec: AliasSpec,
    service: ServiceDep,
    caller: CallerDep,
    idempotency_key: IdempotencyKey = None,
) -> Alias:
    """Point an alias at a version, if `expect` and `gate` allow that.

    The error `gate_failed` has the gate's figures in its field `gate`.
    """
    arguments = service.db, service.storage, caller, name, alias, spec, idempotency_key
    # Only a gate reads storage, so a rollback works even while storage is silent.
    if spec.gate is None:
        return await run_in_threadpool(aliases.promote, *arguments)
    async with service.transfers.slot() as transfer:
        return await transfer.run(aliases.promote, *arguments)


@router.delete("/{name}/aliases/{alias}", status_code=204, responses=error_responses(404))
def delete_alias(name: ModelName, alias: AliasName, service: ServiceDep, caller: CallerDep) -> None:
    """Delete an alias. Its history is kept."""
    aliases.delete(service.db, caller, name, alias)
