"""Assembling the FastAPI application from the routers of each feature."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI

from boostyard.views import Problem
from boostyard_app.access import guard
from boostyard_app.access import routes as access_routes
from boostyard_app.cluster import health_routes
from boostyard_app.cluster import routes as cluster_routes
from boostyard_app.cluster.readiness import Readiness
from boostyard_app.datasets import routes as dataset_routes
from boostyard_app.jobs import output_routes
from boostyard_app.jobs import routes as job_routes
from boostyard_app.jobs.long_poll import LongPolls
from boostyard_app.predictions import routes as prediction_routes
from boostyard_app.registry import download_routes
from boostyard_app.registry import routes as registry_routes
from boostyard_app.server import dashboard
from boostyard_app.tuning import routes as tuning_routes
from boostyard_app.web import problems
from boostyard_app.web.dependencies import Service
from boostyard_app.web.request_checks import reject_unknown_parameters
from boostyard_app.webhooks import routes as webhook_routes

ROUTE_MODULES = (
    job_routes,
    output_routes,
    tuning_routes,
    prediction_routes,
    dataset_routes,
    registry_routes,
    download_routes,
    webhook_routes,
    access_routes,
    cluster_routes,
    health_routes,
)


class _App(FastAPI):
    """FastAPI, with the error schema and the security schemes added to its OpenAPI document."""

    def openapi(self) -> dict[str, Any]:
        # FastAPI lists a response model only under application/json, but errors are sent as
        # application/problem+json. Routes therefore refer to the `Problem` schema by name, and the
        # schema itself is added here.
        document = super().openapi()
        problem = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= {**problem.pop("$defs"), "Problem": problem}
        document["components"]["securitySchemes"] = guard.SECURITY_SCHEMES
        return document


def create_app(service: Service, long_polls: LongPolls, readiness: Readiness) -> FastAPI:
    app = _App(
        title="Boostyard",
        summary="Train XGBoost models across machines.",
        version=version("boostyard"),
        # FastAPI's own pages load from a CDN, so `dashboard.py` serves `/docs` instead.
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(reject_unknown_parameters)],
        responses=problems.error_responses(422, 503),
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.state.long_polls = long_polls
    app.state.readiness = readiness
    problems.install(app)
    for module in ROUTE_MODULES:
        app.include_router(module.router)
    dashboard.install(app)
    return app
