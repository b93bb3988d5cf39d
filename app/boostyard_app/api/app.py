"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI

from boostyard.views import Problem
from boostyard_app.api import (
    access,
    cluster,
    dashboard,
    datasets,
    health,
    jobs,
    outputs,
    problems,
    projects,
)
from boostyard_app.api.context import Service
from boostyard_app.api.strictness import refuse_stray_parameters


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        # FastAPI would list a model under application/json alone, so routes refer to it by name.
        document = super().openapi()
        problem = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= {**problem.pop("$defs"), "Problem": problem}
        document["components"]["securitySchemes"] = access.SECURITY_SCHEMES
        return document


def create_app(service: Service) -> FastAPI:
    app = _App(
        title="Boostyard",
        summary="Train XGBoost models across machines.",
        version=version("boostyard"),
        docs_url=None,  # FastAPI's own page loads from a CDN.
        redoc_url=None,
        dependencies=[Depends(refuse_stray_parameters)],
        responses=problems.documented(422, 503),
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    problems.install(app)
    for module in (jobs, outputs, datasets, projects, cluster, health):
        app.include_router(module.router)
    dashboard.install(app)
    return app
