"""The models of the API's responses.

Their docstrings, and those of their fields, are published in the OpenAPI document.
"""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue

Item = TypeVar("Item")

Scores = dict[str, dict[str, float | None]]
"""`{set: {metric: value}}`, with `None` for a value that is not finite."""

ClassName = str | bool | int


class View(BaseModel):
    """The base of all responses. Unknown fields are kept, so old clients can use newer services."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)


class JobState(StrEnum):
    """The state of a job. This list is complete: later versions will not add states."""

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
    """The role of an API key. Each role has all the permissions of the roles listed before it."""

    VIEWER = "viewer"
    MEMBER = "member"
    ADMIN = "admin"
    OPERATOR = "operator"

    def includes(self, other: "Role") -> bool:
        """Return whether this role has all the permissions of `other`."""
        return list(Role).index(self) >= list(Role).index(other)


class Page(View, Generic[Item]):
    """One page of a list."""

    # With attribute docstrings on, pydantic would search the caller's source for them each time
    # that a `Page[X]` is created.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[Item]
    next_cursor: str | None = Field(description="The next page's `cursor`. Null on the last.")


class Notice(View):
    """A code and a message that describe an error, a warning, or why a job is waiting."""

    code: str
    message: str


class FieldError(View):
    """What is wrong with one field of a request."""

    field: str
    message: str


class Problem(View):
    """An error response, in the format that RFC 9457 defines."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    """A stable identifier of the error, for programs to match on."""
    detail: str
    """What is wrong, and what to change."""
    errors: list[FieldError] = []


class Dataset(View):
    """An uploaded file."""

    id: str
    uri: str
    """The URI that refers to this dataset in a job's `data`."""
    name: str
    bytes: int
    sha256: str
    created_at: datetime


class Resources(View):
    """The resources allocated to the job's latest attempt.

    All fields are null until the job is first placed on workers.
    """

    ranks: int | None = None
    cpus_per_rank: int | None = None
    gpus_per_rank: int | None = None
    """How many GPUs each rank uses: 0 or 1, even if it shares that GPU."""
    gpu_share: float | None = None
    """The fraction of its GPU that the rank reserves. Null unless the rank shares a GPU."""
    memory_per_rank: int | None = None
    external_memory: bool | None = None


class Progress(View):
    """How much of a job's work is done, counted in `unit`."""

    done: int
    total: int
    unit: str
    eta_seconds: float | None


class Usage(View):
    """Resource usage: the CPUs and GPUs reserved, multiplied by the seconds they were held."""

    cpu_seconds: float
    gpu_seconds: float


class Rank(View):
    """One of the XGBoost processes that run an attempt."""

    rank: int
    worker: str
    pid: int | None
    device: str | None
    rows: int | None
    """How many rows this rank trains on or scores."""


class Tracker(View):
    """The process through which an attempt's ranks find each other (XGBoost's rabit tracker)."""

    worker: str
    pid: int


class Attempt(View):
    """One run of all of a job's ranks. Each restart is a new attempt."""

    number: int
    start_round: int
    """How many rounds the attempt inherited from a checkpoint."""
    outcome: str | None
    """`succeeded`, `cancelled`, or the code of whatever ended the attempt. Null while it runs."""
    started_at: datetime
    ended_at: datetime | None
    ranks: list[Rank]
    tracker: Tracker | None
    """Null if the attempt has a single rank, which needs no tracker."""


class Feature(View):
    """An input column of the model."""

    name: str
    type: str
    """`number`, `category` or `time`."""


class StoredModel(View):
    """The location, size and checksum of a model file."""

    uri: str
    bytes: int
    sha256: str


class SourceVersion(View):
    """A source that a job read. As a source in a new spec, it reads the same version again."""

    uri: str
    version: str | None
    """A Delta table's version or an Iceberg table's snapshot id. Null for any other source."""


class LeftOut(View):
    """What `where` left out of one set."""

    rows: int = 0
    """How many rows did not meet the conditions, not counting those of `uncounted_files`."""
    uncounted_files: int = 0
    """How many files were skipped without being opened, and have no recorded number of rows."""


class Period(View):
    """The first and the last `data.time` of a set's rows: ISO 8601 text in UTC, or numbers."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    from_: str | int | float = Field(alias="from")
    to: str | int | float


class Calibration(View):
    """The line that was folded into a model: each margin became `scale * margin + shift`."""

    scale: float
    shift: float
    """Always 0 for three or more classes, where `scale` is 1 over the temperature."""


class TrainResult(View):
    """The result of a train job."""

    rounds: int
    """How many rounds the final model has."""
    best_round: int | None
    """With early stopping, the round that scored best. The final model is truncated there."""
    watched_metric: str | None = None
    """The metric that early stopping watched. Null without it, and for a job of version 0.1.0."""
    stop_reason: str
    """`completed`, `early_stopping`, `stopped` or `pruned`."""
    metrics: Scores
    """The final model's scores, as `{set: {metric: value}}`. A value that is not finite is null."""
    rows: dict[str, int]
    """How many rows each set has."""
    files: dict[str, int]
    """How many files each set was read from. The job's logs name the files."""
    sources: dict[str, list[SourceVersion]] = {}
    """The sources of each set that the spec names, with the version of each table."""
    left_out: dict[str, LeftOut] = {}
    """What `where` left out, for each set that has conditions."""
    fingerprints: dict[str, str] = {}
    """For each set that the spec names, a hash of its files' URIs, sizes and times of change."""
    periods: dict[str, Period] = {}
    """With `data.time`, the period that each set covers."""
    gap_rows: int = 0
    """How many rows `data.gap` dropped."""
    calibration: Calibration | None = None
    threshold: float | None = None
    """The probability above which `prediction` is the positive class, if the spec sets one."""
    chosen_on: dict[str, list[str]] = {}
    """What each set's rows were used to choose: `rounds`, `calibration` or `threshold`.

    Such a set's scores are a little better than those of new data would be.
    """
    features: list[Feature]
    classes: list[ClassName] | None
    """A classifier's classes, in the order of its outputs. With two, the second is positive."""
    importance: dict[str, float]
    """Each feature's share of the total gain (for a linear model, of the absolute weights)."""
    model: StoredModel
    timings: dict[str, float]
    """Seconds spent on preparing, and on each step of the last attempt."""
    versions: dict[str, str]


class PredictResult(View):
    """The result of a predict job."""

    rows: int
    uri: str
    """The folder of Parquet parts. Read in name order, the parts give the rows in input order."""
    metrics: dict[str, float | None] | None
    """The metrics of the whole input. Null unless the spec has a label or label bounds."""
    files: int
    """How many input files were read."""
    sources: dict[str, list[SourceVersion]] = {}
    """The sources under the key `input`, with the version of each table."""
    left_out: dict[str, LeftOut] = {}
    """What `where` left out, under the key `input`. Empty if there are no conditions."""
    timings: dict[str, float]
    versions: dict[str, str]


class Goal(View):
    """The metric by which a sweep ranks its trials."""

    metric: str
    direction: str
    """`minimize` or `maximize`."""


class Trial(View):
    """One combination of parameter values that a sweep tries."""

    number: int
    params: dict[str, JsonValue]
    """The values that this trial took from the sweep's `space`."""
    state: str
    """`queued`, `running`, `succeeded`, `pruned`, `failed` or `cancelled`.

    A trial is `queued` whenever it has work left and none of its jobs is running.
    """
    score: float | None
    """The trial's score, once it has succeeded. With folds, the mean of `fold_scores`."""
    fold_scores: list[float | None] | None
    spread: float | None
    """The standard deviation of `fold_scores`."""
    rounds: int | None
    """How many rounds the trial's model has, averaged over folds.

    For a pruned trial, the rounds of its first job. That job trains on until it learns that it was
    pruned, so it may have more rounds than `pruned_round`.
    """
    pruned_round: int | None = None
    """For a pruned trial, the round whose score the pruner judged too weak."""
    seconds: float
    """How long the trial's jobs ran. Set once the trial has ended."""
    error: Notice | None
    job_ids: list[str]


class BestTrial(View):
    """The trial with the best score."""

    number: int
    params: dict[str, JsonValue]
    score: float
    job_id: str
    """The job that trained the sweep's model: the refit job, or else the trial's first job."""


class Validation(View):
    """How a preset scored its trials."""

    folds: int | None
    """The number of folds, or null if the trials were scored on one set."""
    fraction: float | None
    """The share of the rows that was held out, if that made the set."""
    sample_rows: int | None
    """The size of the sample on which the trials ran, or null if they ran on all rows."""


class TuneResult(View):
    """The result of a sweep (a tune job)."""

    best: BestTrial
    trials: list[Trial]
    trial_states: dict[str, int]
    """How many trials ended in each state."""
    stop_reason: str
    """`completed` or `stopped`."""
    sources: dict[str, list[SourceVersion]] = {}
    """The sources that all trials read, with the version of each table."""
    left_out: dict[str, LeftOut] = {}
    """What `where` left out, for each set that has conditions."""
    model: StoredModel
    seconds: float
    periods: list[dict[str, Period]] = []
    """For a backtest, the periods of `train` and `valid` in each fold."""
    threshold: float | None = None
    """The threshold of the sweep's model, if the spec sets one."""
    default_score: float | None = None
    """With a preset, the score of XGBoost's defaults on the same rows as `best.score`."""
    validation: Validation | None = None
    averaged: list[int] = []
    """With a preset, the numbers of the trials whose refits the model averages, best first."""


class StoredReport(View):
    """The location, size and checksum of a report's JSON file."""

    uri: str
    bytes: int
    sha256: str


class EvaluateResult(View):
    """The headline figures of an evaluate job. `GET /v1/jobs/{id}/report` gives the rest."""

    # A field `uri` would make an older SDK take this for a `PredictResult`.
    rows: int
    """How many rows have a label, and so were scored."""
    main_metric: str
    metrics: dict[str, float | None]
    """The value of each of the report's metrics."""
    report: StoredReport
    sources: dict[str, list[SourceVersion]] = {}
    """The sources under the key `input`, with the version of each table."""
    left_out: dict[str, LeftOut] = {}
    """What `where` left out, under the key `input`. Empty if there are no conditions."""
    timings: dict[str, float]
    versions: dict[str, str]


class InspectedColumn(View):
    """A column that an inspect job found."""

    name: str
    type: str | None
    """What a train job takes the column to hold, or null if it cannot use the column.

    It is `whole numbers`, `numbers`, `booleans`, `text`, `dates`, `times of day`, `durations`,
    `vectors`, `sparse rows` (the features of LIBSVM), or `nothing` if every value is missing.
    """
    examples: list[str]
    """A few different values from the first rows, as text. Long ones are shortened."""


class InspectResult(View):
    """The result of an inspect job."""

    rows: int
    columns: list[InspectedColumn]
    """The columns, in the order of the files."""
    sources: dict[str, list[SourceVersion]] = {}
    """The sources under the key `input`, with the version of each table."""
    left_out: dict[str, LeftOut] = {}
    """What `where` left out, under the key `input`. Empty if there are no conditions."""


class OtherResult(View):
    """The result of a kind of job that a later version of Boostyard adds."""


AnyResult = Annotated[
    TrainResult | PredictResult | TuneResult | EvaluateResult | InspectResult | OtherResult,
    Field(union_mode="left_to_right"),
]


class Job(View):
    """A job of any kind, with its current state."""

    id: str
    kind: str
    name: str | None
    labels: dict[str, str]
    metadata: JsonValue
    project: str
    parent_id: str | None
    """The id of the sweep that started this job, if any."""
    resumed_from: str | None
    """The id of the failed or cancelled job that this job resumes, if any."""
    state: JobState
    reason: Notice | None
    """Why the job is waiting, if it is."""
    error: Notice | None
    warnings: list[Notice]
    spec: dict[str, Any]
    """The submitted spec, with defaults filled in, and a model's version in place of its alias."""
    resources: Resources
    progress: Progress
    usage: Usage
    """The total over all attempts. For a sweep, the total of its child jobs."""
    attempts: list[Attempt]
    goal: Goal | None = None
    """The metric by which a sweep ranks its trials. Set once the sweep has been prepared."""
    result: AnyResult | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Metrics(View):
    """A job's metrics, round by round."""

    attempt: int
    """The latest attempt's number. A new attempt replaces the rounds after its `start_round`."""
    rounds: list[int]
    metrics: dict[str, dict[str, list[float | None]]]
    """`{set: {metric: values}}`, one value for each of `rounds`."""


class Event(View):
    """An entry in a job's history, usually a state transition."""

    at: datetime
    code: str
    message: str
    from_state: JobState | None
    """The job's previous state. Null for the first event, and if the state did not change."""
    state: JobState
    """The job's state after the event."""
    attempt: int | None
    key_id: str | None
    """The API key that caused the event. Null if the service did, or if authentication was off."""


class LogLine(View):
    """A line that one of a job's processes printed."""

    at: datetime
    attempt: int | None
    """Null for a line printed while the job was preparing."""
    rank: int | None
    """Null for a line printed while the job was preparing."""
    message: str


class Checkpoint(View):
    """A copy of the model that was saved during training."""

    round: int
    attempt: int
    bytes: int
    sha256: str
    """The checksum of the checkpoint's UBJSON file."""
    created_at: datetime


class Capacity(View):
    """An amount of CPUs, GPUs and memory."""

    cpus: int
    gpus: int
    memory_bytes: int


class Worker(Capacity):
    """A `boostyard worker` process, with its total and free resources."""

    name: str
    state: str
    """`alive`, `draining`, `stopped` or `lost`."""
    pool: str = "default"
    busy: bool | None = None
    """Whether a job is preparing or running here. An autoscaler should remove other workers first.

    It is null if the service is too old to say.
    """
    host: str
    pid: int
    free: Capacity
    """What no rank reserves. Its `gpus` counts only the GPUs that are wholly free."""
    free_gpu_shares: list[float] = []
    """The free fraction of each GPU that is partly reserved."""
    xgboost_version: str
    heartbeat_at: datetime
    avoid_reason: Notice | None = None
    """The worker's recent fault. Until `avoided_until` it gets only jobs that fit nowhere else."""
    avoided_until: datetime | None = None


class Pool(Capacity):
    """A group of like workers. `cpus`, `gpus` and `memory_bytes` are what one of them offers."""

    name: str
    desired_workers: int
    """How many workers the pool should have now, for the jobs that run and wait."""
    workers: int
    """The workers that are alive or draining."""
    busy_workers: int
    min_workers: int
    max_workers: int | None
    """Null means no limit."""
    declared: bool
    """Whether `BOOSTYARD_POOLS` names the pool. Otherwise it is known only from its workers."""
    gpu_memory_bytes: int | None
    """The memory of one GPU, if the workers have GPUs and it is known."""


class Key(View):
    """An API key, without its secret."""

    id: str
    name: str | None
    project: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None


class NewKey(Key):
    """A newly created API key, with its secret."""

    secret: str = Field(repr=False)
    """The token to send as `Authorization: Bearer …`. It is never shown again."""


class Identity(View):
    """The project and the role with which a request is handled."""

    project: str
    role: Role
    key_id: str | None
    """The id of the request's API key. Null if authentication is off."""


class Quotas(View):
    """A project's limits. Null means no limit."""

    cpus: int | None
    gpus: int | None
    queued_jobs: int | None
    max_priority: int | None


class ProjectUsage(Usage):
    """A project's past and current resource usage.

    The seconds cover every attempt that has ended, including those of deleted jobs.
    """

    cpus: int
    """How many CPUs the project's jobs currently hold."""
    gpus: int
    """How many GPUs the project's jobs currently hold, rounded up."""
    exact_gpus: float | None = None
    """The same without rounding, as the quota counts it. Null from an older service."""
    queued_jobs: int


class Project(View):
    """A group of jobs, datasets and API keys, with its own quotas."""

    name: str
    quotas: Quotas
    data_roots: list[str] | None
    """Where the project's jobs may read data. Null means the service's own data roots."""
    usage: ProjectUsage


class Health(View):
    """The response to a health check."""

    status: str
    down: list[str] = []
    """Which of `broker` and `storage` do not answer. Jobs are still accepted and shown."""
