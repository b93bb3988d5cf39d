"""What passes between the database, a worker and its child processes, always as JSON."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from boostyard.specs import AnySpec
from boostyard.views import Notice, Scores

ModelFormat = Literal["ubj", "json"]


class Phase(StrEnum):
    PREPARE = "prepare"
    RUN = "run"


class StoredObject(BaseModel):
    key: str
    bytes: int
    sha256: str


StoredBooster = dict[ModelFormat, StoredObject]
"""Ranks write both formats, since the API has no XGBoost to convert with."""


class SavedCheckpoint(BaseModel):
    round: int
    booster: StoredBooster


class Upload(BaseModel):
    name: str
    key: str


class Inputs(BaseModel):
    """What a job may read, fixed when it is submitted."""

    data_roots: list[str]
    off_limits: list[str] = []
    """The service's own storage and state, which hold other projects' data."""
    uploads: dict[str, Upload]
    """By `dataset://` URI."""
    model: StoredObject | None = None
    """This job's own copy of the other job's model that it names."""
    sweep_plan: StoredObject | None = None
    """For a sweep's job: the data as the sweep prepared it."""


class Gpu(BaseModel):
    number: int
    """As `nvidia-smi` shows it on its worker."""
    uuid: str
    memory_bytes: int


class OutputPart(BaseModel):
    """One finished piece of a predict job's output."""

    number: int
    rows: int
    content: StoredObject
    counts: dict[str, dict[str, int]]
    """`{warning's code: {column: values}}`."""


class DataSize(BaseModel):
    train_rows: int
    eval_rows: int
    features: int
    row_cells: int
    """How many values a row holds: fewer than there are features, for sparse data."""
    outputs: int
    file_columns: int = 0
    """A vector counts as one, and so does a LIBSVM row."""
    part_rows: int = 0
    """The most rows that a reader has open at once."""


class Goal(BaseModel):
    metric: str
    """As trials report it."""
    maximize: bool
    inherited_rounds: int
    usual_metric: str | None = None
    """The objective's own, where that is what early stopping watches."""


class Assignment(BaseModel):
    """Everything that one rank needs to start."""

    rank_id: int
    job_id: str
    phase: Phase
    attempt: int
    rank: int
    ranks: int
    needs_tracker: bool
    """Whether the ranks form a rabit group. If so, rank 0's worker starts their tracker."""
    cpus: int
    gpu: str | None
    """Its UUID."""
    external_memory: bool
    spec: AnySpec
    inputs: Inputs
    plan: StoredObject | None
    checkpoints: list[SavedCheckpoint]
    """Newest first."""
    parts_done: list[OutputPart]
    """What earlier attempts of a predict job finished."""
    is_restart: bool
    stop_requested: bool
    prefix: str
    """Where this attempt, and no other, writes its objects."""


class TrackerAddress(BaseModel):
    worker: str
    host: str
    port: int


class RankControl(BaseModel):
    """What the database wants of a rank whose attempt goes on."""

    tracker: TrackerAddress | None = None
    stop: bool = False
    evict: bool = False
    all_parts_done: bool = False


class Activity(BaseModel):
    """A worker's view of one rank, timed by the worker's own clock."""

    idle_seconds: float
    suspended_seconds: float


class Started(BaseModel):
    kind: Literal["started"] = "started"
    pid: int


class TrackerReady(BaseModel):
    kind: Literal["tracker_ready"] = "tracker_ready"
    address: TrackerAddress
    pid: int


class Joined(BaseModel):
    kind: Literal["joined"] = "joined"


class Restored(BaseModel):
    """The round that training really goes on from: earlier than planned after a fallback."""

    kind: Literal["restored"] = "restored"
    round: int


class LoadedRank(BaseModel):
    number: int
    pid: int
    rows: int
    device: str


class Loaded(BaseModel):
    """In a group, rank 0 speaks for all, so that this is recorded before the first round is."""

    kind: Literal["loaded"] = "loaded"
    ranks: list[LoadedRank]


class Scored(BaseModel):
    kind: Literal["scored"] = "scored"
    round: int
    scores: Scores


class Checkpointed(BaseModel):
    kind: Literal["checkpointed"] = "checkpointed"
    checkpoint: SavedCheckpoint


class PartDone(BaseModel):
    kind: Literal["part_done"] = "part_done"
    part: OutputPart


class Warned(BaseModel):
    kind: Literal["warned"] = "warned"
    warning: Notice


class Logged(BaseModel):
    kind: Literal["logged"] = "logged"
    line: str


class Prepared(BaseModel):
    kind: Literal["prepared"] = "prepared"
    plan: StoredObject
    size: DataSize
    goal: Goal | None = None


class Finished(BaseModel):
    kind: Literal["finished"] = "finished"
    booster: StoredBooster | None
    result: dict[str, Any]


class Evicted(BaseModel):
    kind: Literal["evicted"] = "evicted"


class Failed(BaseModel):
    kind: Literal["failed"] = "failed"
    error: Notice


class GroupBroke(BaseModel):
    """Probably the echo of a failure elsewhere, so the real cause gets time to arrive."""

    kind: Literal["group_broke"] = "group_broke"
    error: Notice


class Exited(BaseModel):
    """The rank's processes are gone. While its attempt goes on, `cause` ends that too."""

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
