"""The legal transitions between a job's states."""

from boostyard.views import JobState

LEGAL_TRANSITIONS: dict[JobState | None, frozenset[JobState]] = {
    # None is the state of a job that is being created. A resumed job has the original's plan, and
    # most trials have their sweep's, so they skip preparing and start in the queue.
    None: frozenset({JobState.PREPARING, JobState.QUEUED}),
    # Only an inspect job succeeds while it is preparing, because reading its data is all its work.
    JobState.PREPARING: frozenset(
        {JobState.QUEUED, JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED}
    ),
    JobState.QUEUED: frozenset({JobState.RUNNING, JobState.FAILED, JobState.CANCELLED}),
    JobState.RUNNING: frozenset(
        {JobState.QUEUED, JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED}
    ),
    JobState.SUCCEEDED: frozenset(),
    JobState.FAILED: frozenset(),
    JobState.CANCELLED: frozenset(),
}


class IllegalTransition(AssertionError):
    """Raised for a transition that `LEGAL_TRANSITIONS` does not list.

    This always means a bug and never a race, because a caller holds the job's row lock and has read
    the job's state before changing it.
    """


def check_transition(source: JobState | None, target: JobState) -> None:
    if target not in LEGAL_TRANSITIONS[source]:
        raise IllegalTransition(f"A job cannot move from {source} to {target}")
