"""The database's tables, as SQLAlchemy models. Any change to the schema needs a migration.

A `seq` column numbers a table's rows in order of creation, and is the key by which lists are paged.
"""

from datetime import datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    MetaData,
    Text,
    UniqueConstraint,
    case,
    false,
    text,
)
from sqlalchemy.ext.hybrid import hybrid_property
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
from boostyard_app.common.pools import DEFAULT_POOL, WorkerSize
from boostyard_app.common.records import Demand, TrialRecord
from boostyard_app.db.columns import NEVER_REUSE_IDS, TypedJson, UtcTime, serial_key, text_enum

DEFAULT_PROJECT = "default"


class WorkerState(StrEnum):
    ALIVE = "alive"
    STOPPED = "stopped"
    """The worker shut down cleanly."""
    LOST = "lost"
    """The worker missed its heartbeats."""


def _job_id(*, primary_key: bool = False) -> Mapped[str]:
    """Return a foreign key to a job. Deleting the job deletes the row too."""
    return mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=primary_key)


def _partial_index(name: str, column: str, where: str, *, unique: bool = False) -> Index:
    return Index(
        name, column, unique=unique, postgresql_where=text(where), sqlite_where=text(where)
    )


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
        JobState: text_enum(JobState),
        Notice: TypedJson(Notice),
    }


class Cluster(Base):
    """State that belongs to the whole cluster. The table has exactly one row."""

    __tablename__ = "cluster"

    id: Mapped[str] = mapped_column(primary_key=True)
    """The prefix of every object key, so that no other database can touch this one's objects."""
    oldest_compatible_revision: Mapped[str | None]
    """The oldest Alembic revision whose code can run on this schema. See `schema.py`."""
    reconciled_at: Mapped[datetime | None]
    """When any replica last ran the reconciler."""
    monitored_since: Mapped[datetime | None] = mapped_column("watched_since")
    """Since when the reconciler has run without a gap, such as an outage of the API or database.

    Ranks may have been unable to report during a gap, so timeouts count from this time at the
    earliest.
    """
    retired_restarts: Mapped[dict[str, int] | None] = mapped_column(JSON(none_as_null=True))
    """The restarts of deleted jobs, by cause, so that the restart counters never decrease."""


class Project(Base):
    """A project, with its quotas. A quota of None means that there is no limit."""

    __tablename__ = "projects"
    __table_args__ = NEVER_REUSE_IDS

    seq: Mapped[int] = serial_key()
    name: Mapped[str] = mapped_column(unique=True)
    cpus: Mapped[int | None]
    gpus: Mapped[int | None]
    queued_jobs: Mapped[int | None]
    max_priority: Mapped[int | None]
    data_roots: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """The URIs that the project's jobs may read. None means the service's own `data_roots`."""
    last_started_at: Mapped[datetime | None]
    """When the project last started a job.

    Of two projects with equal shares of the cluster, the project with the earlier time goes first.
    """
    retired_cpu_seconds: Mapped[float] = mapped_column(default=0)
    """The CPU seconds of the project's deleted jobs, which still count towards its usage."""
    retired_gpu_seconds: Mapped[float] = mapped_column(default=0)
    """The GPU seconds of the project's deleted jobs."""


class Key(Base):
    """An API key. Only the hash of its secret is stored.

    Revoked keys keep their rows, because any row in this table turns authentication on.
    """

    __tablename__ = "keys"
    __table_args__ = NEVER_REUSE_IDS

    seq: Mapped[int] = serial_key()
    id: Mapped[str] = mapped_column(unique=True)
    sha256: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str | None]
    project: Mapped[str]
    role: Mapped[Role] = mapped_column(text_enum(Role))
    created_at: Mapped[datetime]
    revoked_at: Mapped[datetime | None]


class Dataset(Base):
    """An uploaded file."""

    __tablename__ = "datasets"
    __table_args__ = (
        UniqueConstraint("project", "idempotency_key"),
        Index(None, "project", "seq"),
        NEVER_REUSE_IDS,
    )

    seq: Mapped[int] = serial_key()
    id: Mapped[str] = mapped_column(unique=True)
    project: Mapped[str]
    idempotency_key: Mapped[str | None]
    name: Mapped[str]
    content: Mapped[StoredObject] = mapped_column(TypedJson(StoredObject))
    created_at: Mapped[datetime]


class Job(Base):
    """A job of any kind, including a sweep and the jobs that the sweep launches."""

    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("project", "idempotency_key"),
        Index(None, "state", "project", "seq"),
        Index(None, "project", "seq"),
        Index(None, "project", "kind", "seq"),
        NEVER_REUSE_IDS,
    )

    seq: Mapped[int] = serial_key()
    """The job's order of arrival: a lower number was submitted earlier."""
    id: Mapped[str] = mapped_column(unique=True)
    project: Mapped[str]
    kind: Mapped[str]
    parent_id: Mapped[str | None] = mapped_column(index=True)
    """The id of the sweep that launched this job, if any."""
    resumed_from: Mapped[str | None]
    idempotency_key: Mapped[str | None]
    request_sha256: Mapped[str]
    """The request's hash, to detect an idempotency key that is reused for a different request."""
    spec: Mapped[dict[str, Any]] = mapped_column(JSON)
    folded_name: Mapped[str | None]
    """The spec's `name` after `str.casefold`, for searching.

    Python folds the case, because SQLite does so only for ASCII, and PostgreSQL by its locale.
    """
    inputs: Mapped[Inputs] = mapped_column(TypedJson(Inputs))
    priority: Mapped[int]
    pool: Mapped[str | None]
    """The spec's `resources.pool`. It is a column so that a long queue's specs need no parsing."""
    needs_gpu: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Whether the spec asks for GPUs, which decides the pool that grows to prepare the job."""

    state: Mapped[JobState]
    reason: Mapped[Notice | None]
    """Why the job is waiting, if it is."""
    error: Mapped[Notice | None]
    warnings: Mapped[list[Notice]] = mapped_column(TypedJson(list[Notice]), default=list)
    stop_requested: Mapped[bool] = mapped_column(default=False)
    pruned: Mapped[bool] = mapped_column(default=False)
    """Whether the request to stop came from the job's sweep, and not from a user."""
    declined_by: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """The incarnations of the workers that are too old to run this job."""
    not_before: Mapped[datetime | None]
    """When the job's backoff ends. The job does not restart before this time."""
    waiting_since: Mapped[datetime | None]
    queue_deadline: Mapped[datetime | None]
    """When the job fails if it is still waiting, as set by its `queue_timeout_seconds`."""

    plan: Mapped[StoredObject | None] = mapped_column(TypedJson(StoredObject))
    plan_owner: Mapped[str] = mapped_column(index=True)
    """The id of the job whose plan folder holds this job's plan.

    A resumed job shares its original's plan folder, and a sweep's jobs share the sweep's.
    """
    demand: Mapped[Demand | None] = mapped_column(TypedJson(Demand))
    """What the scheduler sizes the job's gang from. Set when the job has been prepared."""
    resources: Mapped[Resources | None] = mapped_column(TypedJson(Resources))
    """The resources that the scheduler chose for the job's gang."""
    xgboost_version: Mapped[str | None]
    done: Mapped[int] = mapped_column(default=0)
    """The job's progress: rounds trained, rows scored or trials ended, depending on its kind."""
    booster: Mapped[StoredBooster | None] = mapped_column(TypedJson(StoredBooster))
    """The finished model."""
    result: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    cpu_seconds: Mapped[float] = mapped_column(default=0)
    """The reserved CPUs times the duration, summed over the job's attempts that have ended."""
    gpu_seconds: Mapped[float] = mapped_column(default=0)
    """The same sum as `cpu_seconds`, for GPUs."""

    created_at: Mapped[datetime]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)

    attempts: Mapped[list["Attempt"]] = relationship(
        back_populates="job", order_by="Attempt.id", passive_deletes="all"
    )


class JobLabel(Base):
    """One of the key-value labels by which jobs can be listed."""

    __tablename__ = "job_labels"
    __table_args__ = (Index(None, "key", "value"),)

    job_id: Mapped[str] = _job_id(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class JobDataset(Base):
    """Records that a job reads a dataset, which cannot be deleted until the job has ended."""

    __tablename__ = "job_datasets"

    job_id: Mapped[str] = _job_id(primary_key=True)
    dataset_id: Mapped[str] = mapped_column(
        ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True, index=True
    )


class Attempt(Base):
    """One placement of a job's gang, from the reservation of its resources until it ends.

    The attempt is the fencing token for its ranks: they write objects only under the attempt's own
    keys, and their reports cannot change the job once the attempt has ended.

    Preparing is an attempt too, with one rank that reserves a prepare slot instead of CPUs.
    """

    __tablename__ = "attempts"
    __table_args__ = (
        UniqueConstraint("job_id", "phase", "number"),
        _partial_index("one_open_attempt_per_job", "job_id", "ended_at IS NULL", unique=True),
        _partial_index("restarted_attempts", "outcome", "restarted_at IS NOT NULL"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = serial_key()
    job_id: Mapped[str] = _job_id()
    phase: Mapped[Phase] = mapped_column(text_enum(Phase))
    number: Mapped[int]
    """Counted from 1 for each phase of the job."""
    start_round: Mapped[int]
    """The boosting round from which this attempt continues."""
    backfilled_past: Mapped[int | None] = mapped_column("jumped")
    """The `seq` of the waiting job of equal priority that this attempt started ahead of, if any.

    The waiting job may pre-empt this attempt. See `scheduling/placement.py`.
    """
    tracker: Mapped[TrackerAddress | None] = mapped_column(TypedJson(TrackerAddress))
    tracker_pid: Mapped[int | None]
    eviction: Mapped[Notice | None] = mapped_column("give_way")
    """Why the attempt has been told to write a checkpoint and end, if it has been."""
    eviction_requested_at: Mapped[datetime | None] = mapped_column("give_way_at")
    secondary_error: Mapped[Notice | None] = mapped_column("echo")
    """The first report that the rabit group broke, used only if no rank reports the real cause."""
    secondary_error_at: Mapped[datetime | None] = mapped_column("echo_at")
    outcome: Mapped[str | None]
    """Once the attempt has ended: `succeeded`, or the code of the cause that ended it."""
    charged: Mapped[bool] = mapped_column(default=False)
    """Whether the restart after this attempt counts against the job's `max_restarts`."""

    started_at: Mapped[datetime]
    dispatched_at: Mapped[datetime | None]
    """When all the ranks had been sent to the broker. The join timeout counts from this time."""
    training_since: Mapped[datetime | None]
    """When the ranks first reported that they had loaded their data."""
    progressed_at: Mapped[datetime | None] = mapped_column("stepped_at")
    """When a rank last reported progress, such as joining, loading or finishing a round."""
    longest_round_seconds: Mapped[float | None]
    """The longest wait for a round's scores so far. It sets the deadline of a round on GPUs."""
    ended_at: Mapped[datetime | None]
    restarted_at: Mapped[datetime | None]
    """When the attempt ended, if its job was to restart afterwards. Otherwise None."""

    job: Mapped[Job] = relationship(back_populates="attempts")
    ranks: Mapped[list["Rank"]] = relationship(back_populates="attempt", order_by="Rank.number")


class Rank(Base):
    """One process of an attempt's gang, which reserves worker resources until `released_at`."""

    __tablename__ = "ranks"
    __table_args__ = (
        UniqueConstraint("attempt_id", "number"),
        _partial_index("held_ranks", "worker", "released_at IS NULL"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[int] = serial_key()
    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id", ondelete="CASCADE"))
    number: Mapped[int]
    """The rank's number within its gang, counted from 0."""
    worker: Mapped[str]
    incarnation: Mapped[str]
    """The `Worker.incarnation` that the rank was placed on. No other process may claim the rank."""
    cpus: Mapped[int]
    gpu: Mapped[str | None]
    """The UUID of the rank's GPU, if it has one."""
    gpu_share: Mapped[int | None]
    """The units of that GPU that the rank reserves, or None for all. See `common/gpu_shares.py`."""
    memory_bytes: Mapped[int]
    pid: Mapped[int | None]
    device: Mapped[str | None]
    rows: Mapped[int | None]
    reports_recorded: Mapped[int] = mapped_column(default=0, server_default="0")
    """How many of the rank's reports are recorded. A different count on the worker reveals a
    repeated batch, or a failover that lost some commits."""
    is_handed_over: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Whether the rank took over an earlier rank's reservation. See `scheduling/handover.py`."""

    sent_at: Mapped[datetime | None]
    """When the rank's id was last sent to its worker through the broker."""
    claimed_at: Mapped[datetime | None]
    joined_at: Mapped[datetime | None]
    released_at: Mapped[datetime | None]
    """When the reservation ended. For a claimed rank, not until it exits or its worker is gone."""

    attempt: Mapped[Attempt] = relationship(back_populates="ranks")


class Worker(Base):
    """A registered worker. A worker that restarts under the same name reuses its row."""

    __tablename__ = "workers"
    __table_args__ = NEVER_REUSE_IDS

    seq: Mapped[int] = serial_key()
    name: Mapped[str] = mapped_column(unique=True)
    incarnation: Mapped[str]
    """An id that is new each time the worker's process starts. It also names the Celery queue."""
    state: Mapped[WorkerState] = mapped_column(text_enum(WorkerState))
    draining: Mapped[bool]
    """Whether the worker's ranks are being evicted, and no new ranks are placed on it."""
    drained_by_operator: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Whether the drain was requested through the API, in which case it outlasts a restart."""
    leaving: Mapped[bool]
    """Whether the worker has been told to shut down, in which case its drain cannot be undone."""
    host: Mapped[str]
    pid: Mapped[int]
    cpus: Mapped[int]
    gpus: Mapped[list[Gpu]] = mapped_column(TypedJson(list[Gpu]))
    memory_bytes: Mapped[int]
    prepare_slots: Mapped[int]
    """How many jobs the worker may prepare at once, in addition to running ranks."""
    xgboost_version: Mapped[str]
    deferring_incarnation: Mapped[str] = mapped_column(default="", server_default="")
    """The last incarnation that could run a trial that has skipped preparing.

    A flag would stay set if an older worker, which does not know this column, took the same name.
    """
    joined_pool: Mapped[str] = mapped_column(default="", server_default="")
    pool_incarnation: Mapped[str] = mapped_column(default="", server_default="")
    """The incarnation that set `joined_pool`. Read `pool`, which allows for older workers."""
    registered_at: Mapped[datetime | None]
    heartbeat_at: Mapped[datetime]
    activity: Mapped[dict[int, Activity]] = mapped_column(TypedJson(dict[int, Activity]))
    """Each rank's activity, by rank id. Stored here so that a heartbeat locks only one row."""

    @hybrid_property
    def reads_deferred_plans(self) -> bool:
        return self.deferring_incarnation == self.incarnation

    @hybrid_property
    def knows_pools(self) -> bool:
        return self.pool_incarnation == self.incarnation

    @hybrid_property
    def pool(self) -> str:
        return self.joined_pool if self.knows_pools else DEFAULT_POOL

    @pool.inplace.setter
    def _set_pool(self, name: str) -> None:
        self.joined_pool = name

    @pool.inplace.expression
    @classmethod
    def _pool_expression(cls) -> ColumnElement[str]:
        return case((cls.knows_pools, cls.joined_pool), else_=DEFAULT_POOL)


class PoolRecord(Base):
    """A pool that is declared, or that has had workers. See `cluster/pool_records.py`."""

    __tablename__ = "pools"

    name: Mapped[str] = mapped_column(primary_key=True)
    declared_size: Mapped[WorkerSize | None] = mapped_column(TypedJson(WorkerSize))
    min_workers: Mapped[int] = mapped_column(default=0)
    max_workers: Mapped[int | None]
    confirmed_at: Mapped[datetime | None]
    """When a replica last found that its own settings have this declaration."""
    resized_at: Mapped[datetime | None]
    """When `declared_size` last changed from one size to another."""
    seen_size: Mapped[WorkerSize | None] = mapped_column(TypedJson(WorkerSize))
    """What the pool's last workers really offered, which overrides `declared_size`."""
    seen_at: Mapped[datetime | None]


class WorkerFault(Base):
    """A rank's failure that may be its worker's fault. See `execution/worker_faults.py`."""

    __tablename__ = "worker_faults"

    id: Mapped[int] = serial_key()
    worker: Mapped[str]
    job_id: Mapped[str]
    cause: Mapped[Notice]
    at: Mapped[datetime]


class ExitingRank(Base):
    """The reservation of a deleted job's rank, kept until the rank's process has exited."""

    __tablename__ = "exiting_ranks"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    """The id of the deleted `Rank` row."""
    project: Mapped[str]
    worker: Mapped[str]
    incarnation: Mapped[str]
    cpus: Mapped[int]
    gpu: Mapped[str | None]
    gpu_share: Mapped[int | None]
    memory_bytes: Mapped[int]
    deleted_at: Mapped[datetime]


class RoundScores(Base):
    """A job's evaluation scores after one boosting round."""

    __tablename__ = "round_scores"

    job_id: Mapped[str] = _job_id(primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    scores: Mapped[Scores] = mapped_column(JSON)


class Checkpoint(Base):
    __tablename__ = "checkpoints"

    job_id: Mapped[str] = _job_id(primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int]
    """The number of the attempt that wrote it, or 0 if a resumed job inherited the checkpoint."""
    booster: Mapped[StoredBooster] = mapped_column(TypedJson(StoredBooster))
    created_at: Mapped[datetime]


class PredictionPart(Base):
    """A finished part of a predict job's output, which is kept when the job restarts."""

    __tablename__ = "prediction_parts"

    job_id: Mapped[str] = _job_id(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int]
    part: Mapped[OutputPart] = mapped_column(TypedJson(OutputPart))


class Sweep(Base):
    """The state of a tune job. The row is created when the job has been prepared."""

    __tablename__ = "sweeps"

    job_id: Mapped[str] = _job_id(primary_key=True)
    goal: Mapped[Goal] = mapped_column(TypedJson(Goal))
    revision: Mapped[int] = mapped_column(default=0)
    """Counts changes, so that the tuner can discard a step that it based on an old snapshot."""
    refit_id: Mapped[str | None]
    """The id of the job that retrains the best trial, once that job has been launched."""
    wanted_jobs: Mapped[int | None]
    """How many jobs the sweep would now run at once, if there were workers for them."""
    trial_demand: Mapped[Demand | None] = mapped_column(TypedJson(Demand))
    """The demand of its latest trial's job, which stands for those that it has yet to launch."""


class Trial(Base):
    """One trial of a sweep. `job_id` is the id of the sweep's tune job."""

    __tablename__ = "trials"

    job_id: Mapped[str] = _job_id(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    record: Mapped[TrialRecord] = mapped_column(TypedJson(TrialRecord))


class Event(Base):
    """An entry in a job's history, such as a change of state."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[int] = serial_key()
    job_id: Mapped[str] = _job_id()
    at: Mapped[datetime]
    notice: Mapped[Notice]
    from_state: Mapped[JobState | None]
    state: Mapped[JobState]
    attempt: Mapped[int | None]
    key_id: Mapped[str | None]
    """The id of the API key whose request caused the event, if any."""


class LogLine(Base):
    __tablename__ = "log_lines"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[int] = serial_key()
    job_id: Mapped[str] = _job_id()
    at: Mapped[datetime]
    attempt: Mapped[int | None]
    rank: Mapped[int | None]
    message: Mapped[str]


class Garbage(Base):
    """A folder of objects that no other row refers to, and that the cleaner has yet to delete."""

    __tablename__ = "garbage"

    id: Mapped[int] = serial_key()
    prefix: Mapped[str]
    not_before: Mapped[datetime]


class Notification(Base):
    """A notification on SQLite, which has no NOTIFY. See `db/notifications.py`."""

    __tablename__ = "signals"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[int] = serial_key()
    topic: Mapped[str]
