"""Deciding when an open attempt has timed out.

`timeout_cause` is a pure function, and `reconciler.py` applies its result. Boostyard does not rely
on XGBoost's own timeouts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from boostyard.views import Notice

SECONDARY_ERROR_GRACE = timedelta(seconds=1)
"""The time that workers get to report the real error after a group breaks. Only a heartbeat sent
after this grace period shows that a worker has no such error to report."""

GPU_ROUND_FACTOR = 10
"""A round on GPUs may take this many times as long as the attempt's longest round so far."""


@dataclass(frozen=True)
class Limits:
    """The timeouts that apply to every attempt, in seconds."""

    join: float
    """How long all the ranks may take to join, after the attempt is dispatched."""
    progress: float
    """How long one rank may be suspended, or all ranks may be idle, while there is no progress."""
    step: float
    """How long preparing, loading or one round may take, however busy the ranks are."""
    first_gpu_round: float
    """How long an attempt's first round on GPUs may take."""
    gpu_round: float
    """How long any later round on GPUs may take, however fast the earlier rounds were."""
    eviction: float
    """How long an attempt that is being evicted may take to write a checkpoint and end."""


@dataclass(frozen=True)
class RankStatus:
    """What is known about one rank, partly from the last heartbeat of its worker."""

    display_name: str
    """The name of the rank in error messages."""
    joined: bool
    heartbeat_at: datetime
    """When the rank's worker last sent a heartbeat."""
    idle_seconds: float = 0
    """How long the rank has gone without using the CPU or waiting for storage."""
    suspended_seconds: float = 0
    """How long the rank's process has been suspended, for example by SIGSTOP."""


@dataclass(frozen=True)
class AttemptStatus:
    """The facts about an open attempt that its timeouts depend on. See also `tables.Attempt`."""

    ranks: Sequence[RankStatus]
    dispatched_at: datetime | None = None
    progressed_at: datetime | None = None
    is_training_on_gpus: bool = False
    longest_round_seconds: float | None = None
    run_deadline: datetime | None = None
    """When the job will have used up its `timeout_seconds`."""
    eviction: Notice | None = None
    eviction_requested_at: datetime | None = None
    secondary_error: Notice | None = None
    secondary_error_at: datetime | None = None


def timeout_cause(
    attempt: AttemptStatus, limits: Limits, now: datetime, monitored_since: datetime
) -> Notice | None:
    """Return the reason why the attempt must end now, or None if the attempt may continue.

    `monitored_since` is the time since which the reconciler has run without interruption.
    """

    def exceeded(since: datetime | None, limit: float) -> bool:
        # Time before `monitored_since` does not count, because the outage that interrupted the
        # reconciler may also have kept the ranks from reporting.
        return since is not None and (now - max(since, monitored_since)).total_seconds() > limit

    if attempt.run_deadline and now > attempt.run_deadline:
        message = "The job ran for longer than its timeout_seconds. Resume it to go on."
        return Notice(code="run_timeout", message=message)

    # Blame the broken group only after every worker has sent a later heartbeat without reporting
    # the real error.
    if attempt.secondary_error_at and all(
        rank.heartbeat_at > attempt.secondary_error_at + SECONDARY_ERROR_GRACE
        for rank in attempt.ranks
    ):
        return attempt.secondary_error

    if exceeded(attempt.eviction_requested_at, limits.eviction):
        return attempt.eviction

    if unjoined := [rank.display_name for rank in attempt.ranks if not rank.joined]:
        if not exceeded(attempt.dispatched_at, limits.join):
            return None
        return Notice(
            code="join_timeout",
            message=f"After {limits.join:g} s, these had not joined: {', '.join(unjoined)}. Check "
            "that the workers reach the broker and each other (--advertise-host), or raise "
            "BOOSTYARD_JOIN_TIMEOUT_SECONDS.",
        )

    if exceeded(attempt.progressed_at, limits.progress):
        for rank in attempt.ranks:
            if rank.suspended_seconds > limits.progress:
                return _no_progress(f"The process of {rank.display_name} was frozen", limits)
        if all(rank.idle_seconds > limits.progress for rank in attempt.ranks):
            return _no_progress("No rank computed, read or wrote anything", limits)

    # A rank that waits for a hung GPU or for NCCL spins, so it never counts as idle.
    if attempt.is_training_on_gpus:
        longest = attempt.longest_round_seconds
        if longest is None:
            limit, setting = limits.first_gpu_round, "FIRST_GPU_ROUND"
        else:
            limit, setting = max(limits.gpu_round, GPU_ROUND_FACTOR * longest), "PROGRESS"
        if exceeded(attempt.progressed_at, limit):
            return Notice(
                code="round_timeout",
                message=f"A round took over {limit:.0f} s, so a GPU or NCCL has probably hung. If "
                f"rounds really take that long, raise BOOSTYARD_{setting}_TIMEOUT_SECONDS.",
            )

    if exceeded(attempt.progressed_at, limits.step):
        return Notice(
            code="step_timeout",
            message=f"Preparing, loading or one round took over {limits.step:g} s. Give the job "
            "more resources, or raise BOOSTYARD_STEP_TIMEOUT_SECONDS.",
        )
    return None


def _no_progress(symptom: str, limits: Limits) -> Notice:
    message = f"{symptom} for {limits.progress:g} s (BOOSTYARD_PROGRESS_TIMEOUT_SECONDS)."
    return Notice(code="no_progress", message=message)
