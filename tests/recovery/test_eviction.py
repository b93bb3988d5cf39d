"""Draining workers, backfilling, and restarting with fewer ranks."""

import pytest

from tests.support.faults import assert_matches_reference, kill
from tests.support.jobs import (
    ENDLESS,
    outcomes,
    rounds_trained_when_requeued,
    wait_for_reason,
    wait_for_round,
    warnings_of,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("how", ["drain", "sigterm"])
def test_a_job_moves_off_a_draining_worker_without_losing_a_round(
    cluster, start_job, reference, how
):
    cluster.client.drain("w3")
    job = start_job(max_restarts=0)
    leaver = job.attempts[0].ranks[1].worker
    if how == "drain":
        assert cluster.client.drain(leaver).state == "draining"
    else:
        cluster.processes[leaver].terminate()
        assert cluster.processes[leaver].wait() == 0
    trained = rounds_trained_when_requeued(cluster, job)
    cluster.client.undrain("w3")

    job = assert_matches_reference(cluster, job, reference, ["drained", "succeeded"])
    assert job.attempts[1].start_round == trained
    assert leaver not in [rank.worker for rank in job.attempts[1].ranks]


def test_an_elastic_job_restarts_with_fewer_ranks_after_losing_a_worker(
    cluster, start_job, reference
):
    job = start_job(resources={"ranks": 3, "min_ranks": 2, "cpus_per_rank": 1})
    kill(cluster.processes["w3"].pid)

    job = assert_matches_reference(cluster, job, reference, ["worker_lost", "succeeded"])
    assert [[rank.rows for rank in each.ranks] for each in job.attempts] == [
        [533, 533, 534],
        [800, 800],
    ]
    assert not warnings_of(job)


def test_a_small_job_backfills_but_cannot_starve_a_big_one(cluster, spec):
    def submit(ranks):
        resources = {"ranks": ranks, "cpus_per_rank": 1}
        return cluster.client.submit(spec | {"num_boost_round": ENDLESS, "resources": resources})

    first = wait_for_round(cluster, submit(2))
    impossible = wait_for_reason(cluster, submit(4), "exceeds_cluster")
    big = wait_for_reason(cluster, submit(3), "waiting_for_resources")
    small = wait_for_round(cluster, submit(1))
    cluster.client.cancel(first.id)

    wait_for_round(cluster, big)
    assert outcomes(cluster.client.job(small.id)) == ["preempted"]
    assert cluster.client.job(impossible.id).attempts == []


def test_a_job_that_needs_more_memory_than_any_worker_has_waits(cluster, spec):
    memory = next(cluster.client.workers()).memory_bytes
    greedy = cluster.client.submit(
        spec | {"resources": {"ranks": 1, "memory_per_rank": memory + 1}}
    )
    assert "GiB" in wait_for_reason(cluster, greedy, "exceeds_cluster").reason.message
