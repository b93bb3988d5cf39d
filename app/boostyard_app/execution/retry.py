"""Whether a job goes on after an attempt ended early, and how soon."""

from dataclasses import dataclass

EVICTIONS = frozenset({"preempted", "drained"})

RETRYABLE = frozenset(
    {
        "rank_lost",
        "tracker_lost",
        "worker_lost",
        "worker_disconnected",
        "group_broken",
        "join_timeout",
        "no_progress",
        "step_timeout",
        "out_of_memory",
        "storage_unavailable",
    }
)
"""Another try may go better. Any other error is in the data or the spec, and would come again."""

FIRST_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 30.0


@dataclass(frozen=True)
class Restart:
    charged: bool
    delay_seconds: float


def decide(code: str, *, excused: bool, restarts_used: int, max_restarts: int) -> Restart | None:
    """Return how to restart, or None to fail the job. An `excused` mishap is not charged."""
    if code in EVICTIONS or (code in RETRYABLE and excused):
        return Restart(charged=False, delay_seconds=0)
    if code not in RETRYABLE or restarts_used >= max_restarts:
        return None
    delay = FIRST_BACKOFF_SECONDS * 4 ** min(restarts_used, 8)
    return Restart(charged=True, delay_seconds=min(delay, MAX_BACKOFF_SECONDS))
