"""The database schema. A change here needs a migration."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from pydantic import TypeAdapter
from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    Enum,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from boostyard.views import JobState, Notice, Resources, Role, Scores
from boostyard_app.common.messages import (
    Activity,
    Goal,
    Gpu,
    Inputs,
    OutputPart,
    Phase,
    StoredBooster,
    StoredObject,
    TrackerAddress,
)
from boostyard_app.common.records import Demand, TrialRecord

DEFAULT_PROJECT = "default"


class UtcTime(TypeDecorator[datetime]):
    """SQLite drops time zones unconverted, so every time goes in and comes out as UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class TypedJson(TypeDecorator[Any]):
    """A pydantic type, stored as JSON: not JSONB, which reorders keys and refuses NUL."""

    impl = JSON(none_as_null=True)
    cache_ok = True

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape
        self._adapter = TypeAdapter(shape)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_python(value)


class WorkerState(StrEnum):
    ALIVE = "alive"
    STOPPED = "stopped"
    LOST = "lost"


def _enum(kind: type[StrEnum]) -> Enum:
    return Enum(
        kind, native_enum=False, length=32, values_callable=lambda each: list(map(str, each))
    )


def _serial() -> Mapped[int]:
    return mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _job_id(*, primary_key: bool = False) -> Mapped[str]:
    return mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=primary_key)


def _partial_index(name: str, column: str, where: str, *, unique: bool = False) -> Index:
    return Index(
        name, column, unique=unique, postgresql_where=text(where), sqlite_where=text(where)
    )


# Without this SQLite hands a deleted row's id to the next, and a late message would find it.
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        int: BigInteger,
        float: Double,
        datetime: UtcTime,
        JobState: _enum(JobState),
        Notice: TypedJson(Notice),
    }


class Cluster(Base):
    """One row."""

    __tablename__ = "cluster"

    id: Mapped[str] = mapped_column(primary_key=True)
    """Starts every object key, so that another database cannot touch this one's objects."""
    reconciled_at: Mapped[datetime | None]
    monitored_since: Mapped[datetime | None] = mapped_column("watched_since")
    """When the last outage of the control side ended. Deadlines count from here at the earliest."""
    retired_restarts: Mapped[dict[str, int] | None] = mapped_column(JSON(none_as_null=True))
    """Those of deleted jobs, by cause, so that the totals never fall."""


class Project(Base):
    __tablename__ = "projects"
    __table_args__ = NEVER_REUSE_IDS

    seq: Mapped[int] = _serial()
    name: Mapped[str] = mapped_column(unique=True)
    cpus: Mapped[int | None]
    gpus: Mapped[int | None]
    queued_jobs: Mapped[int | None]
    max_priority: Mapped[int | None]
    data_roots: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    last_started_at: Mapped[datetime | None]
    """Of two projects that hold as much, the one that started a job longer ago goes first."""
    retired_cpu_seconds: Mapped[float] = mapped_column(default=0)
    retired_gpu_seconds: Mapped[float] = mapped_column(default=0)
    """Those of its deleted jobs."""


class Key(Base):
    """Never deleted: that one was ever made is what keeps the service closed."""

    __tablename__ = "keys"
    __table_args__ = NEVER_REUSE_IDS

    seq: Mapped[int] = _serial()
    id: Mapped[str] = mapped_column(unique=True)
    sha256: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str | None]
    project: Mapped[str]
    role: Mapped[Role] = mapped_column(_enum(Role))
    created_at: Mapped[datetime]
    revoked_at: Mapped[datetime | None]


class Dataset(Base):
    __tablename__ = "datasets"
    __table_args__ = (
        UniqueConstraint("project", "idempotency_key"),
        Index(None, "project", "seq"),
        NEVER_REUSE_IDS,
    )

    seq: Mapped[int] = _serial()
    id: Mapped[str] = mapped_column(unique=True)
    project: Mapped[str]
    idempotency_key: Mapped[str | None]
    name: Mapped[str]
    content: Mapped[StoredObject] = mapped_column(TypedJson(StoredObject))
    created_at: Mapped[datetime]


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("project", "idempotency_key"),
        Index(None, "state", "project", "seq"),
        Index(None, "project", "seq"),
        Index(None, "project", "kind", "seq"),
        NEVER_REUSE_IDS,
    )

    seq: Mapped[int] = _serial()
    """The order of arrival."""
    id: Mapped[str] = mapped_column(unique=True)
    project: Mapped[str]
    kind: Mapped[str]
    parent_id: Mapped[str | None] = mapped_column(index=True)
    resumed_from: Mapped[str | None]
    idempotency_key: Mapped[str | None]
    request_sha256: Mapped[str]
    spec: Mapped[dict[str, Any]] = mapped_column(JSON)
    inputs: Mapped[Inputs] = mapped_column(TypedJson(Inputs))
    priority: Mapped[int]

    state: Mapped[JobState]
    reason: Mapped[Notice | None]
    error: Mapped[Notice | None]
    warnings: Mapped[list[Notice]] = mapped_column(TypedJson(list[Notice]), default=list)
    stop_requested: Mapped[bool] = mapped_column(default=False)
    pruned: Mapped[bool] = mapped_column(default=False)
    """Whether it was its sweep that asked it to stop."""
    not_before: Mapped[datetime | None]
    """The end of its back-off."""
    waiting_since: Mapped[datetime | None]
    queue_deadline: Mapped[datetime | None]

    plan: Mapped[StoredObject | None] = mapped_column(TypedJson(StoredObject))
    plan_owner: Mapped[str] = mapped_column(index=True)
    """The job whose folder holds the plan. Resumed jobs and a sweep's jobs share it."""
    demand: Mapped[Demand | None] = mapped_column(TypedJson(Demand))
    resources: Mapped[Resources | None] = mapped_column(TypedJson(Resources))
    xgboost_version: Mapped[str | None]
    done: Mapped[int] = mapped_column(default=0)
    """Rounds trained, rows scored, or trials ended."""
    booster: Mapped[StoredBooster | None] = mapped_column(TypedJson(StoredBooster))
    result: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    cpu_seconds: Mapped[float] = mapped_column(default=0)
    gpu_seconds: Mapped[float] = mapped_column(default=0)
    """Of its attempts that have ended."""

    created_at: Mapped[datetime]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)

    attempts: Mapped[list["Attempt"]] = relationship(
        back_populates="job", order_by="Attempt.id", passive_deletes="all"
    )


class JobLabel(Base):
    __tablename__ = "job_labels"
    __table_args__ = (Index(None, "key", "value"),)

    job_id: Mapped[str] = _job_id(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class JobDataset(Base):
    """Pins a dataset for as long as the job has not ended."""

    __tablename__ = "job_datasets"

    job_id: Mapped[str] = _job_id(primary_key=True)
    dataset_id: Mapped[str] = mapped_column(
        ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True, index=True
    )


class Attempt(Base):
    """One placement of a job's ranks, and the fence for everything that they write.

    Preparing is an attempt too, with one rank that reserves a slot instead of CPUs.
    """

    __tablename__ = "attempts"
    __table_args__ = (
        UniqueConstraint("job_id", "phase", "number"),
        _partial_index("one_open_attempt_per_job", "job_id", "ended_at IS NULL", unique=True),
        _partial_index("restarted_attempts", "outcome", "restarted_at IS NOT NULL"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = _serial()
    job_id: Mapped[str] = _job_id()
    phase: Mapped[Phase] = mapped_column(_enum(Phase))
    number: Mapped[int]
    start_round: Mapped[int]
    backfilled_past: Mapped[int | None] = mapped_column("jumped")
    """The `seq` of a job of its priority that it started ahead of, and which may pre-empt it."""
    tracker: Mapped[TrackerAddress | None] = mapped_column(TypedJson(TrackerAddress))
    tracker_pid: Mapped[int | None]
    eviction: Mapped[Notice | None] = mapped_column("give_way")
    """Why it is to checkpoint and end."""
    eviction_requested_at: Mapped[datetime | None] = mapped_column("give_way_at")
    secondary_error: Mapped[Notice | None] = mapped_column("echo")
    """The first sign that the group broke, kept in case no real cause is reported."""
    secondary_error_at: Mapped[datetime | None] = mapped_column("echo_at")
    outcome: Mapped[str | None]
    charged: Mapped[bool] = mapped_column(default=False)
    """Whether its end counts against `max_restarts`."""

    started_at: Mapped[datetime]
    dispatched_at: Mapped[datetime | None]
    training_since: Mapped[datetime | None]
    progressed_at: Mapped[datetime | None] = mapped_column("stepped_at")
    ended_at: Mapped[datetime | None]
    restarted_at: Mapped[datetime | None]
    """Set if its job went on after it."""

    job: Mapped[Job] = relationship(back_populates="attempts")
    ranks: Mapped[list["Rank"]] = relationship(back_populates="attempt", order_by="Rank.number")


class Rank(Base):
    """One process of an attempt. It holds its reservation until `released_at`."""

    __tablename__ = "ranks"
    __table_args__ = (
        UniqueConstraint("attempt_id", "number"),
        _partial_index("held_ranks", "worker", "released_at IS NULL"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = _serial()
    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id", ondelete="CASCADE"))
    number: Mapped[int]
    worker: Mapped[str]
    incarnation: Mapped[str]
    cpus: Mapped[int]
    gpu: Mapped[str | None]
    memory_bytes: Mapped[int]
    pid: Mapped[int | None]
    device: Mapped[str | None]
    rows: Mapped[int | None]

    sent_at: Mapped[datetime | None]
    claimed_at: Mapped[datetime | None]
    joined_at: Mapped[datetime | None]
    released_at: Mapped[datetime | None]

    attempt: Mapped[Attempt] = relationship(back_populates="ranks")


class Worker(Base):
    __tablename__ = "workers"
    __table_args__ = NEVER_REUSE_IDS

    seq: Mapped[int] = _serial()
    name: Mapped[str] = mapped_column(unique=True)
    incarnation: Mapped[str]
    """New each time that the process starts. It also names the worker's queue."""
    state: Mapped[WorkerState] = mapped_column(_enum(WorkerState))
    draining: Mapped[bool]
    leaving: Mapped[bool]
    """It was told to shut down, so its drain cannot be undone."""
    host: Mapped[str]
    pid: Mapped[int]
    cpus: Mapped[int]
    gpus: Mapped[list[Gpu]] = mapped_column(TypedJson(list[Gpu]))
    memory_bytes: Mapped[int]
    prepare_slots: Mapped[int]
    xgboost_version: Mapped[str]
    heartbeat_at: Mapped[datetime]
    activity: Mapped[dict[int, Activity]] = mapped_column(TypedJson(dict[int, Activity]))
    """By rank id. Kept here so that a heartbeat locks one row."""


class RoundScores(Base):
    __tablename__ = "round_scores"

    job_id: Mapped[str] = _job_id(primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    scores: Mapped[Scores] = mapped_column(JSON)


class Checkpoint(Base):
    __tablename__ = "checkpoints"

    job_id: Mapped[str] = _job_id(primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int]
    """0 for one inherited by `resume`."""
    booster: Mapped[StoredBooster] = mapped_column(TypedJson(StoredBooster))
    created_at: Mapped[datetime]


class PredictionPart(Base):
    __tablename__ = "prediction_parts"

    job_id: Mapped[str] = _job_id(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int]
    part: Mapped[OutputPart] = mapped_column(TypedJson(OutputPart))


class Sweep(Base):
    """A tune job that has been prepared."""

    __tablename__ = "sweeps"

    job_id: Mapped[str] = _job_id(primary_key=True)
    goal: Mapped[Goal] = mapped_column(TypedJson(Goal))
    revision: Mapped[int] = mapped_column(default=0)
    refit_id: Mapped[str | None]


class Trial(Base):
    __tablename__ = "trials"

    job_id: Mapped[str] = _job_id(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    record: Mapped[TrialRecord] = mapped_column(TypedJson(TrialRecord))


class Event(Base):
    __tablename__ = "events"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[int] = _serial()
    job_id: Mapped[str] = _job_id()
    at: Mapped[datetime]
    notice: Mapped[Notice]
    from_state: Mapped[JobState | None]
    state: Mapped[JobState]
    attempt: Mapped[int | None]
    key_id: Mapped[str | None]


class LogLine(Base):
    __tablename__ = "log_lines"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[int] = _serial()
    job_id: Mapped[str] = _job_id()
    at: Mapped[datetime]
    attempt: Mapped[int | None]
    rank: Mapped[int | None]
    message: Mapped[str]


class Garbage(Base):
    """A folder of objects that no row names any more, until the cleaner has removed it."""

    __tablename__ = "garbage"

    id: Mapped[int] = _serial()
    prefix: Mapped[str]
    not_before: Mapped[datetime]


class Notification(Base):
    """Stands in for NOTIFY on SQLite."""

    __tablename__ = "signals"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = _serial()
    topic: Mapped[str]
