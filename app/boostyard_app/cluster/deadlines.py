"""When an open attempt has waited too long. XGBoost's own timeouts are not relied on."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from boostyard.views import Notice

ECHO_GRACE = timedelta(seconds=1)


@dataclass(frozen=True)
class Limits:
    join: float
    progress: float
    step: float
    give_way: float


@dataclass(frozen=True)
class RankStatus:
    title: str
    """How a message names it."""
    joined: bool
    heartbeat_at: datetime
    idle_seconds: float = 0
    suspended_seconds: float = 0


@dataclass(frozen=True)
class AttemptStatus:
    ranks: Sequence[RankStatus]
    dispatched_at: datetime | None = None
    stepped_at: datetime | None = None
    run_deadline: datetime | None = None
    give_way: Notice | None = None
    give_way_at: datetime | None = None
    echo: Notice | None = None
    echo_at: datetime | None = None


def overdue(
    attempt: AttemptStatus, limits: Limits, now: datetime, watched_since: datetime
) -> Notice | None:
    """Return why the attempt must end now, if it must."""

    def exceeded(since: datetime | None, limit: float) -> bool:
        # While nobody watched, the ranks may have been unable to report.
        return since is not None and (now - max(since, watched_since)).total_seconds() > limit

    if attempt.run_deadline and now > attempt.run_deadline:
        message = "The job ran for longer than its timeout_seconds. Resume it to go on."
        return Notice(code="run_timeout", message=message)

    # An echo stands only once every worker has spoken since, and had no better cause to give.
    if attempt.echo_at and all(
        rank.heartbeat_at > attempt.echo_at + ECHO_GRACE for rank in attempt.ranks
    ):
        return attempt.echo

    if exceeded(attempt.give_way_at, limits.give_way):
        return attempt.give_way

    if absent := [rank.title for rank in attempt.ranks if not rank.joined]:
        if not exceeded(attempt.dispatched_at, limits.join):
            return None
        return Notice(
            code="join_timeout",
            message=f"After {limits.join:g} s, these had not joined: {', '.join(absent)}. Check "
            "that the workers reach the broker and each other (--advertise-host), or raise "
            "BOOSTYARD_JOIN_TIMEOUT_SECONDS.",
        )

    if exceeded(attempt.stepped_at, limits.progress):
        for rank in attempt.ranks:
            if rank.suspended_seconds > limits.progress:
                return _no_progress(f"The process of {rank.title} was frozen", limits)
        if all(rank.idle_seconds > limits.progress for rank in attempt.ranks):
            return _no_progress("No rank computed, read or wrote anything", limits)

    if exceeded(attempt.stepped_at, limits.step):
        return Notice(
            code="step_timeout",
            message=f"Preparing, loading or one round took over {limits.step:g} s. Give the job "
            "more resources, or raise BOOSTYARD_STEP_TIMEOUT_SECONDS.",
        )
    return None


def _no_progress(what: str, limits: Limits) -> Notice:
    message = f"{what} for {limits.progress:g} s (BOOSTYARD_PROGRESS_TIMEOUT_SECONDS)."
    return Notice(code="no_progress", message=message)
