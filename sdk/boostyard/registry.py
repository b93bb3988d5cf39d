"""The responses of the model registry."""

from datetime import datetime
from typing import Any

from pydantic import JsonValue

from boostyard.views import ClassName, Feature, Goal, Notice, Period, Scores, SourceVersion, View


class SweepScore(Goal):
    """How the sweep that chose a model's parameters scored them, on rows that it held out."""

    score: float
    default_score: float | None
    """With a preset, the score of XGBoost's defaults on the same rows."""
    params: dict[str, JsonValue]
    """The values of the best trial."""


class Lineage(View):
    """What a version keeps of the job that trained it, which may since have been deleted."""

    kind: str
    """The job's kind: `train` or `tune`."""
    spec: dict[str, Any]
    """The job's spec, with defaults filled in."""
    metrics: Scores
    """The model's scores at the end of its training, as `{set: {metric: value}}`."""
    sweep: SweepScore | None
    """Null unless the job was a sweep."""
    warnings: list[Notice]
    rounds: int
    rows: dict[str, int]
    fingerprints: dict[str, str]
    """For each set that the spec names, a hash of its files' URIs, sizes and times of change."""
    sources: dict[str, list[SourceVersion]]
    periods: dict[str, Period]
    features: list[Feature]
    classes: list[ClassName] | None
    threshold: float | None
    versions: dict[str, str]
    """The versions of the libraries that trained the model."""


class ModelVersion(Lineage):
    """One version of a registered model. Only its `aliases` ever change."""

    name: str
    version: int
    uri: str
    """`model://NAME/VERSION`, which names this version wherever a model is taken."""
    bytes: int
    sha256: str
    """The checksum of the model's UBJSON file."""
    aliases: list[str]
    job_id: str
    key_id: str | None
    """The API key that registered the version. Null if authentication was off."""
    created_at: datetime


class GateResult(View):
    """What a gate found. The figures are null if it failed before it could read them."""

    evaluation: str
    metric: str | None
    max_loss: float
    reason: str | None = None
    """Why the gate failed, as a stable code. Null if it passed."""
    rows: int | None = None
    higher_is_better: bool | None = None
    difference: float | None = None
    """The new version's metric minus that of the alias's present version, on the same rows."""
    low: float | None = None
    high: float | None = None
    """With `low`, the 95% interval of `difference`."""
    worst_loss: float | None = None
    """The largest loss within the interval. It is negative if the whole interval is a gain."""
    warnings: list[Notice] = []
    """The warnings of the evaluate job."""


class AliasMove(View):
    """An entry in a model's history: an alias was created, moved or deleted."""

    name: str
    """The model's name."""
    alias: str
    version: int | None
    """Null if the alias was deleted."""
    previous_version: int | None
    """Null if the alias was created."""
    gate: GateResult | None
    key_id: str | None
    """The API key that moved the alias. Null if authentication was off."""
    moved_at: datetime


class Alias(AliasMove):
    """An alias, with the move that put it where it is."""

    version: int


class RegisteredModel(View):
    """A name in the registry, with its aliases."""

    name: str
    latest_version: int | None
    """The highest version that exists. Null if all were deleted."""
    aliases: dict[str, Alias]
    created_at: datetime
