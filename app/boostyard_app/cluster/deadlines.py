"""When an open attempt has waited too long. XGBoost's own timeouts are not relied on."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from boostyard.views import Notice

SECONDARY_ERROR_GRACE = timedelta(seconds=1)


@dataclass(frozen=True)
class Limits:
    join: float
    progress: float
    step: float
    eviction: float


@dataclass(frozen=True)
class RankStatus:
    display_name: str
    """How a message names it."""
    joined: bool
    heartbeat_at: datetime
    idle_seconds: float = 0
    suspended_seconds: float = 0


@dataclass(frozen=True)
class AttemptStatus:
    ranks: Sequence[RankStatus]
    dispatched_at: datetime | None = None
    progressed_at: datetime | None = None
    run_deadline: datetime | None = None
    eviction: Notice | None = None
    eviction_requested_at: datetime | None = None
    secondary_error: Notice | None = None
    secondary_error_at: datetime | None = None


def timeout_cause(
    attempt: AttemptStatus, limits: Limits, now: datetime, monitored_since: datetime
) -> Notice | None:
    """Return why the attempt must end now, if it must."""

    def exceeded(since: datetime | None, limit: float) -> bool:
        # While nobody watched, the ranks may have been unable to report.
        return since is not None and (now - max(since, monitored_since)).total_seconds() > limit

    if attempt.run_deadline and now > attempt.run_deadline:
        message = "The job ran for longer than its timeout_seconds. Resume it to go on."
        return Notice(code="run_timeout", message=message)

    # An echo stands only once every worker has spoken since, and had no better cause to give.
    if attempt.secondary_error_at and all(
        rank.heartbeat_at > attempt.secondary_error_at + SECONDARY_ERROR_GRACE
        for rank in attempt.ranks
    ):
        return attempt.secondary_error

    if exceeded(attempt.eviction_requested_at, limits.eviction):
        return attempt.eviction

    if absent := [rank.display_name for rank in attempt.ranks if not rank.joined]:
        if not exceeded(attempt.dispatched_at, limits.join):
            return None
        return Notice(
            code="join_timeout",
            message=f"After {limits.join:g} s, these had not joined: {', '.join(absent)}. Check "
            "that the workers reach the broker and each other (--advertise-host), or raise "
            "BOOSTYARD_JOIN_TIMEOUT_SECONDS.",
        )

    if exceeded(attempt.progressed_at, limits.progress):
        for rank in attempt.ranks:
            if rank.suspended_seconds > limits.progress:
                return _no_progress(f"The process of {rank.display_name} was frozen", limits)
        if all(rank.idle_seconds > limits.progress for rank in attempt.ranks):
            return _no_progress("No rank computed, read or wrote anything", limits)

    if exceeded(attempt.progressed_at, limits.step):
        return Notice(
            code="step_timeout",
            message=f"Preparing, loading or one round took over {limits.step:g} s. Give the job "
            "more resources, or raise BOOSTYARD_STEP_TIMEOUT_SECONDS.",
        )
    return None


def _no_progress(what: str, limits: Limits) -> Notice:
    message = f"{what} for {limits.progress:g} s (BOOSTYARD_PROGRESS_TIMEOUT_SECONDS)."
    return Notice(code="no_progress", message=message)
