"""What the service answers. Unknown fields are kept, so an old client reads a newer service."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue

Item = TypeVar("Item")

Scores = dict[str, dict[str, float | None]]
"""`{set: {metric: value}}`, with `None` for a value that is not finite."""

ClassName = str | bool | int


class View(BaseModel):
    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)


class JobState(StrEnum):
    """No later version adds one."""

    PREPARING = "preparing"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self in (JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED)


class Role(StrEnum):
    """Each may do all that those before it may."""

    VIEWER = "viewer"
    MEMBER = "member"
    ADMIN = "admin"
    OPERATOR = "operator"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class Page(View, Generic[Item]):
    # For each `Page[X]`, pydantic would search the caller's source for the docstrings.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[Item]
    next_cursor: str | None = Field(description="The next page's `cursor`. Null on the last.")


class Notice(View):
    """A reason, error or warning."""

    code: str
    message: str


class FieldError(View):
    field: str
    message: str


class Problem(View):
    """An error, as RFC 9457 defines it."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    """Stable, for programs."""
    detail: str
    """What is wrong, and what to change."""
    errors: list[FieldError] = []


class Dataset(View):
    id: str
    uri: str
    """Use it in a job's `data`."""
    name: str
    bytes: int
    sha256: str
    created_at: datetime


class Resources(View):
    """What the newest attempt was given. Empty until the job is first placed."""

    ranks: int | None = None
    cpus_per_rank: int | None = None
    gpus_per_rank: int | None = None
    memory_per_rank: int | None = None
    external_memory: bool | None = None


class Progress(View):
    done: int
    total: int
    unit: str
    eta_seconds: float | None


class Usage(View):
    """What was reserved, times how long."""

    cpu_seconds: float
    gpu_seconds: float


class Rank(View):
    rank: int
    worker: str
    pid: int | None
    device: str | None
    rows: int | None
    """How many rows it trains on, or scores."""


class Tracker(View):
    worker: str
    pid: int


class Attempt(View):
    number: int
    start_round: int
    """How many rounds it inherited from a checkpoint."""
    outcome: str | None
    """`succeeded`, `cancelled`, or the code of what ended it. Null while it runs."""
    started_at: datetime
    ended_at: datetime | None
    ranks: list[Rank]
    tracker: Tracker | None
    """Null for a single rank, which needs none."""


class Feature(View):
    name: str
    type: str
    """`number`, `category` or `time`."""


class StoredModel(View):
    uri: str
    bytes: int
    sha256: str


class TrainResult(View):
    rounds: int
    """How many rounds the delivered model has."""
    best_round: int | None
    """Set with early stopping, which cuts the model there."""
    stop_reason: str
    """`completed`, `early_stopping`, `stopped` or `pruned`."""
    metrics: Scores
    """The scores of the delivered model."""
    rows: dict[str, int]
    files: dict[str, int]
    """How many files each set was read from. The logs name them."""
    features: list[Feature]
    classes: list[ClassName] | None
    """A classifier's classes, in the order of its outputs. Of two, the second is the positive."""
    importance: dict[str, float]
    """Each feature's share of the total gain (for a linear model, of the absolute weights)."""
    model: StoredModel
    timings: dict[str, float]
    """Seconds spent on preparing, and on each step of the last attempt."""
    versions: dict[str, str]


class PredictResult(View):
    rows: int
    uri: str
    """The folder of Parquet parts. In the order of their names, they are in input order."""
    metrics: dict[str, float | None] | None
    """With `data.label`."""
    files: int
    timings: dict[str, float]
    versions: dict[str, str]


class Goal(View):
    """What a sweep ranks its trials by."""

    metric: str
    direction: str
    """`minimize` or `maximize`."""


class Trial(View):
    number: int
    params: dict[str, JsonValue]
    """Its values from the space."""
    state: str
    """`running`, `succeeded`, `pruned`, `failed` or `cancelled`."""
    score: float | None
    """Once it has succeeded. With folds, their mean."""
    fold_scores: list[float | None] | None
    spread: float | None
    """The standard deviation of `fold_scores`."""
    rounds: int | None
    """Those of its model, as a mean over folds; or the round by which it was pruned."""
    seconds: float
    """How long its jobs ran, once it has ended."""
    error: Notice | None
    job_ids: list[str]


class BestTrial(View):
    number: int
    params: dict[str, JsonValue]
    score: float
    job_id: str
    """The job whose model the sweep delivers: the refit, or else the trial's first."""


class TuneResult(View):
    best: BestTrial
    trials: list[Trial]
    trial_states: dict[str, int]
    stop_reason: str
    """`completed` or `stopped`."""
    model: StoredModel
    seconds: float


class OtherResult(View):
    """That of a kind of job which a later version adds."""


AnyResult = Annotated[
    TrainResult | PredictResult | TuneResult | OtherResult, Field(union_mode="left_to_right")
]


class Job(View):
    id: str
    kind: str
    name: str | None
    labels: dict[str, str]
    metadata: JsonValue
    project: str
    parent_id: str | None
    resumed_from: str | None
    state: JobState
    reason: Notice | None
    """Why it waits."""
    error: Notice | None
    warnings: list[Notice]
    spec: dict[str, Any]
    """The request, with defaults filled in."""
    resources: Resources
    progress: Progress
    usage: Usage
    """Over all attempts. A sweep's is that of its jobs."""
    attempts: list[Attempt]
    goal: Goal | None = None
    """A sweep's, once it is prepared."""
    result: AnyResult | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Metrics(View):
    attempt: int
    """The newest attempt. When it changes, rounds after its `start_round` are replaced."""
    rounds: list[int]
    metrics: dict[str, dict[str, list[float | None]]]
    """`{set: {metric: values}}`, one value for each of `rounds`."""


class Event(View):
    at: datetime
    code: str
    message: str
    from_state: JobState | None
    """Null for the first event, and for one that moved nothing."""
    state: JobState
    """The job's state after the event."""
    attempt: int | None
    key_id: str | None
    """The key that acted. Null where the service did, or was open."""


class LogLine(View):
    at: datetime
    attempt: int | None
    """Null for a line from preparing."""
    rank: int | None
    """Null for a line from preparing."""
    message: str


class Checkpoint(View):
    round: int
    attempt: int
    bytes: int
    sha256: str
    """Of the UBJSON file."""
    created_at: datetime


class Capacity(View):
    cpus: int
    gpus: int
    memory_bytes: int


class Worker(Capacity):
    name: str
    state: str
    """`alive`, `draining`, `stopped` or `lost`."""
    host: str
    pid: int
    free: Capacity
    xgboost_version: str
    heartbeat_at: datetime


class Key(View):
    id: str
    name: str | None
    project: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None


class NewKey(Key):
    secret: str = Field(repr=False)
    """Send it as `Authorization: Bearer …`. It is never shown again."""


class Quotas(View):
    """Null is no limit."""

    cpus: int | None
    gpus: int | None
    queued_jobs: int | None
    max_priority: int | None


class ProjectUsage(Usage):
    """The seconds are those of every attempt that has ended, deleted jobs' too."""

    cpus: int
    gpus: int
    """Held now, like `cpus`."""
    queued_jobs: int


class Project(View):
    name: str
    quotas: Quotas
    data_roots: list[str] | None
    """Null stands for those of the service."""
    usage: ProjectUsage


class Health(View):
    status: str
