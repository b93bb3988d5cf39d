"""The one table of legal moves between a job's states."""

from boostyard.views import JobState

LEGAL_TRANSITIONS: dict[JobState | None, frozenset[JobState]] = {
    # A resumed job has its plan already, so it starts in the queue.
    None: frozenset({JobState.PREPARING, JobState.QUEUED}),
    JobState.PREPARING: frozenset({JobState.QUEUED, JobState.FAILED, JobState.CANCELLED}),
    JobState.QUEUED: frozenset({JobState.RUNNING, JobState.FAILED, JobState.CANCELLED}),
    JobState.RUNNING: frozenset(
        {JobState.QUEUED, JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED}
    ),
    JobState.SUCCEEDED: frozenset(),
    JobState.FAILED: frozenset(),
    JobState.CANCELLED: frozenset(),
}


class IllegalTransition(AssertionError):
    """A bug: whoever moves a job holds its lock, and has seen its state."""


def check_transition(source: JobState | None, target: JobState) -> None:
    if target not in LEGAL_TRANSITIONS[source]:
        raise IllegalTransition(f"A job cannot move from {source} to {target}")
