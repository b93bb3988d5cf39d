"""The types that pass, always as JSON, between the database, a worker and its child processes.

A rank receives one `Assignment` when it starts, and `RankControl` updates while it runs. In the
other direction go the `Report` types, which `execution/reports.py` records in the database.
"""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from boostyard.specs import AnySpec
from boostyard.specs.base import omitted_while
from boostyard.views import Notice, Period, Scores
from boostyard_app.common.recipes import Recipe

ModelFormat = Literal["ubj", "json"]

REPORT_FILE = "report.json"
"""The name of an evaluate job's report, in the folder of the attempt that succeeded."""


class Phase(StrEnum):
    """What an attempt does: read and check the job's data to make a plan, or run that plan."""

    PREPARE = "prepare"
    RUN = "run"


class StoredObject(BaseModel):
    """A reference to an object in storage, with the size and checksum to verify it by."""

    key: str
    bytes: int
    sha256: str


StoredBooster = dict[ModelFormat, StoredObject]
"""A model in each format. Ranks write both, because the API has no XGBoost to convert with."""


class SavedCheckpoint(BaseModel):
    round: int
    booster: StoredBooster


class Upload(BaseModel):
    """An uploaded dataset: its file name, and the key of its object in storage."""

    name: str
    key: str


class Training(BaseModel):
    """What an evaluate job knows of the train job that made one of its models."""

    job_id: str
    data: dict[str, Any]
    """The job's `DataSpec`, with each table's version pinned.

    It stays JSON here, so that a replica can load a job whose spec has fields of a later release.
    """
    read_at: datetime
    """When the job was submitted. Any older file within its sources is one that it read."""
    rows: dict[str, int] = {}
    fingerprints: dict[str, str] = {}
    periods: dict[str, Period] = {}
    chosen_on: dict[str, list[str]] = {}
    """As in `TrainResult`, and also `parameters` for the set that ranked a sweep's trials."""
    held_out: str | None = None
    """The eval set to evaluate on, if the evaluate job has no data of its own."""
    copies: dict[str, list[str]] = {}
    """For each upload of the evaluate job, the train job's uploads that have the same content."""


class Inputs(BaseModel):
    """What a job may read, fixed when it is submitted."""

    data_roots: list[str]
    off_limits: list[str] = []
    """URIs that the job may not read even inside a data root.

    These are the service's own storage and state, which hold other projects' data.
    """
    uploads: dict[str, Upload]
    """The uploaded datasets that the job's spec names, by `dataset://` URI."""
    model: StoredObject | None = None
    """If the spec names another job's model: this job's own copy of that model."""
    compare_to: StoredObject | None = omitted_while(None)
    """The same for the second model of an evaluate job."""
    trainings: dict[str, Training] = omitted_while({})
    """For an evaluate job: how each model from a job was trained, by the field that names it."""
    sweep_plan: StoredObject | None = None
    """For a job that a sweep launched: the sweep's plan, which describes the prepared data."""
    averaged: list[StoredObject] = []
    """For a preset's last refit: the other refits' models, with which its own is averaged."""
    may_be_pruned: bool = True
    """For a job that a sweep launched: whether the sweep follows its score in each round."""
    gpu_share: int | None = omitted_while(None)
    """For a trial's job: the units of a GPU that its sweep chose in place of a whole one.

    The share is kept out of the job's spec, because older clients refuse a fraction there.
    """


class Gpu(BaseModel):
    number: int
    """The GPU's index, as `nvidia-smi` shows it on the worker's machine."""
    uuid: str
    memory_bytes: int
    is_shareable: bool = False
    """Whether several ranks may use the GPU at once. An older worker leaves this false."""


class OutputPart(BaseModel):
    """One finished piece of a predict job's output, or of an evaluate job's scored rows."""

    number: int
    rows: int
    content: StoredObject
    counts: dict[str, dict[str, int]]
    """How many values caused each warning, as `{warning code: {column name: count}}`."""


class DataSize(BaseModel):
    """The size of a job's data as measured by preparing, from which memory is estimated."""

    train_rows: int
    """The number of training rows or, for a predict job, of input rows."""
    eval_rows: int
    features: int
    row_cells: int
    """How many values an average row holds. For sparse data this is less than `features`."""
    outputs: int
    """How many values the model predicts for each row."""
    file_columns: int = 0
    """How many feature columns the files have. A vector column or a LIBSVM row counts as one."""
    fold_rows: int = 0
    """For a sweep with folds: the training file's rows that `train_rows` leaves out for scoring."""
    reader_rows: int = 0
    """The most rows that a reader has open at once, such as the largest Parquet row group."""
    bins: int = 0
    """How many histogram bins the features have together, or 0 if they were not counted."""
    objective: str = ""
    """The objective whose gradients grow the trees, or "" if a plugin may compute them."""
    mean_weight: float = 1
    """The mean weight of a training row."""
    pooled_rows: int = 0
    """How many rows rank 0 of a group gathers, for the metrics that it must compute by itself."""
    model_bytes: int = 0
    """The size of the job's input model file, or 0 if it has none."""
    averaged_bytes: int = 0
    """The total size of the model files with which a train job's model is averaged."""


class Goal(BaseModel):
    """What a sweep optimises, as determined when the sweep is prepared."""

    metric: str
    """The metric's name, spelled as it appears in the trials' scores."""
    maximize: bool
    inherited_rounds: int
    """The number of rounds in the sweep's `init_model`, or 0 if there is no such model."""
    usual_metric: str | None = None
    """The objective's default metric, if early stopping watches it and trials must name it.

    See `TuneSpec.stops_on_usual_metric`.
    """
    recipe: Recipe | None = None
    """What the sweep's preset chose, if it has one."""
    deferred_plan: StoredObject | None = None
    """The plan with which a trial's job skips preparing. See `DeferredPlan` in the workers."""
    trial_size: DataSize | None = None
    """The size of the largest such job's data. An older worker sets neither of these two."""


class Assignment(BaseModel):
    """Everything that one rank needs to start."""

    rank_id: int
    """The id of the rank's row in the database."""
    job_id: str
    plan_owner: str = ""
    """The job, or its sweep. A process runs only the tasks of one owner."""
    phase: Phase
    attempt: int
    """The attempt's number, counted from 1 for each phase of the job."""
    rank: int
    """The rank's number within its gang, counted from 0."""
    ranks: int
    """The number of ranks in the gang."""
    needs_tracker: bool
    """Whether the ranks form a rabit group. If so, rank 0's worker starts their tracker."""
    cpus: int
    memory_bytes: int = 0
    """The memory that is reserved for the rank."""
    gpu: str | None
    """The UUID of the rank's GPU, if it has one."""
    gpu_share: int | None = None
    """The units of that GPU that the rank reserves, or None if it has the whole GPU."""
    external_memory: bool
    spec: AnySpec
    inputs: Inputs
    plan: StoredObject | None
    checkpoints: list[SavedCheckpoint]
    """The job's checkpoints, newest first."""
    parts_done: list[OutputPart]
    """For a predict or evaluate job: the output parts that earlier attempts finished."""
    is_restart: bool
    """Whether this is a later attempt or a resumed job, so that the data files may have changed."""
    stop_requested: bool
    prefix: str
    """The storage folder for this attempt's objects. No other attempt writes there."""

    @property
    def is_single_rank_of_sweep(self) -> bool:
        """Whether this rank trains one of a sweep's jobs alone, so its process can run the next."""
        return self.inputs.sweep_plan is not None and self.phase is Phase.RUN and self.ranks == 1


class TrackerAddress(BaseModel):
    """Where an attempt's rabit tracker listens, and the name of the worker that runs it."""

    worker: str
    host: str
    port: int


class RankControl(BaseModel):
    """The current instructions for a rank whose attempt has not ended, read from the database."""

    tracker: TrackerAddress | None = None
    """The tracker to join, once it has started."""
    stop: bool = False
    """Whether to stop training early and keep the model trained so far."""
    evict: bool = False
    """Whether to write a checkpoint and end the attempt, so that the job can restart later."""
    all_parts_done: bool = False
    """For a predict job: whether every output part is recorded, so that rank 0 can finish."""


class Activity(BaseModel):
    """How long a rank has been inactive, as measured by its worker on the worker's own clock."""

    idle_seconds: float
    """The time since the rank's process last used the CPU or showed any other activity."""
    suspended_seconds: float
    """How long the rank's process has been stopped, for example by SIGSTOP or a debugger."""


class Started(BaseModel):
    """The worker has started the rank's process."""

    kind: Literal["started"] = "started"
    pid: int


class TrackerReady(BaseModel):
    """The attempt's tracker is listening, so the ranks can join it."""

    kind: Literal["tracker_ready"] = "tracker_ready"
    address: TrackerAddress
    pid: int


class Joined(BaseModel):
    """The rank has joined its rabit group or, if it needs no group, has begun to run."""

    kind: Literal["joined"] = "joined"


class Restored(BaseModel):
    """Training continues from `round`.

    This is earlier than planned if the ranks had to fall back from the newest checkpoint.
    """

    kind: Literal["restored"] = "restored"
    round: int


class LoadedRank(BaseModel):
    """One rank's entry in a `Loaded` report."""

    number: int
    pid: int
    rows: int
    device: str


class Loaded(BaseModel):
    """The listed ranks are ready to train on, or to score, their rows.

    In a rabit group, rank 0 sends one report for all the ranks. Rank 0 also reports the rounds, so
    every rank is recorded as loaded before the first round is recorded.
    """

    kind: Literal["loaded"] = "loaded"
    ranks: list[LoadedRank]


class Scored(BaseModel):
    """A boosting round has finished, with these evaluation scores."""

    kind: Literal["scored"] = "scored"
    round: int
    scores: Scores


class Checkpointed(BaseModel):
    """A checkpoint has been written to storage."""

    kind: Literal["checkpointed"] = "checkpointed"
    checkpoint: SavedCheckpoint


class PartDone(BaseModel):
    """One part of a predict job's output has been written to storage."""

    kind: Literal["part_done"] = "part_done"
    part: OutputPart


class Progressed(BaseModel):
    """The rank has finished a step that has no report of its own, so its deadlines start again."""

    kind: Literal["progressed"] = "progressed"


class Warned(BaseModel):
    """A warning to add to the job's warnings."""

    kind: Literal["warned"] = "warned"
    warning: Notice


class Logged(BaseModel):
    """A line to add to the job's log."""

    kind: Literal["logged"] = "logged"
    line: str


class Prepared(BaseModel):
    """Preparing has succeeded and stored the job's plan. Only a sweep has a `goal`."""

    kind: Literal["prepared"] = "prepared"
    plan: StoredObject
    size: DataSize
    goal: Goal | None = None


class Finished(BaseModel):
    """The job has succeeded. `booster` is None for a job that produces no model."""

    kind: Literal["finished"] = "finished"
    booster: StoredBooster | None
    result: dict[str, Any]


class Evicted(BaseModel):
    """The gang has stopped for an eviction, and has finished writing its checkpoint."""

    kind: Literal["evicted"] = "evicted"


class Failed(BaseModel):
    """The rank has failed with `error`, which ends its attempt."""

    kind: Literal["failed"] = "failed"
    error: Notice


class GroupBroke(BaseModel):
    """The rank has lost contact with its rabit group, probably because another rank failed.

    This is a secondary error. It does not end the attempt at once, so that the report of the real
    cause has time to arrive.
    """

    kind: Literal["group_broke"] = "group_broke"
    error: Notice


class Exited(BaseModel):
    """The rank's processes have exited or become idle. An open attempt then ends with `cause`."""

    kind: Literal["exited"] = "exited"
    cause: Notice


Report = Annotated[
    Started
    | TrackerReady
    | Joined
    | Restored
    | Loaded
    | Scored
    | Checkpointed
    | PartDone
    | Progressed
    | Warned
    | Logged
    | Prepared
    | Finished
    | Evicted
    | Failed
    | GroupBroke
    | Exited,
    Field(discriminator="kind"),
]
REPORT: TypeAdapter[Report] = TypeAdapter(Report)
