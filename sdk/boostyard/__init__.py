"""The client for Boostyard, a service that trains XGBoost models across machines."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boostyard.async_client import AsyncClient
    from boostyard.client import Client
    from boostyard.errors import ApiError, BoostyardError, JobFailed, Unreachable, WaitTimeout
    from boostyard.registry import Alias, AliasMove, GateResult, ModelVersion, RegisteredModel
    from boostyard.reports import Report
    from boostyard.scoring.model import Model
    from boostyard.specs import (
        AliasSpec,
        CheckpointSpec,
        CsvSpec,
        DataSpec,
        DimensionSpec,
        EarlyStoppingSpec,
        EvaluateDataSpec,
        EvaluateSpec,
        FoldSpec,
        GateSpec,
        InspectDataSpec,
        InspectSpec,
        KeySpec,
        ModelVersionSpec,
        PluginsSpec,
        PredictDataSpec,
        PredictSpec,
        ProjectSpec,
        QuotasSpec,
        ResourcesSpec,
        SourceSpec,
        TrainSpec,
        TuneSpec,
        WebhookSpec,
    )
    from boostyard.views import (
        Dataset,
        EvaluateResult,
        Identity,
        InspectResult,
        Job,
        JobState,
        Key,
        PredictResult,
        Project,
        Role,
        TrainResult,
        Trial,
        TuneResult,
    )
    from boostyard.webhook_views import Delivery, Webhook
else:

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so `boostyard --help` loads no httpx or pydantic."""
        if name == "Model":
            return importlib.import_module("boostyard.scoring.model").Model
        if name in __all__:
            for module in (
                "errors",
                "views",
                "reports",
                "registry",
                "webhook_views",
                "specs",
                "client",
                "async_client",
            ):
                if found := getattr(importlib.import_module(f"boostyard.{module}"), name, None):
                    return found
        raise AttributeError(f"module 'boostyard' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Alias",
    "AliasMove",
    "AliasSpec",
    "ApiError",
    "AsyncClient",
    "BoostyardError",
    "CalibrationSpec",
    "CheckpointSpec",
    "Client",
    "CsvSpec",
    "DataSpec",
    "Dataset",
    "Delivery",
    "DimensionSpec",
    "EarlyStoppingSpec",
    "EvaluateDataSpec",
    "EvaluateResult",
    "EvaluateSpec",
    "FoldSpec",
    "GateResult",
    "GateSpec",
    "Identity",
    "InspectDataSpec",
    "InspectResult",
    "InspectSpec",
    "Job",
    "JobFailed",
    "JobState",
    "Key",
    "KeySpec",
    "Model",
    "ModelVersion",
    "ModelVersionSpec",
    "PluginsSpec",
    "PredictDataSpec",
    "PredictResult",
    "PredictSpec",
    "Project",
    "ProjectSpec",
    "QuotasSpec",
    "RegisteredModel",
    "Report",
    "ResourcesSpec",
    "Role",
    "SourceSpec",
    "TrainResult",
    "TrainSpec",
    "Trial",
    "TuneResult",
    "TuneSpec",
    "Unreachable",
    "WaitTimeout",
    "Webhook",
    "WebhookSpec",
]
