"""The snapshot of a sweep from which its next step is decided, and that step."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from boostyard.specs import TrainSpec, TuneSpec
from boostyard.views import Calibration, JobState, Notice
from boostyard_app.common.messages import Goal
from boostyard_app.common.records import TrialRecord, TrialRoom

AVERAGING_TOLERANCE = 0.04
"""A trial is averaged with the best only if its error is at most this much higher."""
SECONDS_AHEAD = 1
TRIALS_TIMED = 10
MOST_AHEAD_PER_JOB = 5
"""A limit for each running job, because the next trials may be far slower than the last ones."""


@dataclass(frozen=True)
class Child:
    """What a sweep needs to know about one of its child jobs."""

    state: JobState
    error: Notice | None = None
    score: float | None = None
    rounds: int = 0
    """The rounds in the job's model, or the rounds trained so far if it has no model yet."""
    seconds: float = 0
    rungs: Mapping[int, float | None] = field(default_factory=dict)
    """The job's score at each rung that it has reached. Only read for a trial's first job."""
    calibration: Calibration | None = None
    threshold: float | None = None
    stop_requested: bool = False


@dataclass(frozen=True)
class Snapshot:
    """The state of a sweep at one moment, from which its next step is decided."""

    spec: TuneSpec
    """The spec that the trials follow. With a preset, its recipe has been applied."""
    goal: Goal
    trials: list[TrialRecord]
    children: Mapping[str, Child]
    """By job id: the jobs that trials follow, the refits, and any other unfinished child."""
    refit_id: str | None
    room: TrialRoom
    stop_requested: bool
    is_overdue: bool = False
    """Whether the sweep has run for longer than its `timeout_seconds`."""
    refit_spec: TuneSpec | None = None
    """With a preset, the spec that the refits follow in place of `spec`."""
    budget_spent: float = 0
    """How many seconds of `budget_seconds` have passed."""

    @property
    def ranked(self) -> list[TrialRecord]:
        """The trials that could become the sweep's model, best first, or earliest in a tie."""
        sign = -1 if self.goal.maximize else 1
        scored = [each for each in self.trials if each.score is not None and not each.is_baseline]
        return sorted(scored, key=lambda trial: sign * (trial.score or 0))

    @property
    def best(self) -> TrialRecord | None:
        return next(iter(self.ranked), None)

    @property
    def finalists(self) -> list[TrialRecord]:
        """The best trial, which must exist, and then any that a preset should average with it."""
        leaders = self.ranked[: self.goal.recipe.averaged if self.goal.recipe else 1]
        best = leaders[0].score or 0
        # The error of a metric such as AUC is its distance from 1.
        margin = AVERAGING_TOLERANCE * abs(1 - best if self.goal.maximize else best)
        return [trial for trial in leaders if abs((trial.score or 0) - best) <= margin]

    def count_of(self, *states: JobState) -> int:
        """Return how many of the sweep's jobs are in one of these unfinished states."""
        return sum(child.state in states for child in self.children.values())

    @property
    def jobs_per_second(self) -> float:
        """How fast the running jobs are ending, judged by the latest trials that have succeeded."""
        latest = [trial for trial in self.trials if trial.state == "succeeded"][-TRIALS_TIMED:]
        seconds = sum(trial.seconds for trial in latest)
        jobs = sum(len(trial.job_ids) for trial in latest)
        return max(1, self.count_of(JobState.RUNNING)) * jobs / seconds if seconds else 0

    @property
    def jobs_ahead(self) -> int:
        """How many more jobs to keep waiting, so that short ones need not wait for the tuner.

        TPE gets none, because it chooses better the later it is asked.
        """
        if self.spec.search == "tpe" or not self.room.can_skip_preparing:
            return 0
        most = MOST_AHEAD_PER_JOB * max(1, self.count_of(JobState.RUNNING))
        return min(most, int(self.jobs_per_second * SECONDS_AHEAD))

    @property
    def refit_ids(self) -> list[str]:
        """The ids of all refits that have been launched."""
        return list(filter(None, [self.refit_id, *(trial.refit_id for trial in self.trials)]))


@dataclass
class Step:
    """The changes for the tuner to apply to a sweep. An empty step changes nothing."""

    trials: dict[int, TrialRecord] = field(default_factory=dict)
    """The trials that are new or changed, by number."""
    launches: dict[str, TrainSpec] = field(default_factory=dict)
    """The child jobs to create, by their new ids."""
    prunes: list[str] = field(default_factory=list)
    """The ids of the unfinished jobs of pruned trials."""
    cancels: list[str] = field(default_factory=list)
    """The ids of the unfinished jobs of trials that failed or were cancelled."""
    stops: list[str] = field(default_factory=list)
    """The ids of running jobs that must finish now, because the budget is running out."""
    refit_id: str | None = None
    """Set when this step launches the best trial's refit."""
    averaged: list[str] = field(default_factory=list)
    """The ids of the finished refits whose models that refit averages with its own."""
    failure: Notice | None = None
    """Set when the sweep fails."""
    winner_id: str | None = None
    """Set when the sweep succeeds: the id of the job whose model becomes the sweep's model."""

    @property
    def refit_ids(self) -> list[str]:
        """The ids of the refits among `launches`, and perhaps of some earlier ones."""
        of_trials = (trial.refit_id for trial in self.trials.values())
        return list(filter(None, [self.refit_id, *of_trials]))
