"""Waiting for jobs and inspecting them through the API.

The `cluster` argument can be anything with a `client`, such as a `Membership`, except in
`failure_of` and `all_cpus_reserved`, which need a `Cluster`.
"""

from contextlib import contextmanager

import pytest

from boostyard import JobFailed
from tests.support.tables import numbers, put_frame, spec_for
from tests.support.waiting import until

ENDLESS = 100_000
"""A number of rounds so large that the job runs until the test ends it."""


def failure_of(cluster, spec):
    """Submit `spec`, assert that the job fails, and return the failed job."""
    with pytest.raises(JobFailed) as failed:
        cluster.train(spec)
    return failed.value.job


def wait_for(cluster, job, condition, what):
    """Poll `job` until `condition(job)` is true, and return the job as it then is.

    The test fails at once if the job ends first. `what` names the condition in the failure message.
    """

    def reached():
        latest = cluster.client.job(job.id)
        has_happened = condition(latest)
        assert has_happened or not latest.state.is_final, (
            f"{latest.state} before {what}: {latest.error}"
        )
        return has_happened and latest

    return until(reached, what)


def wait_for_round(cluster, job, round=1, attempt=1):
    """Wait until the job is running `attempt`, or a later one, and has trained `round` rounds.

    The running attempt must have trained a round itself: rounds restored from a checkpoint are not
    enough. Returns the job as it then is.
    """

    def has_trained(latest):
        if len(latest.attempts) < attempt or latest.attempts[-1].ended_at:
            return False
        return latest.progress.done >= max(round, latest.attempts[-1].start_round + 1)

    return wait_for(cluster, job, has_trained, f"round {round} of attempt {attempt}")


def wait_for_reason(cluster, job, code):
    """Wait until the job's reason for waiting has `code`, and return the job."""
    return wait_for(cluster, job, lambda latest: latest.reason and latest.reason.code == code, code)


@contextmanager
def all_cpus_reserved(cluster):
    """Reserve every CPU with an endless job, so that other jobs prepare and then stay queued.

    Yields the endless job, and cancels it on exit.
    """
    cpus = sum(worker.cpus for worker in cluster.alive_workers().values())
    blocker = cluster.client.submit(
        spec_for(put_frame(cluster, numbers()), ranks=cpus, rounds=ENDLESS)
    )
    try:
        yield wait_for_round(cluster, blocker)
    finally:
        cluster.client.cancel(blocker.id)


def warnings_of(job):
    """Return the job's warning messages by code. Messages with the same code are joined.

    `no_validation` is left out, because most tests hold out no rows and so all get it.
    """
    by_code = {}
    for warning in job.warnings:
        if warning.code == "no_validation":
            continue
        by_code[warning.code] = f"{by_code.get(warning.code, '')} {warning.message}".strip()
    return by_code


def outcomes(job):
    """Return how each attempt ended, oldest first. An attempt that is still running gives None."""
    return [attempt.outcome for attempt in job.attempts]


def children_of(cluster, job):
    """Return the jobs that a sweep has launched, oldest first."""
    return list(cluster.client.jobs(parent_id=job.id))[::-1]


def rounds_trained_when_requeued(cluster, job):
    """Wait until an evicted job is queued again, and return how many rounds it had trained.

    Call this while the job cannot restart, because the next attempt resets the job's progress to
    the round of its checkpoint.
    """
    return wait_for(cluster, job, lambda latest: latest.state == "queued", "it waits").progress.done
