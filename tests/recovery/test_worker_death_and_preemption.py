"""Recovery from a worker's death and from pre-emption, on Postgres, Redis and S3.

These two cases matter most, so `make test` runs them, while the rest of this folder is marked slow.
They are in one module so that they share one cluster.
"""

import pytest

from tests.support.faults import assert_matches_reference, kill
from tests.support.jobs import ENDLESS, rounds_trained_when_requeued, wait_for_round


@pytest.mark.parametrize("rank", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_killed_worker_is_replaced_by_a_live_one(cluster, start_job, reference, rank):
    job = start_job()
    victim = job.attempts[0].ranks[rank].worker
    kill(cluster.processes[victim].pid)

    job = assert_matches_reference(cluster, job, reference, ["worker_lost", "succeeded"])
    assert victim not in [each.worker for each in job.attempts[1].ranks]
    assert {each.name: each.state for each in cluster.client.workers()}[victim] == "lost"


def test_a_higher_priority_preempts_without_losing_a_round(cluster, start_job, spec, reference):
    job = start_job(max_restarts=0)
    urgent = cluster.client.submit(spec | {"priority": 1, "num_boost_round": ENDLESS})
    wait_for_round(cluster, urgent)
    trained = rounds_trained_when_requeued(cluster, job)
    cluster.client.cancel(urgent.id)

    job = assert_matches_reference(cluster, job, reference, ["preempted", "succeeded"])
    assert job.attempts[1].start_round == trained
