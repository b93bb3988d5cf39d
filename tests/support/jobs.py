"""Following a job from outside."""

from contextlib import contextmanager

import pytest

from boostyard import JobFailed
from tests.support.tables import numbers, put, spec_for
from tests.support.waiting import until

ENDLESS = 100_000
"""More rounds than any test waits for."""


def failure_of(cluster, spec):
    with pytest.raises(JobFailed) as failed:
        cluster.train(spec)
    return failed.value.job


def wait_for(cluster, job, condition, what):
    def reached():
        now = cluster.client.job(job.id)
        has_happened = condition(now)
        assert has_happened or not now.state.is_final, f"{now.state} before {what}: {now.error}"
        return has_happened and now

    return until(reached, what)


def wait_for_round(cluster, job, round=1, attempt=1):
    def has_trained(now):
        if len(now.attempts) < attempt or now.attempts[-1].ended_at:
            return False
        return now.progress.done >= max(round, now.attempts[-1].start_round + 1)

    return wait_for(cluster, job, has_trained, f"round {round} of attempt {attempt}")


def wait_for_reason(cluster, job, code):
    return wait_for(cluster, job, lambda now: now.reason and now.reason.code == code, code)


@contextmanager
def busy(cluster):
    """Keep every CPU taken, so that other jobs prepare and then wait."""
    cpus = sum(worker.cpus for worker in cluster.alive_workers().values())
    hog = cluster.client.submit(spec_for(put(cluster, numbers()), ranks=cpus, rounds=ENDLESS))
    try:
        yield wait_for_round(cluster, hog)
    finally:
        cluster.client.cancel(hog.id)


def warnings_of(job):
    by_code = {}
    for warning in job.warnings:
        by_code[warning.code] = f"{by_code.get(warning.code, '')} {warning.message}".strip()
    return by_code


def outcomes(job):
    return [attempt.outcome for attempt in job.attempts]


def children_of(cluster, job):
    return list(cluster.client.jobs(parent_id=job.id))[::-1]


def rounds_trained_by(cluster, job):
    """How far the first attempt got, seen before a second could forget any round."""
    return wait_for(cluster, job, lambda now: now.state == "queued", "it waits").progress.done
