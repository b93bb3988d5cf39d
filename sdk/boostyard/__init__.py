"""The client for Boostyard, a service that trains XGBoost models across machines."""

from boostyard.client import Client
from boostyard.errors import ApiError, BoostyardError, JobFailed, Unreachable, WaitTimeout
from boostyard.specs import (
    CheckpointSpec,
    CsvSpec,
    DataSpec,
    DimensionSpec,
    EarlyStoppingSpec,
    FoldSpec,
    PluginsSpec,
    PredictDataSpec,
    PredictSpec,
    ResourcesSpec,
    TrainSpec,
    TuneSpec,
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
    "DimensionSpec",
    "EarlyStoppingSpec",
    "FoldSpec",
    "Job",
    "JobFailed",
    "JobState",
    "PluginsSpec",
    "PredictDataSpec",
    "PredictSpec",
    "ResourcesSpec",
    "TrainSpec",
    "TuneSpec",
    "Unreachable",
    "WaitTimeout",
]
