"""The models of the API's requests. The service validates requests with these same models.

Their docstrings, and those of their fields, are published in the OpenAPI document.
"""

from typing import Annotated, Any, Literal, get_args

from pydantic import Discriminator, Tag, TypeAdapter

from boostyard.specs.access import PROJECT_PATTERN, KeySpec, ProjectSpec, QuotasSpec
from boostyard.specs.base import (
    HOLDOUT_SET,
    JOB_REFERENCE,
    MAX_RANKS,
    MAX_ROUNDS,
    TRAIN_SET,
    ResourcesSpec,
)
from boostyard.specs.data import CsvSpec, DataSpec, FoldSpec
from boostyard.specs.evaluate import EvaluateDataSpec, EvaluateSpec
from boostyard.specs.inspect import InspectDataSpec, InspectSpec
from boostyard.specs.predict import PredictDataSpec, PredictSpec
from boostyard.specs.registry import AliasSpec, GateSpec, ModelVersionSpec
from boostyard.specs.sources import SourceSpec
from boostyard.specs.train import (
    CalibrationSpec,
    CheckpointSpec,
    EarlyStoppingSpec,
    PluginsSpec,
    TrainSpec,
)
from boostyard.specs.tune import DimensionSpec, TuneSpec
from boostyard.specs.webhooks import WebhookSpec

__all__ = [
    "ANY_SPEC",
    "HOLDOUT_SET",
    "JOB_REFERENCE",
    "KINDS",
    "MAX_RANKS",
    "MAX_ROUNDS",
    "PROJECT_PATTERN",
    "TRAIN_SET",
    "AliasSpec",
    "AnySpec",
    "CalibrationSpec",
    "CheckpointSpec",
    "CsvSpec",
    "DataSpec",
    "DimensionSpec",
    "EarlyStoppingSpec",
    "EvaluateDataSpec",
    "EvaluateSpec",
    "FoldSpec",
    "GateSpec",
    "InspectDataSpec",
    "InspectSpec",
    "KeySpec",
    "KindName",
    "ModelVersionSpec",
    "PluginsSpec",
    "PredictDataSpec",
    "PredictSpec",
    "ProjectSpec",
    "QuotasSpec",
    "ResourcesSpec",
    "SourceSpec",
    "TrainSpec",
    "TuneSpec",
    "WebhookSpec",
]

KindName = Literal["train", "predict", "tune", "evaluate", "inspect"]
KINDS: tuple[KindName, ...] = get_args(KindName)


def _kind_of(spec: Any) -> str:
    return str(
        spec.get("kind", "train") if isinstance(spec, dict) else getattr(spec, "kind", "train")
    )


AnySpec = Annotated[
    Annotated[TrainSpec, Tag("train")]
    | Annotated[PredictSpec, Tag("predict")]
    | Annotated[TuneSpec, Tag("tune")]
    | Annotated[EvaluateSpec, Tag("evaluate")]
    | Annotated[InspectSpec, Tag("inspect")],
    Discriminator(
        _kind_of,
        custom_error_type="kind",
        custom_error_message="kind is 'train', 'predict', 'tune', 'evaluate' or 'inspect'",
    ),
]
ANY_SPEC: TypeAdapter[AnySpec] = TypeAdapter(AnySpec)
