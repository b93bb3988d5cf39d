"""The restart policy: whether a job restarts after an attempt ends early, and how soon."""

from dataclasses import dataclass

EVICTIONS = frozenset({"preempted", "drained", "shared_gpu_full"})
"""The causes that are the service's own doing, and not a fault. The job always restarts."""

WORKER_FAULTS = frozenset({"worker_disk_failed", "gpu_failed", "gpu_unavailable"})
"""The errors that are known to be the worker's fault, and not the job's."""
MAX_EXCUSED_WORKER_FAULTS = 3
"""Later worker faults are charged, because a job that is too big for any disk must still fail."""

RETRYABLE = WORKER_FAULTS | frozenset(
    {
        "rank_lost",
        "tracker_lost",
        "worker_lost",
        "worker_disconnected",
        "group_broken",
        "join_timeout",
        "no_progress",
        "step_timeout",
        "round_timeout",
        "reports_lost",
        "out_of_memory",
        "storage_unavailable",
    }
)
"""The transient errors. Any other error is expected to recur, so it fails the job."""

WORKER_TOO_OLD = "format_newer"

FIRST_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 30.0


@dataclass(frozen=True)
class Restart:
    charged: bool
    """Whether the restart counts against the job's `max_restarts`."""
    delay_seconds: float


def decide(code: str, *, excused: bool, restarts_used: int, max_restarts: int) -> Restart | None:
    """Return how to restart after an attempt ended with `code`, or None to fail the job.

    An eviction restarts the job at once and is not charged. So does a transient error, or a worker
    that is too old for the job, if it is `excused`. Any other transient error is charged, and
    restarts the job after an exponential backoff.
    """
    if code in EVICTIONS or (excused and (code in RETRYABLE or code == WORKER_TOO_OLD)):
        return Restart(charged=False, delay_seconds=0)
    if code not in RETRYABLE or restarts_used >= max_restarts:
        return None
    delay = FIRST_BACKOFF_SECONDS * 4 ** min(restarts_used, 8)
    return Restart(charged=True, delay_seconds=min(delay, MAX_BACKOFF_SECONDS))
