"""The client for Boostyard, a service that trains XGBoost models across machines."""

from boostyard.client import Client
from boostyard.errors import ApiError, BoostyardError, JobFailed, Unreachable, WaitTimeout
from boostyard.specs import (
    CheckpointSpec,
    CsvSpec,
    DataSpec,
    EarlyStoppingSpec,
    PluginsSpec,
    PredictDataSpec,
    PredictSpec,
    ResourcesSpec,
    TrainSpec,
)
from boostyard.views import Dataset, Job, JobState

__all__ = [
    "ApiError",
    "BoostyardError",
    "CheckpointSpec",
    "Client",
    "CsvSpec",
    "DataSpec",
    "Dataset",
    "EarlyStoppingSpec",
    "Job",
    "JobFailed",
    "JobState",
    "PluginsSpec",
    "PredictDataSpec",
    "PredictSpec",
    "ResourcesSpec",
    "TrainSpec",
    "Unreachable",
    "WaitTimeout",
]
