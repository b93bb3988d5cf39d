"""Types that the database stores as JSON, and groups of job states that several features query.

The types are defined here, and not with the features that use them, because `db/tables.py` must
import them.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict

from boostyard import views
from boostyard.views import JobState

WAITING = (JobState.PREPARING, JobState.QUEUED)
UNFINISHED = tuple(state for state in JobState if not state.is_final)


class Footprint(BaseModel):
    """An estimate of the memory that a job's ranks need, in bytes."""

    own: int
    """The host memory that each rank needs, however many ranks there are."""
    shared: int
    """The host memory for the job's data, which is divided equally between the ranks."""
    shared_on_gpu: int = 0
    """The GPU memory for the job's data, which is divided equally between the ranks."""
    own_on_gpu: int = 0
    """The GPU memory that each rank needs besides CUDA's own, however many ranks there are."""
    worst_case: int = 0
    """The part of `own` that only trees of the largest possible size would need."""

    def per_rank(self, ranks: int) -> int:
        """Return the host memory that each rank needs in a gang of this many ranks."""
        return self.own + self.shared // ranks


class Demand(BaseModel):
    """What the scheduler sizes a prepared job's gang from: requested resources and data size.

    A resource is None if the spec leaves it at `"auto"`. `cpus`, `gpus` and `memory` are per rank,
    and `memory` is in bytes.
    """

    ranks: int | None
    min_ranks: int | None
    """The fewest ranks that the job may start with, or None if the spec gives no minimum."""
    cpus: int | None
    gpus: int
    gpu_share: int | None = None
    """The units of its GPU that are enough for the job. An older scheduler gives it all of one."""
    memory: int | None
    external_memory: bool | None
    in_memory: Footprint
    """The job's memory estimate without XGBoost's external memory."""
    on_disk: Footprint
    """The job's memory estimate with XGBoost's external memory."""
    rows: int
    row_cells: int
    """See `DataSize.row_cells`."""


class TrialRoom(BaseModel):
    """What the cluster offers the jobs of one sweep's trials."""

    free_gangs: int
    """How many more of the jobs would fit in the free resources and the quota."""
    resources: dict[str, int]
    """The values that replace `"auto"` in each job's `resources`, so that jobs run side by side."""
    can_skip_preparing: bool
    """Whether a job has one rank, and every worker is new enough for a deferred plan."""
    gpu_share: int | None = None
    """The units of a GPU for each job, if the jobs are to share GPUs by default."""


class TrialRecord(BaseModel):
    """One trial of a sweep: the fields of `views.Trial`, and the state that Optuna needs."""

    # A newer replica's fields must survive when this replica writes the record back.
    model_config = ConfigDict(extra="allow")

    number: int
    params: dict[str, Any]
    state: str = "running"
    """`running` until the trial ends. `queued` is not stored, but derived from its jobs."""
    score: float | None = None
    fold_scores: list[float | None] | None = None
    spread: float | None = None
    rounds: int | None = None
    pruned_round: int | None = None
    seconds: float = 0
    error: views.Notice | None = None
    job_ids: list[str] = []

    draw: dict[str, Any]
    """`params` as Optuna sampled them. A `choice` dimension holds an index instead of a value."""
    rungs: dict[int, float | None] = {}
    """The score of the trial's first job at each rung that the pruner has judged.

    A rung is a number of boosting rounds after which the trial may be pruned.
    """
    pruner_notes: dict[str, Any] = {}
    """The state that Optuna's pruner keeps in the trial's `system_attrs`."""
    is_stopping: bool = False
    """Whether the trial was pruned and its jobs may still add to its `rounds` and `seconds`."""
    calibration: views.Calibration | None = None
    threshold: float | None = None
    """The mean calibration and threshold of a succeeded trial's jobs, for its refit."""
    is_baseline: bool = False
    """Whether the trial only scores XGBoost's defaults, and cannot win.

    It cannot win if it leaves out parameters that the user has fixed.
    """
    is_partial: bool = False
    """Whether the trial was scored before it had run all its folds or rounds."""
    is_out_of_time: bool = False
    """Whether a preset's budget cancelled the trial, as opposed to a user."""
    refit_id: str | None = None
    """The trial's refit, if a preset averages it with that of the best trial."""

    @property
    def follows_jobs(self) -> bool:
        """Whether the tuner must still update the trial from its jobs."""
        return self.state == "running" or self.is_stopping

    @property
    def scored_job_ids(self) -> list[str]:
        """The jobs whose scores make the score of a trial that has succeeded."""
        return self.job_ids[: len(self.fold_scores or [self.score])]

    def view(self) -> views.Trial:
        return views.Trial(**self.model_dump(include=set(views.Trial.model_fields)))
